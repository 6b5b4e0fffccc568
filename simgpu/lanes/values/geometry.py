"""The range of a launch, its chunks of whole work-groups, and the lanes in a chunk."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Triple = tuple[int, ...]
Steps = tuple[int, ...]
"""There is a number for each axis: the three local ids, then the three group ids in the chunk."""

# The axes run from the fastest to the slowest. Lanes are in the order of their global ids, so the
# usual `y * width + x` walks through memory.
_LANE_ORDER = (0, 3, 1, 4, 2, 5)
_MAX_CACHED = 128


class Strides:
    """A linear function of the six ids of a lane, which is 0 in the first lane of a chunk."""

    def __init__(self, shape: ChunkShape, steps: Steps) -> None:
        self.shape = shape
        self.steps = steps
        reaches = [step * (extent - 1) for step, extent in zip(steps, shape.extents, strict=True)]
        self.low = sum(reach for reach in reaches if reach < 0)
        self.high = sum(reach for reach in reaches if reach > 0)
        self.span = self.high - self.low
        self.grain = math.gcd(*steps)
        walks = not self.low and steps == tuple(self.grain * step for step in shape.lane_steps)
        self.per_lane = self.grain if walks else 0
        """If this is not 0, the function is this times the number of the lane."""

    @functools.cached_property
    def offsets(self) -> Indices:
        """The value in each lane of the chunk, less the lowest."""
        offsets = np.array([-self.low], np.int64)
        for axis in reversed(_LANE_ORDER):
            along = np.arange(self.shape.extents[axis], dtype=np.int64) * self.steps[axis]
            offsets = np.add.outer(offsets, along).ravel()
        return offsets

    @functools.cached_property
    def gap(self) -> int:
        """No two lanes have values closer than this. It is 0 if that cannot be shown."""
        gap, covered = 1 << 62, 0
        for step, extent in sorted(zip(map(abs, self.steps), self.shape.extents, strict=True)):
            if extent > 1:
                gap = min(gap, step - covered)
                covered += step * (extent - 1)
        return max(gap, 0)

    def scaled(self, factor: int, divisor: int = 1) -> Strides:
        if factor == divisor:
            return self
        shape = self.shape
        strides = shape.derived.get((self, factor, divisor))
        if strides is None:
            strides = shape.strides([step * factor // divisor for step in self.steps])
            shape.derived[self, factor, divisor] = strides
        return strides

    def plus(self, other: Strides) -> Strides:
        shape = self.shape
        strides = shape.derived.get((self, other))
        if strides is None:
            strides = shape.strides([a + b for a, b in zip(self.steps, other.steps, strict=True)])
            shape.derived[self, other] = strides
        return strides


class ChunkShape:
    """The extents of a chunk. It caches pure results only, so launches and threads share it."""

    def __init__(self, local_size: Triple, groups: Triple) -> None:
        self.extents = local_size + groups
        self.group_size = math.prod(local_size)
        self.group_count = math.prod(groups)
        self.count = self.group_size * self.group_count
        self.derived: dict[tuple[Any, ...], Strides] = {}
        self._strides: dict[Steps, Strides] = {}
        self._warps: dict[int, Indices] = {}
        self.lane_steps = self._counting(_LANE_ORDER)
        self.lane = self.strides(self.lane_steps)
        self.local = self.strides(self._counting((0, 1, 2)))
        self.group = self.strides(self._counting((3, 4, 5)))
        self.axes = [self.strides(self._counting((axis,))) for axis in range(6)]

    @functools.cached_property
    def first_group(self) -> Indices:
        """The lanes of the first group, by their local id."""
        return np.flatnonzero(self.group.offsets == 0)

    def warps(self, size: int) -> Indices:
        """Return the number of each lane's warp. A group's last warp may be a partial one."""
        if size not in self._warps:
            per_group = -(-self.group_size // size)
            self._warps[size] = self.group.offsets * per_group + self.local.offsets // size
        return self._warps[size]

    def _counting(self, axes: Sequence[int]) -> Steps:
        """Return the steps that number the lanes along `axes`, the fastest first."""
        steps, step = [0] * 6, 1
        for axis in axes:
            steps[axis] = step if self.extents[axis] > 1 else 0
            step *= self.extents[axis]
        return tuple(steps)

    def strides(self, steps: Sequence[int]) -> Strides:
        key = tuple(steps)
        strides = self._strides.get(key)
        if strides is None:
            if len(self._strides) >= _MAX_CACHED:
                self._strides, self.derived = {}, {}
            strides = self._strides[key] = Strides(self, key)
        return strides


_shape = functools.lru_cache(maxsize=16)(ChunkShape)


class Grid:
    """The sizes of a launch, each padded to three axes."""

    def __init__(
        self, global_size: Triple, local_size: Triple, offset: Triple, sub_group_size: int = 32
    ) -> None:
        self.sub_group_size = sub_group_size
        self.dimensions = len(global_size)
        missing = 3 - self.dimensions
        self.global_size = global_size + (1,) * missing
        self.local_size = local_size + (1,) * missing
        self.global_offset = offset + (0,) * missing
        pairs = zip(self.global_size, self.local_size, strict=True)
        self.num_groups = tuple(-(-size // max(local, 1)) for size, local in pairs)
        self.count = math.prod(global_size)
        self.group_size = math.prod(local_size)
        """The last groups along an axis are smaller if the local size does not divide it."""


def shown(ids: Triple) -> str:
    """Return ids or sizes as a message shows them."""
    return str(ids[0]) if len(ids) == 1 else str(ids)


class WorkItem(NamedTuple):
    """A work-item's global id and its group's id, with as many axes as the launch has."""

    id: Triple
    group: Triple

    def __str__(self) -> str:
        return f"work-item {shown(self.id)}"

    @property
    def in_group(self) -> str:
        return f"{self} of group {shown(self.group)}"


class Chunk(NamedTuple):
    """A box of work-groups of one size that run together."""

    grid: Grid
    shape: ChunkShape
    corner: Triple
    """This is the id of its first group."""

    def work_item(self, lane: int) -> WorkItem:
        grid, place = self.grid, [0] * 6
        for axis in _LANE_ORDER:
            lane, place[axis] = divmod(lane, self.shape.extents[axis])
        axes = range(grid.dimensions)
        group = tuple(self.corner[axis] + place[3 + axis] for axis in axes)
        ids = (grid.global_offset[x] + group[x] * grid.local_size[x] + place[x] for x in axes)
        return WorkItem(tuple(ids), group)

    def member(self, group: int, local: int) -> WorkItem:
        """Return a work-item by the number of its group in the chunk, and its linear local id."""
        shape = self.shape
        lane = ((shape.group.offsets == group) & (shape.local.offsets == local)).argmax()
        return self.work_item(int(lane))

    def lane_of(self, global_id: Triple) -> int | None:
        """Return the lane of a work-item, if it is in this chunk."""
        grid, extents, steps, lane = self.grid, self.shape.extents, self.shape.lane_steps, 0
        for axis, id in enumerate(global_id):
            group, local = divmod(id - grid.global_offset[axis], grid.local_size[axis])
            if not 0 <= group - self.corner[axis] < extents[3 + axis]:
                return None
            lane += local * steps[axis] + (group - self.corner[axis]) * steps[3 + axis]
        return lane


class Chunks:
    """The chunks that cover a grid, in a seeded order.

    Each is worked out when it is asked for, so a vast launch costs no memory up front.
    """

    def __init__(self, grid: Grid, most_groups: int, seed: int) -> None:
        self.grid = grid
        self._lengths, self._pieces = [], []
        for size, local in zip(grid.global_size, grid.local_size, strict=True):
            count, rest = divmod(size, max(local, 1))
            pieces = max(-(-count // most_groups), 1)
            self._lengths.append(max(-(-count // pieces), 1))  # so that no piece is tiny
            self._pieces.append(-(-count // self._lengths[-1]) + bool(rest))
            most_groups = most_groups // max(count, 1) if pieces == 1 else 1
        self.count = math.prod(self._pieces)
        # Counting on from any start, by a step that is coprime to the count, visits each once.
        self._start, self._step = 0, 1
        if self.count > 1:
            chance = random.Random(seed)
            self._start, self._step = chance.randrange(self.count), chance.randrange(self.count)
            while math.gcd(self._step, self.count) != 1:
                self._step += 1

    def __getitem__(self, ordinal: int) -> Chunk:
        grid, number = self.grid, (self._start + ordinal * self._step) % self.count
        corner, extents, sizes = [], [], []
        for axis, (length, pieces) in enumerate(zip(self._lengths, self._pieces, strict=True)):
            number, piece = divmod(number, pieces)
            count, rest = divmod(grid.global_size[axis], grid.local_size[axis])
            whole = piece * length < count  # else it is the smaller group at the end
            corner.append(piece * length if whole else count)
            extents.append(min(length, count - corner[-1]) if whole else 1)
            sizes.append(grid.local_size[axis] if whole else rest)
        return Chunk(grid, _shape(tuple(sizes), tuple(extents)), tuple(corner))

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(self.count))


class Lanes:
    """The work-items of a chunk that are at one point of the kernel.

    A value that differs between them is an array with one element for each, in the order of
    `ids`. Inactive work-items have no element, so no operation and no check needs a mask.
    """

    __slots__ = ("_offsets", "chunk", "count", "full", "ids")

    def __init__(self, chunk: Chunk, ids: Indices, full: bool = False) -> None:
        self.chunk = chunk
        self.ids = ids
        """These are the numbers of the lanes within the chunk, in ascending order."""
        self.count = len(ids)
        self.full = full
        self._offsets: dict[Strides, Indices] = {}

    @classmethod
    def all_of(cls, chunk: Chunk) -> Lanes:
        return cls(chunk, chunk.shape.lane.offsets, full=True)

    @property
    def groups(self) -> Indices:
        """The number of each lane's group within the chunk."""
        return self.offsets(self.chunk.shape.group)

    def warps(self, size: int) -> Indices:
        """Return the number of each lane's warp within the chunk."""
        warps = self.chunk.shape.warps(size)
        return warps if self.full else warps.take(self.ids, mode="wrap")

    def work_item(self, position: int) -> WorkItem:
        return self.chunk.work_item(int(self.ids[position]))

    def subset(self, positions: Indices) -> Lanes:
        return Lanes(self.chunk, positions if self.full else self.ids[positions])

    def offsets(self, strides: Strides) -> Indices:
        """Return `strides.offsets` in these lanes."""
        if self.full:
            return strides.offsets
        offsets = self._offsets.get(strides)
        if offsets is None:
            if len(self._offsets) >= _MAX_CACHED:
                self._offsets.clear()
            same = strides.per_lane == 1
            offsets = self.ids if same else strides.offsets.take(self.ids, mode="wrap")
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
