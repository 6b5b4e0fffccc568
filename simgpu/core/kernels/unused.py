"""Tells whether the caller throws a call's result away.

Timing a command makes a launch on a real GPU half as dear again, and whether to time it must be
settled as it is enqueued. An event that nobody receives can never be asked for its duration.
"""

from __future__ import annotations

import sys
from dis import opmap
from types import FrameType

_POP_TOP, _RETURN_VALUE = (bytes([opmap[name]]) for name in ("POP_TOP", "RETURN_VALUE"))


def result_is_unused() -> bool:
    """Say whether the call to the function that asks is a statement of its own.

    Where the bytecode has any other form, the answer is False, which is always safe.
    """
    try:
        frame: FrameType | None = sys._getframe(2)
    except ValueError:  # the call came from a thread with no Python code of its own
        return False
    while frame is not None:
        start = frame.f_lasti + 2
        following = frame.f_code.co_code[start : start + 32].lstrip(b"\0")[:1]  # past the caches
        # The core's own wrappers pass the result on to their caller.
        if following != _RETURN_VALUE or frame.f_globals.get("__package__") != __package__:
            return following == _POP_TOP
        frame = frame.f_back
    return False
