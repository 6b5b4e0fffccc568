"""Runs the stages of a build, and works out what the host needs to know of each kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from simgpu.backend.features import NON_UNIFORM_GROUPS
from simgpu.backend.signature import Param, ParamKind, Signature
from simgpu.clc import ir, limits
from simgpu.clc.dialect import Target
from simgpu.clc.options import parse_options
from simgpu.clc.parse import declarations
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Declared, Routine
from simgpu.clc.preprocess.directives import preprocess
from simgpu.clc.preprocess.files import Files
from simgpu.clc.source import Position, Source
from simgpu.clc.types import (
    SAMPLER,
    Image,
    Pointer,
    Struct,
    Type,
    dtype_of,
    holds_pointers,
    width_of,
)
from simgpu.errors import LinkError

Texel = Literal["f", "i", "ui"]
_TEXEL_OF_CALL: dict[str, Texel] = {
    "read_imagef": "f",
    "read_imageh": "f",
    "read_imagei": "i",
    "read_imageui": "ui",
    "write_imagef": "f",
    "write_imageh": "f",
    "write_imagei": "i",
    "write_imageui": "ui",
}


def build_program(
    source: Source, words: Sequence[str], target: Target | None, debug: bool, files: Files | None
) -> ir.Program:
    options = parse_options(words, target or Target())
    options.debug = debug
    with limits.deep_stack():
        tokens = preprocess(source, options, files)
        parser = Parser(tokens, tokens[-1].end if tokens else Position(source, 0), options)
        declarations.translation_unit(parser)
        linker = _Linker(parser)
        kernels = [r for r in parser.routines.values() if r.function.kernel and r.defined]
        signatures = {kernel.function.name: linker.signature(kernel) for kernel in kernels}
        return ir.Program(
            kernels={kernel.function.name: kernel.function for kernel in kernels},
            signatures=signatures,
            constant_bytes=linker.constant_bytes,
            named_types=_named_types(parser),
            finite_math=options.finite_math,
            functions=tuple(r.function for r in parser.routines.values() if r.defined),
            globals=linker.globals,
        )


def _named_types(parser: Parser) -> dict[str, Type]:
    types: dict[str, Type] = {}
    for tag, type in parser.tags[0].items():
        keyword = str(type).split()[0] if isinstance(type, Struct) else "enum"
        types[tag] = types[f"{keyword} {tag}"] = type
    return types | {n: s.type for n, s in parser.scopes[0].items() if isinstance(s, Declared)}


def _constant_bytes(variables: set[ir.Variable]) -> int:
    """Return the size of the constants among some variables, and of those that they point to."""
    pending = [variable for variable in variables if variable.space == "constant"]
    found = set(pending)
    while pending:
        new = {relocation.target for relocation in pending.pop().relocations} - found
        found |= new
        pending += new
    return sum(variable.type.size for variable in found if variable.space == "constant")


def _lasting_variables(parser: Parser) -> tuple[ir.Variable, ...]:
    """Return the variables that need one address in all launches.

    Those are the global ones, and the constants too if a pointer may pass between the two kinds.
    """
    found = dict.fromkeys(x for x in parser.build.globals if x.data is not None)
    if not found:
        return ()
    nodes = (node for each in parser.routines.values() for node in ir.walk(*each.function.body))
    named = (node.variable for node in nodes if isinstance(node, ir.Var))
    pending = [*found, *dict.fromkeys(x for x in named if x.space == "constant" and x.data)]
    if not any(holds_pointers(variable.type) for variable in pending):
        return tuple(found)
    for variable in pending:
        found[variable] = None
        pending += [x.target for x in variable.relocations if x.target not in found]
    return tuple(found)


def _brings_pointer(node: ir.Deref | ir.Var | ir.Convert | ir.Member) -> bool:
    """Say whether a value may be a pointer that the host or an earlier launch made."""
    if isinstance(node, ir.Convert):
        return isinstance(node.type, Pointer) and not isinstance(node.operand.type, Pointer)
    if isinstance(node, ir.Member):
        whole = node.base.type
        return isinstance(whole, Struct) and whole.union and holds_pointers(node.type)
    return holds_pointers(node.type) and ir.space_of(node) not in ("private", "local")


@dataclass
class _Summary:
    """What a function does, with all that it calls."""

    height: int = 0
    shared: set[ir.Variable] = field(default_factory=set)
    """It has or names these variables, which are not private."""
    effects: set[str] = field(default_factory=set)
    follows_pointers: bool = False

    def add_call(self, callee: _Summary) -> None:
        self.height = max(self.height, callee.height + 1)
        self.shared |= callee.shared
        self.effects |= callee.effects
        self.follows_pointers |= callee.follows_pointers


def _undefined(name: str, pos: Position) -> LinkError:
    error = pos.error(f"'{name}' is declared but never defined")
    return LinkError(str(error), error.line)


class _Linker:
    """Follows the calls from each kernel. What no kernel reaches may stay undefined."""

    def __init__(self, parser: Parser) -> None:
        self._routines, self._options = parser.routines, parser.options
        self.globals = _lasting_variables(parser)
        self._path: list[ir.Function] = []
        self._summaries: dict[ir.Function, _Summary] = {}
        self._texels: dict[ir.Variable, set[Texel]] = {}
        self.constant_bytes = 0

    def signature(self, kernel: Routine) -> Signature:
        """Fill in what a launch needs to know of a kernel, and return what the host does."""
        function, options = kernel.function, self._options
        summary = self._visit(function, function.pos)
        structs = [param.type for param in function.params if isinstance(param.type, Struct)]
        function.follows_pointers = summary.follows_pointers or any(map(holds_pointers, structs))
        function.effects = frozenset(summary.effects)
        reaches_all = function.follows_pointers or any(x.relocations for x in summary.shared)
        function.globals = tuple(x for x in self.globals if reaches_all or x in summary.shared)
        self.constant_bytes = max(self.constant_bytes, _constant_bytes(summary.shared))
        return Signature(
            function.name,
            tuple(map(self._param, function.params, kernel.params)),
            kernel.required_local_size,
            local_bytes=sum(x.type.size for x in summary.shared if x.space == "local"),
            non_uniform=NON_UNIFORM_GROUPS in options.features
            and "-cl-uniform-work-group-size" not in options.flags,
            sub_group_size=kernel.sub_group_size,
            global_bytes=sum(x.type.size for x in self.globals if x.space == "global"),
        )

    def _visit(self, function: ir.Function, pos: Position) -> _Summary:
        known = self._summaries.get(function)
        if len(self._path) + (known.height if known else 0) > limits.NESTING:
            raise pos.unsupported(f"calls are nested past the limit of {limits.NESTING}")
        if known:
            return known
        if function in self._path:
            raise pos.error(f"'{function.name}' calls itself, and OpenCL C has no recursion")
        if not self._routines[function].defined:
            raise _undefined(function.name, pos)
        self._path.append(function)
        summary = _Summary(shared={x for x in function.variables if x.space == "local"})
        for node in ir.walk(*function.body):
            if isinstance(node, ir.Var):
                if node.variable.space != "private":
                    self._note_shared(summary, node)
            elif isinstance(node, ir.Deref | ir.Convert | ir.Member):
                summary.follows_pointers |= _brings_pointer(node)
            elif isinstance(node, ir.Call):
                summary.add_call(self._visit(node.function, node.pos))
                for arg, param in zip(node.args, node.function.params, strict=True):
                    self._note_texels(arg, self._texels.get(param, set()))
            elif isinstance(node, ir.Builtin | ir.Effect):
                if isinstance(node, ir.Effect):
                    summary.effects.add(node.name)
                if node.name in _TEXEL_OF_CALL:
                    self._note_texels(node.args[0], {_TEXEL_OF_CALL[node.name]})
        self._path.pop()
        self._summaries[function] = summary
        return summary

    def _note_shared(self, summary: _Summary, node: ir.Var) -> None:
        variable = node.variable
        if variable.space != "local" and variable.data is None:
            raise _undefined(variable.name, node.pos)
        summary.shared.add(variable)
        summary.follows_pointers |= variable.space == "global" and _brings_pointer(node)

    def _note_texels(self, image: ir.Expr, texels: set[Texel]) -> None:
        if isinstance(image, ir.Var) and texels:
            self._texels.setdefault(image.variable, set()).update(texels)

    def _param(self, variable: ir.Variable, declared: Declared) -> Param:
        name, type, spelling = variable.name, variable.type, declared.spelling
        if isinstance(type, Image):
            texels = self._texels.get(variable, set())
            texel = next(iter(texels)) if len(texels) == 1 else None
            const, both = type.access == "read_only", type.access == "read_write"
            return Param(name, "image", spelling, const=const, texel=texel, read_write=both)
        if type is SAMPLER:
            return Param(name, "sampler", spelling)
        kind: ParamKind = "value"
        const = False
        if isinstance(type, Pointer) and type.space != "private" and type.space != "generic":
            kind, const, type = type.space, type.const or type.space == "constant", type.target
        return Param(name, kind, spelling, dtype_of(type), width_of(type), const)
