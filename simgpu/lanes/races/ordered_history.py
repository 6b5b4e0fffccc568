"""The accesses to one segment, where more than work-group barriers may order them.

Two earlier accesses can then no longer stand for all. So the accesses to each cell are cut into
*runs* of neighbours that cannot race with each other: reads, atomics, or writes of one value.
Happens-before is transitive, so the cell has no race if each run happens before the next. Only the
last two runs of a cell are kept. Atomics with too narrow a scope form no such runs, and are checked
pair by pair.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from simgpu.lanes.findings import Findings
from simgpu.lanes.memory.indexing import Spread, indices
from simgpu.lanes.memory.regions import MemoryRegion, Segment
from simgpu.lanes.races.batches import Entry
from simgpu.lanes.races.clock import Clock
from simgpu.lanes.races.happens_before import DEVICE, GROUP, NEVER, SUB_GROUP, HappensBefore
from simgpu.lanes.races.history import History
from simgpu.lanes.races.symmetry import surely_private
from simgpu.lanes.races.wording import (
    Advice,
    Party,
    order_advice,
    report_race,
    scope_advice,
    sub_group_advice,
)
from simgpu.lanes.sites import AccessKind, AccessSite, MemoryScope
from simgpu.lanes.values.affine import Values
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import WORDS, plain

# Rows are judged when there are this many new ones, and pairs are made this many at a time.
_BULK = 1 << 19
_ENTRY_WEIGHT = 32

_Conflict = Callable[[Indices, Indices], Any]
"""This takes the positions of pairs of rows, and says which must be ordered."""


class _Rows(NamedTuple):
    """Accesses, with an element for each work-item and cell."""

    cells: Indices
    items: Indices
    times: Indices
    sites: Indices
    """These are positions in the history's list of sites."""
    values: Any
    """This is what a write stores, and 0 for the other kinds."""

    def take(self, positions: Any) -> _Rows:
        return _Rows(*(column[positions] for column in self))

    def refined(self, factor: int, cell: int) -> _Rows:
        cells = np.add.outer(self.cells * factor, np.arange(factor)).ravel()
        items, times, sites = (column.repeat(factor) for column in self[1:4])
        return _Rows(cells, items, times, sites, self.values.view(WORDS[cell]))


class _Rule(NamedTuple):
    """One way to cut rows into runs."""

    among: Indices
    """These rows take part."""
    keys: tuple[Any, ...]
    """A run ends where one of these columns changes."""
    conflict: _Conflict | None = None
    """If not all rows of neighbouring runs conflict, this says which do."""


class _Side(NamedTuple):
    """For each block of pairs, one side has `sizes` of the `positions`, from `starts` on."""

    positions: Indices
    starts: Indices
    sizes: Indices


