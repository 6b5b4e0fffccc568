"""Support for code that an exception may interrupt at any moment.

CPython runs a signal handler as a function starts, as a loop turns, and after a call into C. So
Ctrl-C or a test's timeout can strike between almost any two statements, and so can `MemoryError`.
docs/architecture.md has the rules that the host side follows because of that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from simgpu.errors import Error

P = ParamSpec("P")
T = TypeVar("T")


def uninterrupted(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a step that is safe to repeat. If it is interrupted, repeat it and then raise.

    An `Error` is no interruption, but the step's own refusal.
    """
    try:
        return step(*args, **kwargs)
    except Error:
        raise
    except BaseException:
        for _ in range(3):  # an impatient user presses Ctrl-C more than once
            try:
                step(*args, **kwargs)
            except BaseException:
                continue
            break
        raise
