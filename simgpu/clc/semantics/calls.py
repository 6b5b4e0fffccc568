"""Calls of the program's functions and of built-in ones."""

from __future__ import annotations

from collections.abc import Callable

from simgpu.clc import ir
from simgpu.clc.semantics import library
from simgpu.clc.semantics.builder import Builder, Rvalue, Text, nothing, rvalue
from simgpu.clc.semantics.convert import change, implicit, promote, truth
from simgpu.clc.semantics.library import Overload
from simgpu.clc.semantics.overloads import best, best_builtins
from simgpu.clc.semantics.places import load, refuse_half
from simgpu.clc.source import Position
from simgpu.clc.types import (
    BOOL,
    DOUBLE,
    INT,
    LONG,
    UINT,
    ULONG,
    VOID,
    Pointer,
    Scalar,
    Type,
    Vector,
    element_of,
)


def is_builtin(name: str) -> bool:
    return (
        name in ("printf", ir.ASSERT)
        or _reinterpreted(name) is not None
        or library.is_builtin(name)
    )


def call(
    build: Builder, name: str, function: ir.Function | None, args: list[ir.Expr], pos: Position
) -> ir.Expr:
    """Call `function`, the program's own of this name, or else the built-in one."""
    if function is None and name == "printf":
        return _printf(build, args, pos)
    if function is None and name == ir.ASSERT:
        return _assert(build, args, pos)
    args = [load(build, arg) for arg in args]
    if function is not None and not _builtin_fits_better(build, function, args):
        return _call_function(build, function, args, pos)
    if type := _reinterpreted(name):
        return _reinterpret(build, type, args, pos)
    return _call_builtin(build, name, args, pos)


def _builtin_fits_better(build: Builder, function: ir.Function, args: list[ir.Expr]) -> bool:
    """A function that shares a built-in's name is one more overload of it."""
    if not library.is_builtin(function.name):
        return False
    params = tuple(param.type for param in function.params)
    own = Overload(function.returns, params, params)
    candidates = (own, *library.overloads(function.name, build.options.fp64))
    winners = best(candidates, tuple(arg.type for arg in args))
    return bool(winners) and own not in winners


def _call_function(
    build: Builder, function: ir.Function, args: list[ir.Expr], pos: Position
) -> ir.Expr:
    if len(args) != len(function.params):
        raise pos.error(
            f"'{function.name}' takes {len(function.params)} arguments, not {len(args)}"
        )
    passed = tuple(
        implicit(build.options, arg, param.type, arg.pos)
        for arg, param in zip(args, function.params, strict=True)
    )
    return _emit(build, function.returns, pos, lambda to: ir.Call(pos, function, passed, to))


def _call_builtin(build: Builder, name: str, args: list[ir.Expr], pos: Position) -> ir.Expr:
    types = tuple(arg.type for arg in args)
    winners = best_builtins(name, types, build.options.fp64)
    if len(winners) != 1:
        _check_count(name, len(args), pos)
        raise _no_single_overload(name, types, winners, pos)
    returns, params, passed_types = winners[0]
    passed = tuple(
        change(implicit(build.options, arg, param, arg.pos), type)
        for arg, param, type in zip(args, params, passed_types, strict=True)
    )
    name = library.canonical_name(name)
    if name in library.EFFECTS:
        return _emit(build, returns, pos, lambda to: ir.Effect(pos, name, passed, returns, to))
    return ir.Builtin(returns, pos, name, passed)


def _check_count(name: str, given: int, pos: Position) -> None:
    """Say what is missing, if no overload of a built-in takes this many arguments."""
    overloads = library.overloads(name, False) or library.overloads(name, True)
    counts = sorted({len(overload.params) for overload in overloads})
    if given in counts:
        return
    takes = f"{' or '.join(map(str, counts))} argument{'s' * (counts != [1])}"
    example = f"{name}({', '.join(map(str, overloads[0].params))})"
    if name == "barrier" or name.endswith("mem_fence"):
        example = f"{name}(CLK_LOCAL_MEM_FENCE), with CLK_GLOBAL_MEM_FENCE for global memory"
    elif counts == [1] and name.startswith("get_") and overloads[0].params == (UINT,):
        example = f"{name}(0) for the first axis"
    raise pos.error(f"'{name}' takes {takes}, not {given}, as in {example}")


