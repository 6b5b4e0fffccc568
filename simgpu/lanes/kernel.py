"""Compiling a kernel for the lanes, and running it."""

from __future__ import annotations

import functools

from simgpu.clc import ir, limits
from simgpu.lanes.codegen import passes, steps
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.analysis.loops import find_polls
from simgpu.lanes.codegen.analysis.points_to import PointsTo, find_seeds
from simgpu.lanes.codegen.emit.emitter import Emitter
from simgpu.lanes.codegen.lower.statements import Lowering
from simgpu.lanes.codegen.portability import track_branches
from simgpu.lanes.exec.run import Code, Run
from simgpu.lanes.launch import Launch, Outcome


class CompiledKernel:
    """A kernel as Python code. It keeps no state of a launch, so threads can share it."""

    def __init__(self, kernel: ir.Function, optimize: bool) -> None:
        self._kernel, self._optimize = kernel, optimize
        self._code = _compile(kernel, optimize, track=False)

    @functools.cached_property
    def _tracking_code(self) -> Code:
        return _compile(self._kernel, self._optimize, track=True)

    @property
    def source(self) -> str:
        """The generated code, with the kernel's lines as comments."""
        return self._code.source

    def run(self, launch: Launch) -> Outcome:
        """Run every work-item. A bug in the kernel is a finding, never an exception."""
        code = self._tracking_code if launch.track_unspecified else self._code
        return Run(code, launch).execute()


def compile_kernel(program: ir.Program, name: str, *, optimize: bool = True) -> CompiledKernel:
    """Compile one kernel. Results and findings are the same without the optimiser."""
    return CompiledKernel(program.kernels[name], optimize)


def _compile(kernel: ir.Function, optimize: bool, track: bool) -> Code:
    try:
        with limits.deep_stack():
            return _generate(kernel, optimize, track)
    except (RecursionError, SyntaxError) as error:
        if isinstance(error, SyntaxError) and "too many" not in error.msg:
            raise
        raise kernel.pos.unsupported(
            f"with its calls inlined, kernel `{kernel.name}` nests deeper than the simulator's "
            "limits of 20 loops and about 45 branches"
        ) from None


def _generate(kernel: ir.Function, optimize: bool, track: bool) -> Code:
    lowered = Lowering(kernel, track)
    body = lowered.out
    points_to = PointsTo(body, lowered.pointers, lowered.homes)
    for pointer, type in lowered.dereferenced:
        for number in points_to.of(pointer):
            lowered.homes[number].used_as.add(type)
    find_seeds(body, points_to)
    written = points_to.written(body)
    find_polls(body, points_to)
    if optimize:
        passes.optimize(body)
    if track:
        track_branches(body, PointsTo(body, lowered.pointers, lowered.homes))

    liveness = Liveness(body)
    for reg in liveness.at_entry:
        if reg not in lowered.inputs:  # a jump passes over its declaration
            declared = reg.declared or lowered.site("declared", reg.name, kernel.pos)
            body.insert(0, steps.Set(declared.pos, (reg,), (steps.Undef(reg.dtype, declared),)))
    emitter = Emitter(kernel.name, lowered.inputs, body, liveness)
    namespace = emitter.names.namespace
    exec(compile(emitter.source, f"<kernel {kernel.name}>", "exec"), namespace)

    leaves = (leaf for step in steps.walk(body) for leaf in steps.leaves(step.args))
    named = {leaf.home.number for leaf in leaves if isinstance(leaf, steps.Lit) and leaf.home}
    return Code(
        kernel.name,
        namespace[emitter.name],
        emitter.source,
        tuple(lowered.sites.values()),
        tuple(lowered.params),
        tuple(
            home
            for number, home in lowered.homes.items()
            if number > len(kernel.params) and (number in named or home.space == "constant")
        ),
        written,
        optimize,
    )
