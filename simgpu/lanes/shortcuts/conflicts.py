"""Whether accesses that ran side by side could have seen each other. These functions are pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simgpu.lanes.memory.regions import MemoryRegion, Segment
from simgpu.lanes.sites import AccessKind, AccessSite
from simgpu.lanes.values.geometry import Indices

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

    @property
    def span(self) -> tuple[int, int]:
        """The first byte and the end of all that it touches."""
        return self.low * self.site.size, self.high * self.site.size + self.site.nbytes


_Row = tuple[Indices, Indices, bool]
"""A row has some cells, a key from 1 up for each, and whether they are written."""


def out_of_order(log: Sequence[Logged]) -> bool:
    """Say whether a cell was accessed by a lower key after a higher one, unless both only read.

    If not, the memory is as if the keys had taken turns. Within one store the last lane wins.
    """
    for rows, size in _contested(log, reorders=True, fewest=2):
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
    for rows, size in _contested(log, reorders, fewest=1):
        writer = np.zeros(size, np.int32)
        for cells, keys, writes in rows:
            if writes:
                writer[cells] = keys
        for cells, keys, _ in rows:
            found = writer.take(cells, mode="wrap")
            if np.count_nonzero((found != keys) & (found != 0)):
                return True
    return False


def _contested(
    log: Sequence[Logged], reorders: bool, fewest: int
) -> Iterator[tuple[list[_Row], int]]:
    """Yield for each written segment the accesses that may meet a store, and a size of table."""
    segments: dict[Segment, list[Logged]] = {}
    for each in log:
        segments.setdefault(each.region.segment, []).append(each)
    for entries in segments.values():
        stores = [each.span for each in entries if each.site.writes]
        if not stores or (reorders and all(map(_is_atomic, entries))):
            continue
        start, end = min(low for low, _ in stores), max(high for _, high in stores)
        entries = [each for each in entries if each.span[0] < end and each.span[1] > start]
        if len(entries) >= fewest:
            yield _as_rows(entries)


def _is_atomic(entry: Logged) -> bool:
    return entry.site.kind in (AccessKind.ATOMIC, AccessKind.SEED)


def _as_rows(entries: list[Logged]) -> tuple[list[_Row], int]:
    cell = min(each.site.size for each in entries)
    first = min(each.span[0] for each in entries) // cell
    size = max(each.span[1] for each in entries) // cell - first
    rows: list[_Row] = []
    for each in entries:
        site, keys = each.site, np.add(each.keys, 1, dtype=np.int32, casting="unsafe")
        cells = each.elements * (site.size // cell) if site.size > cell else each.elements
        rows += [(cells + (k - first), keys, site.writes) for k in range(site.nbytes // cell)]
    counts = [len(cells) for cells, _, _ in rows]
    if size > _SPARSE * sum(counts) + _SMALL_TABLE:
        used, numbers = np.unique(np.concatenate([row[0] for row in rows]), return_inverse=True)
        pieces = np.split(numbers, np.cumsum(counts[:-1], dtype=np.int64))
        rows, size = [(new, *row[1:]) for new, row in zip(pieces, rows, strict=True)], len(used)
    return rows, size
