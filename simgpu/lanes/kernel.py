"""A kernel with its compiled variants, and the choice among them for a launch."""

from __future__ import annotations

from simgpu.clc import ir
from simgpu.lanes.codegen.pipeline import Probe, generate
from simgpu.lanes.exec.code import Code
from simgpu.lanes.exec.run import Run
from simgpu.lanes.launch import Launch, Outcome
from simgpu.lanes.probes.arithmetic import FiniteMath, NanCheck, OverflowCheck
from simgpu.lanes.probes.perturbation import Perturbation
from simgpu.lanes.probes.portability import Portability

_CHECKS: dict[str, Probe] = {"nan": NanCheck(), "overflow": OverflowCheck()}


class CompiledKernel:
    """A kernel as Python code. It keeps no state of a launch, so threads can share it."""

    def __init__(self, program: ir.Program, name: str, optimize: bool) -> None:
        self._function, self._optimize = program.kernels[name], optimize
        self._always: tuple[Probe, ...] = (FiniteMath(),) if program.finite_math else ()
        self._variants: dict[tuple[Probe, ...], Code] = {}
        self._plain = self._variant(self._always)

    @property
    def source(self) -> str:
        """The generated code, with the kernel's lines as comments."""
        return self._plain.source

    def run(self, launch: Launch) -> Outcome:
        """Run every work-item. A bug in the kernel is a finding, never an exception."""
        return Run(self._code_for(launch), launch).execute()

    def _code_for(self, launch: Launch) -> Code:
        probes = [*self._always, *(x for name, x in _CHECKS.items() if name in launch.checks)]
        if launch.nudge:
            probes.append(Perturbation())
        elif launch.track_unspecified:
            probes.append(Portability())
        return self._variant(tuple(probes))

    def _variant(self, probes: tuple[Probe, ...]) -> Code:
        # Two threads may both compile a variant, and either result will do.
        code = self._variants.get(probes)
        if code is None:
            code = self._variants[probes] = generate(self._function, probes, self._optimize)
        return code


def compile_kernel(program: ir.Program, name: str, *, optimize: bool = True) -> CompiledKernel:
    """Compile one kernel. Results and findings are the same without the optimiser."""
    return CompiledKernel(program, name, optimize)
