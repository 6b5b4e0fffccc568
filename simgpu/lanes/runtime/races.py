"""Finding data races from the history of accesses, never from the values that lockstep gives.

Each access has a *stamp* for each lane: epoch, group, local id and spot, in one integer. A barrier
starts a new epoch for its group. Two accesses to a cell are unordered if they come from different
work-items, and either from different groups or from one epoch.

Three layers keep that cheap. While each element has one owner by the shape of the indices, nothing
can race and accesses are only set aside. Otherwise they are logged, and the log is settled in
bulk. Only what a later access could still race with is entered in tables.
"""

from __future__ import annotations

import bisect
import enum
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simgpu.lanes.runtime.affine import Value
from simgpu.lanes.runtime.clock import EPOCH_SHIFT, PROXY, SPOT_BITS, Clock, Moment
from simgpu.lanes.runtime.geometry import Indices, Lanes, Slope
from simgpu.lanes.runtime.marks import WORDS, plain
from simgpu.lanes.runtime.memory import Memory, Region, Spread, gather, indices

if TYPE_CHECKING:
    from simgpu.lanes.runtime.access import Access
    from simgpu.lanes.runtime.reports import Reports

# Roughly in lanes: how much is logged before it is settled, and how much may be set aside.
_LOG_LIMIT = 1 << 19
_ASIDE_LIMIT = 1 << 26
_ENTRY_WEIGHT = 16
_LARGE = 2048
_NO_OFFSET = np.zeros(1, np.int64)


class Kind(enum.IntEnum):
    WRITE = 0
    ATOMIC = 1
    SEED = 2
    """A plain read that only seeds a compare-and-swap loop."""
    READ = 3


_RACES_WITH = {
    Kind.WRITE: (Kind.ATOMIC, Kind.SEED, Kind.READ),  # and with other values: see `_write`
    Kind.ATOMIC: (Kind.WRITE, Kind.READ),
    Kind.SEED: (Kind.WRITE,),
    Kind.READ: (Kind.WRITE, Kind.ATOMIC),
}

Entry = tuple["Access", Lanes, int, Spread, Sequence[Value]]


class Batch(NamedTuple):
    """Accesses of one kind, in order, with an element for each lane and cell."""

    cells: Indices
    stamps: Indices
    entries: list[Entry]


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


