"""The stages that turn a kernel into code, and the two points at which probes take part."""

from __future__ import annotations

from collections.abc import Sequence

from simgpu.clc import ir, limits
from simgpu.lanes.codegen import passes, steps
from simgpu.lanes.codegen.analysis.definitions import Definitions
from simgpu.lanes.codegen.analysis.groups import find_group_use
from simgpu.lanes.codegen.analysis.lifetimes import expire_pointers
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.analysis.loops import find_comparisons, find_polls
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.analysis.seeds import find_seeds
from simgpu.lanes.codegen.analysis.updates import find_updates
from simgpu.lanes.codegen.emit.emitter import Emitter
from simgpu.lanes.codegen.lower.statements import lower
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.ops import retaint
from simgpu.lanes.codegen.steps import Lit
from simgpu.lanes.exec.code import Code
from simgpu.lanes.sites import MemoryObject
from simgpu.lanes.values.taint import plain


class Probe:
    """Instruments a kernel. Each set of probes gives a variant, which is compiled once.

    A probe rewrites steps. If they need state while a launch runs, it adds a unit of its own to
    `kernel.units`. Probes are compared by value, so a subclass is a frozen dataclass.
    """

    needs_marks = False
    """It reads the markers of `marks`, so the program must be a debug build."""

    def on_source(self, kernel: LoweredKernel) -> None:
        """Instrument the steps while they are as the source wrote them."""

    def on_optimized(self, kernel: LoweredKernel) -> None:
        """Instrument the steps that will run. Nothing is optimised afterwards."""


def generate(function: ir.Function, probes: Sequence[Probe], optimize: bool) -> Code:
    """Compile one variant of a kernel."""
    try:
        with limits.deep_stack():
            return _generate(function, probes, optimize)
    except (RecursionError, SyntaxError) as error:
        if isinstance(error, SyntaxError) and "too many" not in error.msg:
            raise
        raise function.pos.unsupported(
            f"with its calls inlined, kernel `{function.name}` nests deeper than the simulator's "
            "limits of 20 loops and about 45 branches"
        ) from None


def _generate(function: ir.Function, probes: Sequence[Probe], optimize: bool) -> Code:
    kernel = lower(function, marked=any(probe.needs_marks for probe in probes))
    written = _analyse(kernel)
    for probe in probes:
        probe.on_source(kernel)
    markers = {step for step in steps.walk(kernel.body) if isinstance(step, steps.Marker)}
    if markers:
        steps.replace_steps(kernel.body, lambda step: [] if step in markers else None)
    if optimize:
        passes.optimize(kernel.body)
    else:
        steps.rewrite_ops(kernel.body, lambda x: retaint(plain, x) if x.opcode in steps.IDS else x)
    group_use = find_group_use(kernel)
    for probe in probes:
        probe.on_optimized(kernel)

    emitter = Emitter(kernel, _prepare(kernel))
    exec(compile(emitter.source, f"<kernel {kernel.name}>", "exec"), emitter.namespace)
    return Code(
        name=kernel.name,
        function=emitter.namespace[emitter.name],
        source=emitter.source,
        units=emitter.units,
        probe_units=kernel.units,
        sites=tuple(kernel.sites.values()),
        params=tuple(kernel.params),
        variables=_variables(kernel),
        written=written,
        group_use=group_use,
        has_restrict=any(isinstance(step, steps.BeginRestrict) for step in markers),
        fast_paths=optimize,
    )


def _analyse(kernel: LoweredKernel) -> frozenset[int]:
    """Tell the checks what they need to know, and return the objects that a store may reach."""
    points_to, definitions = PointsTo(kernel), Definitions(kernel)
    for pointer, type in kernel.dereferenced:
        for object in points_to.of(pointer):
            object.used_as.add(type)
    written = points_to.written(kernel.body)
    find_updates(kernel, points_to, definitions)
    find_polls(kernel.body, points_to)
    find_seeds(kernel, points_to, definitions)
    expire_pointers(kernel, points_to, definitions)
    return frozenset(object.number for object in written)


def _prepare(kernel: LoweredKernel) -> Liveness:
    """Work out what the lanes carry, and give every register a value before it is read."""
    if loops := [step for step in steps.walk(kernel.body) if isinstance(step, steps.Loop)]:
        definitions = Definitions(kernel)
        for loop in loops:
            find_comparisons(loop, definitions)
    liveness = Liveness(kernel.body)
    for reg in liveness.at_entry:
        if reg not in kernel.inputs:  # a jump passes over its declaration
            declared = reg.declared or kernel.site(kernel.at, "declared", reg.name)
            kernel.body.insert(
                0, steps.Set(declared.at, (reg,), (steps.Undef(reg.dtype, declared),))
            )
    return liveness


def _variables(kernel: LoweredKernel) -> tuple[MemoryObject, ...]:
    """Return the variables that are still in memory. A constant may point to any other."""
    nodes = (node for step in steps.walk(kernel.body) for node in steps.nodes(step.args))
    named = {node.object.number for node in nodes if isinstance(node, Lit) and node.object}
    return tuple(
        object
        for number, object in kernel.objects.items()
        if number > len(kernel.params) and (number in named or object.space == "constant")
    )
