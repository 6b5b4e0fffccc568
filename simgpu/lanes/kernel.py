"""A kernel with its compiled variants, and the choice among them for a launch."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence

from simgpu.clc import ir
from simgpu.lanes import reruns
from simgpu.lanes.codegen.pipeline import Probe, Technique, generate
from simgpu.lanes.exec.code import Code
from simgpu.lanes.exec.run import Run
from simgpu.lanes.launch import NOTHING, Argument, Launch, Outcome, overlapping, pointer_in
from simgpu.lanes.probes.arithmetic import FiniteMath, NanCheck, OverflowCheck
from simgpu.lanes.probes.counters import Counting
from simgpu.lanes.probes.coverage import Covering
from simgpu.lanes.probes.last_writer import LastWriter
from simgpu.lanes.probes.ordering import MemoryOrder, may_order
from simgpu.lanes.probes.perturbation import Perturbation
from simgpu.lanes.probes.portability import Portability
from simgpu.lanes.probes.restrict import RestrictCheck
from simgpu.lanes.probes.stepping import Stepping

_CHECKS: dict[str, Probe] = {"nan": NanCheck(), "overflow": OverflowCheck()}
# These are in the order of the fields of `Inspect`, each of which asks for one.
_INSPECTIONS = (Counting(), Covering(), Stepping(), LastWriter())


class CompiledKernel:
    """A kernel as Python code. It keeps no state of a launch, so threads can share it."""

    def __init__(
        self, program: ir.Program, name: str, optimize: bool, without: Collection[Technique]
    ) -> None:
        self._without = without
        self._function, self._optimize = program.kernels[name], optimize
        self._always: tuple[Probe, ...] = (FiniteMath(),) if program.finite_math else ()
        if may_order(self._function):
            self._always += (MemoryOrder(),)
        self._variants: dict[tuple[Probe, ...], Code] = {}
        self._plain = self._variant((RestrictCheck(), *self._always))

    @property
    def source(self) -> str:
        """The generated code, with the kernel's lines as comments."""
        return self._plain.source

    @functools.cached_property
    def has_atomics(self) -> bool:
        """Whether work-groups may rightly see what others do."""
        functions, found = [self._function], False
        for function in functions:
            for node in ir.walk(*function.body):
                if isinstance(node, ir.Call) and node.function not in functions:
                    functions.append(node.function)
                found |= isinstance(node, ir.Effect | ir.Builtin) and "atomic" in node.name
        return found

    def may_write(self, position: int) -> bool:
        """Say whether any store of the kernel can reach the argument at this position."""
        return self._plain.may_write(position)

    def run(self, launch: Launch) -> Outcome:
        """Run every work-item. A bug in the kernel is a finding, never an exception."""
        code = self._code_for(launch)
        other_sizes = reruns.other_local_sizes(launch, code)
        before = reruns.detached(launch, code) if other_sizes else None
        run = Run(code, launch)
        if launch.inspect is not NOTHING:  # the reruns show nothing
            launch = dataclasses.replace(launch, inspect=NOTHING)
        outcome = run.execute()
        if run.overruns:
            reruns.explain_overruns(self._code_for, launch, outcome, run.overruns)
        if before is not None and not outcome.stopped:
            reruns.check_group_sizes(self._code_for, launch, outcome, before, other_sizes)
        return outcome

    def replay(self, launch: Launch, *, alone: bool) -> Outcome:
        """Run a launch again for what it is to show. A work-item's chunk may run `alone`."""
        run, item = Run(self._code_for(launch), launch), launch.inspect.work_item
        return run.execute(run.chunk_with(item) if alone and item else None)

    def _code_for(self, launch: Launch) -> Code:
        arguments = launch.args[: len(self._function.params)]
        overlaps = _overlaps(arguments) if self._plain.has_restrict else frozenset()
        # The inspections come first, to see the steps as no other probe has changed them.
        probes = [*itertools.compress(_INSPECTIONS, launch.inspect)]
        probes += [RestrictCheck(overlaps), *self._always]
        probes += [probe for name, probe in _CHECKS.items() if name in launch.checks]
        if launch.nudge:
            probes.append(Perturbation())
        elif launch.track_unspecified:
            probes.append(Portability())
        return self._variant(tuple(probes))

    def _variant(self, probes: tuple[Probe, ...]) -> Code:
        # Two threads may both compile a variant, and either result will do.
        code = self._variants.get(probes)
        if code is None:
            code = self._variants[probes] = generate(
                self._function, probes, self._optimize, self._without
            )
        return code


def _overlaps(arguments: Sequence[Argument]) -> frozenset[frozenset[int]]:
    """Return the numbers of the arguments that overlap each other."""
    pointers = [(n, x) for n, arg in enumerate(arguments, 1) if (x := pointer_in(arg))]
    clusters = (frozenset(number for number, _ in each) for each in overlapping(pointers))
    return frozenset(cluster for cluster in clusters if len(cluster) > 1)


def compile_kernel(
    program: ir.Program, name: str, *, optimize: bool = True, without: Collection[Technique] = ()
) -> CompiledKernel:
    """Compile one kernel. Results and findings are the same without the optimiser or a part."""
    return CompiledKernel(program, name, optimize, without)
