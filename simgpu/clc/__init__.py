"""The OpenCL C front end: source text in, typed IR out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from simgpu.clc.source import Provenance, Source, clean_source, decode_source

if TYPE_CHECKING:
    from simgpu.clc import ir
    from simgpu.clc.dialect import Target
    from simgpu.clc.preprocess.files import Files

__all__ = ["clean_source", "compile_source", "decode_source"]


def compile_source(
    source: str,
    *,
    options: Sequence[str] = (),
    name: str = "<source>",
    target: Target | None = None,
    origin: Provenance | None = None,
    debug: bool = False,
    files: Files | None = None,
) -> ir.Program:
    """Compile `source`, or raise `BuildError` or `UnsupportedError`.

    `options` are words, already split. If `name` is the path of a file, quoted includes are
    searched beside it too. Counters, coverage and replay need a `debug` build. `files` notes what
    the build reads. The default `target` is a device of OpenCL 1.2 with `double`.
    """
    from simgpu.clc.program import build_program  # decoding a file should not load the compiler

    return build_program(Source(name, clean_source(source), origin), options, target, debug, files)
