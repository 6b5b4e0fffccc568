"""What a pointer is: a plain uint64, with a *tag* above a byte offset.

So pointers are split, merged, stored and cast like any other number. The tag names an allocation
for as long as that lives, in every launch, or else a variable of the kernel. Tags are scattered, so
that no round number leads from one to another. Only shared virtual memory has the host's addresses.
"""

from __future__ import annotations

import numpy as np

from simgpu.clc import limits
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import INTEGER_TYPES, Affine, Value, linear
from simgpu.lanes.values.taint import Tainted, plain, taint_of, tainted

ADDRESS = np.dtype(np.uint64)
TAG_SHIFT = 38
MAX_OBJECTS = limits.MEMORY_OBJECTS
"""The tags of a kernel's own objects are made from the numbers below this."""

HOST_TAGS = 1 << 48 - TAG_SHIFT
"""An address of the host seems to have a tag below this."""

# With 24 bits of tag, an address stays within the range that an `Affine` can hold.
_TAGS = 1 << 24
_SCATTER = 0x9E3779  # odd, so that multiplying by it permutes the tags
# The first byte lies this far into its range, so that `p - 1` keeps the tag.
_FIRST_BYTE = 1 << TAG_SHIFT - 2
_WRAP = 2**64 - 1
_NULL = np.uint64(0)


def object_tag(number: int) -> int:
    """Return the tag of a variable, or of an argument that is not in global memory."""
    return number * _SCATTER % _TAGS


def serial_tag(serial: int) -> int:
    """Return the tag of an allocation. It comes round again after 16 million others."""
    return object_tag(MAX_OBJECTS + serial % (_TAGS - MAX_OBJECTS))


def address_of(tag: int, offset: int = 0) -> int:
    return (tag << TAG_SHIFT) + _FIRST_BYTE + offset


def tag_of(pointer: Value) -> Value:
    """Return the tag of what a pointer was derived from, however far it has run from there."""
    tags, taint = plain(pointer) >> TAG_SHIFT, taint_of(pointer)
    if taint is taints.CLEAN:
        return tags
    return np.where(taints.has(taint, taints.STRAY), taints.tag_of_stray(taint), tags)[()]


def moved(address: Value, index: Value, scale: int) -> Value:
    """Return `address + index * scale` for plain values. The sum wraps at 64 bits."""
    if type(index) in INTEGER_TYPES:
        return address + (_NULL + (int(index) * scale & _WRAP))
    distances = index.astype(ADDRESS)
    distances *= scale
    return address + distances


def offset(pointer: Value, index: Value, scale: int) -> Value:
    """Return the pointer `pointer + index * scale`. If that leaves its tag's range, it is stray."""
    if type(pointer) is Tainted or type(index) is Tainted:
        return _offset_tainted(pointer, index, scale)
    if (result := _offset_linear(pointer, index, scale)) is not None:
        return result
    before = plain(pointer)
    after = moved(before, plain(index), scale)
    if taints.highest(changed := after ^ before) >> TAG_SHIFT:
        return tainted(after, (changed >> TAG_SHIFT != 0) * taints.stray(before >> TAG_SHIFT))
    return after


def _offset_linear(pointer: Value, index: Value, scale: int) -> Value:
    """Return a sum that has no array in it and keeps its tag, or else None."""
    if type(pointer) is np.ndarray or type(index) is np.ndarray:
        return None
    if type(index) is Affine:
        distance, strides, lanes = index.base * scale, index.strides.scaled(scale), index.lanes
        if type(pointer) is Affine:
            strides = strides.plus(pointer.strides)
    elif type(pointer) is Affine:
        distance, strides, lanes = int(index) * scale, pointer.strides, pointer.lanes
    else:
        start = int(pointer)
        end = start + int(index) * scale
        return _NULL + end if end >> TAG_SHIFT == start >> TAG_SHIFT else None
    start = pointer.base if type(pointer) is Affine else int(pointer)
    base, tag = start + distance, start >> TAG_SHIFT
    if (base + strides.low) >> TAG_SHIFT == tag == (base + strides.high) >> TAG_SHIFT:
        return linear(base, strides, ADDRESS, lanes)
    return None


def _offset_tainted(pointer: Value, index: Value, scale: int) -> Value:
    after, tags = moved(plain(pointer), plain(index), scale), tag_of(pointer)
    strays = (after >> TAG_SHIFT != tags) * taints.stray(tags)
    taint = taint_of(taints.derived(_NULL, taints.worst((taint_of(pointer), taint_of(index)))))
    return tainted(after, taints.worst((taint, strays)))