class OrderedHistory(History):
    """Finds the races on one segment. Its base hears only of atomics, to answer a polling loop."""

    takes_trails = False

    def __init__(
        self,
        segment: Segment,
        clock: Clock,
        findings: Findings,
        fast_paths: bool,
        order: HappensBefore,
    ) -> None:
        super().__init__(segment, clock, findings, fast_paths)
        self._order = order
        self._sites: dict[tuple[AccessSite, MemoryRegion], int] = {}
        self._timed: list[tuple[Entry, int, int]] = []
        """These accesses of the running chunk, with their site and time, are not yet rows."""
        self._accesses: list[_Rows] = []
        self._row_cell = 8
        self._judged = self._unjudged = 0
        """So many of the rows have been judged, and about so many accesses have not."""

    def log(
        self,
        site: AccessSite,
        region: MemoryRegion,
        lanes: Lanes,
        first: int,
        spread: Spread,
        values: Values,
    ) -> None:
        if site.kind is AccessKind.ATOMIC and not self._clock.local:
            super().log(site, region, lanes, first, spread, values)
        time = self._order.time_of(site)
        number = self._sites.setdefault((site, region), len(self._sites))
        self._timed.append(((site, lanes, first, spread, values), number, time))
        self._unjudged += lanes.count * site.count + _ENTRY_WEIGHT
        if self._unjudged > max(_BULK, self._judged):
            self._judge(last=False)

    def close(self, last: bool, finished: bool = True) -> None:
        super().close(last, finished)
        if not last:
            self._make_rows()  # while the work-items' numbers are those of this chunk
        elif self._accesses or not self._is_surely_sound():
            self._judge(last=True)
        else:
            self._timed, self._unjudged = [], 0

    def _is_surely_sound(self) -> bool:
        """Say whether nothing is written, or a look at one group clears the sub-groups' tiles."""
        entries = [entry for entry, _, _ in self._timed]
        if not any(entry[0].writes for entry in entries):
            return True
        shape, distance = self._clock.now.chunk.shape, self._segment.distance
        if not (self._fast_paths and distance and self._order.in_step):
            return False
        epochs = itertools.groupby(self._timed, lambda timed: timed[2])
        shift = self._order.numbering.shifts[SUB_GROUP]
        return surely_private(entries, shape, distance, shift) and all(
            surely_private([entry for entry, _, _ in epoch], shape, distance) for _, epoch in epochs
        )

    def _make_rows(self) -> None:
        cell = min([self._row_cell, *(entry[0].size for entry, _, _ in self._timed)])
        if cell < self._row_cell:
            factor, self._row_cell = self._row_cell // cell, cell
            self._accesses = [rows.refined(factor, cell) for rows in self._accesses]
            self._judged *= factor
        word = WORDS[cell]
        for (site, lanes, first, spread, values), number, time in self._timed:
            items = self._order.numbering.items(lanes, site.agent)
            pieces = site.nbytes // cell
            cells = indices(lanes, first, spread) * (site.size // cell)
            if pieces > 1:
                cells, items = np.add.outer(cells, np.arange(pieces)).ravel(), items.repeat(pieces)
            if site.kind is AccessKind.WRITE:
                columns = [np.broadcast_to(plain(value), lanes.count) for value in values]
                stored = np.stack(columns, axis=1).view(word).ravel()
            else:
                stored = np.zeros(len(cells), word)
            times, sites = (np.full(len(cells), each) for each in (time, number))
            self._accesses.append(_Rows(cells, items, times, sites, stored))
        self._timed = []

    def _judge(self, last: bool) -> None:
        self._make_rows()
        rows = _Rows(*map(np.concatenate, zip(*self._accesses, strict=True)))
        order = rows.cells.argsort(kind="stable")
        rows, new = rows.take(order), order >= self._judged
        kept = np.zeros(len(new), np.bool_)
        for among, keys, conflict in self._rules(rows):
            cells = rows.cells[among]
            ends = _changes(cells, *(key[among] for key in keys))
            runs, heads = ends.cumsum() - 1, ends.nonzero()[0]
            followed = np.zeros(len(heads), np.bool_)
            followed[:-1] = cells[heads[:-1]] == cells[heads[1:]]
            self._check_runs(rows, among, runs, followed, new[among], conflict)
            if not last:
                kept[among[self._still_needed(rows, among, runs, followed)]] = True
        kept[self._check_scopes(rows, new)] = not last
        self._accesses = [rows.take(kept)] if kept.any() else []
        self._judged, self._unjudged = int(np.count_nonzero(kept)), 0

    def _rules(self, rows: _Rows) -> Iterator[_Rule]:
        sites = [site for site, _ in self._sites]
        kinds = np.array([site.kind for site in sites], np.int8)
        kind, loads = kinds[rows.sites], kinds == AccessKind.SEED
        yield _Rule((kind != AccessKind.SEED).nonzero()[0], (kind, rows.values))
        if loads.any():  # an atomic load goes with reads and with atomics alike
            among = (kind <= AccessKind.REWRITE) | (kind == AccessKind.SEED)
            keys, is_load = (kind, rows.values), kind == AccessKind.SEED
            yield _Rule(among.nonzero()[0], keys, lambda a, b: is_load[a] | is_load[b])

    def _check_scopes(self, rows: _Rows, new: Any) -> Indices:
        """Check atomics against those that their scope leaves out. Return the rows to keep."""
        sites = [site for site, _ in self._sites]
        scopes = np.array([site.ordering.scope for site in sites])
        loads = np.array([site.kind is AccessKind.SEED for site in sites])
        too_narrow = np.unique(scopes[scopes < (GROUP if self._clock.local else DEVICE)]).tolist()
        atomics = np.array([bool(site.atomic and too_narrow) for site in sites])
        among = atomics[rows.sites].nonzero()[0]
        for scope in too_narrow:
            teams = rows.items >> self._order.numbering.shifts[scope]

            def conflict(a: Indices, b: Indices, teams: Indices = teams) -> Any:
                return (teams[a] != teams[b]) & ~(loads[rows.sites[a]] & loads[rows.sites[b]])

            # A row is paired with the rows of its cell from before its own team's latest run.
            cells, narrow = rows.cells[among], scopes[rows.sites[among]] == scope
            bounds = [_heads(_changes(cells)), _heads(_changes(cells, teams[among]))]
            for earlier, later in ((narrow, new[among]), (~narrow, new[among] & narrow)):
                starts, stops = ((earlier.cumsum() - earlier)[each[later]] for each in bounds)
                first = _Side(among[earlier], starts, stops - starts)
                second = _Side(among[later], np.arange(len(starts)), np.ones_like(starts))
                # One bulk of races is enough, where all the pairs may number billions.
                next(self._check_pairs(rows, first, second, conflict), None)
        return np.asarray(among)

    def _check_runs(
        self,
        rows: _Rows,
        among: Indices,
        runs: Indices,
        followed: Any,
        new: Any,
        conflict: _Conflict | None,
    ) -> None:
        """Check each run that is `followed` on its cell against the new rows of the next."""
        if not followed.any():
            return
        order, count = self._order, len(followed)
        earlier, later = followed[runs], new & np.roll(followed, 1)[runs]
        sides = [(among[earlier], runs[earlier]), (among[later], runs[later] - 1)]
        sizes = [np.bincount(pairs, minlength=count) for _, pairs in sides]
        if (crowded := sizes[0] * sizes[1] > 4 * (sizes[0] + sizes[1])).any():
            for side, nearest in enumerate((order.exits, order.entries)):
                positions, pairs = sides[side]
                many = crowded[pairs].nonzero()[0]
                some, kept = rows.take(positions[many]), ~crowded[pairs]
                kept[many[_two_of_each(some, pairs[many], nearest(some.items, some.times))]] = True
                sides[side] = positions[kept], pairs[kept]
                sizes[side] = np.bincount(pairs[kept], minlength=count)

        first, second = (
            _Side(positions, each.cumsum() - each, each)
            for (positions, _), each in zip(sides, sizes, strict=True)
        )
        list(self._check_pairs(rows, first, second, conflict))

    def _check_pairs(
        self, rows: _Rows, earlier: _Side, later: _Side, conflict: _Conflict | None
    ) -> Iterator[None]:
        """Check all pairs between the two sides of each block. Yield after each report."""
        products = earlier.sizes * later.sizes
        ends, done, total = products.cumsum(), 0, int(products.sum())
        while done < total:
            numbers = np.arange(done, done := min(done + _BULK, total))
            blocks = ends.searchsorted(numbers, "right")
            i, j = np.divmod(numbers - (ends - products)[blocks], later.sizes[blocks])
            a = earlier.positions[earlier.starts[blocks] + i]
            b = later.positions[later.starts[blocks] + j]
            if conflict is not None:
                chosen = conflict(a, b)
                a, b, blocks = a[chosen], b[chosen], blocks[chosen]
            racing = self._order.unordered(
                rows.items[a], rows.times[a], rows.items[b], rows.times[b]
            )
            if len(racing):
                self._report_rows(rows.take(a[racing]), rows.take(b[racing]))
                done = max(done, int(ends[blocks[racing[-1]]]))  # the rest would add only counts
                yield

    def _still_needed(self, rows: _Rows, among: Indices, runs: Indices, followed: Any) -> Indices:
        """Return the positions in `among` of the rows that a later access could race with."""
        needed = (~(followed & np.roll(followed, -1)))[runs].nonzero()[0]
        if len(needed) < _BULK // 4 or len(needed) < 4 * len(followed):
            return np.asarray(needed)
        some, numbering = rows.take(among[needed]), self._order.numbering
        exits = self._order.exits(some.items, some.times)
        # A work-item that is still running may yet synchronise, so it stands only for itself.
        running = (exits == NEVER) & (some.items >> numbering.shifts[GROUP] >= numbering.first)
        return np.asarray(
            needed[_two_of_each(some, runs[needed], np.where(running, ~some.items, exits))]
        )

    def _report_rows(self, earlier: _Rows, later: _Rows) -> None:
        """Report each pair of sites on the line of the one that is later in the source."""
        sites, numbering = list(self._sites), self._order.numbering
        keys = earlier.sites.astype(np.int64) * len(sites) + later.sites
        _, examples, counts = np.unique(keys, return_index=True, return_counts=True)
        for each, count in zip(examples.tolist(), counts.tolist(), strict=True):
            items = [int(rows.items[each]) for rows in (earlier, later)]
            places = [sites[int(rows.sites[each])] for rows in (earlier, later)]
            parties = [
                Party(site, region, numbering.work_item(item), numbering.is_copy(item))
                for (site, region), item in zip(places, items, strict=True)
            ]
            first, second = sorted(parties, key=lambda party: party.site.number)
            if not self._findings.repeats("data-race", second.site.check, count):
                at = int(later.cells[each]) * self._row_cell % (self._segment.distance or 1 << 63)
                shared = next(
                    x for x in MemoryScope if not (items[0] ^ items[1]) >> numbering.shifts[x]
                )
                advice = self._advice(first, second, shared)
                report_race(self._findings, first, second, at, self._row_cell, advice)

    def _advice(self, first: Party, second: Party, shared: MemoryScope) -> Advice | None:
        """`shared` is the narrowest scope that holds both work-items."""
        if first.site.atomic and second.site.atomic:
            return scope_advice(first, second, shared)
        if self._order.has_barriers(SUB_GROUP) and shared < DEVICE:
            return sub_group_advice(first, second, shared)
        return order_advice(first, second) if self._order.scopes else None


def _heads(changes: Any) -> Indices:
    """Return for each row the position of the first row of its run."""
    return np.asarray(changes.nonzero()[0][changes.cumsum() - 1])


def _changes(*keys: Any) -> Any:
    """Say which rows differ from the row before in any of the keys."""
    changes = np.zeros(len(keys[0]), np.bool_)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return changes


def _two_of_each(rows: _Rows, runs: Indices, events: Indices) -> Indices:
    """Return the positions of rows that stand for all: two work-items for each run, site and event.

    Accesses that share their nearest event are ordered alike, except against their own work-item.
    """
    order = np.lexsort((rows.items, events, rows.sites, runs))
    firsts = _changes(runs[order], rows.sites[order], events[order])
    return np.asarray(order[firsts | np.roll(firsts, -1)])