class History:
    """The accesses to one memory that several work-items share."""

    def __init__(self, memory: Memory, clock: Clock, reports: Reports, shortcuts: bool) -> None:
        self.memory, self.clock, self.reports = memory, clock, reports
        self.shortcuts = shortcuts
        self.regions: dict[int, Region] = {}
        """The region that each spot last went through."""
        self.cell = 8
        self.tables: dict[Kind, Table] = {}
        self.values: Any = None
        """What the latest write in the table put in each cell."""
        self.entries: list[Entry] = []
        self.weight = 0
        self.written = False
        self._start_owning()

    def _start_owning(self) -> None:
        self.owning = self.shortcuts
        self.aside: dict[tuple[Any, ...], tuple[Entry, Moment]] = {}
        self.aside_weight = 0
        self.owner: tuple[Slope, int, int, int] | None = None
        """In this chunk: a slope, an element size, and the range that lanes add the slope to."""
        self.claimed: list[int] = []
        """The sorted bounds of the byte ranges that earlier chunks have owned."""

    def log(
        self,
        access: Access,
        region: Region,
        lanes: Lanes,
        first: int,
        spread: Spread,
        values: Sequence[Value],
    ) -> None:
        """Note an access, before it changes the memory."""
        self.regions[access.spot.number] = region
        if self.owning:
            if type(spread) is Slope and self._owns(access, lanes, first, spread):
                return
            self._stop_owning()
        self.entries.append((access, lanes, first, spread, values))
        if access.writes:
            self.written = True
        elif type(spread) is Slope and lanes.full:
            self.weight -= lanes.count  # this holds no array of its own
        self.weight += lanes.count + _ENTRY_WEIGHT
        if self.weight > _LOG_LIMIT:
            self.settle(last=False)

    def _owns(self, access: Access, lanes: Lanes, first: int, slope: Slope) -> bool:
        """Set an access aside if no other work-item has touched its elements."""
        size, low, high = access.size, first, first + access.count
        if self.owner is not None:
            if slope is not self.owner[0] or size != self.owner[1]:
                return False
            low, high = min(low, self.owner[2]), max(high, self.owner[3])
        if high - low > slope.gap or self.aside_weight > _ASIDE_LIMIT or access.tag & PROXY:
            return False
        if self.claimed:
            before = bisect.bisect_right(self.claimed, low * size)
            if before % 2 or before != bisect.bisect_left(self.claimed, (high + slope.span) * size):
                return False
        self.owner = (slope, size, low, high)
        moment = self.clock.now
        key = (access, first, lanes if not lanes.full else moment.chunk_start)
        if self.aside.pop(key, None) is None:
            self.aside_weight += 64 * _ENTRY_WEIGHT + (0 if lanes.full else 8 * lanes.count)
        self.aside[key] = ((access, lanes, first, slope, ()), moment)
        return True

    def _stop_owning(self) -> None:
        """Enter what was set aside. Each element still holds what its owner last wrote."""
        self.owning = False
        for (access, lanes, first, slope, _), moment in self.aside.values():
            values = []
            if access.kind is Kind.WRITE:
                view = self.memory.views[access.dtype]
                values = [gather(view, lanes, first + k, slope) for k in range(access.count)]
            entry = (access, lanes, first, slope, values)
            if moment is self.clock.now:
                self.entries.append(entry)
                self.written |= access.writes
                continue
            self._refine(access.size)
            batch = self._batch([entry], moment)
            self._enter(access.kind, batch, moment, keep=True)
            if values:
                self._values()[batch.cells] = self._written(batch)
        self.aside = {}

    def end_chunk(self, last: bool) -> None:
        self.settle(last)
        if self.owning and self.owner is not None and not last:
            slope, size, low, high = self.owner
            at = bisect.bisect_right(self.claimed, low * size)
            self.claimed[at:at] = (low * size, (high + slope.span) * size)
            self.owner = None

    def close_epoch(self) -> None:
        """Settle local memory at a barrier that every group has reached."""
        self.settle(last=True)
        self._start_owning()

    def settle(self, last: bool) -> None:
        """Check the log. If it is the `last`, no later access can race with what is in it."""
        entries, written = self.entries, self.written
        if not entries:
            return
        self.entries, self.weight, self.written = [], 0, False
        if last and not written and not (self._live(Kind.WRITE) or self._live(Kind.ATOMIC)):
            return
        by_kind: dict[Kind, list[Entry]] = {}
        for entry in entries:
            by_kind.setdefault(entry[0].kind, []).append(entry)
        self._refine(min({entry[0].size for entry in entries}))

        for kind in sorted(by_kind):
            keep = not last or any(rival > kind and rival in by_kind for rival in _RACES_WITH[kind])
            rivals = [table for rival in _RACES_WITH[kind] if (table := self._live(rival))]
            if not (keep or rivals or kind is Kind.WRITE):
                continue
            for batch in self._batches(by_kind[kind], together=kind is Kind.WRITE):
                for table in rivals:
                    self._compare(batch, table)
                if kind is Kind.WRITE:
                    self._write(batch, keep, last)
                elif keep:
                    self._enter(kind, batch, self.clock.now, keep)

    def _live(self, kind: Kind) -> Table | None:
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

    def _batches(self, entries: list[Entry], together: bool) -> Iterator[Batch]:
        """Yield large accesses one by one, which suits the cache, and the small ones joined."""
        now, small = self.clock.now, []
        for entry in entries:
            if together or entry[1].count < _LARGE:
                small.append(entry)
            else:
                yield self._batch([entry], now)
        if small:
            yield self._batch(small, now)

    def _batch(self, entries: list[Entry], moment: Moment) -> Batch:
        if len(entries) == 1:
            access, lanes, first, spread, _ = entries[0]
            cells, stamps = indices(lanes, first, spread), moment.stamps(lanes, access.tag)
            per_element = access.size // self.cell
            if access.nbytes > self.cell:
                run = np.arange(access.nbytes // self.cell)
                cells = np.add.outer(run, cells * per_element).ravel()
                stamps = np.tile(stamps, len(run))
            return Batch(cells, stamps, entries)

        # One row for each cell of each access, as in the case above.
        offsets, ids, rows = [], [], []
        for access, lanes, first, spread, _ in entries:
            if spread is None:
                spread = _NO_OFFSET if lanes.count == 1 else np.zeros(lanes.count, np.int64)
            elif isinstance(spread, Slope):
                spread = lanes.offsets(spread)
            if access.size > self.cell:
                spread, first = (
                    spread * (access.size // self.cell),
                    first * access.size // self.cell,
                )
            for cell in range(first, first + access.nbytes // self.cell):
                offsets.append(spread)
                ids.append(lanes.ids)
                rows.append((cell, access.tag, lanes.count))
        firsts, tags, counts = np.array(rows).T
        cells = np.concatenate(offsets) + firsts.repeat(counts)
        by_lane = moment.stamps(entries[0][1].run.everyone, 0)
        stamps = by_lane.take(np.concatenate(ids), mode="wrap") + tags.repeat(counts)
        return Batch(cells, stamps, entries)

    def _written(self, batch: Batch) -> Any:
        """Return the bits that a batch of writes puts in each of its cells."""
        word, pieces = WORDS[self.cell], []
        for access, lanes, _, _, values in batch.entries:
            for value in map(plain, values):
                whole = value if value.ndim else np.full(lanes.count, value)
                if access.size == self.cell:
                    pieces.append(whole.view(word))
                else:
                    pieces += list(
                        np.ascontiguousarray(whole).view(word).reshape(lanes.count, -1).T
                    )
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _compare(self, batch: Batch, table: Table) -> None:
        for column in (table.latest, table.other):
            if column is not None:
                earlier = column.take(batch.cells, mode="wrap")
                self._report(batch, earlier, self.clock.unordered(earlier, batch.stamps))

    def _enter(self, kind: Kind, batch: Batch, moment: Moment, keep: bool) -> list[Indices]:
        """Put a batch in its table. Return, for each of its accesses, stamps that may be rivals:
        that of the access which now stands for the cell, and then those which did before."""
        cells, stamps, _ = batch
        table = self._live(kind)
        before = []
        if table is None:
            table = self.tables[kind] = self.tables.get(kind) or Table(self._cell_count())
        else:
            before = [table.latest.take(cells, mode="wrap")]
            if table.other is not None and kind is Kind.WRITE:
                before.append(table.other.take(cells, mode="wrap"))
        table.ceiling = max(table.ceiling, (moment.latest + 1 << EPOCH_SHIFT) - 1)
        table.latest[cells] = stamps
        latest = table.latest.take(cells, mode="wrap")
        if keep:
            for displaced in (*before[:1], stamps):
                self._keep_other(table, cells, displaced, latest, moment)
        return [latest, *before]

    def _keep_other(
        self, table: Table, cells: Indices, displaced: Indices, latest: Indices, moment: Moment
    ) -> None:
        rivals = self.clock.unordered(displaced, latest, moment)
        if rivals is None:
            return
        if table.other is None:
            table.other = np.zeros(len(table.latest), np.int64)
        if len(rivals) < len(cells):
            cells, displaced, latest = cells[rivals], displaced[rivals], latest[rivals]
        if self.clock.local:
            table.other[cells] = displaced
            return
        # An access from another group is never replaced by one from the same.
        held = table.other.take(cells, mode="wrap")
        free = ((held == 0) | ~moment.other_group(held, latest)).nonzero()[0]
        cells, displaced, latest = cells[free], displaced[free], latest[free]
        table.other[cells] = displaced
        foreign = moment.other_group(displaced, latest)
        table.other[cells[foreign]] = displaced[foreign]

    def _write(self, batch: Batch, keep: bool, last: bool) -> None:
        """Enter writes. Two work-items may write a cell if they leave equal values there."""
        cells, stamps, _ = batch
        latest, *before = self._enter(Kind.WRITE, batch, self.clock.now, keep)
        rivals = [self.clock.unordered(stamps_, stamps) for stamps_ in (latest, *before)]
        if last and all(each is None for each in rivals):
            return
        written, held = self._written(batch), self._values()
        old = held.take(cells, mode="wrap") if any(r is not None for r in rivals[1:]) else None
        held[cells] = written
        for earlier, among in zip((latest, *before), rivals, strict=True):
            if among is None:
                continue
            theirs = held[cells[among]] if old is None or earlier is latest else old[among]
            differing = among[theirs != written[among]]
            if len(differing):
                self._report(batch, earlier, differing[_final(cells, stamps)[differing]])

    def _report(self, batch: Batch, earlier: Indices, among: Indices | None) -> None:
        if among is not None and len(among):
            offsets = batch.cells[among] * self.cell
            self.reports.races(self, earlier[among], batch.stamps[among], offsets)


def _final(cells: Indices, stamps: Indices) -> Any:
    """Say which writes are the last of their work-item to their cell."""
    items = stamps >> SPOT_BITS
    order = np.lexsort((items, cells))
    cells, items = cells[order], items[order]
    final = np.ones(len(order), np.bool_)
    final[order[:-1]] = (cells[1:] != cells[:-1]) | (items[1:] != items[:-1])
    return final
