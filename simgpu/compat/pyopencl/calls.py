"""The functions that PyOpenCL calls, and the destructors of its objects."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import NoReturn, ParamSpec, TypeVar

from simgpu.compat.pyopencl.errors import error_for
from simgpu.driver import calls, delivery
from simgpu.driver.errors import Refusal

P = ParamSpec("P")
T = TypeVar("T")


def entry(routine: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a function that PyOpenCL calls, by the OpenCL routine that its errors name."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            __tracebackhide__ = True
            outermost = calls.enter()
            try:
                result = function(*args, **kwargs)
            except Refusal as refusal:
                raise error_for(refusal, routine) from None
            finally:
                if outermost:
                    calls.leave()
            if outermost:
                delivery.deliver()
            return result

        return call

    return decorate


class Finalized:
    """It stands for something in a driver, which it gives up as it is dropped."""

    def _dropped(self) -> Callable[[], object] | None:
        """Return the work of giving it up, which must not refer to this object itself."""
        raise NotImplementedError

    def __del__(self, ending: Callable[[], bool] = sys.is_finalizing) -> None:
        if not ending() and (work := self._dropped()) is not None:
            calls.when_safe(work)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle 'pyopencl._cl.{type(self).__name__}' object")
