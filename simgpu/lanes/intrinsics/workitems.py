"""The work-item functions. An id is an `Affine`, so that an index made from it stays one."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from simgpu.lanes.flow.divergence import blend
from simgpu.lanes.values.affine import Value, linear
from simgpu.lanes.values.geometry import Lanes, Strides
from simgpu.lanes.values.taint import plain

_SIZE_T = np.dtype(np.uint64)


def _id(lanes: Lanes, base: int, strides: Strides) -> Value:
    value = linear(base, strides, _SIZE_T, lanes)
    if value is None:  # a huge global offset
        return lanes.offsets(strides).astype(_SIZE_T) + np.uint64(base)
    return value.within(lanes) if strides.span else value


def local_id(lanes: Lanes, axis: int) -> Value:
    return _id(lanes, 0, lanes.chunk.shape.axes[axis])


def local_linear_id(lanes: Lanes) -> Value:
    return _id(lanes, 0, lanes.chunk.shape.local)


def group_id(lanes: Lanes, axis: int) -> Value:
    _, shape, corner = lanes.chunk
    return _id(lanes, corner[axis], shape.axes[3 + axis])


def global_id(lanes: Lanes, axis: int) -> Value:
    grid, shape, corner = lanes.chunk
    size = grid.local_size[axis]
    strides = shape.axes[axis].plus(shape.axes[3 + axis].scaled(size))
    return _id(lanes, grid.global_offset[axis] + corner[axis] * size, strides)


def global_size(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.global_size[axis])


def local_size(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.shape.extents[axis])


def enqueued_local_size(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.local_size[axis])


def num_groups(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.num_groups[axis])


def global_offset(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.global_offset[axis])


def work_dim(lanes: Lanes) -> Value:
    return np.uint32(lanes.chunk.grid.dimensions)


def linear_id_of(lanes: Lanes, *ids: Value) -> Value:
    """Return the linear id that some local ids stand for, or one past the group's last."""
    shape = lanes.chunk.shape
    linear_id, inside = np.uint64(0), np.True_
    for id, extent in reversed(list(zip(ids, shape.extents, strict=False))):
        linear_id, inside = linear_id * np.uint64(extent) + id, inside & (plain(id) < extent)
    return blend(inside, linear_id, np.uint64(shape.group_size))


def _of_local_ids(lanes: Lanes, function: Callable[[Value, int], Value]) -> Value:
    ids = lanes.offsets(lanes.chunk.shape.local)
    values = function(ids, lanes.chunk.grid.sub_group_size).astype(np.uint32)
    return values if lanes.count > 1 else values[0]


def sub_group_id(lanes: Lanes) -> Value:
    return _of_local_ids(lanes, operator.floordiv)


def sub_group_local_id(lanes: Lanes) -> Value:
    return _of_local_ids(lanes, lambda ids, size: ids & size - 1)


def sub_group_size(lanes: Lanes) -> Value:
    """The last sub-group of a group may be short."""
    total = lanes.chunk.shape.group_size
    if total % lanes.chunk.grid.sub_group_size == 0:
        return max_sub_group_size(lanes)
    return _of_local_ids(lanes, lambda ids, size: np.minimum(total - (ids & -size), size))


def max_sub_group_size(lanes: Lanes) -> Value:
    return np.uint32(lanes.chunk.grid.sub_group_size)


def num_sub_groups(lanes: Lanes) -> Value:
    return np.uint32(-(-lanes.chunk.shape.group_size // lanes.chunk.grid.sub_group_size))


def enqueued_num_sub_groups(lanes: Lanes) -> Value:
    return np.uint32(-(-lanes.chunk.grid.group_size // lanes.chunk.grid.sub_group_size))
