"""Whether accesses that ran side by side could have seen each other. These functions are pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simgpu.lanes.memory.regions import MemoryRegion, Segment
from simgpu.lanes.sites import AccessKind, AccessSite
from simgpu.lanes.values.geometry import Indices
from simgpu.lanes.values.taint import WORDS

# A table has a row for each cell in the range of the accesses, unless they are this sparse in it.
_SPARSE, _SMALL_TABLE = 16, 1 << 16


@dataclass(slots=True)
class Logged:
    """One access by some lanes, whose `keys` ascend. Each has an element from `low` to `high`."""

    site: AccessSite
    region: MemoryRegion
    keys: Indices
    elements: Indices
    low: int
    high: int
    read: AccessSite | None = None
    """The store is an update, and this is its load."""
    change: tuple[Any, Any] | None = None
    """If it is known, the store replaced the first values by the second."""

    @property
    def start(self) -> int:
        return self.low * self.site.size

    @property
    def end(self) -> int:
        return self.high * self.site.size + self.site.nbytes


_Row = tuple[Indices, Indices, bool]
"""A row has some cells, a key from 1 up for each, and whether they are written."""


def out_of_order(log: Sequence[Logged]) -> bool:
    """Say whether a cell was accessed by a lower key after a higher one, unless both only read.

    If not, the memory is as if the keys had taken turns. Within one store the last lane wins.
    A store that changes nothing counts as a load.
    """
    return any(
        _disordered(*_as_rows(entries, False)) and _disordered(*_as_rows(entries, True))
        for entries in _contested(log, reorders=True, fewest=2)
    )


def _disordered(rows: list[_Row], size: int) -> bool:
    written, accessed = np.zeros((2, size), np.int32)
    for cells, keys, writes in rows:
        before = accessed.take(cells, mode="wrap")
        if np.count_nonzero((before if writes else written.take(cells, mode="wrap")) > keys):
            return True
        accessed[cells] = np.maximum(before, keys)
        if writes:
            written[cells] = keys
    return False


def shared(log: Sequence[Logged], reorders: bool) -> bool:
    """Say whether one key wrote a cell that another accessed. Atomics may, if it `reorders`."""
    for entries in _contested(log, reorders, fewest=1):
        rows, size = _as_rows(entries, False)
        writer = np.zeros(size, np.int32)
        for cells, keys, writes in rows:
            if writes:
                writer[cells] = keys
        for cells, keys, _ in rows:
            found = writer.take(cells, mode="wrap")
            if np.count_nonzero((found != keys) & (found != 0)):
                return True
    return False


def _contested(log: Sequence[Logged], reorders: bool, fewest: int) -> Iterator[list[Logged]]:
    """Yield for each written segment the accesses that may meet a store."""
    segments: dict[Segment, list[Logged]] = {}
    for each in log:
        segments.setdefault(each.region.segment, []).append(each)
    for entries in segments.values():
        if len(entries) < fewest:
            continue
        if reorders and (atomics := [each for each in entries if _is_atomic(each)]):
            plain = [each for each in entries if not _is_atomic(each)]
            entries = entries if _near(plain, atomics) else plain
        if len(near := _near(entries, [each for each in entries if each.site.writes])) >= fewest:
            yield near


def _near(entries: list[Logged], others: list[Logged]) -> list[Logged]:
    """Return the entries that reach into the range of some others."""
    if not others:
        return []
    start, end = min(each.start for each in others), max(each.end for each in others)
    return [each for each in entries if each.start < end and each.end > start]


def _is_atomic(entry: Logged) -> bool:
    return entry.site.kind in (AccessKind.ATOMIC, AccessKind.SEED)


def _as_rows(entries: list[Logged], only_changes: bool) -> tuple[list[_Row], int]:
    """Return the rows, and the size of a table for their cells."""
    cell = min(each.site.size for each in entries)
    first = min(each.start for each in entries) // cell
    size = max(each.end for each in entries) // cell - first
    rows: list[_Row] = []
    for each in entries:
        site, keys = each.site, np.add(each.keys, 1, dtype=np.int32, casting="unsafe")
        cells = each.elements * (site.size // cell) if site.size > cell else each.elements
        parts = [(cells, keys, site.writes)]
        if only_changes and each.change is not None:
            old, new = (value.view(WORDS[site.size]) for value in each.change)
            changed = np.broadcast_to(old != new, len(keys))
            parts = [
                (cells[~changed], keys[~changed], False),
                (cells[changed], keys[changed], True),
            ]
        for cells, keys, writes in parts:
            rows += [(cells + (k - first), keys, writes) for k in range(site.nbytes // cell)]
    counts = [len(cells) for cells, _, _ in rows]
    if size > _SPARSE * sum(counts) + _SMALL_TABLE:
        used, numbers = np.unique(np.concatenate([row[0] for row in rows]), return_inverse=True)
        pieces = np.split(numbers, np.cumsum(counts[:-1], dtype=np.int64))
        rows, size = [(new, *row[1:]) for new, row in zip(pieces, rows, strict=True)], len(used)
    return rows, size
