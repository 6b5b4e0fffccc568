"""Values that are suspect in some lanes: never written, divided by zero, or left to the device.

A sound value is a bare NumPy object and pays nothing. A suspect one is a `Tainted`, whose
operators carry a mark for each lane to the result, until a branch, an address or a store uses it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from simgpu.lanes import block
from simgpu.lanes.values.affine import Affine, DType, Value

# A mark is a uint32 that is larger the worse it is, so the maximum of two describes both.
BYTES = 0xFF
"""Under UNWRITTEN, which bytes of the value are."""
ORIGIN_SHIFT = 8
ORIGIN = 0xFFFF << ORIGIN_SHIFT
"""The number of the site where the trouble began."""
INEXACT = 1 << 24
"""A float that a device may round otherwise."""
UNSPECIFIED = 1 << 25
UNWRITTEN = 1 << 26
"""This and everything above it is a finding when it is used."""
COMPUTED = 1 << 27
"""With UNWRITTEN: no longer a mere copy."""
ZERO_DIVISOR = 1 << 28
REPORTED = 1 << 29
"""An index already reported as out of bounds: its access is skipped."""
CLEAN = np.uint32(0)

# Shadow bits that exist only during a run, beside the two of `block`.
SHADOW_INEXACT, SHADOW_COMPUTED, SHADOW_ZERO_DIVISOR = 4, 8, 16
SHADOW_PENDING = 32
"""The run has not stored here, and what the bytes hold is stale rather than poison."""
_WHOLE_VALUE_BITS = (
    (SHADOW_INEXACT, INEXACT),
    (block.UNSPECIFIED, UNSPECIFIED),
    (SHADOW_COMPUTED, COMPUTED),
    (SHADOW_ZERO_DIVISOR, ZERO_DIVISOR),
)
WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
ONES = {size: int.from_bytes(b"\1" * size) for size in WORDS}
"""A word with 1 in every byte."""
# For each set of bytes, the word that has 1 in those.
_SPREAD = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


def poison(dtype: DType) -> Value:
    if dtype.kind == "b":
        return np.True_
    return np.full(2, block.POISON).view(dtype)[0]


def all_bytes(dtype: DType) -> int:
    return (1 << dtype.itemsize) - 1


def never_written(dtype: DType, origin: int) -> Tainted:
    return Tainted(poison(dtype), np.uint32(UNWRITTEN | origin << ORIGIN_SHIFT | all_bytes(dtype)))


def plain(value: Value) -> Value:
    """Return the NumPy scalar or array behind any value."""
    kind = type(value)
    return value.array() if kind is Affine else value.value if kind is Tainted else value


def taint_of(value: Value) -> Value:
    return value.marks if type(value) is Tainted else CLEAN


def worst(marks: Iterable[Value]) -> Value:
    result = CLEAN
    for each in marks:
        if result is CLEAN:
            result = each
        elif each is not CLEAN:
            result = np.maximum(result, each) if result.ndim or each.ndim else max(result, each)
    return result


def highest(marks: Value) -> int:
    """Return the worst mark of any lane."""
    return int(marks[marks.argmax()] if marks.ndim else marks)


def mark(value: Value, marks: Value) -> Value:
    """Return `value`, made no better than `marks`."""
    if marks is CLEAN or not (np.count_nonzero(marks) if marks.ndim else marks):
        return value
    return Tainted(plain(value), worst((marks, taint_of(value))))


def where(condition: Value, marks: int) -> Value:
    """Return `marks` in the lanes where `condition` holds."""
    if type(condition) is np.ndarray:
        return condition * np.uint32(marks)
    return np.uint32(marks) if condition else CLEAN


def unspecified(marks: Value) -> Value:
    """Return what is passed on by a value that decides something: only that it is unspecified."""
    return marks & np.uint32(UNSPECIFIED)


def derived(value: Value, marks: Value, smooth: bool = True) -> Value:
    """Mark the result of arithmetic on operands whose worst marks were `marks`.

    Unless the result is a `smooth` function of floats, their last bit may change all of it.
    """
    if marks is CLEAN:
        return value
    dtype = plain(value).dtype
    if highest(marks) >= UNWRITTEN:
        marks = marks | where(marks & UNWRITTEN != 0, COMPUTED | all_bytes(dtype))
    if not smooth or dtype.kind != "f":
        marks = marks | (marks & INEXACT) << 1
    return mark(value, marks)


def with_bytes(marks: Value, unwritten: Value) -> Value:
    """Return `marks` with another set of never-written bytes; an empty set clears the lane."""
    changed = (marks & ~np.uint32(BYTES) | unwritten) * (unwritten != 0)
    return np.where((marks >= UNWRITTEN) & (marks < ZERO_DIVISOR), changed, marks)[()]


def nonzero_bytes(words: Value) -> Value:
    """Return the set of the bytes in each word that are not zero."""
    size = words.dtype.itemsize
    each_byte = np.ascontiguousarray(words).view(np.uint8).reshape(*words.shape, size)
    return np.packbits(each_byte, axis=-1, bitorder="little")[..., 0][()].astype(np.uint32)


def to_shadow(marks: Value, size: int) -> Value:
    """Return the shadow bytes, as one word, of a stored value with these marks."""
    word = WORDS[size].type
    present = np.bitwise_or.reduce(marks, axis=None)
    shadow = word(0)
    if present & UNWRITTEN:
        shadow = _SPREAD[marks & BYTES].astype(word)
    for shadow_bit, mark_bit in _WHOLE_VALUE_BITS:
        if present & mark_bit:
            reach = shadow & word(ONES[size]) if mark_bit == COMPUTED else word(ONES[size])
            shadow = shadow | (marks & mark_bit != 0) * reach * word(shadow_bit)
    return shadow


def from_shadow(value: Value, shadow: Value, origin: int, division: int) -> Value:
    """Return a loaded value with the marks that its shadow stands for.

    `origin` is the site of the load, and `division` that of the last stored bad quotient.
    """
    present = int(np.bitwise_or.reduce(shadow, axis=None))
    if not present:
        return value
    size = value.dtype.itemsize
    ones, marks = ONES[size], CLEAN
    if present & ones:
        unwritten = shadow & ones
        marks = nonzero_bytes(unwritten) | where(unwritten != 0, UNWRITTEN | origin << ORIGIN_SHIFT)
        if present & ones * SHADOW_PENDING:
            stale = (shadow // SHADOW_PENDING & unwritten) * 0xFF
            words = value.view(WORDS[size]) & ~stale | poison(WORDS[size]) & stale
            value = words.view(value.dtype)
    for shadow_bit, mark_bit in _WHOLE_VALUE_BITS:
        if present & ones * shadow_bit:
            found = shadow & ones * shadow_bit != 0
            if mark_bit == ZERO_DIVISOR:
                marks = np.maximum(marks, where(found, mark_bit | division << ORIGIN_SHIFT))
            else:
                marks = marks | where(found, mark_bit)
    return mark(value, marks)


def _arithmetic(function: Callable[[Any, Any], Any], left: Value, right: Value) -> Value:
    result = function(plain(left), plain(right))
    marks = worst((taint_of(left), taint_of(right)))
    masks = function is operator.and_ or (function is operator.mul and result.dtype.kind != "f")
    if masks and highest(marks) >= UNWRITTEN:
        # A sound zero gives zero, whatever it meets.
        for operand in (left, right):
            marks = marks * ((plain(operand) != 0) | (taint_of(operand) != 0))
    return derived(result, marks)


def _bytewise(function: Callable[[Any, Any], Any], left: Value, right: Value) -> Value:
    """Apply a bit operator, through which the written bytes of a word stay usable."""
    result = _arithmetic(function, left, right)
    if highest(taint_of(result)) < UNWRITTEN or result.value.dtype.kind == "b":
        return result
    ours, theirs = taint_of(left) & BYTES, taint_of(right) & BYTES
    size = result.value.dtype.itemsize
    if function in (operator.lshift, operator.rshift):
        count = plain(right).astype(np.uint32)
        unwritten = function(ours, count // 8) | function(ours, (count + 7) // 8)
        if function is operator.rshift and result.value.dtype.kind == "i":
            theirs = theirs | ours >> size - 1  # the sign is copied downwards
        unwritten = (unwritten | where(theirs != 0, BYTES)) & all_bytes(result.value.dtype)
    elif function is operator.and_:
        unwritten = (ours | theirs) & (ours | nonzero_bytes(plain(left)))
        unwritten = unwritten & (theirs | nonzero_bytes(plain(right)))
    else:
        unwritten = ours | theirs
    return mark(result.value, with_bytes(result.marks, unwritten))


def _forward(function: Callable[[Any, Any], Any], rule: Any = _arithmetic) -> Any:
    return lambda self, other: rule(function, self, other)


def _reflected(function: Callable[[Any, Any], Any], rule: Any = _arithmetic) -> Any:
    return lambda self, other: rule(function, other, self)


class Tainted:
    """A NumPy value and its marks. Each is a scalar or has an element for every lane."""

    __slots__ = ("marks", "value")
    __array_ufunc__ = None  # makes NumPy hand `array + self` to __radd__

    def __init__(self, value: Value, marks: Value) -> None:
        self.value = value
        self.marks = marks

    def __neg__(self) -> Value:
        return derived(-self.value, self.marks)

    def __invert__(self) -> Value:
        return derived(~self.value, self.marks)

    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __and__ = __rand__ = _forward(operator.and_, _bytewise)
    __or__ = __ror__ = _forward(operator.or_, _bytewise)
    __xor__ = __rxor__ = _forward(operator.xor, _bytewise)
    __lshift__ = _forward(operator.lshift, _bytewise)
    __rlshift__ = _reflected(operator.lshift, _bytewise)
    __rshift__ = _forward(operator.rshift, _bytewise)
    __rrshift__ = _reflected(operator.rshift, _bytewise)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
