"""Which allocation of shared virtual memory an address of the host is in."""

from __future__ import annotations

import threading
from collections import deque
from typing import Generic, TypeVar

from simgpu.backend.operands import Bytes
from simgpu.sim.extents import Extent, ExtentIndex

T = TypeVar("T")
_MOST_RETIRED, _MOST_RETIRED_BYTES = 1024, 256 << 20


class Addresses(Generic[T]):
    """Freed memory stays here for a while, so that a stale pointer names what it pointed to."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._index: ExtentIndex[tuple[Extent, T]] = ExtentIndex()
        self._retired: deque[Bytes] = deque()
        self._retired_bytes = 0

    def add(self, data: Bytes, item: T) -> None:
        """The address after the last byte counts too, as it does for a pointer in C."""
        extent = Extent(data.ctypes.data, data.ctypes.data + data.size + 1)
        with self._lock:
            self._index.add(extent.start, extent, (extent, item))

    def at(self, address: int) -> T | None:
        with self._lock:
            near = self._index.near(Extent(address, address + 1))
        return next((item for _, (held, item) in near if held.start <= address < held.stop), None)

    def retire(self, data: Bytes) -> None:
        with self._lock:
            self._retired.append(data)
            self._retired_bytes += data.size
            while len(self._retired) > _MOST_RETIRED or self._retired_bytes > _MOST_RETIRED_BYTES:
                oldest = self._retired.popleft()
                self._retired_bytes -= oldest.size
                self._index.pop(oldest.ctypes.data)
