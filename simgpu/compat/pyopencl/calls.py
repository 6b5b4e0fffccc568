"""Entry points, and the work of destructors, which must keep out of an entry point's way.

PyOpenCL's destructors have meaning: they free, unmap and wait. But Python may run one anywhere,
even under the simulator's lock, so inside an entry point its work is put off until the way out.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn, ParamSpec, TypeVar

from simgpu.compat.pyopencl import delivery
from simgpu.compat.pyopencl.errors import Refusal

P = ParamSpec("P")
T = TypeVar("T")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.inside = False
        self.chores: deque[Callable[[], object]] = deque()


_thread = _Thread()
_last_call = 0.0


def entry(routine: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a function that PyOpenCL calls, by the OpenCL routine that its errors name."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            global _last_call
            __tracebackhide__ = True
            nested, _thread.inside = _thread.inside, True
            try:
                result = function(*args, **kwargs)
            except Refusal as refusal:
                raise refusal.error(routine) from None
            finally:
                if not nested:
                    _last_call = time.monotonic()
                    _leave()
            if not nested:
                delivery.deliver()
            return result

        return call

    return decorate


def run_chores() -> None:
    """Do what destructors have put off. The simulator's own lock must not be held."""
    while _thread.chores:
        _thread.chores.popleft()()


def _leave() -> None:
    try:
        run_chores()
    finally:
        _thread.inside = False


def when_safe(chore: Callable[[], object]) -> None:
    """Do a destructor's work now, or as soon as this thread leaves its entry point."""
    _thread.chores.append(chore)
    if not _thread.inside:
        _thread.inside = True
        _leave()


class Unique:
    """An object that stands for something in a driver, and so cannot be copied or pickled."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle 'pyopencl._cl.{type(self).__name__}' object")


class Finalized(Unique):
    """An object with work to do when it is dropped, short of the interpreter's own end."""

    def _dropped(self) -> Callable[[], object] | None:
        """Return that work, which must not refer to the object itself."""
        raise NotImplementedError

    def __del__(self, ending: Callable[[], bool] = sys.is_finalizing) -> None:
        if not ending() and (chore := self._dropped()) is not None:
            when_safe(chore)


def idle_seconds() -> float:
    """Return how long ago the last entry point returned."""
    return time.monotonic() - _last_call
