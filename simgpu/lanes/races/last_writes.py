"""Judging unordered writes to one cell, which are no race if they leave equal values there.

Only what a work-item *leaves* counts, and that is not known while it may still write again. So
contested writes wait here, and are judged when their epoch is over:

- Two work-items of a group race if their last writes of one epoch differ.
- Two groups race if the last writes of each differ.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.lanes.races.clock import Clock
from simgpu.lanes.values.geometry import Indices
from simgpu.lanes.values.taint import WORDS

Rows = tuple[Indices, Indices, Any]
"""Rows have the cell, the stamp and the value of some writes, in the order of their making."""

_FEWEST_TO_COMPACT = 1 << 18
# Past this many rows, a cell that all its writers agree on keeps only two of them.
_MOST_ROWS = 1 << 22


class LastWrites:
    """The contested writes of one chunk to one segment."""

    def __init__(self, clock: Clock, report: Callable[[Indices, Indices, Indices], None]) -> None:
        """`report` takes the cells of some races, and the stamps of both parties."""
        self._clock, self._report = clock, report
        self._rows: list[Rows] = []
        self._count = 0
        self._compact_at = _FEWEST_TO_COMPACT

    def add(self, *rows: Rows) -> None:
        self._rows += rows
        self._count += sum(len(cells) for cells, _, _ in rows)
        if self._count > self._compact_at:
            self._keep(self._judged(final=False))

    def refine(self, factor: int, cell: int) -> None:
        """Cut each cell in `factor` pieces, of `cell` bytes each."""
        pieces, word = np.arange(factor), WORDS[cell]
        self._count *= factor
        self._rows = [
            (np.add.outer(cells * factor, pieces).ravel(), stamps.repeat(factor), values.view(word))
            for cells, stamps, values in self._rows
        ]

    def close(self, held: Callable[[Indices], Any]) -> None:
        """Judge all that is left, now that nobody can write again. `held` reads some cells."""
        if any(np.count_nonzero(held(cells) != values) for cells, _, values in self._rows):
            self._judged(final=True)
        self._rows, self._count, self._compact_at = [], 0, _FEWEST_TO_COMPACT

    def _keep(self, rows: Rows) -> None:
        cells, _, values = rows
        if len(cells) > _MOST_ROWS:
            same_cell = cells[1:] == cells[:-1]
            disputed = np.isin(cells, cells[1:][same_cell & (values[1:] != values[:-1])])
            inner = np.concatenate([[False], same_cell[1:] & same_cell[:-1], [False]])
            rows = _chosen(rows, disputed | ~inner)
        self._rows, self._count = [rows], len(rows[0])
        self._compact_at = max(2 * self._count, _FEWEST_TO_COMPACT)

    def _judged(self, final: bool) -> Rows:
        """Report the races that are certain, and return the rows that can still matter."""
        now, format = self._clock.now, self._clock.format
        cells, stamps, values = map(np.concatenate, zip(*self._rows, strict=True))
        groups = np.where(now.earlier_chunk(stamps), -1, stamps & format.group_mask)
        order = np.lexsort((stamps >> format.site_bits, groups, cells))
        cells, stamps, values, groups = (x[order] for x in (cells, stamps, values, groups))

        # The sort is stable, so of one writer's rows in one epoch the last is the latest.
        last = _last_of_runs(cells, stamps >> format.site_bits)
        cells, stamps, values, groups = (x[last] for x in (cells, stamps, values, groups))
        over = now.is_over(stamps) | final
        epoch_ends = _last_of_runs(cells, groups, stamps >> format.epoch_shift)
        self._report_neighbours((cells, stamps, values), (~epoch_ends & over)[:-1])

        rows = _chosen((cells, stamps, values), _last_of_runs(cells, groups) | ~over)
        if final:
            self._report_neighbours(rows, ~_last_of_runs(rows[0])[:-1])
        return rows

    def _report_neighbours(self, rows: Rows, rivals: Any) -> None:
        """Report each row whose next is a rival with another value."""
        cells, stamps, values = rows
        races = (rivals & (values[:-1] != values[1:])).nonzero()[0]
        if len(races):
            self._report(cells[races], stamps[races], stamps[races + 1])


def _chosen(rows: Rows, mask: Any) -> Rows:
    cells, stamps, values = rows
    return cells[mask], stamps[mask], values[mask]


def _last_of_runs(*keys: Indices) -> Any:
    """Say which rows are the last of a run of neighbours that agree in all the keys."""
    last = np.zeros(len(keys[0]), np.bool_)
    last[-1:] = True
    for key in keys:
        last[:-1] |= key[1:] != key[:-1]
    return last
