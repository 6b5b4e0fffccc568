"""Calls of the program's functions and of built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from simgpu.clc import ir
from simgpu.clc.dialect import C_2, EVERYTHING, FP64, GENERIC
from simgpu.clc.options import Options
from simgpu.clc.semantics import clang_builtins, library
from simgpu.clc.semantics.builder import Builder, Rvalue, Text, nothing, rvalue
from simgpu.clc.semantics.convert import change, implicit, promote, truth
from simgpu.clc.semantics.library import Overload
from simgpu.clc.semantics.overloads import best, best_builtins
from simgpu.clc.semantics.places import load, refuse_double, refuse_half
from simgpu.clc.source import Position
from simgpu.clc.types import (
    BOOL,
    INT,
    LONG,
    UINT,
    ULONG,
    VOID,
    Image,
    Pointer,
    Scalar,
    Space,
    Type,
    Vector,
    is_atomic,
)

_SPACE_TESTS: dict[str, Space | None] = {
    "to_global": "global",
    "to_local": "local",
    "to_private": "private",
    "get_fence": None,
}
# From OpenCL C 2.0 on, each is a fence of this order within the work-group.
_OLD_FENCES = {"mem_fence": "acq_rel", "read_mem_fence": "acquire", "write_mem_fence": "release"}


def is_builtin(options: Options, name: str) -> bool:
    return (
        name in ("printf", ir.ASSERT)
        or _reinterpreted(name) is not None
        or library.is_builtin(name, options.features)
        or (name in _SPACE_TESTS and GENERIC in options.features)
        or clang_builtins.is_known(name)
    )


def call(
    build: Builder, name: str, own: Sequence[ir.Function], args: list[ir.Expr], pos: Position
) -> ir.Expr:
    """Call one of the program's `own` functions of this name, or else the built-in one."""
    if not own and name == "printf":
        return _printf(build, args, pos)
    if not own and name == ir.ASSERT:
        return _assert(build, args, pos)
    args = [load(build, arg) for arg in args]
    if own and (function := _choose(build, own, args, pos)):
        return _call_function(build, function, args, pos)
    if type := _reinterpreted(name):
        return _reinterpret(build, type, args, pos)
    if name in _SPACE_TESTS:
        return _test_space(build, name, args, pos)
    if clang_builtins.is_known(name):
        return clang_builtins.call(build, name, args, pos)
    return _call_builtin(build, name, args, pos)


def _choose(
    build: Builder, own: Sequence[ir.Function], args: list[ir.Expr], pos: Position
) -> ir.Function | None:
    """Return the function that fits best, or None if a built-in of the same name does."""
    name, features = own[0].name, build.options.features
    builtins = library.overloads(name, features) if library.is_builtin(name, features) else ()
    if len(own) == 1 and not builtins:
        return own[0]
    functions = {}
    for function in own:
        params = tuple(param.type for param in function.params)
        functions[Overload(function.returns, params, params)] = function
    types = tuple(arg.type for arg in args)
    winners = best((*functions, *builtins), types)
    chosen = [functions[winner] for winner in winners if winner in functions]
    if len(own) > 1 and (len(chosen) > 1 or not winners):
        raise _no_single_overload(name, types, winners, pos, "function")
    return chosen[0] if chosen else None if winners else own[0]


def _test_space(build: Builder, name: str, args: list[ir.Expr], pos: Position) -> ir.Expr:
    if len(args) != 1 or not isinstance(type := args[0].type, Pointer):
        raise pos.error(f"'{name}' takes one pointer")
    pointer = implicit(build.options, args[0], replace(type, space="generic"), pos)
    space = _SPACE_TESTS[name]
    return ir.Builtin(replace(type, space=space) if space else UINT, pos, name, (pointer,))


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
    options = build.options
    winners = best_builtins(name, types, options.features)
    first = types[0].target if types and isinstance(types[0], Pointer) else None
    if first and name.startswith((*ir.C11_ATOMICS, "atomic_init")) and not is_atomic(first):
        raise pos.error(f"'{name}' needs a pointer to an atomic type, such as atomic_int")
    if len(winners) != 1:
        if feature := _feature_that_helps(options, name, types):
            raise options.lacking(feature, f"{name}({', '.join(map(str, types))})", pos)
        _check_count(options, name, len(args), pos)
        if name.startswith("intel_") and any(isinstance(type, Image) for type in types):
            raise pos.unsupported(f"'{name}' on an image; the simulator has it for buffers only")
        raise _no_single_overload(name, types, winners, pos, "built-in function")
    returns, params, passed_types = winners[0]
    passed = tuple(
        change(implicit(build.options, arg, param, arg.pos), type)
        for arg, param, type in zip(args, params, passed_types, strict=True)
    )
    name = library.canonical_name(name)
    if name in _OLD_FENCES and C_2 in options.features:
        how = ir.ORDERS[_OLD_FENCES[name]], ir.SCOPES["work_group"]
        name, passed = "atomic_work_item_fence", (*passed, *(ir.Const(UINT, pos, x) for x in how))
    if "clustered" in name and not (
        isinstance(size := passed[1], ir.Const) and size.value.bit_count() == 1
    ):
        raise passed[1].pos.error("the size of a cluster must be a constant power of two")
    if name in library.EFFECTS:
        return _emit(build, returns, pos, lambda to: ir.Effect(pos, name, passed, returns, to))
    return ir.Builtin(returns, pos, name, passed)


def _feature_that_helps(options: Options, name: str, types: tuple[Type, ...]) -> str | None:
    """Return a feature for lack of which no overload fits."""
    if len(best_builtins(name, types, EVERYTHING)) != 1:
        return None
    if name.startswith("convert_double"):
        return FP64
    return library.missing_feature(name, options.features, len(types))


def _check_count(options: Options, name: str, given: int, pos: Position) -> None:
    """Say what is missing, if no overload of a built-in takes this many arguments."""
    overloads = library.overloads(name, options.features) or library.overloads(name, EVERYTHING)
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
    name: str, types: tuple[Type, ...], winners: list[Overload], pos: Position, what: str
) -> Exception:
    def spelled(params: tuple[Type, ...]) -> str:
        return f"{name}({', '.join(map(str, params))})"

    def targets(params: tuple[Type, ...]) -> list[Type]:
        return [param.target for param in params if isinstance(param, Pointer)]

    if all(targets(winner.params) != targets(types) for winner in winners):
        wide = name.startswith("atomic_") and targets(types)[:1] in ([LONG], [ULONG])
        hint = f"; for 64 bits use atom_{name.removeprefix('atomic_')}" if wide else ""
        return pos.error(f"there is no {what} {spelled(types)}{hint}")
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
    refuse_double(build.options, type, pos)
    if len(args) != 1:
        raise pos.error(f"as_{type} takes 1 argument, not {len(args)}")
    source = args[0].type
    if not isinstance(source, Scalar | Vector) or source is BOOL or source.size != type.size:
        raise pos.error(f"as_{type} needs a number of {type.size} bytes, not '{source}'")
    if source == type:
        return rvalue(args[0])
    return ir.Builtin(type, pos, f"as_{type}", (args[0],))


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
        data = value.place.variable.space == "constant" and value.place.variable.data
        if data and isinstance(value.type, Pointer) and value.type.target.size == 1:
            return _decoded(data)
    if not isinstance(value.type, Scalar | Vector | Pointer):
        raise value.pos.error(f"printf cannot print '{value.type}'")
    return promote(value)


def _decoded(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
