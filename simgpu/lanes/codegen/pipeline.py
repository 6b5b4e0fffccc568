"""The stages that turn a kernel into code, and the two points at which probes take part."""

from __future__ import annotations

import contextlib
import enum
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

from simgpu.clc import ir, limits, types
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
from simgpu.lanes.codegen.lower.callgraph import CallGraph
from simgpu.lanes.codegen.lower.statements import lower, lower_routine
from simgpu.lanes.codegen.lowered import LoweredKernel, Tables
from simgpu.lanes.codegen.ops import retaint
from simgpu.lanes.codegen.shortcuts import plan_shortcuts
from simgpu.lanes.codegen.steps import Lit
from simgpu.lanes.exec.calls import Routine
from simgpu.lanes.exec.code import Code
from simgpu.lanes.sites import Location, MemoryObject
from simgpu.lanes.values.taint import plain


class Probe:
    """Instruments a kernel. Each set of probes gives a variant, which is compiled once.

    A probe rewrites steps. If they need state while a launch runs, it adds a unit of its own to
    `kernel.units`. Probes are compared by value, so a subclass is a frozen dataclass.
    """

    needs_marks = False
    """It reads the markers of `marks`, so the program must be a debug build."""
    per_function = False
    """It works on one function at a time, and needs no sight of the steps that it leaves alone.

    Only if every probe says so may calls stay calls, and loops take shortcuts.
    """

    def on_source(self, kernel: LoweredKernel) -> None:
        """Instrument the steps while they are as the source wrote them."""

    def on_optimized(self, kernel: LoweredKernel) -> None:
        """Instrument the steps that will run. Nothing is optimised afterwards."""


class Technique(enum.Enum):
    """These can be switched off one by one. None changes a result or a finding."""

    CALLS = "calls stay calls in a large kernel"
    TURNS = "the turns of a loop run as lanes"
    LONE = "a lane on its own runs a loop on Python's integers"


def generate(
    function: ir.Function,
    probes: Sequence[Probe],
    optimize: bool,
    without: Collection[Technique] = (),
) -> Code:
    """Compile one variant of a kernel."""
    with _room_for(function):
        return _Variant(function, probes, optimize, without).code()


@contextlib.contextmanager
def _room_for(function: ir.Function) -> Iterator[None]:
    """Give the compiler a deep stack. Only one thread at a time has it."""
    try:
        with limits.deep_stack():
            yield
    except RecursionError:
        raise function.pos.unsupported(
            f"with its calls inlined, `{function.name}` nests too deeply for the simulator"
        ) from None


class _Variant:
    """Compiles a kernel, and later each function that stays a call."""

    def __init__(
        self,
        function: ir.Function,
        probes: Sequence[Probe],
        optimize: bool,
        without: Collection[Technique],
    ) -> None:
        self._function, self._probes, self._optimize = function, probes, optimize
        self._techniques = set(Technique).difference(without)
        if not all(probe.per_function for probe in probes):
            self._techniques.clear()
        self._graph = graph = CallGraph(function, Technique.CALLS in self._techniques)
        self._tables = Tables(objects=len(function.params) + len(function.globals))
        self._outputs: list[MemoryObject] = []
        self._routines: dict[ir.Function, Routine] = {}
        self._staying = {
            each: (graph.effects[each], functools.partial(self._routine, each))
            for each in graph.staying
        }

    def code(self) -> Code:
        kernel = self._new(self._function)
        lower(kernel, self._function, self._staying)
        has_restrict = any(isinstance(x, steps.BeginRestrict) for x in steps.walk(kernel.body))
        written = self._instrument_and_optimize(kernel)
        self._outputs = [x for x in kernel.pointers.values() if x.number in written]
        group_use = find_group_use(kernel)
        routine = self._emit(kernel)
        return Code(
            name=kernel.name,
            function=routine.function,
            source=routine.source,
            units=routine.units,
            probe_units=kernel.units,
            sites=self._tables.sites,
            params=tuple(kernel.params),
            variables=routine.variables,
            called_bytes=self._graph.private_bytes,
            written=written,
            follows_pointers=self._function.follows_pointers,
            group_use=group_use,
            has_restrict=has_restrict,
            fast_paths=self._optimize,
        )

    def _routine(self, function: ir.Function) -> Routine:
        if function not in self._routines:
            with _room_for(function):
                if function not in self._routines:  # another thread may have been first
                    kernel = self._new(function)
                    lower_routine(kernel, function, self._staying)
                    self._instrument_and_optimize(kernel)
                    self._note_casts(function, kernel)
                    self._routines[function] = self._emit(kernel)
        return self._routines[function]

    def _note_casts(self, function: ir.Function, kernel: LoweredKernel) -> None:
        """Tell the outputs of types that a function casts to, whose padding it need not write."""
        declared = {x.type.target for x in function.params if isinstance(x.type, types.Pointer)}
        used = (x.used_as for x in kernel.outside.values() if x.space not in ("private", "local"))
        for output, type in itertools.product(self._outputs, set().union(*used) - declared):
            output.used_as.add(type)

    def _new(self, function: ir.Function) -> LoweredKernel:
        marked = any(probe.needs_marks for probe in self._probes)
        return LoweredKernel(function.name, Location(function.pos), self._tables, marked)

    def _instrument_and_optimize(self, kernel: LoweredKernel) -> frozenset[int]:
        """Return the objects that a store may reach."""
        written, body = _analyse(kernel), kernel.body
        for probe in self._probes:
            probe.on_source(kernel)
        steps.replace_steps(body, lambda step: [] if isinstance(step, steps.Marker) else None)
        if self._optimize:
            passes.optimize(body)
        else:
            steps.rewrite_ops(body, lambda x: retaint(plain, x) if x.opcode in steps.IDS else x)
        return written

    def _emit(self, kernel: LoweredKernel) -> Routine:
        for probe in self._probes:
            probe.on_optimized(kernel)
        liveness = _prepare(kernel)
        if self._optimize:
            wanted = self._techniques
            plan_shortcuts(kernel.body, Technique.TURNS in wanted, Technique.LONE in wanted)
        emitter = Emitter(kernel, liveness)
        return Routine(emitter.function(), emitter.source, emitter.units, _variables(kernel))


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
