"""Values that are suspect in some lanes: never written, undefined, or left to the device.

A sound value is a bare NumPy object and pays nothing. A suspect one is a `Tainted`, whose
operators carry a *taint* for each lane to the result, until a branch, an address or a store uses
it. So a bad value that is thrown away is no finding.

A taint is a uint64, and 0 in a sound lane. Its severity is in the top bits, so the maximum of two
taints describes both:

    severity (4 bits) | origin (20) | evidence (32) | never-written bytes (8)

The origin is the number of the check site where the trouble began. The evidence is the operand at
fault, as a float. An `INEXACT` taint has a bound on the value's error in those two fields instead.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from simgpu.lanes.allocation import POISON
from simgpu.lanes.sites import DType
from simgpu.lanes.values import rounding
from simgpu.lanes.values.affine import Affine, Value, Values

_SEVERITY_SHIFT, _ORIGIN_SHIFT, _EVIDENCE_SHIFT = 60, 40, 8
MAX_SITES = 1 << _SEVERITY_SHIFT - _ORIGIN_SHIFT
SEVERITY = 0xF << _SEVERITY_SHIFT
BYTES = 0xFF
_PAYLOAD = (1 << _SEVERITY_SHIFT) - 1 - BYTES
# A positive double loses this many bits of its fraction, beside those under BYTES, to fit there.
_BOUND_SHIFT = 3
_LARGEST_BOUND = 1e300

CLEAN = np.uint64(0)
INEXACT = 1 << _SEVERITY_SHIFT
"""A device may round this float otherwise. Only a launch that asks tracks that."""
STRAY = 2 << _SEVERITY_SHIFT
"""This pointer has run out of its region's range of addresses. The evidence is the region's tag."""
UNSPECIFIED = 3 << _SEVERITY_SHIFT
"""A device may hold any other value, which is no finding in itself."""
NAN = 4 << _SEVERITY_SHIFT
"""This NaN was made from numbers. It is a finding if it reaches global memory."""
PADDING = 5 << _SEVERITY_SHIFT
"""This is a copy of the padding of a 3-vector. From here up, a use of the value is a finding."""
UNDEFINED = 6 << _SEVERITY_SHIFT
"""The specification leaves this value to the device."""
FOLDED = 7 << _SEVERITY_SHIFT
"""This is an undefined constant. A compiler may then give anything even for `x & 0`."""
UNWRITTEN = 8 << _SEVERITY_SHIFT
"""This is a copy of never-written bytes. From here up, an access at such an address is skipped."""
COMPUTED = 9 << _SEVERITY_SHIFT
"""This value was computed from never-written bytes."""
INVALID = 10 << _SEVERITY_SHIFT
"""This value comes from a division by zero or from an overflow."""
REPORTED = 11 << _SEVERITY_SHIFT
"""This index has been reported as out of bounds already."""

WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def table(values: dict[int, int]) -> Any:
    """Return an array that `rank` indexes, with a value for some severities and 0 for the rest."""
    return np.array([values.get(rank << _SEVERITY_SHIFT, 0) for rank in range(16)], np.uint64)


def rank(taint: Value) -> Value:
    return (taint >> _SEVERITY_SHIFT).astype(np.intp)


# Arithmetic gives its result this severity, and passes on the origin and evidence of some.
_AFTER_ARITHMETIC = table(
    {INEXACT: UNSPECIFIED, UNSPECIFIED: UNSPECIFIED, NAN: UNSPECIFIED, PADDING: UNDEFINED}
    | {UNDEFINED: UNDEFINED, UNWRITTEN: COMPUTED | BYTES, COMPUTED: COMPUTED | BYTES}
    | {FOLDED: FOLDED, INVALID: INVALID, REPORTED: REPORTED}
)
_PASSED_ON = table(
    dict.fromkeys((PADDING, UNDEFINED, FOLDED, UNWRITTEN, COMPUTED, INVALID), _PAYLOAD)
)


def made_at(severity: int, origin: int, evidence: Value = None) -> Value:
    """Return the taint of a value that the check site numbered `origin` makes."""
    taint = np.uint64(severity | origin << _ORIGIN_SHIFT)
    if evidence is None:
        return taint
    return taint | evidence.astype(np.float32).view(np.uint32).astype(np.uint64) << _EVIDENCE_SHIFT


def origin_of(taint: Value) -> Value:
    return taint >> _ORIGIN_SHIFT & MAX_SITES - 1


def evidence_of(taint: Value) -> Value:
    return (taint >> _EVIDENCE_SHIFT).astype(np.uint32).view(np.float32)


def stray(tag: Value) -> Value:
    return STRAY | tag << _EVIDENCE_SHIFT


def tag_of_stray(taint: Value) -> Value:
    return (taint & _PAYLOAD) >> _EVIDENCE_SHIFT


def has(taint: Value, severity: int) -> Value:
    """Say for each lane whether its taint has exactly this severity."""
    return taint & SEVERITY == severity


def poison(dtype: DType) -> Value:
    return np.True_ if dtype.kind == "b" else np.full(2, POISON).view(dtype)[0]


def all_bytes(dtype: DType) -> int:
    return (1 << dtype.itemsize) - 1


def never_written(dtype: DType, origin: int) -> Tainted:
    return Tainted(poison(dtype), made_at(UNWRITTEN | all_bytes(dtype), origin))


def plain(value: Value) -> Value:
    """Return the NumPy scalar or array behind any value."""
    kind = type(value)
    return value.array() if kind is Affine else value.value if kind is Tainted else value


def taint_of(value: Value) -> Value:
    return value.taint if type(value) is Tainted else CLEAN


def worst(taints: Iterable[Value]) -> Value:
    """Return the worst of several taints in each lane."""
    result = CLEAN
    for each in taints:
        if result is CLEAN:
            result = each
        elif each is not CLEAN:
            result = np.maximum(result, each) if result.ndim or each.ndim else max(result, each)
    return result


def highest(taint: Value) -> int:
    """Return the worst taint of any lane."""
    return int(taint[taint.argmax()] if taint.ndim else taint)


def anywhere(values: Value) -> bool:
    """Say whether any lane is not zero. This is several times faster than `any`."""
    return bool(np.count_nonzero(values) if values.ndim else values)


def tainted(value: Value, taint: Value) -> Value:
    """Return `value`, made no better than `taint`."""
    if taint is CLEAN or not anywhere(taint):
        return value
    return Tainted(plain(value), worst((taint, taint_of(value))))


def where(condition: Value, taint: Value) -> Value:
    """Return `taint` in the lanes where `condition` holds."""
    if type(condition) is np.ndarray:
        return condition * np.uint64(taint)
    return np.uint64(taint) if condition else CLEAN


def control_taint(taint: Value) -> Value:
    """Return what a value passes on to all that it decides: only that a device may differ."""
    return where((taint >= UNSPECIFIED) & (taint < UNWRITTEN), UNSPECIFIED)


def derived(value: Value, taint: Value) -> Value:
    """Return the result of any computation on operands whose worst taint was `taint`."""
    if taint is CLEAN:
        return value
    number, ranks = plain(value), rank(taint)
    result = taint & _PASSED_ON[ranks] | _AFTER_ARITHMETIC[ranks]
    result = result & ~np.uint64(BYTES - all_bytes(number.dtype))
    if number.dtype.kind == "f" and anywhere(nans := has(taint, NAN)):
        result = np.maximum(result, taint * (nans & (number != number)))
    return tainted(value, result)


def as_bits(taint: Value) -> Value:
    """Return the taint of a float that is seen as an integer, where its last bit matters."""
    inexact = has(taint, INEXACT)
    return taint * ~inexact | where(inexact, UNSPECIFIED)


def inexact(bound: Value) -> Value:
    """Return the taint of a float that is at most `bound` away from a device's."""
    bits = np.fmin(bound, _LARGEST_BOUND).view(np.uint64)
    return where(bound != 0, ((bits >> _BOUND_SHIFT) + BYTES + 1) & _PAYLOAD | INEXACT)


