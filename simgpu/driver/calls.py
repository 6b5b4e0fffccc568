"""The start and end of each call into the driver, and the work that has to wait for the end.

Releasing an object frees, unmaps and waits. But Python may run a destructor anywhere, even under
the simulator's lock, so inside a call such work is deferred until the way out.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable


class _Thread(threading.local):
    def __init__(self) -> None:
        self.inside = False
        self.deferred: deque[Callable[[], object]] = deque()


_thread = _Thread()
activity = 0
"""This changes as each call starts and ends, so an equal value means that the program is idle."""


def enter() -> bool:
    """Start a call, and say whether it is the thread's outermost. Only that one must `leave`."""
    global activity
    activity += 1
    outermost, _thread.inside = not _thread.inside, True
    return outermost


def leave() -> None:
    global activity
    try:
        drain()
    finally:
        _thread.inside = False
        activity += 1


def drain() -> None:
    """Do what this thread has deferred. No lock of the simulator may be held."""
    while _thread.deferred:
        _thread.deferred.popleft()()


def when_safe(work: Callable[[], object]) -> None:
    """Do some work now, or as soon as this thread leaves its call."""
    _thread.deferred.append(work)
    if enter():
        leave()
