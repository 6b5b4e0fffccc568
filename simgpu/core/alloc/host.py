"""Reuses large host arrays, since pinning memory, and touching fresh pages, are both slow."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from simgpu.backend.operands import Bytes
from simgpu.core.alloc.device import size_class
from simgpu.errors import OutOfMemoryError

_MAX_HELD = 4 << 30
_MAX_IDLE = 1 << 30


class HostPool:
    """Lends arrays, and takes each back when the last view of it is gone."""

    def __init__(self, allocate: Callable[[int], Bytes], smallest: int) -> None:
        self._smallest = smallest
        self._allocate = allocate
        self._lock = threading.Lock()
        self._idle: list[Bytes] = []
        self._returned: deque[Bytes] = deque()
        self._held = 0

    def take(self, nbytes: int) -> Bytes | None:
        """Return `nbytes` of any content, or None where the pool would not pay or is full."""
        if nbytes < self._smallest:
            return None
        capacity = size_class(nbytes)
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.popleft())
            fits = [index for index, block in enumerate(self._idle) if block.size == capacity]
            block = self._idle.pop(fits[-1]) if fits else self._create(capacity)
            while sum(idle.size for idle in self._idle) > _MAX_IDLE:
                self._held -= self._idle.pop(0).size
        if block is None:
            return None
        # Going through a memoryview makes this array, not the block, the base of all its views.
        array = np.frombuffer(block.data, np.uint8, nbytes)
        weakref.finalize(array, self._returned.append, block).atexit = False
        return array

    def _create(self, capacity: int) -> Bytes | None:
        while self._idle and self._held + capacity > _MAX_HELD:
            self._held -= self._idle.pop(0).size
        if self._held + capacity > _MAX_HELD:
            return None
        try:
            block = self._allocate(capacity)
        except OutOfMemoryError:
            return None
        self._held += capacity
        return block

    def trim(self) -> None:
        with self._lock:
            while self._returned:
                self._held -= self._returned.popleft().size
            self._held -= sum(block.size for block in self._idle)
            self._idle.clear()
