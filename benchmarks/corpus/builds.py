"""Builds each program on PoCL and on the simulator."""

from __future__ import annotations

import hashlib
import os
import warnings
from pathlib import Path

import pyopencl as cl

from benchmarks.corpus.sources import Unit
from simgpu import clc, errors, lanes

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "simgpu" / "corpus"


def pocl_context() -> cl.Context:
    for platform in cl.get_platforms():
        if platform.name == "Portable Computing Language":
            return cl.Context(platform.get_devices()[:1])
    raise SystemExit("this benchmark needs PoCL; on Debian: apt-get install pocl-opencl-icd")


def pocl_builds(context: cl.Context, unit: Unit) -> bool:
    """Ask PoCL, or recall its answer: it takes minutes over the whole corpus."""
    key = repr((context.devices[0].platform.version, unit.source, unit.options))
    verdict = _CACHE / hashlib.sha256(key.encode()).hexdigest()
    if not verdict.exists():
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                cl.Program(context, unit.source).build(list(unit.options))
            built = True
        except cl.Error:
            built = False
        _CACHE.mkdir(parents=True, exist_ok=True)
        verdict.write_text(str(built))
    return verdict.read_text() == "True"


def refusal(unit: Unit) -> str | None:
    """Compile every kernel down to NumPy code. Return the first line of the error, if any."""
    try:
        program = clc.compile_source(unit.source, options=unit.options, name=unit.name)
        for name in program.kernels:
            lanes.compile_kernel(program, name)
    except errors.Error as error:
        return str(error).splitlines()[0]
    return None
