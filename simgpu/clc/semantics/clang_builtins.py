"""The `__builtin_*` functions of the compilers in drivers, in terms of OpenCL's own.

Those that take a type are in `parse/extensions`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from simgpu.clc import ir
from simgpu.clc.dialect import FP64
from simgpu.clc.semantics import assign, convert, library, operators, places
from simgpu.clc.semantics.builder import Builder, nothing, rvalue
from simgpu.clc.semantics.convert import change, implicit, is_integer
from simgpu.clc.source import Position
from simgpu.clc.types import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    UCHAR,
    UINT,
    ULONG,
    UNSIGNED,
    VECTOR_WIDTHS,
    Array,
    Pointer,
    Scalar,
    Type,
    Vector,
    element_of,
    width_of,
)

PREFIX = "__builtin_"
_MATH = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2
    expm1 fabs fdim floor fma fmax fmin fmod hypot ldexp log log10 log1p log2 logb nextafter pow
    remainder rint round sin sinh sqrt tan tanh tgamma trunc"""


class _Call:
    """A call of one of them, with its arguments loaded."""

    def __init__(self, build: Builder, name: str, args: list[ir.Expr], pos: Position) -> None:
        self.build, self.name, self.args, self.pos = build, name, args, pos

    def exactly(self, count: int) -> list[ir.Expr]:
        if len(self.args) != count:
            raise self.pos.error(f"'{self.name}' takes {count} arguments, not {len(self.args)}")
        return self.args

    def converted(self, *types: Type) -> tuple[ir.Expr, ...]:
        pairs = zip(self.exactly(len(types)), types, strict=True)
        return tuple(implicit(self.build.options, arg, type, arg.pos) for arg, type in pairs)

    def builtin(self, name: str, *args: ir.Expr) -> ir.Expr:
        return ir.Builtin(args[0].type, self.pos, name, args)

    def binary(self, op: str, left: ir.Expr, right: ir.Expr | int) -> ir.Expr:
        right = ir.Const(INT, self.pos, right) if isinstance(right, int) else right
        return operators.binary(op, left, right, self.pos)

    def floating(self, suffix: str) -> Scalar:
        if not suffix:
            self.build.options.require(FP64, f"'{self.name}'", self.pos)
        return FLOAT if suffix else DOUBLE

    def pointer(self, value: ir.Expr) -> Pointer:
        if not isinstance(value.type, Pointer):
            raise value.pos.error(f"'{self.name}' needs a pointer, not '{value.type}'")
        return value.type


def _count_bits(call: _Call, name: str, suffix: str) -> ir.Expr:
    (x,) = call.converted(ULONG if suffix else UINT)
    if name == "parity":
        return change(call.binary("&", call.builtin("popcount", x), 1), INT)
    return change(call.builtin(name if name == "popcount" else PREFIX + name, x), INT)


