"""Logged accesses, and their form as arrays with an element for each lane and cell."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from simgpu.lanes.memory.indexing import Spread, indices
from simgpu.lanes.races.clock import Epoch
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.affine import Values
from simgpu.lanes.values.geometry import Indices, Lanes, Strides
from simgpu.lanes.values.taint import WORDS, plain

Entry = tuple[AccessSite, Lanes, int, Spread, Values]
"""An entry has the site, its lanes, their first index, their spread, and what they store."""

_LARGE = 2048


class Batch:
    """Accesses of one epoch, in order. A cell is `cell` bytes, and no element is smaller.

    An access has a row for each cell that a lane touches, and a row has an element for each lane.
    """

    cells: Indices
    stamps: Indices

    def __init__(self, entries: list[Entry], cell: int, epoch: Epoch) -> None:
        self._cell, self._tag = cell, epoch.format.tag
        self._runs = [
            (alone, list(run))
            for alone, run in itertools.groupby(
                entries, lambda entry: entry[1].count == 1 and entry[3] is None
            )
        ]
        site, lanes, first, spread, _ = entries[0]
        if len(entries) == 1:
            self.cells = indices(lanes, first, spread)
            self.stamps = epoch.stamps(lanes, self._tag(site))
            if site.nbytes > cell:
                rows = np.arange(site.nbytes // cell)
                self.cells = np.add.outer(rows, self.cells * (site.size // cell)).ravel()
                self.stamps = np.tile(self.stamps, len(rows))
            return
        parts = [
            self._of_scalars(run) if alone else self._of_arrays(run) for alone, run in self._runs
        ]
        self.cells, ids, tags = (
            map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        )
        self.stamps = epoch.stamps(Lanes.all_of(lanes.chunk), 0).take(ids, mode="wrap") + tags

    def _of_scalars(self, entries: list[Entry]) -> tuple[Indices, Indices, Indices]:
        """Return the cells, lanes and tags of accesses that one lane each made."""
        sites, lanes, firsts, _, _ = zip(*entries, strict=True)
        counts = np.array([site.nbytes for site in sites]) // self._cell
        cells = np.array(firsts) * np.array([site.size for site in sites]) // self._cell
        ids = np.array([each.ids.item() for each in lanes])
        tags = np.array(list(map(self._tag, sites)))
        cells = (cells - (counts.cumsum() - counts)).repeat(counts)
        return cells + np.arange(len(cells)), ids.repeat(counts), tags.repeat(counts)

    def _of_arrays(self, entries: list[Entry]) -> tuple[Indices, Indices, Indices]:
        offsets, ids = [], []
        rows: list[int] = []
        for site, lanes, first, spread, _ in entries:
            if spread is None:
                spread = np.zeros(lanes.count, np.int64)
            elif isinstance(spread, Strides):
                spread = lanes.offsets(spread)
            if (factor := site.size // self._cell) > 1:
                spread, first = spread * factor, first * factor
            for cell in range(first, first + site.nbytes // self._cell):
                offsets.append(spread)
                ids.append(lanes.ids)
                rows += (cell, self._tag(site), lanes.count)
        firsts, tags, counts = np.array(rows).reshape(-1, 3).T
        cells = np.concatenate(offsets) + firsts.repeat(counts)
        return cells, np.concatenate(ids), tags.repeat(counts)

    def written(self) -> Any:
        """Return the bits that a batch of writes puts in each of its cells."""
        word, pieces = WORDS[self._cell], []
        for alone, entries in self._runs:
            if alone:
                scalars = [plain(value) for entry in entries for value in entry[4]]
                pieces.append(np.frombuffer(b"".join(scalars), word))
                continue
            for _, lanes, _, _, values in entries:
                for value in map(plain, values):
                    whole = np.ascontiguousarray(value) if value.ndim else value.repeat(lanes.count)
                    pieces += list(whole.view(word).reshape(lanes.count, -1).T)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def in_batches(entries: list[Entry], cell: int, epoch: Epoch) -> Iterator[Batch]:
    """Yield large accesses one by one, which suits the cache, and then the small ones joined."""
    small = []
    for entry in entries:
        if entry[1].count < _LARGE:
            small.append(entry)
        else:
            yield Batch([entry], cell, epoch)
    if small:
        yield Batch(small, cell, epoch)
