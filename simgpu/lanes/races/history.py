"""The accesses to one segment that several work-items share: the log, and the tables behind it."""

from __future__ import annotations

from typing import Any

import numpy as np

from simgpu.lanes.findings import Findings
from simgpu.lanes.memory.indexing import Spread, gather
from simgpu.lanes.memory.regions import MemoryRegion, Segment
from simgpu.lanes.races.batches import Batch, Entry, in_batches
from simgpu.lanes.races.clock import Clock, Epoch
from simgpu.lanes.races.last_writes import LastWrites
from simgpu.lanes.races.owners import Owners
from simgpu.lanes.races.symmetry import surely_private
from simgpu.lanes.races.tables import Table, Tables
from simgpu.lanes.races.wording import Party, order_advice, report_race
from simgpu.lanes.sites import AccessKind, AccessSite
from simgpu.lanes.values.affine import Values
from simgpu.lanes.values.geometry import Indices, Lanes, Strides

# The log is settled at this many lanes, and an entry counts for this many besides its own.
_LOG_LIMIT = 1 << 17
_ENTRY_WEIGHT = 32
_SHORT_TRAIL = 8
# With fewer lanes than this, a look at one group costs as much as a look at all.
_SAMPLED = 1024

WRITE, REWRITE, ATOMIC, SEED, READ = AccessKind
_RACES_WITH = {
    WRITE: (REWRITE, ATOMIC, SEED, READ),  # and with writes of other values: see `LastWrites`
    REWRITE: (WRITE, ATOMIC, SEED, READ),
    ATOMIC: (WRITE, REWRITE, READ),
    SEED: (WRITE, REWRITE),
    READ: (WRITE, REWRITE, ATOMIC),
}


class Trail:
    """The elements that a lane on its own has accessed at one site, and has not yet logged."""

    def __init__(self, site: AccessSite, lanes: Lanes, region: MemoryRegion) -> None:
        self.site, self.lanes, self.region = site, lanes, region
        self.elements: set[int] = set()


