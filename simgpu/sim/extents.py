"""Sets of bytes, and an index that finds those near a given one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Window, byte_span

T = TypeVar("T")
_Positions = NDArray[np.int64]
_CROWD = 32


class Extent(NamedTuple):
    """Bytes from `start` up to `stop`: all of them, or sorted runs. It is never empty."""

    start: int
    stop: int
    runs: tuple[_Positions, _Positions] | None = None

    @classmethod
    def of_window(cls, window: Window, origin: int = 0) -> Extent:
        start, stop = byte_span(window.offset + origin, window.shape, window.strides)
        starts = np.array([start]) if len(window.shape) > 1 else None
        if starts is None or (stop - start == window.nbytes and all(window.strides)):
            return cls(start, stop)
        for stride, extent in sorted(
            zip(map(abs, window.strides[:-1]), window.shape, strict=False)
        ):
            if stride:
                starts = (np.arange(extent)[:, None] * stride + starts).reshape(-1)
        starts = np.sort(starts, kind="stable")
        return cls(start, stop, (starts, starts + window.shape[-1]))

    @classmethod
    def of_mask(cls, mask: NDArray[np.bool_], origin: int) -> Extent | None:
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) + origin
        if not edges.size:
            return None
        runs = (edges[0::2], edges[1::2]) if edges.size > 2 else None
        return cls(int(edges[0]), int(edges[-1]), runs)

    def _runs(self) -> tuple[_Positions, _Positions]:
        return self.runs or (np.array([self.start]), np.array([self.stop]))

    def shared(self, other: Extent) -> tuple[int, int] | None:
        """Return the first and the last byte that both hold, if there is any."""
        start, stop = max(self.start, other.start), min(self.stop, other.stop)
        if start >= stop:
            return None
        if self.runs is None and other.runs is None:
            return start, stop - 1
        (starts, stops), (other_starts, other_stops) = self._runs(), other._runs()
        first = np.searchsorted(other_stops, starts, "right")
        last = np.searchsorted(other_starts, stops, "left") - 1
        hits = np.flatnonzero(first <= last)
        if not hits.size:
            return None
        low, high = hits[0], hits[-1]
        return (
            int(max(starts[low], other_starts[first[low]])),
            int(min(stops[high], other_stops[last[high]])) - 1,
        )

    def covers(self, other: Extent) -> bool:
        """Say whether this is known to hold all of `other`; a False may be wrong."""
        if self.runs is None:
            return self.start <= other.start and other.stop <= self.stop
        return other.runs is not None and self.key() == other.key()

    def key(self) -> Hashable:
        runs = self.runs and hash((self.runs[0].tobytes(), self.runs[1].tobytes()))
        return self.start, self.stop, runs


def _scale(extent: Extent) -> int:
    return (extent.stop - extent.start - 1).bit_length()


class ExtentIndex(Generic[T]):
    """Items by key, each in a grid whose cells are about as long as its extent.

    A look-up visits only nearby cells, so its cost does not grow with far-off items.
    """

    def __init__(self) -> None:
        self._cells: OrderedDict[Hashable, tuple[int, int, T]] = OrderedDict()
        self._grids: dict[int, dict[int, dict[Hashable, T]]] = {}

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[tuple[Hashable, T]]:
        """Go through the items, oldest first."""
        return ((key, item) for key, (_, _, item) in self._cells.items())

    def get(self, key: Hashable) -> T | None:
        return self._cells[key][2] if key in self._cells else None

    def add(self, key: Hashable, extent: Extent, item: T) -> None:
        self.pop(key)
        scale = _scale(extent)
        cell = extent.start >> scale
        neighbours = self._grids.setdefault(scale, {}).setdefault(cell, {})
        neighbours[key], self._cells[key] = item, (scale, cell, item)

    def pop(self, key: Hashable) -> None:
        if key in self._cells:
            scale, cell, _ = self._cells[key]
            grid = self._grids[scale]
            del grid[cell][key], self._cells[key]
            if not grid[cell]:
                del grid[cell]
                if not grid:
                    del self._grids[scale]

    def near(self, extent: Extent) -> list[tuple[Hashable, T]]:
        """Return at least all the items that share a byte with `extent`."""
        return [item for cell in self._around(extent, self._grids) for item in cell.items()]

    def likely_inside(self, extent: Extent) -> list[tuple[Hashable, T]]:
        """Return the items that may lie within `extent`, but of a crowded cell only the newest."""
        largest = _scale(extent)
        cells = self._around(extent, [scale for scale in self._grids if scale <= largest])
        return [item for cell in cells for item in islice(reversed(cell.items()), _CROWD)]

    def _around(self, extent: Extent, scales: Iterable[int]) -> Iterator[dict[Hashable, T]]:
        for scale in scales:
            grid = self._grids[scale]
            cells = range((extent.start >> scale) - 1, ((extent.stop - 1) >> scale) + 1)
            for cell in cells if len(cells) < len(grid) else grid:
                if cell in cells and cell in grid:
                    yield grid[cell]
