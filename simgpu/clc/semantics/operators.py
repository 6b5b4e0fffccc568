"""Unary, binary and conditional operators. Every operand here is already loaded."""

from __future__ import annotations

from typing import NamedTuple, cast

from simgpu.clc import ir
from simgpu.clc.semantics import fold, places
from simgpu.clc.semantics.builder import Builder, nothing, rvalue
from simgpu.clc.semantics.convert import (
    change,
    holds,
    is_integer,
    is_null,
    promote,
    promoted,
    rank,
    truth,
)
from simgpu.clc.source import Position
from simgpu.clc.types import (
    BOOL,
    INT,
    LONG,
    SAMPLER,
    SIGNED,
    VOID,
    Image,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
    element_of,
    width_of,
)

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_INTEGER_ONLY = frozenset({"%", "&", "|", "^", "<<", ">>", "~"})


class Branch(NamedTuple):
    """An operand that may not be evaluated, with the side effects that go with it."""

    effects: list[ir.Stmt]
    value: ir.Expr


def unary(op: str, operand: ir.Expr, pos: Position) -> ir.Expr:
    if op == "!":
        if isinstance(operand.type, Vector):
            return _against_zero("==", operand, pos)
        return change(negate(truth(operand)), INT)
    if not _takes(op, operand.type):
        raise pos.error(f"'{op}' cannot be applied to '{operand.type}'")
    operand = promote(operand)
    if op == "+":
        return rvalue(operand)
    type = operand.type
    result = ir.Unary(type, pos, "-" if op == "-" else "~", operand)
    if isinstance(operand, ir.Const):
        overflowed = fold.overflows(op, [operand.value], type)
        return fold.constant(fold.unary(op, operand.value, type), result, overflowed)
    return result


def negate(condition: ir.Expr) -> ir.Expr:
    if isinstance(condition, ir.Const):
        return ir.Const(BOOL, condition.pos, 1 - condition.value)
    if isinstance(condition, ir.Unary):
        return condition.operand
    return ir.Unary(BOOL, condition.pos, "!", condition)


def binary(op: str, left: ir.Expr, right: ir.Expr, pos: Position) -> ir.Expr:
    if isinstance(left.type, Pointer) or isinstance(right.type, Pointer):
        return _on_pointers(op, left, right, pos)
    if not _takes(op, left.type) or not _takes(op, right.type):
        raise _bad_operands(op, left, right, pos)
    if op in ("<<", ">>"):
        if width_of(right.type) not in (1, width_of(left.type)):
            raise _bad_operands(op, left, right, pos)
        type = promoted(left.type)
    else:
        type = _common_type(op, left, right, pos)
    left, right = change(left, type), change(right, type)
    if op in _COMPARISONS:
        return _compare(op, left, right, pos)
    result = ir.Binary(type, pos, cast(ir.BinaryOp, op), left, right)
    if isinstance(left, ir.Const) and isinstance(right, ir.Const):
        value = fold.binary(op, left.value, right.value, type)
        if value is not None:
            return fold.constant(value, result, fold.overflows(op, [left.value, right.value], type))
    return result


def _takes(op: str, type: Type) -> bool:
    if not isinstance(type, Scalar | Vector):
        return False
    return op not in _INTEGER_ONLY or element_of(type).kind != "f"


def _bad_operands(
    op: str, left: ir.Expr, right: ir.Expr, pos: Position, why: str = ""
) -> Exception:
    return pos.error(f"'{op}' cannot be applied to '{left.type}' and '{right.type}'{why}")


def _common_type(op: str, left: ir.Expr, right: ir.Expr, pos: Position) -> Type:
    """The usual arithmetic conversions."""
    a, b = left.type, right.type
    if a is b:
        return promoted(a)
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return promoted(max(a, b, key=rank))
    if isinstance(a, Scalar):
        a, b = b, a
    if isinstance(a, Vector) and isinstance(b, Scalar):
        if rank(b) > rank(a.element):
            raise _bad_operands(op, left, right, pos, f"; cast the scalar to {a.element}")
    elif a != b or not isinstance(a, Vector):
        raise _bad_operands(op, left, right, pos)
    return a


def _compare(op: str, left: ir.Expr, right: ir.Expr, pos: Position) -> ir.Expr:
    type: Type = BOOL
    if isinstance(left.type, Vector):
        type = Vector(SIGNED[left.type.element.size], left.type.width)
    result: ir.Expr = ir.Compare(type, pos, cast(ir.CompareOp, op), left, right)
    if isinstance(left, ir.Const) and isinstance(right, ir.Const):
        result = fold.constant(fold.compare(op, left.value, right.value), result)
    return change(result, INT) if type is BOOL else result


def _against_zero(op: str, vector: ir.Expr, pos: Position) -> ir.Expr:
    return _compare(op, vector, change(ir.Const(INT, pos, 0), vector.type), pos)


