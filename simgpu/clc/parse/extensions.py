"""Syntax that OpenCL C lacks and drivers take: `typeof`, and the built-ins that read a type."""

from __future__ import annotations

from collections.abc import Callable

from simgpu.clc import ir
from simgpu.clc.parse import declarators, expressions
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Declared
from simgpu.clc.semantics import calls, convert, places
from simgpu.clc.semantics.builder import Rvalue, rvalue
from simgpu.clc.source import Position
from simgpu.clc.types import INT, ULONG, Pointer, Scalar, Vector


def type_of(p: Parser) -> Declared:
    """Read `typeof(...)`. The type of an expression comes without its address space."""
    p.advance()
    p.expect("(")
    p.descend()
    if p.starts_type(p.token):
        declared = declarators.type_name(p)
    else:
        with p.build.unevaluated():
            operand = expressions.expression(p)
        place = None if isinstance(operand, Rvalue) else places.pointer_to(operand, operand.type)
        declared = Declared(operand.type, str(operand.type), const=bool(place and place.const))
    p.ascend()
    p.expect(")")
    return declared


def _operand(p: Parser) -> ir.Expr:
    return places.load(p.build, expressions.assignment(p))


def _offset_of(p: Parser, pos: Position) -> ir.Expr:
    type = declarators.type_name(p).type
    p.expect(",")
    name, null = p.name(), ir.Const(Pointer(type), pos, 0)
    first = places.member(p.build, places.dereference(null, pos), name.text, name.pos)
    return convert.change(places.address_of(p.build, expressions.postfix(p, first), pos), ULONG)


def _types_agree(p: Parser, pos: Position) -> ir.Expr:
    first = declarators.type_name(p).type
    p.expect(",")
    return ir.Const(INT, pos, int(first == declarators.type_name(p).type))


def _is_constant(p: Parser, pos: Position) -> ir.Expr:
    with p.build.unevaluated():
        return ir.Const(INT, pos, int(isinstance(_operand(p), ir.Const)))


def _choose(p: Parser, pos: Position) -> ir.Expr:
    first = bool(expressions.integer_constant(p, "the condition of __builtin_choose_expr"))
    chosen = []
    for taken in (first, not first):
        p.expect(",")
        if taken:
            chosen.append(expressions.assignment(p))
        else:
            with p.build.unevaluated():
                expressions.assignment(p)
    return chosen[0]


def _retyped(prefix: str) -> Callable[[Parser, Position], ir.Expr]:
    def read(p: Parser, pos: Position) -> ir.Expr:
        value = _operand(p)
        p.expect(",")
        type = declarators.type_name(p).type
        if not isinstance(type, Scalar | Vector) or not calls.is_builtin(
            p.options, f"{prefix}{type}"
        ):
            raise pos.error(f"cannot convert '{value.type}' to '{type}'")
        return rvalue(
            places.load(p.build, calls.call(p.build, f"{prefix}{type}", (), [value], pos))
        )

    return read


SPECIAL_CALLS: dict[str, Callable[[Parser, Position], ir.Expr]] = {
    "__builtin_astype": _retyped("as_"),
    "__builtin_choose_expr": _choose,
    "__builtin_constant_p": _is_constant,
    "__builtin_convertvector": _retyped("convert_"),
    "__builtin_offsetof": _offset_of,
    "__builtin_types_compatible_p": _types_agree,
}
"""Each reads what stands between the parentheses."""
