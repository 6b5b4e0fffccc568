"""Showing from the shape of the indices alone that each element has one work-item to itself."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simgpu.lanes.races.clock import Epoch
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.geometry import Lanes, Strides

# About this many bytes may be set aside, and one access takes this many besides its lanes.
_LIMIT = 1 << 26
_ENTRY_BYTES = 512
# Once the lanes of finished chunks take this many bytes, each is packed into one bit.
_LOOSE_BYTES = 1 << 21


@dataclass(slots=True)
class Pattern:
    """Accesses that add one strides to offsets from a range that is narrower than its gaps.

    All is in bytes, so the members of a struct share a pattern whatever their sizes.
    """

    strides: Strides
    low: int
    high: int
    chunk: int

    @property
    def end(self) -> int:
        return self.high + self.strides.span


class _Packed:
    """Some lanes of a chunk that has ended, as a bit for each."""

    def __init__(self, lanes: Lanes) -> None:
        mask = np.zeros(lanes.chunk.shape.count, np.bool_)
        mask[lanes.ids] = True
        self._chunk, self.bits = lanes.chunk, np.packbits(mask)

    def unpacked(self) -> Lanes:
        return Lanes(self._chunk, np.unpackbits(self.bits).nonzero()[0])


class _Access(NamedTuple):
    site: AccessSite
    lanes: Lanes | _Packed
    first: int
    strides: Strides
    epoch: Epoch


class Owners:
    """Accesses that cannot race with each other, set aside in case a later one is less regular.

    Each follows a pattern, and different patterns keep to different ranges of bytes.
    """

    def __init__(self) -> None:
        self._older: list[_Access] = []
        self._recent: dict[tuple[Any, ...], _Access] = {}
        self._weight = self._loose = self._chunk = 0
        self._patterns: list[Pattern] = []
        self._starts: list[int] = []

    @property
    def used(self) -> bool:
        return bool(self._patterns)

    def aside(self) -> Iterator[tuple[AccessSite, Lanes, int, Strides, Epoch]]:
        """Yield the accesses that were set aside, in their order."""
        for site, lanes, first, strides, epoch in (*self._older, *self._recent.values()):
            lanes = lanes.unpacked() if isinstance(lanes, _Packed) else lanes
            yield site, lanes, first, strides, epoch

    def admit(
        self, site: AccessSite, lanes: Lanes, first: int, strides: Strides, now: Epoch
    ) -> bool:
        """Set an access aside, if no other work-item has touched its elements."""
        if now.first != self._chunk and self._loose > _LOOSE_BYTES:
            self._pack()
        self._chunk = now.first
        # Only the last of equal accesses is kept, and it goes to the end of the order.
        key = (site, first, strides, now.first if lanes.full else lanes)
        if self._recent.pop(key, None) is None:
            low = first * site.size
            pattern = Pattern(strides.scaled(site.size), low, low + site.nbytes, now.first)
            if self._weight + self._loose > _LIMIT or site.agent or not self._claim(pattern):
                return False
            self._weight += _ENTRY_BYTES
            self._loose += 0 if lanes.full else 16 * lanes.count
        self._recent[key] = _Access(site, lanes, first, strides, now)
        return True

    def _pack(self) -> None:
        packed: dict[Lanes, _Packed] = {}
        for access in self._recent.values():
            lanes = access.lanes
            if isinstance(lanes, Lanes) and not lanes.full:
                if lanes not in packed:
                    packed[lanes] = _Packed(lanes)
                    self._weight += packed[lanes].bits.size
                lanes = packed[lanes]
            self._older.append(access._replace(lanes=lanes))
        self._recent, self._loose = {}, 0

    def _claim(self, new: Pattern) -> bool:
        """Add a pattern, or widen by it the one pattern that it meets, if they are alike."""
        patterns, start = self._patterns, new.low
        stop = at = bisect.bisect_left(self._starts, new.end)
        if at and (old := patterns[at - 1]).end > start:
            at -= 1
            alike = old.strides is new.strides and old.chunk == new.chunk
            if not alike or (at and patterns[at - 1].end > start):
                return False
            new.low, new.high = min(new.low, old.low), max(new.high, old.high)
        if new.high - new.low > new.strides.gap:
            return False
        patterns[at:stop], self._starts[at:stop] = [new], [new.low]
        return True
