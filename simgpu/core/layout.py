"""Where the elements of a view lie in its storage. Pure arithmetic, following NumPy."""

from __future__ import annotations

import functools
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend.operands import Handle, Window, byte_span
from simgpu.core.validate import MAX_AXES, integer
from simgpu.errors import ArgumentError, shown
from simgpu.region import Box, Region, Shape, flat_range, volume


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(reversed(strides))


class Layout(NamedTuple):
    """A view's first element, shape and strides, in bytes from the start of its storage."""

    offset: int
    shape: Shape
    strides: Shape
    itemsize: int

    @classmethod
    def dense(cls, shape: Shape, itemsize: int, offset: int = 0) -> Layout:
        return cls(offset, shape, dense_strides(shape, itemsize), itemsize)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie side by side in C order."""
        expected = dense_strides(self.shape, self.itemsize)
        return self.strides == expected or all(
            extent == 1 or stride == dense
            for extent, stride, dense in zip(self.shape, self.strides, expected, strict=True)
        )

    @property
    def span(self) -> tuple[int, int]:
        return byte_span(self.offset, (*self.shape, self.itemsize), (*self.strides, 1))

    def window(self, memory: Handle, origin: int = 0) -> Window:
        """Return the view's bytes in `memory`, which starts at the storage's byte `origin`."""
        geometry = _within_numpy((*self.shape, self.itemsize), (*self.strides, 1))
        return Window(memory, self.offset - origin, *geometry)

    def axis(self, value: Any) -> int:
        axis, ndim = integer(value, "an axis"), len(self.shape)
        if not -ndim <= axis < ndim:
            raise ArgumentError(f"there is no axis {axis} in a buffer of shape {self.shape}")
        return axis % ndim

    def indexed(self, key: Any) -> Layout:
        items = key if isinstance(key, tuple) else (key,)
        if len(items) > 2 * MAX_AXES:
            raise ArgumentError(f"{len(items)} indices are too many for any buffer")
        ellipses = sum(item is Ellipsis for item in items)
        used = sum(item is not None for item in items) - ellipses
        if ellipses > 1:
            raise ArgumentError("an index can have only one `...`")
        if used > len(self.shape):
            raise ArgumentError(f"{used} indices are too many for a buffer of shape {self.shape}")
        offset, axis = self.offset, 0
        shape: list[int] = []
        strides: list[int] = []
        for item in items if ellipses else (*items, Ellipsis):
            if item is None:
                shape.append(1)
                strides.append(0)
            elif item is Ellipsis:
                stop = axis + len(self.shape) - used
                shape += self.shape[axis:stop]
                strides += self.strides[axis:stop]
                axis = stop
            elif isinstance(item, slice):
                chosen = _slice(item, self.shape[axis])
                offset += chosen.start * self.strides[axis] if chosen else 0
                shape.append(len(chosen))
                strides.append(self.strides[axis] * (chosen.step if len(chosen) > 1 else 1))
                axis += 1
            else:
                offset += _position(item, axis, self.shape[axis]) * self.strides[axis]
                axis += 1
        return Layout(offset, tuple(shape), tuple(strides), self.itemsize)

    def member(self, dtype: np.dtype[Any], offset: int = 0) -> Layout:
        """Return the layout of a member at `offset` of each element; an array adds its axes."""
        inner = Layout.dense(dtype.shape, dtype.base.itemsize)
        shape, strides = self.shape + inner.shape, self.strides + inner.strides
        return Layout(self.offset + offset, shape, strides, inner.itemsize)

    def transposed(self, axes: Shape) -> Layout:
        order = [self.axis(axis) for axis in axes]
        if sorted(order) != list(range(len(self.shape))):
            raise ArgumentError(f"transpose needs each of {len(self.shape)} axes once, not {axes}")
        shape = tuple(self.shape[axis] for axis in order)
        return self._replace(shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def reshaped(self, wanted: Shape) -> Layout:
        size = math.prod(self.shape)
        known = math.prod(extent for extent in wanted if extent != -1)
        shape = wanted
        if wanted.count(-1) == 1 and known > 0:
            shape = tuple(size // known if extent == -1 else extent for extent in wanted)
        if math.prod(shape) != size or min(shape, default=0) < 0:
            raise ArgumentError(f"cannot reshape a buffer of shape {self.shape} to {wanted}")
        if size == 0 or self.is_dense:
            return Layout.dense(shape, self.itemsize, self.offset)
        # From the fastest axis on, each new axis is cut from a run of evenly spaced elements.
        runs = _runs(self.shape, self.strides)
        strides = []
        left, stride = runs.pop()
        for extent in reversed(shape):
            if left == 1 and runs:
                left, stride = runs.pop()
            if left % extent:
                raise ArgumentError(
                    f"reshaping this view from {self.shape} to {shape} would need a copy;"
                    " use buf.copy().reshape(...)"
                )
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return Layout(self.offset, shape, tuple(reversed(strides)), self.itemsize)

    def with_itemsize(self, itemsize: int) -> Layout:
        if itemsize == self.itemsize:
            return self
        if not self.shape or self.shape[-1] * self.itemsize % itemsize:
            raise ArgumentError(
                f"the last axis of shape {self.shape}, with {self.itemsize}-byte elements,"
                f" does not divide into {itemsize}-byte elements"
            )
        if self.nbytes and self.shape[-1] != 1 and self.strides[-1] != self.itemsize:
            raise ArgumentError(
                "a view with another item size needs a contiguous last axis;"
                " use buf.copy().view(...)"
            )
        shape = (*self.shape[:-1], self.shape[-1] * self.itemsize // itemsize)
        return Layout(self.offset, shape, (*self.strides[:-1], itemsize), itemsize)

    def broadcast(self, shape: Shape) -> Layout:
        """Stretch to `shape`, as the right side of an assignment is."""
        padding = max(len(shape) - len(self.shape), 0)
        axes = [(1, 0)] * padding + list(zip(self.shape, self.strides, strict=True))
        while len(axes) > len(shape) and axes[0][0] == 1:
            del axes[0]
        if len(axes) > len(shape) or any(
            extent not in (1, wanted) for (extent, _), wanted in zip(axes, shape, strict=True)
        ):
            raise ArgumentError(f"cannot broadcast shape {self.shape} into shape {shape}")
        strides = tuple(0 if extent == 1 else stride for extent, stride in axes)
        return Layout(self.offset, shape, strides, self.itemsize)


def _within_numpy(shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    """Drop a window's axes of one element if, with the axis of bytes, NumPy has too few."""
    if len(shape) <= MAX_AXES // 2:
        return shape, strides
    kept = [axis for axis, extent in enumerate(shape) if extent > 1 or axis == len(shape) - 1]
    return tuple(shape[axis] for axis in kept), tuple(strides[axis] for axis in kept)


