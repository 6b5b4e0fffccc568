"""The storage of a history: a row for each cell, with the stamps of earlier accesses to it.

It grows with what a launch touches. The rows of a large segment are found by hashing, until so many
cells are in use that a row for every one costs no more. Its stamps are packed into 32 bits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simgpu.lanes.races.clock import ITEM_BITS, StampFormat
from simgpu.lanes.sites import AccessKind
from simgpu.lanes.values.geometry import Indices
from simgpu.lanes.values.taint import WORDS

SMALL_SEGMENT = 1 << 20
"""With up to this many bytes, a segment's tables are plain arrays, which are the fastest."""
# The system backs a large array only where it is used, in pages that hold about this many rows.
_PAGE_ROWS = 1 << 19
# The cells that a launch will use are guessed from at least this share of it, or of the segment.
_FAIR_SAMPLE = 1 / 16
_MOST_CODES = 1 << 32 - ITEM_BITS
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PIECE = 1 << 15


class _Codebook:
    """Packs a stamp as its work-item, and a number that stands for its epoch, agent and site."""

    def __init__(self, format: StampFormat) -> None:
        self._shift = format.item_shift
        self._items = (1 << ITEM_BITS) - 1
        self._numbers = {0: 0}
        self._rests = np.zeros(_MOST_CODES, np.int64)

    def pack(self, stamps: Indices) -> Any:
        """Return the codes, or None if the numbers have run out."""
        rests = stamps & ~(self._items << self._shift)
        # Most stamps have the epoch and the site of their neighbour.
        starts = np.append(0, (rests[1:] != rests[:-1]).nonzero()[0] + 1)[: len(rests)]
        distinct = sorted(set(rests[starts].tolist()))
        numbers = [self._numbers.setdefault(x, len(self._numbers)) for x in distinct]
        if len(self._numbers) > _MOST_CODES:
            return None
        self._rests[numbers] = distinct
        codes = np.array(numbers, np.uint32) << ITEM_BITS
        if len(distinct) > 1:
            codes = codes[np.searchsorted(distinct, rests[starts])]
            codes = codes.repeat(np.diff(starts, append=len(rests)))
        return (stamps >> self._shift).astype(np.uint32) & self._items | codes

    def unpack(self, codes: Any) -> Indices:
        if not codes.any():
            return np.zeros(len(codes), np.int64)
        codes = codes.astype(np.int64)
        stamps: Indices = self._rests.take(codes >> ITEM_BITS, mode="wrap")
        stamps |= (codes & self._items) << self._shift
        return stamps


class Column:
    """A stamp for each row, or 0."""

    def __init__(self, length: int, codebook: _Codebook | None) -> None:
        self._codebook = codebook
        self.array: Any = np.zeros(length, np.uint32 if codebook else np.int64)

    def __getitem__(self, rows: Indices) -> Indices:
        held: Indices = self.array.take(rows, mode="wrap")
        return self._codebook.unpack(held) if self._codebook else held

    def __setitem__(self, rows: Indices, stamps: Indices) -> None:
        if self._codebook:
            if (codes := self._codebook.pack(stamps)) is not None:
                self.array[rows] = codes
                return
            packed, self.array = self.array, np.zeros(len(self.array), np.int64)
            for start in range(0, len(packed), _PIECE):
                if (codes := packed[start : start + _PIECE]).any():
                    self.array[start : start + _PIECE] = self._codebook.unpack(codes)
            self._codebook = None
        self.array[rows] = stamps


@dataclass
class Table:
    """For each cell, this keeps two earlier accesses of one kind that stand for all.

    If any is unordered with a new access then one of these is: they are from two groups if
    there were two, and else from two work-items in the last epoch if there were two.
    """

    latest: Column
    other: Column | None = None
    ceiling: int = 0
    """No stamp in the table is above this."""

    def at(self, rows: Indices) -> list[Indices]:
        return [column[rows] for column in (self.latest, self.other) if column is not None]


