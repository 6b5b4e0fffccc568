"""Source built for the simulator."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simgpu import clc, lanes
from simgpu.backend.contract import Limits
from simgpu.clc import ir
from simgpu.errors import BuildError
from simgpu.sim.places.origin import Origin


class SimKernel:
    def __init__(self, program: ir.Program, name: str) -> None:
        self.program = program
        self.function = program.kernels[name]
        self.signature = program.signatures[name]
        self.label = f"kernel `{name}`"

    @functools.cached_property
    def compiled(self) -> lanes.CompiledKernel:
        return lanes.compile_kernel(self.program, self.signature.name)


class SimProgram:
    def __init__(
        self, source: str, options: Sequence[str], name: str, limits: Sequence[Limits]
    ) -> None:
        fp64 = all(device.fp64 for device in limits)
        origin = Origin(source, options) if name.startswith("<") else None
        self._program = clc.compile_source(
            source, options=options, name=name, fp64=fp64, origin=origin
        )
        self.signatures = self._program.signatures
        room = min(device.constant_memory for device in limits)
        if self._program.constant_bytes > room:
            raise BuildError(
                f"{name} has {self._program.constant_bytes} bytes of __constant data, but the"
                f" device has room for {room}; pass the large tables as `__global const` arguments"
            )

    def kernel(self, name: str) -> SimKernel:
        return SimKernel(self._program, name)

    def dtype_of(self, type_name: str) -> np.dtype[Any] | None:
        return self._program.dtype_of(type_name)
