"""Puts findings and `printf` output under the notebook cell that caused them.

The simulator defers commands until a wait, which may come many cells later. So as each cell ends,
what is pending is run. That is no wait: it orders nothing, and a race with a command of a later
cell is still found. A finding then fails the cell, as it would have failed that wait.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from simgpu.core.stream.stream import Stream
from simgpu.errors import Error, ipython_shell

_streams: weakref.WeakKeyDictionary[Stream, None] = weakref.WeakKeyDictionary()
_new: list[Stream] = []
"""These are kept until their first cell ends, since the cell may drop them with work pending."""

deliverers: list[Callable[[], None]] = []
"""Front ends that hold findings back add a function here, which raises them."""


def watch(stream: Stream) -> None:
    """Look at a new context's commands after each cell, if this is a notebook."""
    shell = ipython_shell()
    if shell is not None and stream.backend.integrity is not None:
        _streams[stream] = None
        _new.append(stream)
        if _after_cell not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _after_cell)


def run_pending(stream: Stream) -> None:
    """Have a simulated device catch up, without ordering anything."""
    if not stream.closed and stream.backend.integrity is not None:
        stream.locked_at_once(stream.drain)
        stream.backend.integrity.run_pending()


def _after_cell(result: Any) -> None:
    streams = list(_streams)
    _new.clear()
    for stream in streams:
        _showing_errors(result, run_pending, stream)
    for deliver in [*(stream.findings.deliver for stream in streams), *deliverers]:
        _showing_errors(result, deliver)


def _showing_errors(result: Any, work: Callable[..., None], *args: Any) -> None:
    try:
        work(*args)
    except Error as error:
        ipython_shell().showtraceback((type(error), error, error.__traceback__))
        if result is not None and result.success:
            result.error_in_exec = error.with_traceback(None)