def _reorder_bits(call: _Call, name: str, bits: str) -> ir.Expr:
    type = UNSIGNED[int(bits) // 8]
    if not name.startswith("rotate"):
        return call.builtin(PREFIX + name, *call.converted(type))
    x, count = call.converted(type, type)
    if name == "rotateright":
        count = change(operators.unary("-", count, call.pos), type)
    return call.builtin("rotate", x, count)


def _abs(call: _Call, prefix: str) -> ir.Expr:
    (x,) = call.converted(LONG if prefix else INT)
    return change(ir.Builtin(UNSIGNED[x.type.size], call.pos, "abs", (x,)), x.type)


def _math(call: _Call, name: str, suffix: str) -> ir.Expr:
    type = call.floating(suffix)
    overloads = library.overloads(name, call.build.options.features)
    params = next(each.params for each in overloads if each.returns is type)
    return call.builtin(name, *call.converted(*params))


def _constant(call: _Call, name: str, suffix: str) -> ir.Expr:
    call.exactly(name == "nan")
    return ir.Const(call.floating(suffix), call.pos, math.nan if name == "nan" else math.inf)


def _classify(call: _Call, name: str) -> ir.Expr:
    (x,) = call.exactly(1)
    if not isinstance(x.type, Scalar) or x.type.kind != "f":
        raise x.pos.error(f"'{call.name}' needs a floating scalar, not '{x.type}'")
    return ir.Builtin(INT, call.pos, name, (x,))


def _assume(call: _Call, name: str) -> ir.Expr:
    """What a compiler may take for granted is checked, as an assertion is."""
    condition = call.converted(BOOL) if name == "assume" else call.converted()
    holds = condition[0] if condition else ir.Const(BOOL, call.pos, 0)
    call.build.emit(ir.Assert(call.pos, holds, f"{call.name}({'...' * len(condition)})"))
    return nothing(call.pos)


def _overflow(call: _Call, name: str) -> ir.Expr:
    left, right, pointer = call.exactly(3)
    type, build = call.pointer(pointer).target, call.build
    if not is_integer(type) or type is BOOL:
        raise pointer.pos.error(f"'{call.name}' needs a pointer to an integer")
    for x in (left, right):
        fits = isinstance(x, ir.Const) and getattr(change(x, type), "value", None) == x.value
        if x.type is not type and not fits:
            raise x.pos.unsupported(f"'{call.name}' on mixed types; cast the operands to '{type}'")
    a, b = (build.hold(change(x, type)) for x in (left, right))
    op = {"add": "+", "sub": "-", "mul": "*"}[name]
    low = build.hold(change(call.binary(op, change(a, ULONG), change(b, ULONG)), type))
    assign.assign(build, "=", places.dereference(pointer, call.pos), low, call.pos)
    if name != "mul":
        return change(call.binary("!=", call.builtin(f"{name}_sat", a, b), low), BOOL)
    sign = call.binary(">>", low, 8 * type.size - 1) if type.kind == "i" else 0
    return change(call.binary("!=", call.builtin("mul_hi", a, b), sign), BOOL)


def _memcpy(call: _Call) -> ir.Expr:
    target, source, size = call.exactly(3)
    if not isinstance(size, ir.Const) or not is_integer(size.type) or not 0 < size.value < 1 << 31:
        raise size.pos.unsupported(f"'{call.name}' with a size that is no constant; write a loop")
    if call.pointer(target).space == "constant":
        raise target.pos.error("__constant memory cannot be written")
    type, target = Array(UCHAR, size.value), call.build.hold(target)
    to, from_ = (
        ir.Deref(type, call.pos, change(x, Pointer(type, call.pointer(x).space)))
        for x in (target, source)
    )
    call.build.emit(ir.Assign(call.pos, to, from_))
    return rvalue(target)


def _nontemporal(call: _Call, name: str) -> ir.Expr:
    *value, pointer = call.exactly(1 + (name == "store"))
    place = places.dereference(pointer, call.pos)
    if not value:
        return rvalue(places.load(call.build, place))
    call.build.discard(assign.assign(call.build, "=", place, value[0], call.pos))
    return nothing(call.pos)


def _shuffle(call: _Call) -> ir.Expr:
    sides, picks = call.args[:2], call.args[2:]
    if len(picks) not in VECTOR_WIDTHS or not isinstance(type := sides[0].type, Vector):
        raise call.pos.error(f"'{call.name}' takes two vectors and an index for each component")
    if sides[1].type != type:
        raise call.pos.error(f"the two vectors of '{call.name}' must have one type")
    held, parts = [call.build.hold(side) for side in sides], list[ir.Expr]()
    for pick in picks:
        if not isinstance(pick, ir.Const) or pick.value not in range(-1, 2 * type.width):
            raise pick.pos.error(f"an index must be a constant below {2 * type.width}")
        # For -1 the component is undefined, as one past the vector's last is.
        side, at = divmod(pick.value, type.width) if pick.value >= 0 else (0, width_of(type))
        parts.append(ir.Swizzle(element_of(type), call.pos, held[side], (at,)))
    return convert.compose(Vector(type.element, len(parts)), parts, call.pos)


def _first_argument(call: _Call) -> ir.Expr:
    return rvalue((call.args or call.exactly(2))[0])


_RULES: dict[str, Callable[..., ir.Expr]] = {
    r"(clz|ctz|ffs|parity|popcount)(l?l?)": _count_bits,
    r"(bswap(?!8)|bitreverse|rotateleft|rotateright)(8|16|32|64)": _reorder_bits,
    r"(l?l?)abs": _abs,
    rf"({'|'.join(_MATH.split())})(f?)": _math,
    r"(inf|huge_val|nan)(f?)": _constant,
    r"(isfinite|isinf|isnan|isnormal|signbit)": _classify,
    r"(assume|unreachable|trap)": _assume,
    r"(add|sub|mul)_overflow": _overflow,
    r"memcpy": _memcpy,
    r"nontemporal_(load|store)": _nontemporal,
    r"shufflevector": _shuffle,
    r"expect": lambda call: rvalue(call.converted(LONG, LONG)[0]),
    r"assume_aligned|unpredictable": _first_argument,
    r"prefetch": lambda call: nothing(call.pos),
}


def _rule(name: str) -> tuple[Callable[..., ir.Expr], tuple[str, ...]] | None:
    for pattern, rule in _RULES.items() if name.startswith(PREFIX) else ():
        if match := re.fullmatch(pattern, name.removeprefix(PREFIX)):
            return rule, match.groups()
    return None


def is_known(name: str) -> bool:
    return _rule(name) is not None


def call(build: Builder, name: str, args: list[ir.Expr], pos: Position) -> ir.Expr:
    found = _rule(name)
    assert found is not None, name
    return found[0](_Call(build, name, args, pos), *found[1])
