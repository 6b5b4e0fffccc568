"""Runs the stages of a build, and works out what the host needs to know of each kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from simgpu.backend.signature import Param, ParamKind, Signature
from simgpu.clc import ir, limits
from simgpu.clc.options import parse_options
from simgpu.clc.parse import declarations
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Declared, Routine
from simgpu.clc.preprocess.directives import preprocess
from simgpu.clc.preprocess.files import Files
from simgpu.clc.source import Position, Source
from simgpu.clc.types import SAMPLER, Image, Pointer, Struct, Type, dtype_of, width_of

Texel = Literal["f", "i", "ui"]
_TEXEL_OF_CALL: dict[str, Texel] = {
    "read_imagef": "f",
    "read_imagei": "i",
    "read_imageui": "ui",
    "write_imagef": "f",
    "write_imagei": "i",
    "write_imageui": "ui",
}


def build_program(
    source: Source, words: Sequence[str], fp64: bool, debug: bool, files: Files | None
) -> ir.Program:
    options = parse_options(words, fp64)
    options.debug = debug
    with limits.deep_stack():
        tokens = preprocess(source, options, files)
        parser = Parser(tokens, tokens[-1].end if tokens else Position(source, 0), options)
        declarations.translation_unit(parser)
        linker = _Linker(parser)
        kernels = [r for r in parser.routines.values() if r.function.kernel and r.defined]
        return ir.Program(
            kernels={kernel.function.name: kernel.function for kernel in kernels},
            signatures={kernel.function.name: linker.signature(kernel) for kernel in kernels},
            constants=tuple(v for v in parser.build.constants if v.data is not None),
            named_types=_named_types(parser),
            finite_math=options.finite_math,
            functions=tuple(r.function for r in parser.routines.values() if r.defined),
        )


def _named_types(parser: Parser) -> dict[str, Type]:
    types: dict[str, Type] = {}
    for tag, type in parser.tags[0].items():
        keyword = str(type).split()[0] if isinstance(type, Struct) else "enum"
        types[tag] = types[f"{keyword} {tag}"] = type
    return types | {n: s.type for n, s in parser.scopes[0].items() if isinstance(s, Declared)}


def _lacks_data(variable: ir.Variable) -> bool:
    return variable.space == "constant" and variable.data is None


class _Linker:
    """Follows the calls from each kernel. What no kernel reaches may stay undefined."""

    def __init__(self, parser: Parser) -> None:
        self._routines = parser.routines
        self._path: list[ir.Function] = []
        self._height: dict[ir.Function, int] = {}
        self._locals: dict[ir.Function, set[ir.Variable]] = {}
        self._texels: dict[ir.Variable, set[Texel]] = {}

    def signature(self, kernel: Routine) -> Signature:
        function = kernel.function
        self._visit(function, function.pos)
        return Signature(
            function.name,
            tuple(map(self._param, function.params, kernel.params)),
            kernel.required_local_size,
            local_bytes=sum(variable.type.size for variable in self._locals[function]),
        )

    def _visit(self, function: ir.Function, pos: Position) -> None:
        if len(self._path) + self._height.get(function, 0) > limits.NESTING:
            raise pos.unsupported(f"calls are nested past the limit of {limits.NESTING}")
        if function in self._height:
            return
        if function in self._path:
            raise pos.error(f"'{function.name}' calls itself, and OpenCL C has no recursion")
        if not self._routines[function.name].defined:
            raise pos.error(f"'{function.name}' is declared but never defined")
        self._path.append(function)
        height = 0
        locals = {variable for variable in function.variables if variable.space == "local"}
        for node in ir.walk(*function.body):
            if isinstance(node, ir.Call):
                self._visit(node.function, node.pos)
                height = max(height, self._height[node.function] + 1)
                locals |= self._locals[node.function]
                for arg, param in zip(node.args, node.function.params, strict=True):
                    self._note_texels(arg, self._texels.get(param, set()))
            elif isinstance(node, ir.Builtin | ir.Effect) and node.name in _TEXEL_OF_CALL:
                self._note_texels(node.args[0], {_TEXEL_OF_CALL[node.name]})
            elif isinstance(node, ir.Var) and _lacks_data(node.variable):
                raise node.pos.error(f"'{node.variable.name}' is declared but never defined")
        self._path.pop()
        self._height[function] = height
        self._locals[function] = locals

    def _note_texels(self, image: ir.Expr, texels: set[Texel]) -> None:
        if isinstance(image, ir.Var) and texels:
            self._texels.setdefault(image.variable, set()).update(texels)

    def _param(self, variable: ir.Variable, declared: Declared) -> Param:
        name, type, spelling = variable.name, variable.type, declared.spelling
        if isinstance(type, Image):
            texels = self._texels.get(variable, set())
            texel = next(iter(texels)) if len(texels) == 1 else None
            return Param(name, "image", spelling, const=type.access == "read_only", texel=texel)
        if type is SAMPLER:
            return Param(name, "sampler", spelling)
        kind: ParamKind = "value"
        const = False
        if isinstance(type, Pointer) and type.space != "private":
            kind, const, type = type.space, type.const or type.space == "constant", type.target
        return Param(name, kind, spelling, dtype_of(type), width_of(type), const)
