"""Showing from the shape of the indices alone that each element has one work-item to itself."""

from __future__ import annotations

import bisect
from typing import TYPE_CHECKING, Any

from simgpu.lanes.runtime.batches import Entry
from simgpu.lanes.runtime.clock import PROXY, Moment
from simgpu.lanes.runtime.geometry import Lanes, Slope

if TYPE_CHECKING:
    from simgpu.lanes.runtime.access import Access

# Roughly in bytes: how much may be set aside, and what one access takes besides its lanes.
_LIMIT = 1 << 26
_ENTRY_BYTES = 512


class Owners:
    """Accesses that cannot race with each other, set aside in case a later one is less regular.

    In one chunk, they add one slope to indices from a range that is narrower than the slope's
    gaps. Different chunks keep to different ranges of bytes.
    """

    def __init__(self) -> None:
        self.aside: dict[tuple[Any, ...], tuple[Entry, Moment]] = {}
        self._weight = 0
        self._pattern: tuple[Slope, int, int, int] | None = None
        """In this chunk: the slope, the size of an element, and the range of indices."""
        self._claimed: list[int] = []
        """The sorted bounds of the byte ranges of earlier chunks."""

    def admit(self, access: Access, lanes: Lanes, first: int, slope: Slope, now: Moment) -> bool:
        """Set an access aside, if no other work-item has touched its elements."""
        size, low, high = access.size, first, first + access.count
        if self._pattern is not None:
            if slope is not self._pattern[0] or size != self._pattern[1]:
                return False
            low, high = min(low, self._pattern[2]), max(high, self._pattern[3])
        if high - low > slope.gap or self._weight > _LIMIT or access.tag & PROXY:
            return False
        if claimed := self._claimed:
            before = bisect.bisect_right(claimed, low * size)
            if before % 2 or before != bisect.bisect_left(claimed, (high + slope.span) * size):
                return False
        self._pattern = (slope, size, low, high)
        # Only the last of equal accesses is kept, and it goes to the end of the order.
        key = (access, first, now.chunk_start if lanes.full else lanes)
        if self.aside.pop(key, None) is None:
            self._weight += _ENTRY_BYTES + (0 if lanes.full else 16 * lanes.count)
        self.aside[key] = ((access, lanes, first, slope, ()), now)
        return True

    def end_chunk(self) -> None:
        if self._pattern is not None:
            slope, size, low, high = self._pattern
            at = bisect.bisect_right(self._claimed, low * size)
            self._claimed[at:at] = (low * size, (high + slope.span) * size)
            self._pattern = None