def error_of(value: Value) -> Value | None:
    """Return the bound on a float's error in each lane, or None if it is inexact in none."""
    if type(value) is not Tainted or value.value.dtype.kind != "f":
        return None
    bounded = has(value.taint, INEXACT)
    if not anywhere(bounded):
        return None
    return ((value.taint & _PAYLOAD) * bounded << _BOUND_SHIFT).view(np.float64)


def beyond_rounding(value: Value) -> Value:
    """Return the taint of a value, but for the part that `error_of` gives."""
    taint = taint_of(value)
    if taint is CLEAN or value.value.dtype.kind != "f":
        return taint
    return CLEAN if highest(taint) < STRAY else taint * (taint >= STRAY)


def through(function: Callable[..., Values], args: Values, stepped: bool = False) -> list[Value]:
    """Apply a function of plain values, which returns a sequence, to values that may be tainted.

    A `stepped` function, such as `floor`, can jump when the last bit of an operand changes.
    """
    numbers, errors = list(map(plain, args)), list(map(error_of, args))
    taint = worst(map(beyond_rounding, args))
    results = [derived(result, taint) for result in function(*numbers)]
    if not (known := [error for error in errors if error is not None]):
        return results
    moves = rounding.deviations(function, numbers, errors)
    for position, (result, move) in enumerate(zip(results, moves, strict=True)):
        number = plain(result)
        if number.dtype.kind != "f":
            results[position] = tainted(result, where(move != 0, UNSPECIFIED))
            continue
        bound = move + rounding.ulps(number, 1) * (move != 0)
        jumps = move > 4 * sum(known) if stepped else move == np.inf
        results[position] = tainted(result, worst((inexact(bound), where(jumps, UNSPECIFIED))))
    return results


