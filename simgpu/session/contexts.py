"""The contexts that a process has made under a session, and how their pending work is ended."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from simgpu.errors import Error, Finding
from simgpu.insight.run import Insights, Wishes

if TYPE_CHECKING:
    from simgpu.core.context import Context
    from simgpu.core.stream.stream import Stream


def stream_of(context: Context) -> Stream:
    from simgpu.core.handle import record_of

    return record_of(context).stream


def listen(
    context: Context, judge: Callable[[Finding], bool], launched: Callable[[str, bool], None]
) -> None:
    """Have a context ask `judge` whether each finding counts, and tell of each simulated launch."""
    stream = stream_of(context)
    stream.findings.judges.append(judge)
    if stream.backend.integrity is not None:
        stream.backend.integrity.watch_kernels(launched)


def look_inside(context: Context, wishes: Wishes, listener: Callable[[Insights], None]) -> None:
    """Have a simulated context tell what its kernels show of those `wishes`, if there are any."""
    inspection = stream_of(context).backend.inspection
    if inspection is not None and any(wishes):
        inspection.report_to(wishes, listener)


def _driver() -> ModuleType | None:
    """Return what runs the contexts of the simulated OpenCL driver, if there have been any."""
    return sys.modules.get("simgpu.driver.machine")


def finish_driver_contexts() -> None:
    if driver := _driver():
        driver.finish_all()


class Contexts:
    def __init__(self, *, keep: bool) -> None:
        """With `keep`, a context that the program drops stays open, so that its work still runs."""
        self._all: weakref.WeakKeyDictionary[Context, None] = weakref.WeakKeyDictionary()
        self._kept: list[Context] | None = [] if keep else None

    def add(self, context: Context) -> None:
        self._all[context] = None
        if self._kept is not None:
            self._kept = self.open()

    def open(self) -> list[Context]:
        return [context for context in list(self._all) if not stream_of(context).closed]

    def cancel_kernels(self) -> None:
        """Give up the kernels that have not started, which the user did not want to wait for."""
        for context in self.open():
            if (integrity := stream_of(context).backend.integrity) is not None:
                integrity.cancel_kernels()

    def abandon(self) -> None:
        """Let the process end without running what is pending."""
        self.cancel_kernels()
        if driver := _driver():
            driver.abandon_all()

    def close(self) -> list[Error]:
        """Run what is pending, and close every context. Return what went wrong."""
        errors = []
        first = [driver.close_all] if (driver := _driver()) else []
        for close in first + [each.close for each in self.open()]:
            try:
                close()
            except Error as error:
                errors.append(error)
        return errors
