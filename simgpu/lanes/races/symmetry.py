"""Clearing local memory of races by one look at a single group, when all groups index it alike."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.races.batches import Entry
from simgpu.lanes.values.geometry import ChunkShape, Indices, Lanes, Strides


class _Sample:
    """One group that makes the accesses of all, so it has every race that any of them has."""

    def __init__(self, shape: ChunkShape, distance: int) -> None:
        self.shape, self.distance = shape, distance
        self._items: dict[Lanes, Indices] = {}

    def items(self, lanes: Lanes) -> Indices:
        """Return the local ids that are among the lanes, in any group."""
        if lanes not in self._items:
            present = np.full(self.shape.group_size, lanes.full)
            if not lanes.full:
                present[lanes.offsets(self.shape.local)] = True
            self._items[lanes] = present.nonzero()[0]
        return self._items[lanes]

    def elements(self, entry: Entry) -> Indices | None:
        """Return the element that each of those accesses, unless that depends on the group."""
        site, lanes, first, spread, _ = entry
        shape = self.shape
        copies = shape.group.scaled(self.distance // site.size)
        if spread is None or site.agent:
            return None
        if isinstance(spread, Strides):
            if spread.steps[3:] != copies.steps[3:]:
                return None
            return spread.offsets[shape.first_group[self.items(lanes)]] + first
        own, ids = spread - lanes.offsets(copies), lanes.offsets(shape.local)
        by_item = np.empty(shape.group_size, np.int64)
        by_item[ids] = own
        if np.count_nonzero(by_item.take(ids, mode="wrap") != own):
            return None
        return by_item[self.items(lanes)] + first


def surely_private(entries: list[Entry], shape: ChunkShape, distance: int, shift: int = 0) -> bool:
    """Say whether no work-item touches a byte that another writes. False may mean "unknown".

    The groups' copies of the memory are `distance` bytes apart. Work-items count as one if their
    ids differ only in the lowest `shift` bits, as those of a sub-group do.
    """
    sample, cell = _Sample(shape, distance), min(entry[0].size for entry in entries)
    writer, accesses = np.full(distance // cell, -1), []
    for entry in entries:
        site, elements = entry[0], sample.elements(entry)
        if elements is None:
            return False
        cells, items = elements * (site.size // cell), sample.items(entry[1]) >> shift
        if site.nbytes > cell:
            cells = np.add.outer(np.arange(site.nbytes // cell), cells)
        accesses.append((cells, items))
        if site.writes:
            writer[cells] = items
    for cells, items in accesses:
        writers = writer[cells]
        if np.count_nonzero((writers != items) & (writers >= 0)):
            return False
    return True