def _on_pointers(op: str, left: ir.Expr, right: ir.Expr, pos: Position) -> ir.Expr:
    a, b = left.type, right.type
    if op == "+" and is_integer(a):
        return places.offset(right, left, pos)
    if op == "+" and is_integer(b):
        return places.offset(left, right, pos)
    if op == "-" and is_integer(b):
        return places.offset(left, unary("-", change(right, LONG), pos), pos)
    if op == "-" and isinstance(a, Pointer) and isinstance(b, Pointer):
        if a.target == b.target and places.stride(a, pos):
            type = _common_pointer(op, left, right, pos)
            return ir.Distance(LONG, pos, change(left, type), change(right, type))
    elif op in _COMPARISONS:
        type = _common_pointer(op, left, right, pos)
        return _compare(op, change(left, type), change(right, type), pos)
    raise _bad_operands(op, left, right, pos)


def _common_pointer(op: str, left: ir.Expr, right: ir.Expr, pos: Position) -> Type:
    a, b = left.type, right.type
    if isinstance(a, Pointer) and (is_null(right) or is_integer(b)):
        return a
    if isinstance(b, Pointer) and (is_null(left) or is_integer(a)):
        return b
    if not isinstance(a, Pointer) or not isinstance(b, Pointer):
        raise _bad_operands(op, left, right, pos)
    space = a.space if holds(a.space, b.space) else b.space
    if not holds(space, a.space):
        raise _bad_operands(op, left, right, pos)
    target = a.target if a.target == b.target else VOID
    return Pointer(target, space, a.const or b.const, a.volatile or b.volatile)


def logical(build: Builder, op: str, left: ir.Expr, right: Branch, pos: Position) -> ir.Expr:
    """`&&` and `||`."""
    if isinstance(left.type, Vector) or isinstance(right.value.type, Vector):
        type = _common_type(op, left, right.value, pos)
        mark = build.mark()
        build.statements += right.effects
        sides = (change(side, type) for side in (build.as_of(mark, left), right.value))
        first, second = (_against_zero("!=", side, pos) for side in sides)
        return binary(op[0], first, second, pos)
    first, second = build.tested(truth(left), whole=False), truth(right.value)
    if isinstance(first, ir.Const):
        if first.value == (op == "||"):
            return change(first, INT)
        build.statements += right.effects
        return change(second, INT)
    if not right.effects:
        return change(ir.Logical(BOOL, pos, "&&" if op == "&&" else "||", first, second), INT)
    result = build.hold(first)
    rest = (*right.effects, ir.Assign(pos, result, second))
    build.emit(ir.If(pos, result if op == "&&" else negate(result), rest))
    return change(result, INT)


def conditional(
    build: Builder, condition: ir.Expr, then: Branch, otherwise: Branch, pos: Position
) -> ir.Expr:
    """`?:`."""
    if isinstance(condition.type, Scalar | Vector) and element_of(condition.type).kind == "f":
        raise pos.error(f"the condition of '?:' cannot be '{condition.type}'; compare it with 0")
    if isinstance(condition.type, Vector):
        return _select(build, condition, then, otherwise, pos)
    condition = build.tested(truth(condition))
    type = _branch_type(then.value, otherwise.value, pos)
    if type is VOID:
        build.emit(ir.If(pos, condition, tuple(then.effects), tuple(otherwise.effects)))
        return nothing(pos)
    first, second = change(then.value, type), change(otherwise.value, type)
    if isinstance(condition, ir.Const):
        build.statements += then.effects if condition.value else otherwise.effects
        return rvalue(first if condition.value else second)
    if not then.effects and not otherwise.effects and not isinstance(type, Struct):
        return ir.Conditional(type, pos, condition, first, second)
    result = build.temporary(type, pos)
    then_block = (*then.effects, ir.Assign(pos, result, first))
    else_block = (*otherwise.effects, ir.Assign(pos, result, second))
    build.emit(ir.If(pos, condition, then_block, else_block))
    return rvalue(result)


def _branch_type(then: ir.Expr, otherwise: ir.Expr, pos: Position) -> Type:
    a, b = then.type, otherwise.type
    if a is VOID or b is VOID:
        return VOID
    if isinstance(a, Pointer) or isinstance(b, Pointer):
        return _common_pointer("?:", then, otherwise, pos)
    if isinstance(a, Image) or a is SAMPLER:
        raise _bad_operands("?:", then, otherwise, pos)
    return _common_type("?:", then, otherwise, pos)


def _select(
    build: Builder, mask: ir.Expr, then: Branch, otherwise: Branch, pos: Position
) -> ir.Expr:
    """`?:` on a vector, which evaluates both sides and picks by component."""
    a, b = then.value.type, otherwise.value.type
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        type: Type = Vector(max(a, b, key=rank), width_of(mask.type))
    else:
        type = _common_type("?:", then.value, otherwise.value, pos)
    matches = isinstance(type, Vector) and type.width == width_of(mask.type)
    if not matches or type.size != mask.type.size or element_of(type) is BOOL:
        raise pos.error(
            f"a condition of '{mask.type}' cannot choose between '{a}' and '{b}': "
            "the components must agree in number and size"
        )
    start = build.mark()
    build.statements += then.effects
    middle = build.mark()
    build.statements += otherwise.effects
    first = change(build.as_of(middle, then.value), type)
    args = (change(otherwise.value, type), first, build.as_of(start, mask))
    return ir.Builtin(type, pos, "select", args)
