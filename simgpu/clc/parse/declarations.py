"""Declarations of typedefs, variables and samplers."""

from __future__ import annotations

from simgpu.clc import ir, limits
from simgpu.clc.dialect import C_2, GLOBALS
from simgpu.clc.parse import declarators, expressions, functions, initialisers, specifiers
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Declarator, Declared
from simgpu.clc.semantics.builder import Text
from simgpu.clc.semantics.convert import implicit
from simgpu.clc.semantics.library import is_builtin
from simgpu.clc.semantics.places import is_complete, load, refuse_half
from simgpu.clc.source import printable
from simgpu.clc.tokens import END
from simgpu.clc.types import EVENT, SAMPLER, Array, Image, Space, Struct

_KERNEL_SCOPE = 2
"""How many scopes are open in the outermost block of a function."""


def translation_unit(p: Parser) -> None:
    while p.token.kind != END:
        if not p.accept(";") and not p.accept("__extension__"):
            declaration(p)


def declaration(p: Parser) -> None:
    if p.token.text == "_Static_assert":
        static_assert(p)
        return
    found = specifiers.parse(p)
    first = more = p.token.text != ";"
    while more:
        declarator = declarators.named(p, found)
        if found.storage == "typedef":
            _typedef(p, declarator)
        elif declarator.params is not None:
            routine = functions.declare(p, found, declarator)
            if first and p.function is None and p.token.text == "{":
                functions.define(p, routine, declarator)
                return
        elif found.kernel or found.inline:
            raise declarator.pos.error("only a function can be a kernel, or inline")
        else:
            _variable(p, declarator, found.storage)
        first, more = False, p.accept(",")
    p.expect(";")


def static_assert(p: Parser) -> None:
    pos = p.advance().pos
    p.expect("(")
    holds = expressions.integer_constant(p, "the condition of _Static_assert")
    text = expressions.assignment(p) if p.accept(",") else None
    p.expect(")")
    p.expect(";")
    if not holds:
        why = text.data[:-1].decode(errors="replace") if isinstance(text, Text) else ""
        raise pos.error("this static assertion fails" + f": {printable(why)}" * bool(why))


def _typedef(p: Parser, declarator: Declarator) -> None:
    name, pos, declared, params, attributes = declarator
    if params is not None:
        raise pos.unsupported("a typedef of a function type; declare each function in full")
    if isinstance(declared.type, Struct):
        declared.type.alias = declared.type.alias or name
    old = p.scopes[-1].get(name)
    if not isinstance(old, Declared) or old.type != declared.type:
        align = attributes.aligned or declared.align
        p.declare(name, declared._replace(spelling=name, align=align), pos)


def _variable(p: Parser, declarator: Declarator, storage: str) -> None:
    name, pos, declared, _, _ = declarator
    type = declared.type
    if isinstance(type, Image):
        raise pos.error("an image can only be a parameter")
    if storage == "static" and p.function:
        p.options.require(C_2, "a static variable inside a function", pos)
    if p.function is None and is_builtin(name, p.options.features):
        raise pos.error(f"'{name}' is the name of a built-in function")
    if type is SAMPLER:
        _sampler(p, declarator)
        return
    refuse_half(p.options, declarators.innermost(type), pos)
    space = _space(p, declarator, storage)
    initialised = p.accept("=")
    may_be_unsized = isinstance(type, Array) and (initialised or storage == "extern")
    if not is_complete(type) and not may_be_unsized:
        raise pos.error(f"the size of '{name}' is unknown")
    if type.size > limits.OBJECT_BYTES:
        raise pos.unsupported(f"'{name}' passes the limit of {limits.OBJECT_BYTES:,} bytes")
    if space in ("constant", "global"):
        _lasting(p, declarator, space, storage, initialised)
        return
    variable = ir.Variable(name, type, space, pos, const=declared.const, restrict=declared.restrict)
    p.declare(name, variable, pos)
    p.build.variables.append(variable)
    if space == "local" and initialised:
        raise pos.error("a __local variable cannot have an initialiser; assign to it")
    if initialised:
        initialisers.initialise_private(p, variable)
    elif space == "private":
        p.build.emit(ir.Declare(pos, variable))


def _space(p: Parser, declarator: Declarator, storage: str) -> Space:
    space, pos = declarator.declared.space or "private", declarator.pos
    if declarator.declared.type is EVENT and space != "private":
        raise pos.error("an event can only be a private variable")
    if space == "generic":
        raise pos.error("a variable cannot be __generic; a pointer's target can")
    if p.function is None or storage in ("extern", "static"):
        space = declarator.declared.space or "global"
        if space == "global" and GLOBALS not in p.options.features:
            what = "a lasting variable that is not __constant"
            raise p.options.lacking(GLOBALS, what, pos, "make it __constant")
        if space not in ("constant", "global"):
            raise pos.error(f"a variable outside a function, or a static one, cannot be __{space}")
    elif space == "global":
        raise pos.error("a variable inside a function cannot be __global; a pointer's target can")
    elif space != "private" and (not p.function.kernel or len(p.scopes) > _KERNEL_SCOPE):
        raise pos.error(f"a __{space} variable must be in the outermost block of a kernel")
    return space


def _lasting(
    p: Parser, declarator: Declarator, space: Space, storage: str, initialised: bool
) -> None:
    """Declare a variable that lives as long as the program."""
    name, pos, type = declarator.name, declarator.pos, declarator.declared.type
    variable = p.scopes[0].get(name) if storage == "extern" else p.scopes[-1].get(name)
    if not isinstance(variable, ir.Variable) or variable.space != space:
        const = space == "global" and declarator.declared.const
        variable = ir.Variable(name, type, space, pos, const=const)
        p.build.globals += [variable] * (space == "global")
    elif initialised and variable in p.initialised:
        raise pos.error(f"'{name}' is already defined")
    elif is_complete(variable.type) and is_complete(type) and variable.type != type:
        raise pos.error(f"'{name}' was declared as '{variable.type}' before")
    elif is_complete(type):
        variable.type = type
    if p.scopes[-1].get(name) is not variable:
        p.declare(name, variable, pos)
    if initialised:
        p.initialised.add(variable)
        initialisers.initialise_constant(p, variable)
    elif storage != "extern" and space == "constant":
        raise pos.error("a __constant variable needs an initialiser")
    elif storage != "extern" and variable.data is None:
        variable.data = bytes(p.build.new_data(type.size, pos))


def _sampler(p: Parser, declarator: Declarator) -> None:
    """A sampler never changes, so its name simply stands for its value."""
    name, pos, declared, _, _ = declarator
    if declared.space in ("local", "global"):
        raise pos.error(f"a sampler cannot be __{declared.space}")
    if p.function is None and not declared.const and declared.space != "constant":
        raise pos.error("a sampler outside a function must be const or __constant")
    if not p.accept("="):
        raise pos.error("a sampler needs an initialiser")
    value = load(p.build, expressions.assignment(p))
    p.declare(name, implicit(p.options, value, SAMPLER, value.pos), pos)
