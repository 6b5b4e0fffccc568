"""Arithmetic on constants, exactly as the device does it.

Where C gives no value, as for a division by zero, the result is None and the operation is left
for the run, which reports it.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.clc import ir
from simgpu.clc.types import BOOL, Scalar, Type, Vector, element_of

Number = int | float

_FLOAT_OVERFLOW = float.fromhex("0x1.ffffffp127")
_HALF_OVERFLOW = 65520
_FLOAT = struct.Struct("<f")
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def integer_range(type: Scalar) -> range:
    bits = 8 * type.size
    return range(-(1 << bits - 1), 1 << bits - 1) if type.kind == "i" else range(1 << bits)


def convert(value: Number, type: Scalar) -> Number | None:
    if type is BOOL:
        return int(value != 0)
    if type.kind == "f":
        return {2: to_half, 4: to_float, 8: float}[type.size](value)
    values = integer_range(type)
    if isinstance(value, float):
        return int(value) if math.isfinite(value) and int(value) in values else None
    return (value - values.start) % (values.stop - values.start) + values.start


def to_float(value: Number) -> float:
    """Round to single precision."""
    if isinstance(value, int) and abs(value) > 1 << 53:  # by way of a double it would round twice
        return math.copysign(float(np.uint64(abs(value)).astype(np.float32)), value)
    if abs(value) >= _FLOAT_OVERFLOW:
        return math.copysign(math.inf, value)
    return float(_FLOAT.unpack(_FLOAT.pack(value))[0])


def to_half(value: Number) -> float:
    if abs(value) >= _HALF_OVERFLOW:
        return math.copysign(math.inf, value)
    return float(np.float16(float(value)))


def unary(op: str, value: Any, type: Type) -> Any:
    if isinstance(type, Vector):
        return tuple(unary(op, component, type.element) for component in value)
    return convert(-value if op == "-" else ~value, element_of(type))


def binary(op: str, left: Any, right: Any, type: Type) -> Any:
    if isinstance(type, Vector):
        values = tuple(binary(op, *pair, type.element) for pair in zip(left, right, strict=True))
        return None if None in values else values
    scalar = element_of(type)
    if op in ("/", "%"):
        value = _divide(left, right) if scalar.kind == "f" else _divide_integers(op, left, right)
        overflows = scalar.kind == "i" and (left, right) == (integer_range(scalar).start, -1)
        return None if value is None or overflows else convert(value, scalar)
    if op in ("<<", ">>"):
        right %= 8 * scalar.size
    value = _OPERATORS[op](left, right)
    return convert(math.nan if value != value else value, scalar)


def overflows(op: str, operands: list[Any], type: Type) -> bool:
    """Say whether `+`, `-` or `*` of constants leaves a signed type, in any component."""
    if op not in ("+", "-", "*") or (scalar := element_of(type)).kind != "i":
        return False
    rows = zip(*operands, strict=True) if isinstance(type, Vector) else [tuple(operands)]
    exact = (_OPERATORS[op](*row) if row[1:] else -row[0] for row in rows)
    return any(value not in integer_range(scalar) for value in exact)


def constant(value: Any, expr: ir.Expr, overflowed: bool = False) -> ir.Const:
    """Return the constant that `expr` folds to, which remembers it if an overflow is in it."""
    overflowed |= any(isinstance(x, ir.Const) and x.unfolded for x in ir.children(expr))
    return ir.Const(expr.type, expr.pos, value, expr if overflowed else None)


def compare(op: str, left: Any, right: Any) -> Any:
    if isinstance(left, tuple):
        return tuple(-compare(op, *pair) for pair in zip(left, right, strict=True))
    return int(_OPERATORS[op](left, right))


def _divide(left: float, right: float) -> float:
    if right:
        return left / right
    if left == 0 or math.isnan(left):
        return math.nan
    return math.copysign(math.inf, left) * math.copysign(1, right)


def _divide_integers(op: str, left: int, right: int) -> int | None:
    if right == 0:
        return None
    quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return quotient if op == "/" else left - quotient * right
