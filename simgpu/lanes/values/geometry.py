"""Chunks of whole work-groups, the lanes in them, and linear functions of a lane's place."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from simgpu.lanes.access.cursors import Cursor
    from simgpu.lanes.access.loadstore import Access
    from simgpu.lanes.exec.run import Run

Indices = NDArray[np.int64]
Triple = tuple[int, ...]
Steps = tuple[int, ...]
"""A number for each axis: the three local ids, then the three group ids within the chunk."""

# From the fastest axis to the slowest. Lanes are in the order of their global ids, so the usual
# `y * width + x` walks through memory.
_LANE_ORDER = (0, 3, 1, 4, 2, 5)
_MAX_STRIDES = 128


class Strides:
    """A linear function of the six ids of a lane, which is 0 in the first lane of a chunk."""

    def __init__(self, layout: ChunkShape, steps: Steps) -> None:
        self.layout = layout
        self.steps = steps
        reaches = [step * (extent - 1) for step, extent in zip(steps, layout.extents, strict=True)]
        self.low = sum(reach for reach in reaches if reach < 0)
        self.high = sum(reach for reach in reaches if reach > 0)
        self.span = self.high - self.low
        self.grain = math.gcd(*steps)
        walks = not self.low and steps == tuple(self.grain * step for step in layout.lane_steps)
        self.stride = self.grain if walks else 0
        """If it is not 0, the function is this times the number of the lane."""

    @functools.cached_property
    def offsets(self) -> Indices:
        """The value in each lane of the chunk, less the lowest."""
        offsets = np.array([-self.low], np.int64)
        for axis in reversed(_LANE_ORDER):
            along = np.arange(self.layout.extents[axis], dtype=np.int64) * self.steps[axis]
            offsets = np.add.outer(offsets, along).ravel()
        return offsets

    @functools.cached_property
    def gap(self) -> int:
        """No two lanes have values closer than this; 0 if that cannot be shown."""
        gap, covered = 1 << 62, 0
        for step, extent in sorted(zip(map(abs, self.steps), self.layout.extents, strict=True)):
            if extent > 1:
                gap = min(gap, step - covered)
                covered += step * (extent - 1)
        return max(gap, 0)

    def scaled(self, factor: int, divisor: int = 1) -> Strides:
        if factor == divisor:
            return self
        layout = self.layout
        strides = layout.derived.get((self, factor, divisor))
        if strides is None:
            strides = layout.strides([step * factor // divisor for step in self.steps])
            layout.derived[self, factor, divisor] = strides
        return strides

    def plus(self, other: Strides) -> Strides:
        layout = self.layout
        strides = layout.derived.get((self, other))
        if strides is None:
            strides = layout.strides([a + b for a, b in zip(self.steps, other.steps, strict=True)])
            layout.derived[self, other] = strides
        return strides


class ChunkShape:
    """The shape of a chunk. It caches pure results only, so launches and threads can share it."""

    def __init__(self, local_size: Triple, groups: Triple) -> None:
        self.extents = local_size + groups
        self.group_size = math.prod(local_size)
        self.group_count = math.prod(groups)
        self.count = self.group_size * self.group_count
        self.derived: dict[tuple[Any, ...], Strides] = {}
        self._slopes: dict[Steps, Strides] = {}
        self.lane_steps = self._counting(_LANE_ORDER)
        self.lane = self.strides(self.lane_steps)
        self.local = self.strides(self._counting((0, 1, 2)))
        self.group = self.strides(self._counting((3, 4, 5)))
        self.axes = [self.strides(self._counting((axis,))) for axis in range(6)]

    @functools.cached_property
    def first_group(self) -> Indices:
        """The lanes of the first group, by their local id."""
        return np.flatnonzero(self.group.offsets == 0)

    def _counting(self, axes: Sequence[int]) -> Steps:
        """Return the steps that number the lanes along `axes`, the fastest first."""
        steps, step = [0] * 6, 1
        for axis in axes:
            steps[axis] = step if self.extents[axis] > 1 else 0
            step *= self.extents[axis]
        return tuple(steps)

    def strides(self, steps: Sequence[int]) -> Strides:
        key = tuple(steps)
        strides = self._slopes.get(key)
        if strides is None:
            if len(self._slopes) >= _MAX_STRIDES:
                self._slopes, self.derived = {}, {}
            strides = self._slopes[key] = Strides(self, key)
        return strides


_layout = functools.lru_cache(maxsize=16)(ChunkShape)


class Chunk(NamedTuple):
    """A box of work-groups that run together."""

    layout: ChunkShape
    corner: Triple
    """The id of its first group."""

    def ids(self, lane: int) -> tuple[Triple, Triple]:
        """Return the local id and the group id of a lane."""
        place = [0] * 6
        for axis in _LANE_ORDER:
            lane, place[axis] = divmod(lane, self.layout.extents[axis])
        return tuple(place[:3]), tuple(a + b for a, b in zip(place[3:], self.corner, strict=True))


def cut(local_size: Triple, groups: Triple, most_groups: int) -> list[Chunk]:
    """Cover an NDRange with chunks of at most `most_groups` groups."""
    if math.prod(groups) <= most_groups:
        return [Chunk(_layout(local_size, groups), (0, 0, 0))]
    pieces = []
    for count in groups:
        length = math.ceil(count / math.ceil(count / most_groups))  # so that no piece is tiny
        most_groups = most_groups // count if length == count else 1
        pieces.append([(start, min(length, count - start)) for start in range(0, count, length)])
    return [
        Chunk(_layout(local_size, (x[1], y[1], z[1])), (x[0], y[0], z[0]))
        for z, y, x in itertools.product(*reversed(pieces))
    ]


class Lanes:
    """The work-items of a chunk that are at one point of the kernel.

    A value that differs between them is an array with one element for each, in the order of
    `ids`. Inactive work-items have no element, so no operation and no check needs a mask.
    """

    __slots__ = ("_offsets", "count", "cursors", "full", "ids", "run", "visits")

    def __init__(self, run: Run, ids: Indices, full: bool = False) -> None:
        self.run = run
        self.ids = ids
        """Lane numbers within the chunk, ascending."""
        self.count = len(ids)
        self.full = full
        self.cursors: dict[Access, Cursor] | None = None
        self.visits = 0
        """The accesses that a single lane has made without a cursor."""
        self._offsets: dict[Strides, Indices] = {}

    def subset(self, positions: Indices) -> Lanes:
        return Lanes(self.run, positions if self.full else self.ids[positions])

    def offsets(self, strides: Strides) -> Indices:
        """Return `strides.offsets` in these lanes."""
        if self.full:
            return strides.offsets
        offsets = self._offsets.get(strides)
        if offsets is None:
            if len(self._offsets) >= _MAX_STRIDES:
                self._offsets.clear()
            offsets = (
                self.ids if strides.stride == 1 else strides.offsets.take(self.ids, mode="wrap")
            )
            self._offsets[strides] = offsets
        return offsets

    def positions(self, ids: Indices) -> Indices:
        """Return where in these lanes each of `ids` is."""
        if self.full:
            return ids
        if len(ids) * 16 < self.count or self.count < 128:
            return self.ids.searchsorted(ids)
        table = np.empty(self.ids[-1] + 1, np.int64)
        table[self.ids] = np.arange(self.count)
        return table[ids]
