"""The operators of C that Python's own do not match: casts, division, distance and `switch`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from simgpu.lanes.flow.divergence import blend
from simgpu.lanes.intrinsics.math.conversions import float_to_integer, in_range
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.sites import Cause, DType
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import INTEGER_TYPES, Affine, Value, linear
from simgpu.lanes.values.taint import Tainted, derived, plain, taint_of, tainted, where, worst

Function = Callable[[Value], Value]

BY_ZERO = Cause(
    "division-by-zero",
    "divides an integer by zero",
    "test the divisor first; devices give different results, and none traps",
)
TOO_LARGE_QUOTIENT = Cause(
    "undefined-result",
    "divides the lowest integer of its type by -1",
    "test for that case, or divide in a wider type",
)
UNRELATED_POINTERS = Cause(
    "undefined-result",
    "subtracts pointers into two different arrays",
    "keep an index for each array; how far apart they lie is up to the device",
)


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
    return lambda x: zero + ((int(x) - low & high - low) + low)


def _resized(x: Tainted, value: Value) -> Value:
    """Taint an integer of another width, which is still a mere copy: C promotes as it copies."""
    unwritten = x.taint & taints.BYTES
    source, target = x.value.dtype, value.dtype
    if target.itemsize > source.itemsize:
        whole = unwritten == taints.all_bytes(source)
        value = blend(whole, taints.poison(target), value)
        extended = unwritten >> source.itemsize - 1 != 0 if source.kind == "i" else whole
        unwritten = unwritten | where(extended, taints.BYTES - taints.all_bytes(source))
    return tainted(value, taints.with_bytes(x.taint, unwritten & taints.all_bytes(target)))


@functools.cache
def caster(source: DType, target: DType) -> Function:
    """Return C's cast to a type other than bool. From a float to an integer, use `truncator`."""
    scalar_type, scalar_cast = source.type, _scalar_cast(source, target)
    resizes = source.kind in "iu" and target.kind in "iu"

    def cast(x: Value) -> Value:
        kind = type(x)
        if kind is scalar_type:
            return scalar_cast(x)
        if kind is Affine:
            result = None if target.kind == "f" else linear(x.base, x.strides, target, x.lanes)
            return x.array().astype(target) if result is None else result
        if kind is not Tainted:
            return x.astype(target)
        if resizes:
            return _resized(x, cast(x.value))
        return taints.through(lambda number: [cast(number)], [x])[0]

    return cast


def truncator(target: DType, severity: int, origin: int) -> Function:
    """Return C's cast from a float to an integer, which is undefined for a value out of range."""
    zero, low, high = target.type(0), np.iinfo(target).min, np.iinfo(target).max

    def truncate(x: Value) -> Value:
        kind = type(x)
        if kind is np.ndarray:
            if low <= x.item(x.argmin()) <= x.item(x.argmax()) <= high:
                return x.astype(target)
        elif kind is not Tainted and low <= float(x) <= high:
            return zero + int(x)
        (result,) = taints.through(lambda number: [float_to_integer(number, target)[()]], [x])
        outside = ~in_range(np.trunc(number := plain(x)), target)
        return tainted(result, where(outside, taints.made_at(severity, origin, number)))

    return truncate


def bitcast(x: Value, target: DType) -> Value:
    """Return the same bits as another type of the same size."""
    kind = type(x)
    if kind is np.ndarray:
        return x.view(target)
    if kind is Affine:
        return x.array().view(target)
    if kind is Tainted:
        taint = x.taint if target.kind == "f" else taints.as_bits(x.taint)
        return Tainted(bitcast(x.value, target), taint)
    return np.frombuffer(x, target)[0]


def distance(left: Value, right: Value, origin: int) -> Value:
    """Return the bytes from one pointer to another, which must share its array or be null."""
    first, second = plain(left), plain(right)
    unrelated = ((first ^ second) >> TAG_SHIFT != 0) & (second != 0)
    return tainted(left - right, where(unrelated, taints.made_at(taints.UNDEFINED, origin)))


class Division:
    """One integer `/` or `%` of the source, which truncates, and taints what has no result."""

    def __init__(self, remainder: bool, dtype: DType, by_zero: int, too_large: int) -> None:
        """The last two are the numbers of the sites for `BY_ZERO` and `TOO_LARGE_QUOTIENT`."""
        self._remainder = remainder
        self._signed = dtype.kind == "i"
        self._zero, self._lowest = dtype.type(0), np.iinfo(dtype).min
        self._by_zero = taints.made_at(taints.INVALID, by_zero)
        self._too_large = taints.made_at(taints.UNDEFINED, too_large)

    def divide(self, left: Value, right: Value) -> Value:
        if type(right) in INTEGER_TYPES and int(right) > 0:
            if type(left) in INTEGER_TYPES:
                if int(left) >= 0:
                    return left % right if self._remainder else left // right
                # This divides the magnitude, which an int holds even for the lowest value.
                quotient, remainder = divmod(-int(left), int(right))
                return self._zero + -(remainder if self._remainder else quotient)
            elif type(left) is not Tainted and self._natural(left):
                # NumPy divides by a scalar with a multiplication, but has no such `%`.
                left = plain(left)
                quotient = left // right
                return left - quotient * right if self._remainder else quotient
        return self._in_general(left, right)

    def _natural(self, x: Value) -> bool:
        if not self._signed:
            return True
        return bool((x.base + x.strides.low if type(x) is Affine else x[x.argmin()]) >= 0)

    def _in_general(self, left: Value, right: Value) -> Value:
        taint = worst((taint_of(left), taint_of(right)))
        left, right = plain(left), plain(right)
        result = np.fmod(left, right)
        if not self._remainder:
            result = (left - result) // right
        result = derived(result, taint)
        if not taints.anywhere(right <= 0):
            return result
        if self._signed:
            result = tainted(result, where((left == self._lowest) & (right == -1), self._too_large))
        return tainted(result, where(right == 0, self._by_zero))


class CaseTable:
    """Finds the number of the case at which a `switch` is entered."""

    def __init__(self, cases: dict[int, int], default: int, dtype: DType) -> None:
        self._cases = {value: np.int32(case) for value, case in cases.items()}
        self._default = np.int32(default)
        self._values = np.array(sorted(cases), dtype)
        self._numbers = np.array([cases[value] for value in sorted(cases)], np.int32)

    def find(self, x: Value) -> Value:
        if type(x) is Tainted:
            return derived(self.find(x.value), x.taint)
        if type(x) in INTEGER_TYPES:
            return self._cases.get(int(x), self._default)
        if not self._cases:
            return self._default
        x = plain(x)
        nearest = self._values.searchsorted(x)
        found = self._values.take(nearest, mode="clip") == x
        return np.where(found, self._numbers.take(nearest, mode="clip"), self._default)
