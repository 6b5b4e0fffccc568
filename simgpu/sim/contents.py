"""Bytes of an allocation that are kept for a replay, and copied on write."""

from __future__ import annotations

import mmap
import threading

import numpy as np

from simgpu.lanes.allocation import UNWRITTEN, Allocation, Bytes

_HUGE_PAGE = 1 << 21


def _copy_of(data: Bytes) -> Bytes:
    """Return a copy to keep. Small pages would take longer to fault in than to fill."""
    if data.size < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return data.copy()
    try:
        pages = mmap.mmap(-1, data.size + _HUGE_PAGE, mmap.MAP_PRIVATE)
        whole = np.frombuffer(pages, np.uint8)
        start = -whole.ctypes.data % _HUGE_PAGE
        pages.madvise(mmap.MADV_HUGEPAGE, start, data.size - data.size % _HUGE_PAGE)
    except OSError:
        return data.copy()
    copy = whole[start : start + data.size]
    copy[...] = data
    return copy


class Contents:
    """Some bytes of an allocation as they once were. They are copied when they are to change."""

    def __init__(self, allocation: Allocation, offset: int, nbytes: int) -> None:
        self.users = 0
        self._part = slice(offset, offset + nbytes)
        self._live: Allocation | None = allocation
        self._data: Bytes | None = None
        self._shadow: int | Bytes = UNWRITTEN
        self._lock = threading.Lock()
        shadow = allocation.shadow
        if isinstance(shadow, int) and shadow == UNWRITTEN:  # it holds nothing but poison
            self._live, self.nbytes = None, 0
            return
        if 2 * nbytes < allocation.data.size:  # or it would keep all the rest alive
            self.detach()
        else:
            nbytes = allocation.data.size
        self.nbytes = nbytes * (1 if isinstance(shadow, int) else 2)

    def detach(self) -> None:
        with self._lock:
            if (live := self._live) is not None:
                shadow = live.shadow
                self._shadow = shadow if isinstance(shadow, int) else shadow[self._part].copy()
                self._data, self._live = _copy_of(live.data[self._part]), None

    def restore(self, target: Allocation) -> None:
        self.detach()
        part, data, shadow = self._part, self._data, self._shadow
        if data is None:
            data = Allocation.fresh(part.stop - part.start + 4).data[part.start % 4 :]
        target.data[part] = data[: part.stop - part.start]
        if not (isinstance(shadow, int) and shadow is target.shadow):
            target.shadow_bytes()[part] = shadow
