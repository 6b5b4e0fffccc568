"""Who made an access and when, as one integer, and which accesses nothing orders."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from simgpu.lanes.values.geometry import Chunk, Indices, Lanes

# A stamp holds, from its lowest bits: the site, PROXY, the local id, the group in the chunk, and
# the epoch.
SITE_BITS = 16
PROXY = 1 << SITE_BITS
"""An asynchronous copy made the access, so it is unordered even with its own work-item."""
ITEM_SHIFT = SITE_BITS + 1
ITEM_BITS = 17
EPOCH_SHIFT = ITEM_SHIFT + ITEM_BITS
SITE_MASK = (1 << SITE_BITS) - 1


class Epoch:
    """The epochs that the groups of a chunk are in, between two barriers."""

    def __init__(self, chunk: Chunk, chunk_start: int, latest: int, epochs: Indices | None) -> None:
        self.chunk = chunk
        self.chunk_start = chunk_start
        """The first epoch of the chunk; lower ones belong to other groups."""
        self.latest = latest
        self.epochs = epochs
        """For each group, unless all are in the latest."""

    @property
    def group_shift(self) -> int:
        return ITEM_SHIFT + (self.chunk.layout.group_size - 1).bit_length()

    def stamps(self, lanes: Lanes, tag: int) -> Indices:
        layout = self.chunk.layout
        items = layout.local.scaled(1 << ITEM_SHIFT).plus(
            layout.group.scaled(1 << self.group_shift)
        )
        if self.epochs is None:
            return lanes.offsets(items) + (self.latest << EPOCH_SHIFT | tag)
        epochs = self.epochs.take(lanes.offsets(layout.group))
        return lanes.offsets(items) + (epochs << EPOCH_SHIFT | tag)

    def other_group(self, earlier: Indices, stamps: Indices) -> Any:
        """Say where `earlier` is from another group than `stamps`, which are of this chunk."""
        group_bits = (1 << EPOCH_SHIFT) - (1 << self.group_shift)
        return ((earlier ^ stamps) & group_bits != 0) | (earlier < self.chunk_start << EPOCH_SHIFT)


class Clock:
    """Counts the barriers that order one address space."""

    now: Epoch

    def __init__(self, local: bool) -> None:
        self.local = local
        self.floor = 1
        """A stamp below this is ordered before everything that is still to come."""
        self._starts: list[int] = []
        self._chunks: list[Chunk] = []

    def start(self, chunk: Chunk) -> None:
        epoch = self.now.latest + 1 if self._chunks else 1
        self._starts.append(epoch)
        self._chunks.append(chunk)
        self._move(Epoch(chunk, epoch, epoch, None))

    def advance(self, groups: Indices | None) -> None:
        """Start a new epoch for some groups of the chunk, or for all."""
        now, epochs = self.now, None
        if groups is not None:
            count = now.chunk.layout.group_count
            epochs = np.full(count, now.latest) if now.epochs is None else now.epochs.copy()
            epochs[groups] = now.latest + 1
        self._move(Epoch(now.chunk, now.chunk_start, now.latest + 1, epochs))

    def _move(self, moment: Epoch) -> None:
        self.now = moment
        if self.local and moment.epochs is None:
            self.floor = moment.latest << EPOCH_SHIFT

    def unordered(
        self, earlier: Indices, stamps: Indices, moment: Epoch | None = None
    ) -> Indices | None:
        """Return the positions at which nothing orders the two accesses, if there are any."""
        if earlier[earlier.argmax()] < self.floor:
            return None
        difference = earlier ^ stamps
        if difference[difference.argmax()] <= SITE_MASK:
            return None
        unordered = (difference > SITE_MASK) & (difference < 1 << EPOCH_SHIFT)
        if not self.local:
            unordered |= (moment or self.now).other_group(earlier, stamps) & (earlier != 0)
        positions = unordered.nonzero()[0]
        return positions if len(positions) else None

    def author(self, stamp: int) -> tuple[Chunk, int]:
        """Return the chunk and the lane that made an access."""
        chunk = self._chunks[bisect.bisect_right(self._starts, stamp >> EPOCH_SHIFT) - 1]
        layout = chunk.layout
        item = stamp >> ITEM_SHIFT & (1 << ITEM_BITS) - 1
        group, local = divmod(item, 1 << (layout.group_size - 1).bit_length())
        lane = ((layout.group.offsets == group) & (layout.local.offsets == local)).argmax()
        return chunk, int(lane)
