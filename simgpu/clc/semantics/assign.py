"""Assignment, compound assignment, `++` and `--`."""

from __future__ import annotations

from simgpu.clc import ir
from simgpu.clc.semantics import operators
from simgpu.clc.semantics.builder import Builder, Rvalue
from simgpu.clc.semantics.convert import implicit
from simgpu.clc.semantics.places import load, pointer_to, refuse_atomic, refuse_half
from simgpu.clc.source import Position
from simgpu.clc.types import INT, SAMPLER, Array, Image, Struct, Vector


def assign(build: Builder, op: str, target: ir.Expr, value: ir.Expr, pos: Position) -> ir.Expr:
    """`target op value`, for `=`, `+=` and their like."""
    _will_write(build, target, pos)
    if op != "=":
        value = operators.binary(op[:-1], load(build, target), value, pos)
    value = implicit(build.options, value, target.type, pos)
    held = build.hold(value)
    build.emit(ir.Assign(pos, target, held))
    return Rvalue(target.type, pos, held, (2, ir.Assign(pos, target, value)))


def step(build: Builder, op: str, target: ir.Expr, postfix: bool, pos: Position) -> ir.Expr:
    """`++` or `--`."""
    type = target.type
    if isinstance(type, Vector) and type.element.kind == "f":
        raise pos.error(f"'{op}' cannot be applied to '{type}'")
    one = ir.Const(type.element if isinstance(type, Vector) else INT, pos, 1)
    if not postfix:
        return assign(build, op[0] + "=", target, one, pos)
    _will_write(build, target, pos)

    def store_next(old: ir.Expr) -> ir.Stmt:
        value = operators.binary(op[0], old, one, pos)
        return ir.Assign(pos, target, implicit(build.options, value, type, pos))

    held = build.hold(load(build, target))
    build.emit(store_next(held))
    return Rvalue(type, pos, held, (2, store_next(target)))


def _will_write(build: Builder, target: ir.Expr, pos: Position) -> None:
    """Refuse a target that cannot be written, and note the change of a variable."""
    type = target.type
    place = pointer_to(target, type)
    if place is None:
        raise pos.error("this expression cannot be assigned to")
    if isinstance(type, Array | Image) or type is SAMPLER:
        raise pos.error(f"'{type}' cannot be assigned to")
    if place.space == "constant":
        raise pos.error("__constant memory cannot be written")
    if place.const or (isinstance(type, Struct) and any(field.const for field in type.fields)):
        raise pos.error("cannot assign to what is declared const")
    if isinstance(target, ir.Swizzle) and len(set(target.components)) < len(target.components):
        raise pos.error("cannot assign to the same component twice")
    refuse_half(build.options, type, pos)
    refuse_atomic(type, pos)
    if isinstance(target, ir.Var):
        build.sequencing.note(target.variable, changes=True)