def _slice(item: slice, extent: int) -> range:
    try:
        return range(extent)[item]
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"bad slice {shown((item.start, item.stop, item.step))}: {error}"
        ) from None


def _position(item: Any, axis: int, extent: int) -> int:
    if isinstance(item, bool | np.bool_ | list | tuple | range) or getattr(item, "ndim", 0) > 0:
        raise ArgumentError(
            "fancy indexing (by a list, an array or a mask) makes no view;"
            " index buf.numpy(), or the array of `with buf.host(...)`"
        )
    index = integer(item, "an index that is no slice")
    if not -extent <= index < extent:
        raise ArgumentError(f"index {index} is outside axis {axis}, which has {extent} elements")
    return index % extent


def _runs(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
    """Return the extent and stride of each axis, after merging neighbours that step evenly."""
    runs: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides, strict=True):
        if extent > 1 and runs and runs[-1][1] == extent * stride:
            runs[-1] = (runs[-1][0] * extent, stride)
        elif extent > 1:
            runs.append((extent, stride))
    return runs


@functools.lru_cache(maxsize=4096)
def region_of(layout: Layout, grid: Shape) -> tuple[Region, bool]:
    """Return a region around the view, and whether it holds nothing else.

    `grid` is the storage's shape with the bytes of an element as one more axis.
    """
    if layout.nbytes == 0:
        return (), True
    start, stop = layout.span
    if stop - start == layout.nbytes:
        return flat_range(grid, start, stop), True
    pitches = dense_strides(grid, 1)
    reach = [0] * len(grid)
    axes = zip((*layout.shape, layout.itemsize), (*layout.strides, 1), strict=True)
    by_stride = sorted(((abs(stride), extent) for extent, stride in axes), reverse=True)
    for extent, stride in _runs(tuple(n for _, n in by_stride), tuple(s for s, _ in by_stride)):
        # An axis of the view may run over several axes of the grid: cut it at their borders.
        steps = []
        for pitch in reversed(pitches):
            if stride < pitch and pitch % stride == 0 and extent % (pitch // stride) == 0:
                steps.append((pitch // stride, stride))
                extent, stride = extent // (pitch // stride), pitch
        for count, step in (*steps, (extent, stride)):
            for axis, digit in enumerate(_digits(step, pitches)):
                reach[axis] += (count - 1) * digit
    box = tuple((lo, lo + far + 1) for lo, far in zip(_digits(start, pitches), reach, strict=True))
    if any(hi > extent for (_, hi), extent in zip(box, grid, strict=True)):
        return flat_range(grid, start, stop), False
    return (box,), volume(box) == layout.nbytes


def _digits(position: int, pitches: Shape) -> list[int]:
    digits = []
    for pitch in pitches:
        digit, position = divmod(position, pitch)
        digits.append(digit)
    return digits


def box_window(box: Box, grid: Shape, memory: Handle, origin: int, pinned: bool = False) -> Window:
    """Return a box of the grid in `memory`, which starts at the storage's byte `origin`."""
    offset, shape, pitches = _box_geometry(box, grid)
    return Window(memory, offset - origin, shape, pitches, pinned)


@functools.lru_cache(maxsize=1024)
def _box_geometry(box: Box, grid: Shape) -> tuple[int, Shape, Shape]:
    pitches = dense_strides(grid, 1)
    offset = sum(lo * pitch for (lo, _), pitch in zip(box, pitches, strict=True))
    return offset, *_within_numpy(tuple(hi - lo for lo, hi in box), pitches)


@functools.lru_cache(maxsize=4096)
def region_span(region: Region, grid: Shape) -> tuple[int, int]:
    spans = [byte_span(*_box_geometry(box, grid)) for box in region]
    return min(lo for lo, _ in spans), max(hi for _, hi in spans)


def dense_order(layout: Layout) -> Shape | None:
    """Return the order of axes in which a view is dense, if there is one."""
    order = tuple(range(len(layout.shape)))
    if not layout.is_dense:
        order = tuple(sorted(order, key=lambda axis: -layout.strides[axis]))
    return order if not layout.nbytes or layout.transposed(order).is_dense else None


def same_elements(a: Layout, b: Layout) -> bool:
    """Whether two views of one storage have the same bytes in the same order."""

    def walk(layout: Layout) -> list[tuple[int, int]]:
        return _runs((*layout.shape, layout.itemsize), (*layout.strides, 1))

    return a.offset == b.offset and walk(a) == walk(b)


def share_bytes(a: Layout, b: Layout) -> bool:
    """Whether two views of one storage have a byte in common."""

    def phantom(layout: Layout) -> Any:
        # NumPy solves this from addresses alone, so the address need not be a real one.
        interface = {
            "version": 3,
            "data": (4096 + layout.offset, True),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    return bool(np.shares_memory(phantom(a), phantom(b)))