class History:
    """Finds the races on one segment."""

    takes_trails = True
    """A lane on its own may set its accesses aside, since only a barrier could order them."""
    has_orders = False
    """The kernel uses memory orders, so advice may speak of them."""

    def __init__(
        self, segment: Segment, clock: Clock, findings: Findings, fast_paths: bool
    ) -> None:
        self._segment, self._clock, self._findings = segment, clock, findings
        self._fast_paths = fast_paths
        self._owners = Owners() if fast_paths else None
        self._seen: dict[int, tuple[AccessSite, MemoryRegion]] = {}
        """This has each site by its number, with the region that it last went through."""
        # Local memory lasts for one chunk only, so its tables stay small.
        self._tables = Tables(segment.data.size, clock.format, clock.local or not fast_paths)
        self._items_done = 0
        self._contested: LastWrites | None = None
        self._entries: list[Entry] = []
        self._trails: list[Trail] = []
        """These belong at the end of the entries, and are all of one lane."""
        self._weight = 0
        # Local memory is cheapest to settle once, at its barrier.
        self._limit = _LOG_LIMIT * (16 if clock.local else 1)
        self._written = False

    def log(
        self,
        site: AccessSite,
        region: MemoryRegion,
        lanes: Lanes,
        first: int,
        spread: Spread,
        values: Values,
    ) -> None:
        """Note an access, before it changes the memory."""
        self._seen[site.number] = site, region
        if self._trails:
            self._collect_trails()
        if (owners := self._owners) is not None:
            if type(spread) is Strides and owners.admit(
                site, lanes, first, spread, self._clock.now
            ):
                return
            self._disown(owners)
        self._entries.append((site, lanes, first, spread, values))
        if site.writes:
            self._written = True
        elif type(spread) is Strides and lanes.full:
            self._weight -= lanes.count  # this holds no array of its own
        self._weight += lanes.count + _ENTRY_WEIGHT
        if self._weight > self._limit:
            self.settle()

    def log_again(
        self, site: AccessSite, region: MemoryRegion, lanes: Lanes, first: int, spread: Spread
    ) -> None:
        """Note that an earlier access is still under way."""
        self.log(site, region, *self._recalled(site, lanes, first, spread)[1:])

    def follow(self, trail: Trail) -> None:
        """Start a trail, or cut one that has grown long, before its lane changes the memory."""
        if trail.elements or (self._trails and self._trails[0].lanes is not trail.lanes):
            self._collect_trails()
        if self._weight > self._limit:
            self.settle()
        if self._owners is not None:
            self._disown(self._owners)
        self._seen[trail.site.number] = trail.site, trail.region
        self._trails.append(trail)

    def settle(self, last: bool = False) -> None:
        """Check the log. If it is the `last`, no later access can race with what is in it."""
        if self._trails:
            self._collect_trails()
        entries, written = self._entries, self._written
        if not entries:
            return
        self._entries, self._weight, self._written = [], 0, False
        if last and not written and not any(map(self._live, (WRITE, REWRITE, ATOMIC))):
            return
        if last and self._groups_are_alike_and_sound(entries):
            return
        sites = {entry[0] for entry in entries}
        kinds = sorted({site.kind for site in sites})
        self._refine(min(site.size for site in sites))
        for kind in kinds:
            keep = not last or any(rival > kind and rival in kinds for rival in _RACES_WITH[kind])
            self._settle_kind(kind, entries, keep, last)

    def close(self, last: bool, finished: bool = True) -> None:
        """Settle everything at the end of a chunk, or of an epoch of local memory."""
        self.settle(last)
        if self._contested is not None and finished:
            self._contested.close(self._held)
        self._contested = None
        self._items_done += self._clock.now.chunk.shape.count
        if self._clock.local and self._fast_paths and (not self._owners or self._owners.used):
            self._owners = Owners()

    def foreign_update(self, site: AccessSite, lanes: Lanes, first: int, spread: Spread) -> Indices:
        """Return for each lane the stamp of another group's atomic on its element, or 0."""
        self.settle()
        found, table, now = np.zeros(lanes.count, np.int64), self._live(ATOMIC), self._clock.now
        if table is not None:
            batch = Batch([(site, lanes, first, spread, ())], self._cell, now)
            for earlier in table.at(self._rows(batch.cells[: lanes.count])):
                foreign = now.other_group(earlier, batch.stamps[: lanes.count])
                found = np.maximum(found, earlier * foreign)
        return found

    def party(self, stamp: int) -> Party:
        """Return who made the access that has this stamp."""
        format = self._clock.format
        site, region = self._seen[stamp & format.site_mask]
        return Party(site, region, self._clock.author(stamp), bool(format.agent(stamp)))

    def _collect_trails(self) -> None:
        for trail in self._trails:
            site, lanes, elements = trail.site, trail.lanes, trail.elements
            if len(elements) < _SHORT_TRAIL:
                self._entries += [self._recalled(site, lanes, first, None) for first in elements]
            else:
                repeated = Lanes(lanes.chunk, lanes.ids.repeat(len(elements)))
                spread = np.fromiter(elements, np.int64)
                self._entries.append(self._recalled(site, repeated, 0, spread))
            self._weight += len(elements) + _ENTRY_WEIGHT
            self._written |= site.writes
            elements.clear()
        self._trails = []

    def _recalled(self, site: AccessSite, lanes: Lanes, first: int, spread: Spread) -> Entry:
        """Return the entry of a past access, whose elements no other lane has written since."""
        stored = range(first, first + site.count) if site.kind is WRITE else ()
        view = self._segment.views[site.dtype]
        return site, lanes, first, spread, [gather(view, lanes, each, spread) for each in stored]

    def _disown(self, owners: Owners) -> None:
        """Enter what was set aside."""
        self._owners = None
        for site, lanes, first, strides, epoch in owners.aside():
            entry = self._recalled(site, lanes, first, strides)
            if epoch is self._clock.now:
                self._entries.append(entry)
                self._written |= site.writes
                continue
            self._refine(site.size)
            batch = Batch([entry], self._cell, epoch)
            rows = self._rows(batch.cells)
            self._enter(site.kind, rows, batch.stamps, epoch, keep=True)
            if site.kind is WRITE:
                self._tables.values[rows] = batch.written()

    def _settle_kind(self, kind: AccessKind, entries: list[Entry], keep: bool, last: bool) -> None:
        rivals = [table for rival in _RACES_WITH[kind] if (table := self._live(rival))]
        if not (keep or rivals or kind is WRITE):
            return
        ours, now = [entry for entry in entries if entry[0].kind is kind], self._clock.now
        # Writes must stay in their order, since the last one to a cell counts.
        batches = [Batch(ours, self._cell, now)] if kind is WRITE else None
        for batch in batches or in_batches(ours, self._cell, now):
            rows = self._rows(batch.cells)
            for earlier in (each for table in rivals for each in table.at(rows)):
                if (among := self._clock.unordered(earlier, batch.stamps)) is not None:
                    self._report(batch.cells[among], earlier[among], batch.stamps[among])
            if kind is WRITE:
                self._write(batch, rows, keep, last)
            elif keep:
                self._enter(kind, rows, batch.stamps, now, keep)

    def _groups_are_alike_and_sound(self, entries: list[Entry]) -> bool:
        shape, distance = self._clock.now.chunk.shape, self._segment.distance
        if not (self._fast_paths and distance) or shape.count < _SAMPLED or shape.group_count < 4:
            return False
        return not any(map(self._live, AccessKind)) and surely_private(entries, shape, distance)

    def _live(self, kind: AccessKind) -> Table | None:
        table = self._tables.of_kind.get(kind)
        return table if table is not None and table.ceiling >= self._clock.floor else None

    def _refine(self, size: int) -> None:
        """Make cells no larger than `size` bytes."""
        if size < self._cell:
            if self._contested is not None:
                self._contested.refine(self._cell // size, size)
            self._tables.refine(size)

    @property
    def _cell(self) -> int:
        return self._tables.cell

    def _rows(self, cells: Indices) -> Indices:
        chunk = self._clock.now.chunk
        return self._tables.rows(cells, (self._items_done + chunk.shape.count) / chunk.grid.count)

    def _held(self, cells: Indices) -> Any:
        rows = self._rows(cells)
        return self._tables.values[rows]

    def _enter(
        self, kind: AccessKind, rows: Indices, stamps: Indices, epoch: Epoch, keep: bool
    ) -> list[Indices]:
        """Put accesses in their table; unless it is to `keep`, only as the latest ones.

        Return for each access the stamp that is now the latest of its cell, then those before.
        """
        tables, table, before = self._tables.of_kind, self._live(kind), []
        if table is None:
            table = tables[kind] = tables.get(kind) or Table(self._tables.new_column())
        else:
            before = table.at(rows)
        table.ceiling = max(table.ceiling, (epoch.latest + 1 << epoch.format.epoch_shift) - 1)
        table.latest[rows] = stamps
        latest = table.latest[rows]
        if keep and len(before) > 1 and not self._clock.local:
            # A cell that two groups still stand for has nothing to learn.
            open_ = ((before[1] == 0) | ~epoch.other_group(before[1], latest)).nonzero()[0]
            for displaced in (before[0], stamps) if len(open_) else ():
                self._keep_other(table, rows[open_], displaced[open_], latest[open_], epoch)
        elif keep:
            for displaced in (*before[:1], stamps):
                self._keep_other(table, rows, displaced, latest, epoch)
        return [latest, *before]

    def _keep_other(
        self, table: Table, rows: Indices, displaced: Indices, latest: Indices, epoch: Epoch
    ) -> None:
        rivals = self._clock.unordered(displaced, latest, epoch)
        if rivals is None:
            return
        if table.other is None:
            table.other = self._tables.new_column()
        rows, displaced = rows[rivals], displaced[rivals]
        if not self._clock.local:
            # An access from another group is never replaced by one from the same.
            latest, held = latest[rivals], table.other[rows]
            foreign = epoch.other_group(displaced, latest)
            free = ~foreign & ((held == 0) | ~epoch.other_group(held, latest))
            order = np.concatenate([free.nonzero()[0], foreign.nonzero()[0]])
            rows, displaced = rows[order], displaced[order]
        table.other[rows] = displaced

    def _write(self, batch: Batch, rows: Indices, keep: bool, last: bool) -> None:
        """Enter writes, and hand those that another work-item contests to `LastWrites`."""
        latest, *before = self._enter(WRITE, rows, batch.stamps, self._clock.now, keep)
        found = [self._clock.unordered(earlier, batch.stamps) for earlier in (latest, *before)]
        rivals = [among for among in found if among is not None]
        if last and not rivals:
            return
        written, held = batch.written(), self._tables.values
        if not rivals:
            held[rows] = written
            return
        contested = np.zeros(len(written), np.bool_)
        contested[np.concatenate(rivals)] = True
        cells, theirs, writes = batch.cells[contested], rows[contested], []
        if before:
            known = (stamps := before[0][contested]) != 0
            writes.append(_one_for_a_run(cells[known], stamps[known], held[theirs[known]]))
        held[rows] = written
        writes.append((cells, batch.stamps[contested], written[contested]))
        writes.append(_one_for_a_run(cells, latest[contested], held[theirs]))
        self._contested = self._contested or LastWrites(self._clock, self._report)
        self._contested.add(*writes)

    def _report(self, cells: Indices, earlier: Indices, stamps: Indices) -> None:
        """Report pairs of unordered accesses, each on the line of the one later in the source."""
        format = self._clock.format
        swap = earlier & format.site_mask > stamps & format.site_mask
        firsts, seconds = np.where(swap, stamps, earlier), np.where(swap, earlier, stamps)
        pairs = (seconds & format.site_mask) << format.site_bits | firsts & format.site_mask
        _, examples, counts = np.unique(pairs, return_index=True, return_counts=True)
        for each, count in zip(examples.tolist(), counts.tolist(), strict=True):
            first, second = int(firsts[each]), int(seconds[each])
            site = self._seen[second & format.site_mask][0].check
            if not self._findings.repeats("data-race", site, count):
                at = int(cells[each]) * self._cell % (self._segment.distance or 1 << 63)
                parties = self.party(first), self.party(second)
                advice = order_advice(*parties) if self.has_orders else None
                report_race(self._findings, *parties, at, self._cell, advice)


def _one_for_a_run(cells: Indices, stamps: Indices, values: Any) -> tuple[Indices, Indices, Any]:
    """Return some writes, without those whose cell is that of their neighbour."""
    new = np.ones(len(cells), np.bool_)
    new[1:] = cells[1:] != cells[:-1]
    return cells[new], stamps[new], values[new]
