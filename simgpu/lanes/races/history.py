"""Finding data races from the history of accesses, never from the values that lockstep gives.

Each access has a *stamp* for each lane: epoch, group, local id and site, in one integer. A barrier
starts a new epoch for its group. Two accesses to a cell are unordered if they come from different
work-items, and either from different groups or from one epoch.

Three layers keep that cheap. While each element has one owner by the shape of the indices, nothing
can race and accesses are only set aside. Otherwise they are logged, and the log is settled in
bulk. Only what a later access could still race with is entered in tables.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simgpu.lanes.memory.segments import MemoryRegion, Segment, Spread, gather
from simgpu.lanes.races.batches import Batch, Entry, in_batches
from simgpu.lanes.races.clock import EPOCH_SHIFT, SITE_BITS, Clock, Epoch
from simgpu.lanes.races.owners import Owners
from simgpu.lanes.races.symmetry import surely_private
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes, Strides
from simgpu.lanes.values.taint import WORDS

if TYPE_CHECKING:
    from simgpu.lanes.access.cursors import Cursor
    from simgpu.lanes.access.loadstore import Access
    from simgpu.lanes.findings import Reports

# In lanes: how much is logged before it is settled, and what an entry counts for besides its own.
_LOG_LIMIT = 1 << 17
_ENTRY_WEIGHT = 32
_SHORT_TRAIL = 8
# With fewer lanes than this, a look at one group costs as much as a look at all.
_SAMPLED = 1024


class AccessKind(enum.IntEnum):
    WRITE = 0
    ATOMIC = 1
    SEED = 2
    """A read that may miss an atomic update: it seeds a compare-and-swap loop, or it polls."""
    READ = 3


_RACES_WITH = {
    AccessKind.WRITE: (
        AccessKind.ATOMIC,
        AccessKind.SEED,
        AccessKind.READ,
    ),  # and with other values: see `_write`
    AccessKind.ATOMIC: (AccessKind.WRITE, AccessKind.READ),
    AccessKind.SEED: (AccessKind.WRITE,),
    AccessKind.READ: (AccessKind.WRITE, AccessKind.ATOMIC),
}


class Table:
    """For each cell, two earlier accesses of one kind that stand for all.

    If any is unordered with a new access then one of these is: they are from two groups if
    there were two, and else from two work-items in the last epoch if there were two.
    """

    def __init__(self, cells: int) -> None:
        self.latest: Indices = np.zeros(cells, np.int64)
        self.other: Indices | None = None
        self.ceiling = 0
        """No stamp in it is above this."""

    def at(self, cells: Indices) -> list[Indices]:
        columns = (self.latest, self.other)
        return [column.take(cells, mode="wrap") for column in columns if column is not None]


class History:
    """The accesses to one memory that several work-items share."""

    def __init__(self, memory: Segment, clock: Clock, reports: Reports, shortcuts: bool) -> None:
        self.memory, self.clock, self.reports = memory, clock, reports
        self.shortcuts = shortcuts
        self.owners = Owners() if shortcuts else None
        self.regions: dict[int, MemoryRegion] = {}
        """The region that each site last went through."""
        self.cell = 8
        self.tables: dict[AccessKind, Table] = {}
        self.values: Any = None
        """What the latest write in the table put in each cell."""
        self.entries: list[Entry] = []
        self.cursors: list[Cursor] = []
        """Those with a trail that belongs at the end of `entries`. They are of one lane."""
        self.weight = 0
        # Local memory is cheapest to settle once, at its barrier.
        self.limit = _LOG_LIMIT * (16 if clock.local else 1)
        self.written = False

    def log(
        self,
        access: Access,
        region: MemoryRegion,
        lanes: Lanes,
        first: int,
        spread: Spread,
        values: Sequence[Value],
    ) -> None:
        """Note an access, before it changes the memory."""
        self.regions[access.number] = region
        if self.cursors:
            self._collect_trails()
        if (owners := self.owners) is not None:
            if type(spread) is Strides and owners.admit(
                access, lanes, first, spread, self.clock.now
            ):
                return
            self._disown(owners)
        self.entries.append((access, lanes, first, spread, values))
        if access.proxy:
            lanes.run.copies.note(functools.partial(self._log_again, self.entries[-1]))
        if access.writes:
            self.written = True
        elif type(spread) is Strides and lanes.full:
            self.weight -= lanes.count  # this holds no array of its own
        self.weight += lanes.count + _ENTRY_WEIGHT
        if self.weight > self.limit:
            self.settle(last=False)

    def _log_again(self, entry: Entry) -> None:
        if self.owners is not None:
            self._disown(self.owners)
        self.entries.append(entry)
        self.written |= entry[0].writes

    def follow(self, cursor: Cursor) -> None:
        """Start a cursor's trail, or cut one that has grown long, before it changes the memory."""
        if cursor.trail or (self.cursors and self.cursors[0].lanes is not cursor.lanes):
            self._collect_trails()
        if self.weight > self.limit:
            self.settle(last=False)
        if self.owners is not None:
            self._disown(self.owners)
        self.regions[cursor.access.number] = cursor.region
        self.cursors.append(cursor)

    def _collect_trails(self) -> None:
        for cursor in self.cursors:
            access, lanes, trail = cursor.access, cursor.lanes, cursor.trail
            if len(trail) < _SHORT_TRAIL:
                self.entries += [self._recalled(access, lanes, first, None) for first in trail]
            else:
                repeated = Lanes(lanes.run, lanes.ids.repeat(len(trail)))
                self.entries.append(
                    self._recalled(access, repeated, 0, np.fromiter(trail, np.int64))
                )
            self.weight += len(trail) + _ENTRY_WEIGHT
            self.written |= access.writes
            trail.clear()
        self.cursors = []

    def _recalled(self, access: Access, lanes: Lanes, first: int, spread: Spread) -> Entry:
        """Return the entry of a past access, whose elements no other lane has written since."""
        stored = range(first, first + access.count) if access.kind is AccessKind.WRITE else ()
        view = self.memory.views[access.dtype]
        return access, lanes, first, spread, [gather(view, lanes, each, spread) for each in stored]

    def _disown(self, owners: Owners) -> None:
        """Enter what was set aside."""
        self.owners = None
        for (access, lanes, first, strides, _), moment in owners.aside.values():
            entry = self._recalled(access, lanes, first, strides)
            if moment is self.clock.now:
                self.entries.append(entry)
                self.written |= access.writes
                continue
            self._refine(access.size)
            batch = Batch([entry], self.cell, moment)
            self._enter(access.kind, batch, moment, keep=True)
            if access.kind is AccessKind.WRITE:
                self._values()[batch.cells] = batch.written()

    def close_epoch(self) -> None:
        """Settle local memory at a barrier that every group has reached."""
        self.settle(last=True)
        if self.shortcuts and (self.owners is None or self.owners.aside):
            self.owners = Owners()

    def settle(self, last: bool) -> None:
        """Check the log. If it is the `last`, no later access can race with what is in it."""
        if self.cursors:
            self._collect_trails()
        entries, written = self.entries, self.written
        if not entries:
            return
        self.entries, self.weight, self.written = [], 0, False
        if (
            last
            and not written
            and not (self._live(AccessKind.WRITE) or self._live(AccessKind.ATOMIC))
        ):
            return
        if last and self._groups_are_alike_and_sound(entries):
            return
        accesses = {entry[0] for entry in entries}
        kinds = sorted({access.kind for access in accesses})
        self._refine(min(access.size for access in accesses))

        now = self.clock.now
        for kind in kinds:
            keep = not last or any(rival > kind and rival in kinds for rival in _RACES_WITH[kind])
            rivals = [table for rival in _RACES_WITH[kind] if (table := self._live(rival))]
            if not (keep or rivals or kind is AccessKind.WRITE):
                continue
            ours = [entry for entry in entries if entry[0].kind is kind]
            writes = kind is AccessKind.WRITE
            for batch in (
                [Batch(ours, self.cell, now)] if writes else in_batches(ours, self.cell, now)
            ):
                for earlier in (each for table in rivals for each in table.at(batch.cells)):
                    self._report(batch, earlier, self.clock.unordered(earlier, batch.stamps))
                if writes:
                    self._write(batch, keep, last)
                elif keep:
                    self._enter(kind, batch, now, keep)

    def _groups_are_alike_and_sound(self, entries: list[Entry]) -> bool:
        layout, shape = self.clock.now.chunk.layout, self.memory.shape
        if not self.shortcuts or shape is None or layout.count < _SAMPLED or layout.group_count < 4:
            return False
        return not any(map(self._live, AccessKind)) and surely_private(entries, layout, shape[1])

    def foreign_update(self, lanes: Lanes, access: Access, first: int, spread: Spread) -> Indices:
        """Return for each lane the stamp of another group's atomic on its element, or 0."""
        self.settle(last=False)
        found, table = np.zeros(lanes.count, np.int64), self._live(AccessKind.ATOMIC)
        if table is not None:
            batch = Batch([(access, lanes, first, spread, ())], self.cell, self.clock.now)
            for earlier in table.at(batch.cells[: lanes.count]):
                foreign = self.clock.now.other_group(earlier, batch.stamps[: lanes.count])
                found = np.maximum(found, earlier * foreign)
        return found

    def _live(self, kind: AccessKind) -> Table | None:
        table = self.tables.get(kind)
        return table if table is not None and table.ceiling >= self.clock.floor else None

    def _refine(self, size: int) -> None:
        """Make cells no larger than `size` bytes."""
        if size >= self.cell:
            return
        factor, self.cell = self.cell // size, size
        for table in self.tables.values():
            table.latest = table.latest.repeat(factor)
            table.other = None if table.other is None else table.other.repeat(factor)
        if self.values is not None:
            self.values = self.values.view(WORDS[size])

    def _cell_count(self) -> int:
        return -(-self.memory.data.size // 8) * 8 // self.cell

    def _values(self) -> Any:
        if self.values is None:
            self.values = np.zeros(self._cell_count(), WORDS[self.cell])
        return self.values

    def _enter(self, kind: AccessKind, batch: Batch, moment: Epoch, keep: bool) -> list[Indices]:
        """Put a batch in its table; unless it is to `keep`, only as the latest accesses.

        Return for each access the stamp that is now the latest of its cell, then those before.
        """
        cells, stamps = batch.cells, batch.stamps
        table, before = self._live(kind), []
        if table is None:
            table = self.tables[kind] = self.tables.get(kind) or Table(self._cell_count())
        else:
            before = table.at(cells)
        table.ceiling = max(table.ceiling, (moment.latest + 1 << EPOCH_SHIFT) - 1)
        table.latest[cells] = stamps
        latest = table.latest.take(cells, mode="wrap")
        if keep and len(before) > 1 and not self.clock.local:
            # A cell that two groups still stand for has nothing to learn.
            open_ = ((before[1] == 0) | ~moment.other_group(before[1], latest)).nonzero()[0]
            for displaced in (before[0], stamps) if len(open_) else ():
                self._keep_other(table, cells[open_], displaced[open_], latest[open_], moment)
        elif keep:
            for displaced in (*before[:1], stamps):
                self._keep_other(table, cells, displaced, latest, moment)
        return [latest, *before]

    def _keep_other(
        self, table: Table, cells: Indices, displaced: Indices, latest: Indices, moment: Epoch
    ) -> None:
        rivals = self.clock.unordered(displaced, latest, moment)
        if rivals is None:
            return
        if table.other is None:
            table.other = np.zeros(len(table.latest), np.int64)
        cells, displaced = cells[rivals], displaced[rivals]
        if not self.clock.local:
            # An access from another group is never replaced by one from the same.
            latest, held = latest[rivals], table.other.take(cells, mode="wrap")
            foreign = moment.other_group(displaced, latest)
            free = ~foreign & ((held == 0) | ~moment.other_group(held, latest))
            order = np.concatenate([free.nonzero()[0], foreign.nonzero()[0]])
            cells, displaced = cells[order], displaced[order]
        table.other[cells] = displaced

    def _write(self, batch: Batch, keep: bool, last: bool) -> None:
        """Enter writes. Two work-items may write a cell if they leave equal values there."""
        cells, stamps = batch.cells, batch.stamps
        others = self._enter(AccessKind.WRITE, batch, self.clock.now, keep)
        rivals = [self.clock.unordered(earlier, stamps) for earlier in others]
        if last and all(among is None for among in rivals):
            return
        written, held = batch.written(), self._values()
        # The first rivals are in this batch, so their values are the new ones.
        theirs = [None if among is None else held[cells[among]] for among in rivals]
        held[cells] = written
        theirs[0] = None if rivals[0] is None else held[cells[rivals[0]]]
        for earlier, among, values in zip(others, rivals, theirs, strict=True):
            if among is not None and len(differing := among[values != written[among]]):
                self._report(batch, earlier, differing[_final(cells, stamps)[differing]])

    def _report(self, batch: Batch, earlier: Indices, among: Indices | None) -> None:
        if among is not None and len(among):
            offsets = batch.cells[among] * self.cell
            self.reports.races(self, earlier[among], batch.stamps[among], offsets)


def _final(cells: Indices, stamps: Indices) -> Any:
    """Say which writes are the last of their work-item to their cell."""
    items = stamps >> SITE_BITS
    order = np.lexsort((items, cells))
    cells, items = cells[order], items[order]
    final = np.ones(len(order), np.bool_)
    final[order[:-1]] = (cells[1:] != cells[:-1]) | (items[1:] != items[:-1])
    return final