def _no_single_overload(
    name: str, types: tuple[Type, ...], winners: list[Overload], pos: Position
) -> Exception:
    def spelled(params: tuple[Type, ...]) -> str:
        return f"{name}({', '.join(map(str, params))})"

    def targets(params: tuple[Type, ...]) -> list[Type]:
        return [param.target for param in params if isinstance(param, Pointer)]

    if all(targets(winner.params) != targets(types) for winner in winners):
        wide = name.startswith("atomic_") and targets(types)[:1] in ([LONG], [ULONG])
        hint = f"; for 64 bits use atom_{name.removeprefix('atomic_')}" if wide else ""
        return pos.error(f"there is no built-in function {spelled(types)}{hint}")
    choices = " or ".join(spelled(winner.params) for winner in winners[:2])
    return pos.error(f"{spelled(types)} is ambiguous; cast the arguments, as for {choices}")


def _emit(
    build: Builder, type: Type, pos: Position, statement: Callable[[ir.Variable | None], ir.Stmt]
) -> ir.Expr:
    if type is VOID:
        build.emit(statement(None))
        return nothing(pos)
    result = build.temporary(type, pos)
    build.emit(statement(result.variable))
    return Rvalue(type, pos, result, (1, statement(None)))


def _reinterpreted(name: str) -> Scalar | Vector | None:
    type = library.NAMED_TYPES.get(name[3:]) if name.startswith("as_") else None
    return type if isinstance(type, Scalar | Vector) and type is not BOOL else None


def _reinterpret(build: Builder, type: Type, args: list[ir.Expr], pos: Position) -> ir.Expr:
    refuse_half(build.options, type, pos)
    if element_of(type) is DOUBLE and not build.options.fp64:
        raise no_double(pos)
    if len(args) != 1:
        raise pos.error(f"as_{type} takes 1 argument, not {len(args)}")
    source = args[0].type
    if not isinstance(source, Scalar | Vector) or source is BOOL or source.size != type.size:
        raise pos.error(f"as_{type} needs a number of {type.size} bytes, not '{source}'")
    if source == type:
        return rvalue(args[0])
    return ir.Builtin(type, pos, f"as_{type}", (args[0],))


def no_double(pos: Position) -> Exception:
    return pos.error("this device has no double precision (cl_khr_fp64); use float")


def _assert(build: Builder, args: list[ir.Expr], pos: Position) -> ir.Expr:
    if len(args) != 2 or not isinstance(args[0], Text):
        raise pos.error("write an assertion as SIMGPU_ASSERT(condition)")
    build.emit(ir.Assert(pos, truth(args[1]), _decoded(args[0].data)))
    return nothing(pos)


def _printf(build: Builder, args: list[ir.Expr], pos: Position) -> ir.Expr:
    values = [_printable(build, arg) for arg in args]
    if not values or not isinstance(format := values[0], str):
        raise pos.error("the format of printf must be a string literal")
    return _emit(build, INT, pos, lambda to: ir.Printf(pos, format, tuple(values[1:]), to))


def _printable(build: Builder, arg: ir.Expr) -> ir.Expr | str:
    if isinstance(arg, Text):
        return _decoded(arg.data)
    value = load(build, arg)
    if isinstance(value, ir.AddressOf) and isinstance(value.place, ir.Var):
        data = value.place.variable.data
        if data and isinstance(value.type, Pointer) and value.type.target.size == 1:
            return _decoded(data)
    if not isinstance(value.type, Scalar | Vector | Pointer):
        raise value.pos.error(f"printf cannot print '{value.type}'")
    return promote(value)


def _decoded(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
