"""The work-item functions. An id is an `Affine`, so that an index made from it stays one."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.values.affine import Value, linear
from simgpu.lanes.values.geometry import Lanes, Strides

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
    size = shape.extents[axis]
    strides = shape.axes[axis].plus(shape.axes[3 + axis].scaled(size))
    return _id(lanes, grid.global_offset[axis] + corner[axis] * size, strides)


def global_size(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.global_size[axis])


def local_size(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.local_size[axis])


def num_groups(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.num_groups[axis])


def global_offset(lanes: Lanes, axis: int) -> Value:
    return np.uint64(lanes.chunk.grid.global_offset[axis])


def work_dim(lanes: Lanes) -> Value:
    return np.uint32(lanes.chunk.grid.dimensions)
