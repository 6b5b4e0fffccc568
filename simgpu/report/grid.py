"""Shrinks a buffer to a few cells, each with its state in every memory."""

from __future__ import annotations

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from simgpu.region import Box, Shape
from simgpu.report.records import FILL, LOST, Places


class State(NamedTuple):
    code: str
    """Stands for it in a picture, and is its class in HTML."""
    symbol: str
    name: str


CURRENT = State("c", "#", "current")
STALE = State("s", "x", "stale")
NEVER_WRITTEN = State("n", ".", "never written")
UNFILLED = State("f", "o", "filled at first use")
GONE = State("l", "!", "lost")
MIXED = State("m", "+", "mixed")
STATES = (CURRENT, STALE, NEVER_WRITTEN, UNFILLED, GONE, MIXED)
OUTSIDE = State("o", " ", "outside the view")

# A cell collects one bit for each state among its elements.
_BITS = {CURRENT: 1, STALE: 2, NEVER_WRITTEN: 4, UNFILLED: 8, GONE: 16}
_CODES = np.full(32, ord(MIXED.code), np.uint8)
_CODES[[0, *_BITS.values()]] = [ord(state.code) for state in (OUTSIDE, *_BITS)]
_MAX_PLANES = 4
_MAX_CELLS_IN_A_ROW = 32
_MAX_CUTS = 24


class Picture(NamedTuple):
    """The codes of the cells in one memory: plane by plane, and in a plane row by row."""

    planes: int
    rows: int
    columns: int
    codes: str


def state_in(memory: str, places: Places) -> State:
    if memory in places:
        return CURRENT
    if FILL in places:
        return UNFILLED
    if LOST in places:
        return GONE
    return STALE if places else NEVER_WRITTEN


def _edges(lo: int, hi: int, most: int) -> tuple[int, ...]:
    """Cut an axis into cells; into equal ones if that costs at most half of them."""
    extent = hi - lo
    even = (count for count in range(most, most // 2 - 1, -1) if count and extent % count == 0)
    count = extent if extent <= most else next(even, most)
    return tuple(lo + extent * n // count for n in range(count + 1))


@functools.lru_cache(maxsize=256)
def _layout(bounds: Box, rows: int, columns: int) -> tuple[tuple[tuple[int, ...], ...], Shape]:
    """Return the edges of the cells on each axis, and the axes for planes, rows and columns.

    The two longest axes span a plane, and the next one counts the planes. The rest are folded
    into the cells, as the bytes of an element are.
    """
    extents = [hi - lo for lo, hi in bounds[:-1]]
    by_length = sorted(range(len(extents)), key=lambda axis: (extents[axis], axis), reverse=True)
    long = [axis for axis in by_length if extents[axis] > 1][:3]
    shown = (*long[2:], *sorted(long[:2]))
    limits = (_MAX_PLANES, rows, columns) if len(shown) > 1 else (_MAX_CELLS_IN_A_ROW,)
    most = dict(zip(reversed(shown), reversed(limits), strict=False))
    return tuple(_edges(*bounds[axis], most.get(axis, 1)) for axis in range(len(bounds))), shown


class Grid:
    """The cells of a box of a storage, with at most `rows` and `columns` in a plane.

    Rows and columns are also cut at the sides of the `exact` boxes, if there are few of them. So
    one row of a large buffer, such as a halo, gets cells of its own.
    """

    def __init__(
        self,
        bounds: Box,
        memories: Sequence[str],
        rows: int,
        columns: int,
        exact: Sequence[Box] = (),
    ) -> None:
        self._memories = memories
        edges, self.shown = _layout(bounds, rows, columns)
        self.edges = list(edges)
        for axis in self.shown[-2:]:
            if len(cuts := {side for box in exact for side in box[axis]}) <= _MAX_CUTS:
                self.edges[axis] = tuple(sorted({*edges[axis], *cuts}))
        self._bits = np.zeros((*(len(edges) - 1 for edges in self.edges), len(memories)), np.uint8)

    def _cells(self, box: Box) -> tuple[slice, ...]:
        return tuple(
            slice(bisect_right(edges, lo) - 1, bisect_left(edges, hi))
            for (lo, hi), edges in zip(box, self.edges, strict=True)
        )

    def erase(self, box: Box) -> Box:
        """Empty the cells that `box` touches, and return all that they cover."""
        cells = self._cells(box)
        self._bits[cells] = 0
        return tuple(
            (edges[cut.start], edges[cut.stop])
            for cut, edges in zip(cells, self.edges, strict=True)
        )

    def paint(self, pieces: Iterable[tuple[Box, Places]]) -> None:
        bits: dict[Places, np.ndarray] = {}
        for box, places in pieces:
            if places not in bits:
                states = [state_in(memory, places) for memory in self._memories]
                bits[places] = np.array([_BITS[state] for state in states], np.uint8)
            self._bits[self._cells(box)] |= bits[places]

    def pictures(self) -> list[Picture]:
        """Return one picture for each memory."""
        planes, rows, columns = (1, 1, 1, *(self._bits.shape[axis] for axis in self.shown))[-3:]
        ordered = np.moveaxis(self._bits, (-1, *self.shown), range(len(self.shown) + 1))
        return [Picture(planes, rows, columns, one.tobytes().decode()) for one in _CODES[ordered]]
