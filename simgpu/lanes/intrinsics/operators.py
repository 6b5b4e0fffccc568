"""The operators of C that Python's own do not match: casts, integer division, pointer sums."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from simgpu.lanes.flow.divergence import blend
from simgpu.lanes.intrinsics.math.conversions import float_to_integer, in_range
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import INTEGER_TYPES, Affine, DType, Value, linear
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import Tainted, derived, mark, plain, taint_of, where, worst

Function = Callable[[Value], Value]
ADDRESS = np.dtype(np.uint64)
_ADDRESS_MASK = 2**64 - 1
_NULL = np.uint64(0)


def _scalar_cast(source: DType, target: DType) -> Function:
    """Cast one NumPy scalar. Arithmetic does that several times faster than a constructor."""
    zero, one = target.type(0), target.type(1)
    if source.kind == "b":
        return lambda x: one if x else zero
    if np.promote_types(source, target) == target:
        return lambda x: one * x
    if target.kind == "f":
        exact = source.kind == "f" or source.itemsize < 8
        return (lambda x: one * float(x)) if exact else target.type
    low, high = np.iinfo(target).min, np.iinfo(target).max
    if source.kind == "f":
        return lambda x: zero + int(x) if low <= float(x) <= high else _saturated(x, target)
    return lambda x: zero + ((int(x) - low & high - low) + low)


def _saturated(x: Value, target: DType) -> Value:
    return float_to_integer(x, target)[()]


def _resized(x: Tainted, value: Value) -> Value:
    """Mark an integer of another width, which is still a mere copy: C promotes as it copies."""
    unwritten = x.marks & marks.BYTES
    source, target = x.value.dtype, value.dtype
    if target.itemsize > source.itemsize:
        whole = unwritten == marks.all_bytes(source)
        value = blend(whole, marks.poison(target), value)
        extended = unwritten >> source.itemsize - 1 != 0 if source.kind == "i" else whole
        unwritten = unwritten | where(extended, marks.BYTES - marks.all_bytes(source))
    return mark(value, marks.with_bytes(x.marks, unwritten & marks.all_bytes(target)))


@functools.cache
def caster(source: DType, target: DType, track: bool) -> Function:
    """Return C's cast to a type other than bool."""
    scalar_type, scalar_cast = source.type, _scalar_cast(source, target)
    truncates = source.kind == "f" and target.kind != "f"
    low, high = (np.iinfo(target).min, np.iinfo(target).max) if truncates else (0, 0)

    def cast(x: Value) -> Value:
        kind = type(x)
        if kind is scalar_type:
            return scalar_cast(x)
        if kind is Affine:
            result = None if target.kind == "f" else linear(x.base, x.strides, target, x.lanes)
            return x.array().astype(target) if result is None else result
        if kind is Tainted:
            value = cast(x.value)
            resizes = source.kind in "iu" and target.kind in "iu"
            return _resized(x, value) if resizes else derived(value, x.marks)
        if truncates and not low <= x.item(x.argmin()) <= x.item(x.argmax()) <= high:
            return _saturated(x, target)
        return x.astype(target)

    def cast_and_track(x: Value) -> Value:
        return mark(cast(x), where(~in_range(np.trunc(plain(x)), target), marks.UNSPECIFIED))

    return cast_and_track if track and truncates else cast


def bitcast(lanes: Lanes, x: Value, target: DType) -> Value:
    """Return the same bits as another type of the same size."""
    kind = type(x)
    if kind is np.ndarray:
        return x.view(target)
    if kind is Affine:
        return x.array().view(target)
    if kind is Tainted:
        exposed = x.marks if target.kind == "f" else x.marks | (x.marks & marks.INEXACT) << 1
        return Tainted(bitcast(lanes, x.value, target), exposed)
    word = lanes.run.word
    word[x.dtype][0] = x
    return word[target][0]


class Division:
    """One integer `/` or `%` of the source, which truncates, and marks a division by zero."""

    def __init__(self, remainder: bool, dtype: DType, origin: int, track: bool) -> None:
        self.remainder = remainder
        self.signed = dtype.kind == "i"
        self.zero, self.lowest = dtype.type(0), np.iinfo(dtype).min
        self.by_zero = marks.ZERO_DIVISOR | origin << marks.ORIGIN_SHIFT
        self.track = track

    def divide(self, left: Value, right: Value) -> Value:
        if type(right) in INTEGER_TYPES and int(right) > 0:
            if type(left) in INTEGER_TYPES:
                if int(left) >= 0:
                    return left % right if self.remainder else left // right
                # Floor division of the magnitude; an int holds that even for the lowest value.
                quotient, remainder = divmod(-int(left), int(right))
                return self.zero + -(remainder if self.remainder else quotient)
            elif type(left) is not Tainted and self._natural(left):
                # NumPy divides by a scalar with a multiplication, but has no such `%`.
                left = plain(left)
                quotient = left // right
                return left - quotient * right if self.remainder else quotient
        return self._in_general(left, right)

    def _natural(self, x: Value) -> bool:
        if not self.signed:
            return True
        return bool((x.base + x.strides.low if type(x) is Affine else x[x.argmin()]) >= 0)

    def _in_general(self, left: Value, right: Value) -> Value:
        suspect = worst((taint_of(left), taint_of(right)))
        left, right = plain(left), plain(right)
        result = np.fmod(left, right)
        if not self.remainder:
            result = (left - result) // right
        result = derived(result, suspect)
        if self.track and self.signed:
            result = mark(result, where((left == self.lowest) & (right == -1), marks.UNSPECIFIED))
        return mark(result, where(right == 0, self.by_zero))


def offset(pointer: Value, index: Value, scale: int) -> Value:
    """Return `pointer + index * scale`, which wraps at 64 bits."""
    kind = type(index)
    if kind in INTEGER_TYPES:
        distance = int(index) * scale
        if type(pointer) is Affine:
            moved = linear(pointer.base + distance, pointer.strides, ADDRESS, pointer.lanes)
            if moved is not None:
                return moved
        return pointer + (_NULL + (distance & _ADDRESS_MASK))
    if kind is Tainted:
        return mark(offset(pointer, index.value, scale), derived(_NULL, index.marks).marks)
    if kind is Affine and type(pointer) in (np.uint64, Affine):
        base, strides = index.base * scale, index.strides.scaled(scale)
        if type(pointer) is Affine:
            moved = linear(pointer.base + base, pointer.strides.plus(strides), ADDRESS, index.lanes)
        else:
            moved = linear(int(pointer) + base, strides, ADDRESS, index.lanes)
        if moved is not None:
            return moved
    distances = plain(index).astype(ADDRESS)
    distances *= scale
    return pointer + distances


class CaseTable:
    """Finds the number of the case at which a `switch` is entered."""

    def __init__(self, cases: dict[int, int], default: int, dtype: DType) -> None:
        self.cases = {value: np.int32(case) for value, case in cases.items()}
        self.default = np.int32(default)
        self.values = np.array(sorted(cases), dtype)
        self.numbers = np.array([cases[value] for value in sorted(cases)], np.int32)

    def find(self, x: Value) -> Value:
        if type(x) is Tainted:
            return derived(self.find(x.value), x.marks)
        if type(x) in INTEGER_TYPES:
            return self.cases.get(int(x), self.default)
        if not self.cases:
            return self.default
        x = plain(x)
        nearest = self.values.searchsorted(x)
        found = self.values.take(nearest, mode="clip") == x
        return np.where(found, self.numbers.take(nearest, mode="clip"), self.default)
