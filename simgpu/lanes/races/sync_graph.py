"""The graph of a launch's synchronisation, in which a path means "happens before".

A node is one work-item's release, acquire or fence, or the barrier of one sub-group or group. The
edges are program order and C11's synchronizes-with. A *release sequence* is a chain of further
nodes, with one chain for each instance of each scope, so that a release reaches an acquire only if
each lies in the other's scope. Every edge leads from a lower number to a higher one.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simgpu.lanes.sites import MemoryScope, Ordering
from simgpu.lanes.values.geometry import Indices

ITEM, SUB_GROUP, GROUP, DEVICE = MemoryScope
# One search starts from this many nodes, each with a bit of its own in an integer.
_TARGETS_PER_SEARCH = 4096


class Barrier(NamedTuple):
    scope: MemoryScope
    teams: Indices
    nodes: Indices


class Fence(NamedTuple):
    ordering: Ordering
    scope: MemoryScope
    teams: Indices
    nodes: Indices


class Atomic(NamedTuple):
    ordering: Ordering
    items: Indices
    nodes: Indices
    cells: Indices
    """These tell atomic objects apart, across all segments."""
    reads: bool
    writes: NDArray[np.bool_]
    """A compare-and-swap writes only in the lanes that win."""


Event = Barrier | Fence | Atomic
Team = tuple[MemoryScope, int]


class SyncGraph:
    """Is built event by event, one work-item at a time."""

    def __init__(self, shifts: Sequence[int], scopes: frozenset[MemoryScope]) -> None:
        self._shifts, self._scopes = shifts, sorted(scopes - {ITEM})
        self._before: dict[int, list[int]] = {}
        """This has the nodes that lead straight to each node."""
        self._latest: tuple[dict[int, int], ...] = ({}, {}, {})
        """By scope, this has the last node of each work-item, sub-group and group."""
        self._since: dict[Team, list[int]] = defaultdict(list)
        """The members of a team have made these nodes since its last barrier."""
        self._sequences: dict[int, dict[Team, int]] = defaultdict(dict)
        """For each atomic object, this has the end of the chain that each team may acquire."""
        self._heads: dict[int, dict[int, dict[Team, int]]] = defaultdict(dict)
        """For each atomic object, this has each work-item's own last release in those chains."""
        self._fenced: dict[tuple[MemoryScope, int, MemoryScope], int] = {}
        """This has each team's last release fence of at least each scope."""
        self._seen: dict[Team, set[tuple[MemoryScope, int]]] = defaultdict(set)
        """A team's members have read from these chains, which its next acquire fence acquires."""

    def play(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Barrier):
                for team, node in zip(event.teams.tolist(), event.nodes.tolist(), strict=True):
                    before = self._add(event.scope, team << self._shifts[event.scope], node)
                    before += self._since.pop((event.scope, team), ())
            elif isinstance(event, Fence):
                for team, node in zip(event.teams.tolist(), event.nodes.tolist(), strict=True):
                    self._fence(event.ordering, (event.scope, team), node)
            else:
                columns = (event.items, event.nodes, event.cells, event.writes)
                for item, node, cell, writes in zip(*(x.tolist() for x in columns), strict=True):
                    self._atomic(event, item, node, cell, writes)

    def reaches(self, sources: Indices, targets: Indices) -> NDArray[np.bool_]:
        """Say for each pair of nodes whether a path leads from the source to the target."""
        found = np.zeros(len(sources), np.bool_)
        ends, numbers = np.unique(targets, return_inverse=True)
        order = numbers.argsort()
        starts = range(0, len(ends), _TARGETS_PER_SEARCH)
        cuts = numbers[order].searchsorted(starts[1:])
        for start, pairs in zip(starts, np.split(order, cuts), strict=True):
            wanted = sources[pairs].tolist()
            reached = self._search(ends[start : start + _TARGETS_PER_SEARCH].tolist(), set(wanted))
            bits = (numbers[pairs] - start).tolist()
            found[pairs] = [
                reached.get(x, 0) >> bit & 1 for x, bit in zip(wanted, bits, strict=True)
            ]
        return found

    def _search(self, targets: list[int], sources: set[int]) -> dict[int, int]:
        """Return the set of targets that each source reaches, as bits."""
        bits = {node: 1 << bit for bit, node in enumerate(targets)}
        waiting, lowest = sorted(-node for node in targets), min(sources)
        reached = {}
        while waiting:
            node = -heapq.heappop(waiting)
            mask = bits.pop(node)
            if node in sources:
                reached[node] = mask
            for earlier in self._before[node]:
                if earlier in bits:
                    bits[earlier] |= mask
                elif earlier >= lowest:
                    bits[earlier] = mask
                    heapq.heappush(waiting, -earlier)
        return reached

    def _add(self, scope: MemoryScope, item: int, node: int) -> list[int]:
        """Add a node of the team that `item` is in, and return its list of edges."""
        shifts, previous = self._shifts, -1
        for wider in (ITEM, SUB_GROUP, GROUP)[scope:]:
            previous = max(previous, self._latest[wider].get(item >> shifts[wider], -1))
            if wider > scope:
                self._since[wider, item >> shifts[wider]].append(node)
        self._latest[scope][item >> shifts[scope]] = node
        before = self._before[node] = [previous]
        return before

    def _fence(self, ordering: Ordering, team: Team, node: int) -> None:
        before = self._add(team[0], team[1] << self._shifts[team[0]], node)
        if ordering.acquires and (seen := self._seen.get(team)):
            acquired = {each for each in seen if each[0] <= ordering.scope}
            seen -= acquired
            before += [end for _, end in acquired]
        for scope in self._scopes if ordering.releases else ():
            if scope <= ordering.scope:
                self._fenced[*team, scope] = node

    def _atomic(self, event: Atomic, item: int, node: int, cell: int, writes: bool) -> None:
        ordering, ends = event.ordering, self._sequences[cell]
        before = self._add(ITEM, item, node) if ordering.synchronizes else []
        teams = [(each, item >> self._shifts[each]) for each in (ITEM, SUB_GROUP, GROUP)]
        acquires = ordering.acquires if writes else ordering.acquires_on_failure
        if not event.reads:  # a store ends every release sequence but its own work-item's
            own = self._heads[cell].get(item, {})
            self._heads[cell] = {item: own}
            ends = self._sequences[cell] = dict(own)
        for scope in self._scopes:
            if scope > ordering.scope:
                break
            team = scope, item >> self._shifts[scope]
            end = ends.get(team, -1)
            if event.reads and end >= 0:
                if acquires:
                    before.append(end)
                else:
                    for each in teams:
                        self._seen[each].add((scope, end))
            fences = (self._fenced.get((*each, scope), -1) for each in teams)
            released = node if ordering.releases else max(fences)
            if writes and released >= 0:
                ends[team] = node + scope
                self._before[node + scope] = [end, released]
                own = self._heads[cell].setdefault(item, {})
                own[team] = max(own.get(team, -1), released)
