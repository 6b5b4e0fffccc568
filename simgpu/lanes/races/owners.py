"""Showing from the shape of the indices alone that each element has one work-item to itself."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import Any

from simgpu.lanes.races.batches import Entry
from simgpu.lanes.races.clock import Epoch
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.geometry import Lanes, Strides

# About this many bytes may be set aside, and one access takes this many besides its lanes.
_LIMIT = 1 << 26
_ENTRY_BYTES = 512


@dataclass(slots=True)
class Pattern:
    """Accesses that add one strides to indices from a range that is narrower than its gaps."""

    strides: Strides
    size: int
    """An element has this many bytes."""
    low: int
    high: int
    chunk: int

    @property
    def start(self) -> int:
        return self.low * self.size

    @property
    def end(self) -> int:
        return (self.high + self.strides.span) * self.size


class Owners:
    """Accesses that cannot race with each other, set aside in case a later one is less regular.

    Each follows a pattern, and different patterns keep to different ranges of bytes.
    """

    def __init__(self) -> None:
        self.aside: dict[tuple[Any, ...], tuple[Entry, Epoch]] = {}
        self._weight = 0
        self._patterns: list[Pattern] = []
        self._starts: list[int] = []

    def admit(
        self, site: AccessSite, lanes: Lanes, first: int, strides: Strides, now: Epoch
    ) -> bool:
        """Set an access aside, if no other work-item has touched its elements."""
        # Only the last of equal accesses is kept, and it goes to the end of the order.
        key = (site, first, strides, now.first if lanes.full else lanes)
        if self.aside.pop(key, None) is None:
            pattern = Pattern(strides, site.size, first, first + site.count, now.first)
            if self._weight > _LIMIT or site.agent or not self._claim(pattern):
                return False
            self._weight += _ENTRY_BYTES + (0 if lanes.full else 16 * lanes.count)
        self.aside[key] = ((site, lanes, first, strides, ()), now)
        return True

    def _claim(self, new: Pattern) -> bool:
        """Add a pattern, or widen by it the one pattern that it meets, if they are alike."""
        patterns, start = self._patterns, new.start
        stop = at = bisect.bisect_left(self._starts, new.end)
        if at and (old := patterns[at - 1]).end > start:
            at -= 1
            alike = old.strides is new.strides and (old.size, old.chunk) == (new.size, new.chunk)
            if not alike or (at and patterns[at - 1].end > start):
                return False
            new.low, new.high = min(new.low, old.low), max(new.high, old.high)
        if new.high - new.low > new.strides.gap:
            return False
        patterns[at:stop], self._starts[at:stop] = [new], [new.start]
        return True
