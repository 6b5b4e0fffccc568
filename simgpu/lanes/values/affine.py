"""Integers that are a linear function of the work-item's ids, kept as that function.

Their range is known without a look at the lanes. So a guard such as `i < n` is often uniform,
and an index settles its bounds and its races at once, and may become a slice.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simgpu.lanes.sites import DType
from simgpu.lanes.values.geometry import Lanes, Strides

Value = Any
"""A C scalar in some lanes is a NumPy scalar, an array, an `Affine` or a `Tainted`."""
Values = Sequence[Value]

INTEGER_TYPES = frozenset([int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])])
# Inside these limits nothing has wrapped, and int64 holds every intermediate.
_LIMITS = {
    np.dtype(number): (max(np.iinfo(number).min, -(2**62)), min(np.iinfo(number).max, 2**62))
    for number in INTEGER_TYPES - {int}
}


def linear(base: int, strides: Strides, dtype: DType, lanes: Lanes) -> Value:
    """Return `base + strides` in the simplest form, or None if it may wrap around."""
    low, high = _LIMITS[dtype]
    if base + strides.low < low or base + strides.high > high:
        return None
    return Affine(base, strides, dtype, lanes) if strides.span else dtype.type(base)


def _on_array(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    if reflected:
        return lambda self, other: function(other, self.array())
    return lambda self, other: function(self.array(), other)


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    ordering = compare not in (operator.eq, operator.ne)

    def method(self: Affine, other: Value) -> Value:
        if type(other) not in INTEGER_TYPES:
            return compare(self.array(), other)
        strides = self.strides
        bound = int(other) - self.base - strides.low
        first = compare(0, bound)
        if first == compare(strides.span, bound) and (ordering or not 0 <= bound <= strides.span):
            return np.True_ if first else np.False_
        return compare(self.lanes.offsets(strides), bound)

    return method


class Affine:
    """The value `base + strides` in each of `lanes`. A result that is not linear is an array."""

    __slots__ = ("_array", "base", "dtype", "lanes", "strides")
    __array_ufunc__ = None  # makes NumPy hand `array + self` to __radd__

    def __init__(self, base: int, strides: Strides, dtype: DType, lanes: Lanes) -> None:
        self.base = base
        self.strides = strides
        self.dtype = dtype
        self.lanes = lanes
        self._array: Value = None

    def array(self) -> Value:
        if self._array is None:
            array = self.lanes.offsets(self.strides).astype(self.dtype)
            array += self.base + self.strides.low
            self._array = array
        return self._array

    def within(self, lanes: Lanes) -> Value:
        """Return the same function in other lanes of the chunk."""
        if lanes.count > 1:
            return Affine(self.base, self.strides, self.dtype, lanes)
        offset = self.strides.offsets.item(lanes.ids.item())
        return self.dtype.type(self.base + self.strides.low + offset)

    def times(self, factor: int) -> Value:
        return linear(self.base * factor, self.strides.scaled(factor), self.dtype, self.lanes)

    def _sum(self, other: Value, sign: int) -> Value:
        if type(other) in INTEGER_TYPES:
            return linear(self.base + sign * int(other), self.strides, self.dtype, self.lanes)
        if type(other) is Affine:
            strides = self.strides.plus(other.strides.scaled(sign))
            return linear(self.base + sign * other.base, strides, self.dtype, self.lanes)
        return None

    def __add__(self, other: Value) -> Value:
        result = self._sum(other, 1)
        return self.array() + other if result is None else result

    def __sub__(self, other: Value) -> Value:
        result = self._sum(other, -1)
        return self.array() - other if result is None else result

    def __rsub__(self, other: Value) -> Value:
        result = None
        if type(other) in INTEGER_TYPES:
            result = linear(int(other) - self.base, self.strides.scaled(-1), self.dtype, self.lanes)
        return other - self.array() if result is None else result

    def __mul__(self, other: Value) -> Value:
        result = self.times(int(other)) if type(other) in INTEGER_TYPES else None
        return self.array() * other if result is None else result

    def __lshift__(self, other: Value) -> Value:
        result = self.times(1 << int(other)) if type(other) in INTEGER_TYPES else None
        return self.array() << other if result is None else result

    def __neg__(self) -> Value:
        result = self.times(-1)
        return -self.array() if result is None else result

    def __invert__(self) -> Value:
        return ~self.array()

    __radd__ = __add__
    __rmul__ = __mul__
    __and__ = __rand__ = _on_array(operator.and_)
    __or__ = __ror__ = _on_array(operator.or_)
    __xor__ = __rxor__ = _on_array(operator.xor)
    __rshift__ = _on_array(operator.rshift)
    __rrshift__ = _on_array(operator.rshift, reflected=True)
    __rlshift__ = _on_array(operator.lshift, reflected=True)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
