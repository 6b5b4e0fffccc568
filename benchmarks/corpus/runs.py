"""Runs a launch on the simulator and on PoCL, and compares every buffer."""

from __future__ import annotations

import shlex
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

import simgpu
from benchmarks.corpus.launches import Launch, Out
from benchmarks.corpus.sources import Unit

TOLERANCE = 1e-5
"""Of a float, as a share of the largest finite value in its buffer. Integers must be equal."""


def _passed(ctx: simgpu.Context, arg: Any) -> Any:
    if isinstance(arg, Out):
        return ctx.empty(*arg)
    return ctx.array(arg) if isinstance(arg, np.ndarray) else arg


def _results(backend: str, unit: Unit, launch: Launch) -> list[NDArray[Any]]:
    with simgpu.Context(backend) as ctx:
        args = [_passed(ctx, arg) for arg in launch.args]
        program = ctx.program(unit.source, options=shlex.join(unit.options), name=unit.name)
        program[launch.kernel](*args, global_size=launch.global_size, local_size=launch.local_size)
        return [arg.numpy() for arg in args if isinstance(arg, simgpu.Buffer)]


def _agree(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if ours.dtype.kind != "f":
        return bool(np.array_equal(ours, theirs))
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return bool(np.allclose(ours, theirs, rtol=0, atol=TOLERANCE * scale, equal_nan=True))


def fault(unit: Unit, launch: Launch) -> str | None:
    """Return what went wrong: a finding, an error or a difference."""
    try:
        with warnings.catch_warnings(action="error", category=simgpu.HazardWarning):
            ours = _results("sim", unit, launch)
    except (simgpu.Error, simgpu.HazardWarning) as error:
        return str(error).splitlines()[0]
    theirs = _results("opencl:cpu", unit, launch)
    differing = [n for n, pair in enumerate(zip(ours, theirs, strict=True)) if not _agree(*pair)]
    return f"buffers {differing} differ from PoCL's" if differing else None
