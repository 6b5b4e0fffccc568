"""Declarations and definitions of functions, and the rules for kernels."""

from __future__ import annotations

from simgpu.clc import ir
from simgpu.clc.dialect import C_2
from simgpu.clc.parse import declarators, specifiers, statements
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Declarator, Routine
from simgpu.clc.semantics.library import is_builtin, overloads
from simgpu.clc.semantics.places import is_complete, refuse_half
from simgpu.clc.types import (
    BOOL,
    EVENT,
    SAMPLER,
    VOID,
    Array,
    Image,
    Pointer,
    Struct,
    Type,
    is_atomic,
)


def declare(p: Parser, found: specifiers.Specifiers, declarator: Declarator) -> Routine:
    name, pos, declared, _, attributes = declarator
    returns = declared.type
    if isinstance(returns, Array | Image) or returns is SAMPLER:
        raise pos.error(f"a function cannot return '{returns}'")
    if declared.space:
        raise pos.error("a returned value cannot have an address space")
    if name == "main":
        raise pos.error("a function of OpenCL C cannot be called 'main'")
    refuse_half(p.options, returns, pos)
    routine = _routine(p, declarator, found.kernel)
    function = routine.function
    if p.scopes[-1].get(name) is not p.overloads[name]:
        p.declare(name, p.overloads[name], pos)
    function.kernel |= found.kernel
    if function.kernel:
        _check_kernel(p, declarator, found.storage)
    if attributes.required_local_size:
        if not function.kernel:
            raise pos.error("reqd_work_group_size is for kernels only")
        routine.required_local_size = attributes.required_local_size
    routine.sub_group_size = attributes.sub_group_size or routine.sub_group_size
    return routine


def _routine(p: Parser, declarator: Declarator, is_kernel: bool) -> Routine:
    """Return the function that an earlier declaration of these types made, or else a new one."""
    name, pos, declared, params, attributes = declarator
    types, features = [param.declared.type for param in params or []], p.options.features
    overloadable = attributes.overloadable and not is_kernel
    builtins = overloads(name, features) if is_builtin(name, features) and not overloadable else ()
    if any(list(builtin.params) == types for builtin in builtins):
        raise pos.error(f"'{name}' is a built-in function with these parameters; rename yours")
    known = p.overloads[name]
    alike = (x for x in known.routines if [param.type for param in x.function.params] == types)
    routine = next(alike, None if overloadable else known.plain)
    if routine is None:
        routine = Routine(ir.Function(name, declared.type, _variables(params or []), pos))
        known.routines.append(p.routines.setdefault(routine.function, routine))
        known.plain = known.plain if overloadable else routine
    function = routine.function
    if [function.returns, *(param.type for param in function.params)] != [declared.type, *types]:
        raise pos.error(f"'{name}' was declared with other types on line {function.pos.line}")
    return routine


def define(p: Parser, routine: Routine, declarator: Declarator) -> None:
    function, params = routine.function, declarator.params or []
    if routine.defined:
        raise declarator.pos.error(
            f"'{function.name}' is already defined on line {function.pos.line}"
        )
    if function.returns is not VOID and not is_complete(function.returns):
        raise declarator.pos.error(f"the size of '{function.returns}' is unknown")
    routine.defined = True
    routine.params = [param.declared for param in params]
    function.pos, function.params = declarator.pos, _variables(params)
    p.function, p.build.variables = function, function.variables
    with p.scope():
        for param in function.params:
            if not is_complete(param.type):
                raise param.pos.error(f"the size of '{param.type}' is unknown")
            if param.name:
                p.declare(param.name, param, param.pos)
        function.body = statements.function_body(p, function)
    p.function, p.build.variables = None, []


def _variables(params: list[Declarator]) -> tuple[ir.Variable, ...]:
    return tuple(
        ir.Variable(
            name, declared.type, "private", pos, const=declared.const, restrict=declared.restrict
        )
        for name, pos, declared, _, _ in params
    )


def _check_kernel(p: Parser, declarator: Declarator, storage: str) -> None:
    if declarator.declared.type is not VOID:
        raise declarator.pos.error("a kernel must return void")
    if storage == "static":
        raise declarator.pos.error("a kernel cannot be static")
    for _, pos, declared, _, _ in declarator.params or []:
        type = declared.type
        if declared.long_long:
            raise declarators.disputed_size(pos)
        if isinstance(type, Pointer):
            if type.space in ("private", "generic"):
                raise pos.error("a kernel's pointer must be to __global, __constant or __local")
            if isinstance(type.target, Pointer):
                p.options.require(C_2, "a kernel that takes a pointer to a pointer", pos)
        elif declared.device_sized:
            raise pos.error(f"a kernel cannot take '{declared.spelling}'; use uint or ulong")
        elif part := _unpassable(p, type):
            where = f", which is in '{type}'" if isinstance(type, Struct) else ""
            raise pos.error(f"a kernel cannot take '{part}'{where}")


def _unpassable(p: Parser, type: Type) -> str | None:
    type = declarators.innermost(type)
    if type is BOOL or type is EVENT or is_atomic(type):
        return str(type)
    if isinstance(type, Pointer):
        return None if C_2 in p.options.features else str(type)
    if type in p.device_sized:
        return "size_t"
    if not isinstance(type, Struct):
        return None
    return next(filter(None, (_unpassable(p, field.type) for field in type.fields)), None)