def with_bytes(taint: Value, unwritten: Value) -> Value:
    """Return `taint` with another set of never-written bytes. An empty set makes a lane sound."""
    changed = (taint & ~np.uint64(BYTES) | unwritten) * (unwritten != 0)
    return np.where((taint >= UNWRITTEN) & (taint < INVALID), changed, taint)[()]


def nonzero_bytes(words: Value) -> Value:
    """Return the set of the bytes in each word that are not zero."""
    size = words.dtype.itemsize
    each_byte = np.ascontiguousarray(words).view(np.uint8).reshape(*words.shape, size)
    return np.packbits(each_byte, axis=-1, bitorder="little")[..., 0][()].astype(np.uint64)


def _arithmetic(function: Callable[[Any, Any], Any], left: Value, right: Value) -> Value:
    numbers = plain(left), plain(right)
    result = function(*numbers)
    if numbers[0].dtype.kind != "f":
        return derived(result, _unmasked(function, left, right))
    errors = error_of(left), error_of(right)
    if errors[0] is None and errors[1] is None:
        return derived(result, worst((taint_of(left), taint_of(right))))
    bounds = [np.float64(0) if error is None else error for error in errors]
    if result.dtype.kind == "b":
        taint = where(rounding.too_close(numbers, bounds), UNSPECIFIED)
    else:
        taint = inexact(rounding.after_arithmetic(function, numbers, bounds, result))
    return tainted(derived(result, worst(map(beyond_rounding, (left, right)))), taint)


def _unmasked(function: Callable[[Any, Any], Any], left: Value, right: Value) -> Value:
    """Return the worst taint of two integers, except where a sound one settles the result."""
    taint = worst((taint_of(left), taint_of(right)))
    if function in (operator.and_, operator.mul, operator.or_):
        folded = has(taint, FOLDED)
        for operand in (left, right):
            number = ~plain(operand) if function is operator.or_ else plain(operand)
            taint = taint * ((number != 0) | (taint_of(operand) != 0) | folded)
    return taint


def _bytewise(function: Callable[[Any, Any], Any], left: Value, right: Value) -> Value:
    """Apply a bit operator, through which the written bytes of a word stay usable."""
    result = _arithmetic(function, left, right)
    if highest(taint_of(result)) < UNWRITTEN or result.value.dtype.kind == "b":
        return result
    ours, theirs = taint_of(left) & BYTES, taint_of(right) & BYTES
    size = result.value.dtype.itemsize
    if function in (operator.lshift, operator.rshift):
        count = plain(right).astype(np.uint64)
        unwritten = function(ours, count // 8) | function(ours, (count + 7) // 8)
        if function is operator.rshift and result.value.dtype.kind == "i":
            theirs = theirs | ours >> size - 1  # the sign is copied downwards
        unwritten = (unwritten | where(theirs != 0, BYTES)) & all_bytes(result.value.dtype)
    elif function is operator.and_:
        unwritten = (ours | theirs) & (ours | nonzero_bytes(plain(left)))
        unwritten = unwritten & (theirs | nonzero_bytes(plain(right)))
    else:
        unwritten = ours | theirs
    return tainted(result.value, with_bytes(result.taint, unwritten))


def _forward(function: Callable[[Any, Any], Any], rule: Any = _arithmetic) -> Any:
    return lambda self, other: rule(function, self, other)


def _reflected(function: Callable[[Any, Any], Any], rule: Any = _arithmetic) -> Any:
    return lambda self, other: rule(function, other, self)


class Tainted:
    """A NumPy value and its taint. Each is a scalar, or has an element for every lane."""

    __slots__ = ("taint", "value")
    __array_ufunc__ = None  # makes NumPy hand `array + self` to __radd__

    def __init__(self, value: Value, taint: Value) -> None:
        self.value = value
        self.taint = taint

    def __neg__(self) -> Value:
        result, error = derived(-self.value, beyond_rounding(self)), error_of(self)
        return result if error is None else tainted(result, inexact(error))

    def __invert__(self) -> Value:
        return derived(~self.value, self.taint)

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
