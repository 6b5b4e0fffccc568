"""What generated code asks of its launch: the work-item functions, and facts about addresses."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.intrinsics.operators import ADDRESS
from simgpu.lanes.memory.segments import REGION_SHIFT
from simgpu.lanes.values.affine import Value, linear
from simgpu.lanes.values.geometry import Lanes, Strides
from simgpu.lanes.values.taint import Tainted, mark, plain


def _id(lanes: Lanes, base: int, strides: Strides) -> Value:
    value = linear(base, strides, ADDRESS, lanes)
    if value is None:  # a huge global offset
        return lanes.offsets(strides).astype(ADDRESS) + np.uint64(base)
    if not strides.span:
        return value
    return value.within(lanes) if lanes.run.code.shortcuts else plain(value.within(lanes))


def local_id(lanes: Lanes, axis: int) -> Value:
    return _id(lanes, 0, lanes.run.chunk.layout.axes[axis])


def group_id(lanes: Lanes, axis: int) -> Value:
    chunk = lanes.run.chunk
    return _id(lanes, chunk.corner[axis], chunk.layout.axes[3 + axis])


def global_id(lanes: Lanes, axis: int) -> Value:
    run = lanes.run
    layout, corner = run.chunk
    size = layout.extents[axis]
    strides = layout.axes[axis].plus(layout.axes[3 + axis].scaled(size))
    return _id(lanes, run.sizes["global_offset"][axis] + corner[axis] * size, strides)


def launch_size(lanes: Lanes, name: str, axis: int) -> Value:
    return np.uint64(lanes.run.sizes[name][axis])


def work_dim(lanes: Lanes) -> Value:
    return np.uint32(len(lanes.run.launch.global_size))


def comparable(lanes: Lanes, pointer: Value) -> Value:
    """Return an address that is the same through every argument which reaches that byte."""
    aliases = lanes.run.aliases
    if aliases is None:
        return pointer
    address = plain(pointer)
    numbers = (address >> REGION_SHIFT).astype(np.int64)
    address = address - aliases.take(numbers, mode="clip").astype(ADDRESS)
    return mark(address, pointer.marks) if type(pointer) is Tainted else address
