"""Source built for the simulator."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simgpu import lanes
from simgpu.backend.contract import Limits
from simgpu.backend.operands import Argument
from simgpu.clc.dialect import Target
from simgpu.errors import BuildError, Site
from simgpu.lanes.probes.coverage import CoverageMap
from simgpu.sim.builds import Build, build_once
from simgpu.sim.variables import Variables


class SimKernel:
    def __init__(
        self, build: Build, name: str, coverage: CoverageMap | None, variables: Variables
    ) -> None:
        self._build, self._variables = build, variables
        self.options, self.coverage = build.options, coverage
        self.program = program = build.program
        self.function = program.kernels[name]
        self.signature = program.signatures[name]
        self.label = f"kernel `{name}`"

    @functools.cached_property
    def compiled(self) -> lanes.CompiledKernel:
        return self._build.compiled(self.signature.name)

    def with_variables(
        self, args: Sequence[Argument], device: int, site: Site
    ) -> Sequence[Argument]:
        """Return the arguments of a launch, with the program's variables after the kernel's own."""
        if not self.function.globals:
            return args
        own = len(self.function.params)
        return (*args[:own], *self._variables.arguments(self.function, device, site), *args[own:])


class SimProgram:
    def __init__(
        self,
        source: str,
        options: Sequence[str],
        name: str,
        limits: Sequence[Limits],
        *,
        debug: bool = False,
        covered: bool = False,
    ) -> None:
        self._build = build_once(source, options, name, target=Target.of(limits), debug=debug)
        self._program = self._build.program
        self.signatures = self._program.signatures
        self._variables = Variables(self._program)
        room = min(device.constant_memory for device in limits)
        if self._program.constant_bytes > room:
            raise BuildError(
                f"{name} has {self._program.constant_bytes} bytes of __constant data, but the"
                f" device has room for {room}; pass the large tables as `__global const` arguments"
            )
        # The map is made at once, since the callers decide where a text was written.
        self.coverage = CoverageMap(self._program) if covered else None

    def kernel(self, name: str) -> SimKernel:
        return SimKernel(self._build, name, self.coverage, self._variables)

    def dtype_of(self, type_name: str) -> np.dtype[Any] | None:
        return self._program.dtype_of(type_name)