class _HashIndex:
    """Numbers cells in the order in which they come. It is a hash table with open addressing."""

    def __init__(self, cells: Any, room: int) -> None:
        """The first rows are those of `cells`, which all differ. There is `room` for so many."""
        self._bits = (room + room // 3).bit_length()
        self.room, self.count = (3 << self._bits) // 4, len(cells)
        self._cells = _extended(cells, self.room)
        self._slots: Any = np.full(1 << self._bits, -1, _fitting(self.room))
        for start in range(0, self.count, _PIECE):
            rows = np.arange(start, min(start + _PIECE, self.count))
            slots, step = self._first_slots(cells[rows]), 0
            while len(rows):
                free, step = self._slots[slots] < 0, step + 1
                self._slots[slots[free]] = rows[free]
                missed = (self._slots[slots] != rows).nonzero()[0]
                rows, slots = rows[missed], slots[missed] + step & len(self._slots) - 1

    @property
    def cells(self) -> Any:
        """The cell of each row."""
        return self._cells[: self.count]

    def rows(self, cells: Indices) -> Indices:
        """Return the rows of some cells, and add those that are new. There must be room for all."""
        slots = self._first_slots(cells)
        rows, pending, step = np.empty(len(cells), np.int64), np.arange(len(cells)), 0
        while len(pending):
            found = self._slots.take(slots, mode="wrap")
            if len(empty := (found < 0).nonzero()[0]):
                claimed = slots[empty]
                self._slots[claimed] = empty  # of several claims to one slot, the last stays
                winners = empty[self._slots[claimed] == empty]
                first, self.count = self.count, self.count + len(winners)
                self._cells[first : self.count] = cells[winners]
                self._slots[slots[winners]] = np.arange(first, self.count)
                found[empty] = self._slots[claimed]
            rows[pending], step = found, step + 1
            missed = (self._cells.take(found) != cells).nonzero()[0]
            pending, cells = pending[missed], cells[missed]
            slots = slots[missed] + step & len(self._slots) - 1
        return rows

    def _first_slots(self, cells: Any) -> Indices:
        mixed = cells.astype(np.uint64) * _GOLDEN >> np.uint64(64 - self._bits)
        slots: Indices = mixed.view(np.int64)
        return slots


class Tables:
    """The tables of one segment. A row is good only until `rows` or `refine` is called again."""

    def __init__(self, nbytes: int, format: StampFormat, plain: bool) -> None:
        """If they are `plain`, they are never hashed or packed."""
        self.cell = 8
        """A cell has this many bytes."""
        self.of_kind: dict[AccessKind, Table] = {}
        self._nbytes, self._values = -(-nbytes // 8) * 8, np.zeros(0, np.uint64)
        plain = plain or nbytes <= SMALL_SEGMENT
        self._codebook = None if plain else _Codebook(format)
        self._index = None if plain else _HashIndex(np.zeros(0, _fitting(self._nbytes)), 1)
        self._checked = 0
        """The index had this many rows when it was last weighed against a row for every cell."""

    @property
    def values(self) -> Any:
        """For each row, this is what the latest write in the table put in the cell."""
        if not len(self._values):
            self._values = np.zeros(self._length, WORDS[self.cell])
        return self._values

    def new_column(self) -> Column:
        return Column(self._length, self._codebook)

    def rows(self, cells: Indices, progress: float = 1) -> Indices:
        """Return the rows of some cells. `progress` is the share of the launch that has begun."""
        if self._index is not None and self._index.count > self._checked + self._checked // 4:
            self._checked = self._index.count
            if self._is_crowded(used := self._index.cells, progress):
                self._index = None
                self._remake(lambda old: _placed(old[: len(used)], used, self._length))
        if self._index is None:
            return cells
        if self._index.count + len(cells) > self._index.room:
            self._rehash(self._index.cells, self._index.count + len(cells))
        return self._index.rows(cells)

    def refine(self, size: int) -> None:
        """Cut the cells into smaller ones, of `size` bytes."""
        factor, self.cell = self.cell // size, size
        self._values = self._values.view(WORDS[size])
        for column in self._columns():
            column.array = column.array.repeat(factor)
        if self._index is not None:
            used = self._index.cells
            used = np.add.outer(used * factor, np.arange(factor, dtype=used.dtype)).ravel()
            self._rehash(used, len(used) + 1)

    @property
    def _cell_count(self) -> int:
        return self._nbytes // self.cell

    @property
    def _length(self) -> int:
        return self._cell_count if self._index is None else self._index.room

    def _columns(self) -> list[Column]:
        pairs = ((table.latest, table.other) for table in self.of_kind.values())
        return [column for pair in pairs for column in pair if column is not None]

    def _remake(self, change: Callable[[Any], Any]) -> None:
        """Replace the arrays one by one, so that only one is ever there twice."""
        for column in self._columns():
            column.array = change(column.array)
        if len(self._values):
            self._values = change(self._values)

    def _is_crowded(self, used: Any, progress: float) -> bool:
        """Say whether, without the index, half of the rows that are backed would come into use."""
        if len(used) >= self._cell_count / 2 * max(progress, _FAIR_SAMPLE):
            return True
        if len(used) < self._cell_count * _FAIR_SAMPLE:
            return False
        pages = int(np.count_nonzero(np.bincount(used // _PAGE_ROWS)))
        return len(used) >= pages * _PAGE_ROWS / 2

    def _rehash(self, used: Any, room: int) -> None:
        self._index = None  # this frees its slots before the new ones are made
        self._index = _HashIndex(used, room)
        self._remake(lambda old: _extended(old[: len(used)], self._length))


def _fitting(top: int) -> type:
    return np.int32 if top < 1 << 31 else np.int64


def _extended(items: Any, length: int) -> Any:
    return _placed(items, slice(len(items)), length)


def _placed(items: Any, rows: Any, length: int) -> Any:
    """Return an array that has the items in those rows, and 0 in the others."""
    array = np.zeros(length, items.dtype)
    array[rows] = items
    return array
