"""Who made an access and when, as one integer, and which accesses nothing orders."""

from __future__ import annotations

import array
import bisect
from typing import Any

import numpy as np

from simgpu.errors import UnsupportedError
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.geometry import Chunk, Chunks, Indices, Lanes, WorkItem

ITEM_BITS = 17
"""These hold the local id, and above it the number of the group in its chunk."""
_AGENT_BITS = 8
MAX_AGENTS = (1 << _AGENT_BITS) - 1


class StampFormat:
    """From its lowest bits, a stamp holds the site, the agent, the work-item and the epoch.

    The agent is 0 for the work-item itself. An asynchronous copy has a number of its own, so it is
    unordered even with the work-item that carries it out. A kernel gets just the bits it needs.
    """

    def __init__(self, sites: int, has_copies: bool, group_size: int) -> None:
        self.has_copies = has_copies
        self.site_bits = sites.bit_length()
        self.site_mask = (1 << self.site_bits) - 1
        self.item_shift = self.site_bits + _AGENT_BITS * has_copies
        self.group_shift = self.item_shift + (group_size - 1).bit_length()
        self.epoch_shift = self.item_shift + ITEM_BITS
        self.group_mask = (1 << self.epoch_shift) - (1 << self.group_shift)

    def tag(self, site: AccessSite) -> int:
        """Return the part of a stamp that is the same in every lane."""
        return site.number | site.agent << self.site_bits

    def agent(self, stamp: int) -> int:
        return (stamp & (1 << self.item_shift) - 1) >> self.site_bits


class Epoch:
    """The time between two barriers. The groups of a chunk need not all be in the same epoch."""

    def __init__(
        self, format: StampFormat, chunk: Chunk, first: int, latest: int, of_groups: Indices | None
    ) -> None:
        self.format, self.chunk = format, chunk
        self.first = first
        """This is the first epoch of the chunk. Lower ones belong to the groups of other chunks."""
        self.latest = latest
        self.of_groups = of_groups
        """This has the epoch of each group, unless all are in the latest."""

    def stamps(self, lanes: Lanes, tag: int) -> Indices:
        shape, format = self.chunk.shape, self.format
        local, group = shape.local.scaled(1 << format.item_shift), 1 << format.group_shift
        items = lanes.offsets(local.plus(shape.group.scaled(group)))
        epochs = self.latest if self.of_groups is None else self.of_groups.take(lanes.groups)
        return items + (epochs << format.epoch_shift | tag)

    def earlier_chunk(self, stamps: Indices) -> Any:
        return stamps < self.first << self.format.epoch_shift

    def other_group(self, earlier: Indices, stamps: Indices) -> Any:
        """Say where `earlier` is from another group than `stamps`, which are of this chunk."""
        return ((earlier ^ stamps) & self.format.group_mask != 0) | self.earlier_chunk(earlier)

    def is_over(self, stamps: Indices) -> Any:
        """Say for which stamps the group has passed a barrier since, or has ended."""
        format = self.format
        current: int | Indices = self.latest
        if self.of_groups is not None:
            groups = (stamps & format.group_mask) >> format.group_shift
            current = self.of_groups.take(groups, mode="clip")
        return stamps >> format.epoch_shift < current


class Clock:
    """Counts the barriers that order one address space."""

    now: Epoch

    def __init__(self, format: StampFormat, chunks: Chunks, local: bool) -> None:
        self.format, self.local = format, local
        self.floor = 1
        """A stamp below this is ordered before everything that is still to come."""
        self._chunks = chunks
        self._firsts = array.array("q")

    def start(self, chunk: Chunk) -> None:
        """Go on to the next chunk of the launch."""
        first = self.now.latest + 1 if self._firsts else 1
        self._firsts.append(first)
        self._move(Epoch(self.format, chunk, first, first, None))

    def advance(self, groups: Indices | None) -> None:
        """Start a new epoch for some groups of the chunk, or for all."""
        now, epochs = self.now, None
        if groups is not None:
            count = now.chunk.shape.group_count
            epochs = np.full(count, now.latest) if now.of_groups is None else now.of_groups.copy()
            epochs[groups] = now.latest + 1
        self._move(Epoch(self.format, now.chunk, now.first, now.latest + 1, epochs))

    def _move(self, epoch: Epoch) -> None:
        if epoch.latest + 1 << self.format.epoch_shift >= 1 << 63:
            raise UnsupportedError(
                f"the launch passes {epoch.latest:,} barriers, which is the simulator's limit for "
                "a kernel of this size; split the work into several launches"
            )
        self.now = epoch
        if self.local and epoch.of_groups is None:
            self.floor = epoch.latest << self.format.epoch_shift

    def unordered(
        self, earlier: Indices, stamps: Indices, epoch: Epoch | None = None
    ) -> Indices | None:
        """Return the positions at which nothing orders the two accesses, if there are any."""
        if earlier[earlier.argmax()] < self.floor:
            return None
        format, difference = self.format, earlier ^ stamps
        if difference[difference.argmax()] <= format.site_mask:
            return None
        unordered = (difference > format.site_mask) & (difference < 1 << format.epoch_shift)
        if not self.local:
            unordered |= (epoch or self.now).other_group(earlier, stamps) & (earlier != 0)
        positions = unordered.nonzero()[0]
        return positions if len(positions) else None

    def author(self, stamp: int) -> WorkItem:
        """Return the work-item that made an access."""
        format = self.format
        chunk = self._chunks[bisect.bisect_right(self._firsts, stamp >> format.epoch_shift) - 1]
        group = (stamp & format.group_mask) >> format.group_shift
        local = (stamp & (1 << format.group_shift) - 1) >> format.item_shift
        return chunk.member(group, local)
