"""Source built for both sides, so that both mean the same by it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simgpu.backend.contract import Backend, Program
from simgpu.backend.operands import Argument, Handle, Image
from simgpu.backend.signature import Signature
from simgpu.check.elements import Element
from simgpu.clc import types
from simgpu.errors import BuildError
from simgpu.sim.program import SimKernel, SimProgram

_PREAMBLE = "#pragma OPENCL FP_CONTRACT OFF\n{}#line 1\n"
# The simulator prints, so the device only evaluates the arguments.
_SILENT_PRINTF = "#undef printf\n#define printf (void)\n"
# Options that let a driver compute other values, and what the device is given instead.
_REPLACED = {
    "-cl-denorms-are-zero": "",
    "-cl-fast-relaxed-math": "-D__FAST_RELAXED_MATH__=1",
    "-cl-finite-math-only": "",
    "-cl-mad-enable": "",
    "-cl-no-signed-zeros": "",
    "-cl-unsafe-math-optimizations": "",
}


class CheckedKernel:
    """A kernel on both sides."""

    def __init__(self, simulated: SimKernel, real: Handle) -> None:
        self.simulated = simulated
        self.real = real

    @functools.cached_property
    def _elements(self) -> dict[int, Element]:
        """What each pointer parameter points at, by position."""
        return {
            index: Element(param.type.target)
            for index, param in enumerate(self.simulated.function.params)
            if isinstance(param.type, types.Pointer)
        }

    def describe(self, index: int, arg: Argument) -> tuple[str, Element]:
        """Return the name of a memory argument, and what it is an array of."""
        element = Element.of_pixels(arg.format) if isinstance(arg, Image) else self._elements[index]
        return self.simulated.signature.params[index].name, element


class CheckedProgram:
    def __init__(
        self, simulated: SimProgram, real: Backend, source: str, options: Sequence[str], name: str
    ) -> None:
        self._simulated = simulated
        self._real = _build(real, source, options, name)
        self.signatures = {
            kernel: _agreed(signature, self._real.signatures.get(kernel), name)
            for kernel, signature in self._simulated.signatures.items()
        }

    def kernel(self, name: str) -> CheckedKernel:
        simulated = self._simulated.kernel(name)
        simulated.signature = self.signatures[name]
        return CheckedKernel(simulated, self._real.kernel(name))

    def dtype_of(self, type_name: str) -> np.dtype[Any] | None:
        return self._simulated.dtype_of(type_name)


def _build(real: Backend, source: str, options: Sequence[str], name: str) -> Program:
    words = [word for word in (_REPLACED.get(word, word) for word in options) if word]
    try:
        return real.build(_PREAMBLE.format(_SILENT_PRINTF) + source, words, name)
    except BuildError:  # it may use what printf returns
        return real.build(_PREAMBLE.format("") + source, words, name)


def _agreed(ours: Signature, theirs: Signature | None, program: str) -> Signature:
    """Return the simulator's signature within the driver's limits for this kernel."""
    if theirs is None or not _same_parameters(ours, theirs):
        raise BuildError(
            f"the driver and the simulator see different parameters for kernel `{ours.name}` of"
            f" {program}, so they cannot be compared; the simulator defines no compiler's macros,"
            " so keep those out of the signature, or set them with -D"
        )
    return dataclasses.replace(
        ours,
        local_bytes=max(ours.local_bytes, theirs.local_bytes),
        max_work_group_size=theirs.max_work_group_size,
        sub_group_size=theirs.sub_group_size or ours.sub_group_size,
    )


def _same_parameters(ours: Signature, theirs: Signature) -> bool:
    return len(ours.params) == len(theirs.params) and all(
        one.kind == other.kind
        and (one.dtype is None or other.dtype is None or one.dtype == other.dtype)
        for one, other in zip(ours.params, theirs.params, strict=True)
    )
