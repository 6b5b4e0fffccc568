"""Reuses large host arrays, since pinning memory, and touching fresh pages, are both slow."""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.contract import Backend
from simgpu.backend.operands import Bytes
from simgpu.core.alloc.device import size_class
from simgpu.errors import HostMemoryError, OutOfMemoryError
from simgpu.region import Shape

_MAX_HELD = 4 << 30
_MAX_IDLE = 1 << 30


def own_view(array: Bytes) -> Bytes:
    """Return the same bytes as an array that lives for as long as any view of it does."""
    # Going through a memoryview makes the result, and not `array`, the base of its views.
    return np.frombuffer(array.data, np.uint8)


def _pageable(nbytes: int) -> Bytes:
    try:
        return np.empty(nbytes, np.uint8)
    except (MemoryError, ValueError):
        raise HostMemoryError(f"the host has no room for {nbytes} bytes") from None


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
            fits = [index for index, chunk in enumerate(self._idle) if chunk.size == capacity]
            chunk = self._idle.pop(fits[-1]) if fits else self._create(capacity)
            while sum(idle.size for idle in self._idle) > _MAX_IDLE:
                self._held -= self._idle.pop(0).size
        if chunk is None:
            return None
        array = own_view(chunk[:nbytes])
        weakref.finalize(array, self._returned.append, chunk).atexit = False
        return array

    def _create(self, capacity: int) -> Bytes | None:
        while self._idle and self._held + capacity > _MAX_HELD:
            self._held -= self._idle.pop(0).size
        if self._held + capacity > _MAX_HELD:
            return None
        try:
            chunk = self._allocate(capacity)
        except OutOfMemoryError:
            return None
        self._held += capacity
        return chunk

    def trim(self) -> None:
        with self._lock:
            while self._returned:
                self._held -= self._returned.popleft().size
            self._held -= sum(chunk.size for chunk in self._idle)
            self._idle.clear()


class HostMemory:
    """Where a context gets host arrays. It pools them only if its backend can pin memory."""

    def __init__(self, backend: Backend) -> None:
        self._pinned = self._results = None
        if backend.pin is not None:
            self._pinned = HostPool(backend.pin, 16 << 10)
            self._results = HostPool(_pageable, 1 << 20)

    def for_storage(self, nbytes: int) -> tuple[Bytes, bool]:
        """Return the host side for a storage, and whether it counts as pinned."""
        if self._pinned is None:
            return _pageable(nbytes), True
        array = self._pinned.take(nbytes)
        return (_pageable(nbytes), False) if array is None else (array, True)

    def for_result(self, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return an array that the user is going to own."""
        nbytes = math.prod(shape) * dtype.itemsize
        pooled = None if self._results is None else self._results.take(nbytes)
        return np.empty(shape, dtype) if pooled is None else np.ndarray(shape, dtype, pooled)

    def trim(self) -> None:
        for pool in (self._pinned, self._results):
            if pool is not None:
                pool.trim()
