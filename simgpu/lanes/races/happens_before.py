"""Happens-before in one address space, for kernels with sub-group barriers or ordered atomics.

Vector clocks would need an entry for each work-item, so this keeps the synchronising *events*
instead, and answers questions about pairs of accesses. Barriers settle most pairs with a look-up.
Only if one is left are the events replayed into a graph, in which a path must then be found.

An access is a work-item's number and a time. Events happen at even times, and so does an atomic
that releases or acquires, since it is on both sides of its own event. Other accesses fall between.
"""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from simgpu.errors import UnsupportedError
from simgpu.lanes.races.clock import ITEM_BITS, MAX_AGENTS
from simgpu.lanes.races.sync_graph import Atomic, Barrier, Event, Fence, SyncGraph
from simgpu.lanes.sites import AccessSite, MemoryScope, Ordering
from simgpu.lanes.values.geometry import Chunk, Grid, Indices, Lanes, WorkItem

ITEM, SUB_GROUP, GROUP, DEVICE = MemoryScope
NEVER = np.iinfo(np.int64).max
_TIME_BITS = 30
# A node's number is its time, its turn in its event, and two bits that the graph uses.
_TURN_SHIFT = 2
_TIME_SHIFT = _TURN_SHIFT + ITEM_BITS


class Numbering:
    """Numbers the work-items of a launch so that a shift gives their sub-group or their group.

    An asynchronous copy gets a number in its group too, and in none of the real sub-groups.
    """

    def __init__(self, grid: Grid, has_copies: bool) -> None:
        room = max(grid.group_size, grid.sub_group_size, (MAX_AGENTS + 1) * has_copies)
        self._bits = (room - 1).bit_length()
        self.shifts = (0, grid.sub_group_size.bit_length() - 1, self._bits + has_copies, 63)
        """For each scope, this many low bits tell the members of one instance apart."""
        self.first = 0
        """This is the first group of the running chunk."""
        self._firsts: list[int] = []
        self._chunks: list[Chunk] = []

    def start(self, chunk: Chunk) -> None:
        self.first += self._chunks[-1].shape.group_count if self._chunks else 0
        self._firsts.append(self.first)
        self._chunks.append(chunk)

    @property
    def sub_groups(self) -> int:
        """How many the running chunk has."""
        grid, shape, _ = self._chunks[-1]
        return shape.group_count * -(-shape.group_size // grid.sub_group_size)

    def items(self, lanes: Lanes, agent: int = 0) -> Indices:
        """Return the numbers of lanes of the running chunk, or of a copy that they make."""
        shape, shift = lanes.chunk.shape, self.shifts[GROUP]
        groups = shape.group.scaled(1 << shift)
        if agent:
            return lanes.offsets(groups) + (self.first << shift | 1 << self._bits | agent)
        return lanes.offsets(groups.plus(shape.local)) + (self.first << shift)

    def is_copy(self, item: int) -> bool:
        return bool(item % (1 << self.shifts[GROUP]) >> self._bits)

    def work_item(self, item: int) -> WorkItem:
        group, local = divmod(item, 1 << self.shifts[GROUP])
        ordinal = bisect.bisect_right(self._firsts, group) - 1
        return self._chunks[ordinal].member(
            group - self._firsts[ordinal], 0 if self.is_copy(item) else local
        )


class _Timeline:
    """The events of each instance of one scope, such as the barriers of each sub-group."""

    def __init__(self) -> None:
        # A row at each end spares the searches a test of their bounds.
        self._keys: Indices = np.array([-1, NEVER])
        self._nodes: Indices = np.zeros(2, np.int64)
        self._new: list[tuple[Indices, Indices]] = []
        self.empty = True

    def add(self, teams: Indices, time: int, nodes: Indices) -> None:
        self._new.append((teams << _TIME_BITS | time, nodes))
        self.empty = False

    def nearest(self, teams: Indices, times: Indices, later: bool) -> Indices:
        """Return each team's first node from that time on, or its last up to that time."""
        if self._new:
            keys, nodes = map(
                np.concatenate, zip((self._keys, self._nodes), *self._new, strict=True)
            )
            order = keys.argsort(kind="stable")
            self._keys, self._nodes, self._new = keys[order], nodes[order], []
        wanted = teams << _TIME_BITS | times
        at = self._keys.searchsorted(wanted, "left" if later else "right") - (not later)
        found = self._keys[at] >> _TIME_BITS == teams
        return np.where(found, self._nodes[at], NEVER if later else -1)


class HappensBefore:
    """Hears of events, and says which accesses they order."""

    def __init__(self, numbering: Numbering, scopes: frozenset[MemoryScope]) -> None:
        """The kernel releases and acquires with these `scopes`."""
        self.numbering, self.scopes = numbering, scopes
        self.reset()

    def reset(self) -> None:
        """Forget every event. No access from before may be asked about."""
        self.now = 2
        """This is the time of the next event."""
        self.in_step = True
        """Each event so far was a barrier that all the sub-groups of the running chunk passed."""
        self._timelines = {scope: _Timeline() for scope in (ITEM, SUB_GROUP, GROUP)}
        self._graph = SyncGraph(self.numbering.shifts, self.scopes)
        self._unplayed: list[Event] = []

    def time_of(self, site: AccessSite) -> int:
        """Return the time of an access that is about to be made."""
        return self.now - (not (self.scopes and site.ordering.synchronizes))

    def has_barriers(self, scope: MemoryScope) -> bool:
        return not self._timelines[scope].empty

    def barrier(self, scope: MemoryScope, teams: Indices) -> None:
        """Hear that some sub-groups, or some groups, pass a barrier."""
        self._record(Barrier(scope, teams, self._new_nodes(scope, teams, True)))

    def fence(self, ordering: Ordering, scope: MemoryScope, teams: Indices) -> None:
        """Hear of a fence in some work-items, or in teams that have just passed a barrier."""
        self._record(Fence(ordering, scope, teams, self._new_nodes(scope, teams, True)))

    def atomic(
        self, ordering: Ordering, items: Indices, cells: Indices, reads: bool, writes: Any
    ) -> None:
        """Hear of the lanes of an atomic operation, in the order in which it took them."""
        nodes = self._new_nodes(ITEM, items, ordering.synchronizes)
        self._record(
            Atomic(ordering, items, nodes, cells, reads, np.broadcast_to(writes, len(items)))
        )

    def exits(self, items: Indices, times: Indices) -> Indices:
        """Return for each access the first event of its work-item after it, or `NEVER`."""
        return np.asarray(np.min(self._nearest(items, times, True), axis=0))

    def entries(self, items: Indices, times: Indices) -> Indices:
        """Return for each access the last event of its work-item before it, or -1."""
        return np.asarray(np.max(self._nearest(items, times, False), axis=0))

    def unordered(self, items: Indices, times: Indices, others: Indices, later: Indices) -> Indices:
        """Return the positions at which an access does not happen before the later one."""
        left = (items != others).nonzero()[0]
        for scope in (SUB_GROUP, GROUP):
            if self.has_barriers(scope):
                shift = self.numbering.shifts[scope]
                teams = items[left] >> shift
                passed = self._timelines[scope].nearest(teams, times[left], True) >> _TIME_SHIFT
                left = left[(teams != others[left] >> shift) | (passed > later[left])]
        if not (self.scopes and len(left)):
            return np.asarray(left)
        sources = self.exits(items[left], times[left])
        targets = self.entries(others[left], later[left])
        linked = sources <= targets
        if linked.any():
            self._graph.play(self._unplayed)
            self._unplayed = []
            linked[linked] = self._graph.reaches(sources[linked], targets[linked])
        return np.asarray(left[~linked])

    def _nearest(self, items: Indices, times: Indices, later: bool) -> list[Indices]:
        return [
            timeline.nearest(items >> self.numbering.shifts[scope], times, later)
            for scope, timeline in self._timelines.items()
            if scope is GROUP or not timeline.empty
        ]

    def _new_nodes(self, scope: MemoryScope, teams: Indices, listed: bool) -> Indices:
        nodes = (np.arange(len(teams)) << _TURN_SHIFT) + (self.now << _TIME_SHIFT)
        self.in_step &= scope is SUB_GROUP and len(teams) == self.numbering.sub_groups
        if listed:
            self._timelines[scope].add(teams, self.now, nodes)
        self.now += 2
        if self.now >> _TIME_BITS:
            raise UnsupportedError(
                f"the launch synchronises more than {self.now // 2:,} times, which is the "
                "simulator's limit; split the work into several launches"
            )
        return nodes

    def _record(self, event: Event) -> None:
        if self.scopes:
            self._unplayed.append(event)
