"""Following one work-item through its run, line by line.

While the kernel runs, the unit only keeps raw values, and of a long run only both ends. They get
their names and C types afterwards, in `naming`.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simgpu.clc import ir, types
from simgpu.errors import Finding
from simgpu.insight.steps import Access, Step, Steps
from simgpu.lanes.allocation import UNWRITTEN
from simgpu.lanes.codegen import marks, steps
from simgpu.lanes.codegen.analysis.definitions import Definitions
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.marks import InMemory, Place
from simgpu.lanes.codegen.ops import INDEX, split_address
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import Body, Call, Expr, Lit, Op, Opcode, Reg, method, number
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.intrinsics.atomics import REPLACING, result_of
from simgpu.lanes.launch import Launch, Outcome
from simgpu.lanes.probes.naming import Names, Stored
from simgpu.lanes.probes.source_lines import source_line
from simgpu.lanes.probes.tally import name_conditions
from simgpu.lanes.sites import AccessKind, AccessSite, AtomicOp, CheckSite, MemoryObject
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Affine, Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import Tainted

KEPT_STEPS = 5000
"""This many steps are kept at each end of a run."""
LARGEST_VARIABLE = 1 << 14
"""The contents of a variable of more bytes are not kept."""
_MOST_ACCESSES = 1024
_UNIT = "stepping"


@dataclass(eq=False)
class _Statement:
    """A statement of an inlined function, and where the variables are that it can see."""

    check: CheckSite
    mark: ir.Reached
    function: str
    places: dict[ir.Variable, Place]

    def __post_init__(self) -> None:
        self.line = (self.mark.pos.source, self.mark.pos.physical_line)
        self.regs = dict.fromkeys(reg for place in self.places.values() for reg in _regs(place))
        self.objects = [each for place in self.places.values() if (each := _object(place))]
        self.declared = [reg for x in self.mark.declared for reg in _regs(self.places.get(x, ()))]


def _regs(place: Place) -> tuple[Reg, ...]:
    return () if isinstance(place, InMemory) else place


def _object(place: Place) -> MemoryObject | None:
    in_memory = isinstance(place, InMemory) and isinstance(place.pointer, Lit)
    return place.pointer.object if in_memory else None  # type: ignore[union-attr]


class _Function(NamedTuple):
    check: CheckSite
    object_types: Mapping[int, types.Type]
    """This has the type of each variable in memory, by the number of its object."""


class _Targets(NamedTuple):
    check: CheckSite
    regs: tuple[Reg, ...]


@dataclass(frozen=True)
class Stepping(Probe):
    """Leaves `Outcome.steps`, for the work-item that the launch names."""

    needs_marks = per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        name_conditions(kernel.body)
        statements: dict[steps.Step, _Statement] = {}
        object_types: dict[int, types.Type] = {}
        frames: list[marks.Entered] = []
        for step in steps.walk(kernel.body):
            if isinstance(step, marks.Entered):
                frames.append(step)
                for variable, place in step.places.items():
                    if (object := _object(place)) and variable.name.isidentifier():
                        object_types[object.number] = variable.type
            elif isinstance(step, marks.Returned):
                frames.pop()
            elif isinstance(step, marks.Reached):
                frame, mark = frames[-1], step.statement
                places = {x: frame.places[x] for x in mark.visible if x in frame.places}
                site = kernel.site(step.at, "used")
                statements[step] = _Statement(site, mark, frame.function.name, places)
        _Calls(kernel, statements, object_types).add()
        kernel.units[_UNIT] = _Unit


class _Calls:
    """Adds the calls of the unit."""

    def __init__(
        self,
        kernel: LoweredKernel,
        statements: Mapping[steps.Step, _Statement],
        object_types: Mapping[int, types.Type],
    ) -> None:
        self._kernel, self._statements, self._types = kernel, statements, object_types
        self._definitions = Definitions(kernel)
        self._named = {reg for statement in statements.values() for reg in statement.regs}

    def add(self) -> None:
        kernel = self._kernel
        steps.replace_steps(kernel.body, lambda step: [step, *self._after(step)])
        kernel.body[:0] = self._assigned(steps.Step(kernel.at, tuple(kernel.inputs), ()))

    def _assigned(self, step: steps.Step) -> Body:
        regs = tuple(reg for reg in step.targets if reg in self._named)
        if not regs:
            return []
        return [
            _call(step, _Unit.assigned, _Targets(self._kernel.site(step.at, "used"), regs), *regs)
        ]

    def _after(self, step: steps.Step) -> Body:
        match step:
            case marks.Reached():
                return [_call(step, _Unit.reached, self._statements[step])]
            case marks.Entered():
                # A variable whose address is passed here stays in memory, where the unit looks.
                places = (place for place in step.places.values() if isinstance(place, InMemory))
                site = _Function(
                    self._kernel.site(step.at, "called", step.function.name), self._types
                )
                return [_call(step, _Unit.entered, site, *(place.pointer for place in places))]
            case marks.Returned():
                return [_call(step, _Unit.returned, None)]
            case marks.Tested(test=ir.Tested(whole=True, negated=negated)):
                callee = method(_UNIT, _Unit.tested, None, negated)
                return [Call(step.at, (), (step.value,), Opcode.PROBE, callee)]
            case steps.Access() if step.site.kind is not AccessKind.REWRITE:
                return self._accessed(step)
            case Call(opcode=Opcode.IMAGE_READ | Opcode.IMAGE_WRITE):
                image, *rest = step.args
                args = (image, *rest[bool(step.targets) :], *step.targets)  # without the sampler
                return [_call(step, _Unit.sampled, step.callee.site.access, *args)]
        return self._assigned(step)

    def _accessed(self, step: steps.Access) -> Body:
        pointer, index, scale, shift = split_address(step.args[0])
        # A private variable that is accessed by its name shows among the variables.
        object = self._named_object(pointer)
        if object and (object.space == "private" or object.number not in self._types):
            return []
        site = dataclasses.replace(step.site, scale=scale, shift=shift)
        args = (pointer, index or number(INDEX, 0), *step.targets, *step.args[1:])
        return [_call(step, _Unit.accessed, site, *args)]

    def _named_object(self, pointer: Expr) -> MemoryObject | None:
        """Return the variable that an address is in, if no pointer of the source leads there."""
        while isinstance(pointer, Reg) and pointer not in self._named:
            if (value := self._definitions.value_of(pointer)) is None:
                return None
            pointer = split_address(value)[0]
        while isinstance(pointer, Op) and pointer.opcode is Opcode.OFFSET:
            pointer = pointer.args[0]
        return pointer.object if isinstance(pointer, Lit) else None


def _call(step: steps.Step, function: Any, site: object, *args: Expr) -> Call:
    return Call(step.at, (), args, Opcode.PROBE, method(_UNIT, function, site))


@dataclass(slots=True)
class _RawStep:
    statements: list[_Statement]
    number: int
    depth: int
    accesses: list[tuple[AccessSite, bool, list[Any]]] = field(default_factory=list)
    """Each has its site, whether it is to an image, and the work-item's operands."""
    conditions: list[bool] = field(default_factory=list)
    regs: tuple[Any, ...] = ()
    objects: tuple[Stored | None, ...] = ()


class _Unit(ProbeUnit):
    def __init__(self, launch: Launch, machine: Machine) -> None:
        super().__init__(launch, machine)
        assert launch.inspect.work_item is not None
        self._item, self._args = launch.inspect.work_item, launch.args
        self._kernel = ""
        self._types: dict[int, types.Type] = {}
        self._lane: int | None = None
        """This is the work-item's number in the chunk, while the chunk runs that has it."""
        self._lanes: Lanes | None = None
        self._position: int | None = None
        self._alone: Lanes | None = None
        self._values: dict[Reg, Any] = {}
        self._stored: dict[MemoryObject, Stored] = {}
        self._frames: list[_Statement | None] = []
        """This has the latest statement of each function that has not returned."""
        self._open: _RawStep | None = None
        self._count = self._findings_seen = 0
        self._first: list[_RawStep] = []
        self._last: collections.deque[_RawStep] = collections.deque(maxlen=KEPT_STEPS)
        self._at_findings: list[tuple[Finding, _RawStep]] = []

    def start_chunk(self, lanes: Lanes) -> None:
        self._lane = lanes.chunk.lane_of(self._item)
        if self._lane is not None:
            self._alone = lanes.subset(np.array([self._lane]))

    def end_chunk(self) -> None:
        self._close()
        self._lane = None

    def _has(self, lanes: Lanes) -> bool:
        if self._lane is None:
            return False
        if lanes is not self._lanes:
            position = int(lanes.ids.searchsorted(self._lane))
            there = position < lanes.count and lanes.ids[position] == self._lane
            self._lanes, self._position = lanes, position if there else None
        return self._position is not None

    def _own(self, value: Value) -> Any:
        """Return the work-item's share of a value, or None if that was never written."""
        kind = type(value)
        if kind is np.ndarray:
            return value[self._position] if value.ndim else value[()]
        if kind is Affine:
            return value.within(self._alone)
        if kind is Tainted:
            never = taints.UNWRITTEN <= self._own(value.taint) < taints.INVALID
            return None if never else self._own(value.value)
        return value

    # What generated code calls

    def entered(self, lanes: Lanes, function: _Function, *addresses: Value) -> None:
        self._kernel = self._kernel or function.check.name
        if self._has(lanes):
            self._types.update(function.object_types)
            self._close()
            self._frames.append(None)

    def returned(self, lanes: Lanes) -> None:
        if self._has(lanes):
            self._close()
            self._frames.pop()

    def reached(self, lanes: Lanes, statement: _Statement) -> None:
        if not self._has(lanes):
            return
        step = self._open
        if step is not None:
            same_line = step.statements[0].line == statement.line
            if not same_line or statement.mark.turn or statement in step.statements:
                self._close()
        self._frames[-1] = statement
        for reg in statement.declared:
            self._values.pop(reg, None)
        if self._open is None:
            self._current()
        else:
            self._open.statements.append(statement)

    def assigned(self, lanes: Lanes, targets: _Targets, *values: Value) -> None:
        if self._has(lanes):
            self._values.update(zip(targets.regs, map(self._own, values), strict=True))
            statement = self._frames[-1] if self._frames else None
            if statement and targets.regs[0] in statement.regs:
                self._current()

    def tested(self, lanes: Lanes, value: Value, negated: bool) -> None:
        if self._has(lanes) and (step := self._current()):
            step.conditions.append(bool(self._own(taints.plain(value))) != negated)

    def accessed(self, lanes: Lanes, site: AccessSite, *operands: Value) -> None:
        if self._has(lanes) and (step := self._current()) and len(step.accesses) < _MOST_ACCESSES:
            step.accesses.append((site, False, list(map(self._own, operands))))

    def sampled(self, lanes: Lanes, site: AccessSite, *operands: Value) -> None:
        if self._has(lanes) and (step := self._current()):
            step.accesses.append((site, True, list(map(self._own, operands))))

    # Keeping steps

    def _current(self) -> _RawStep | None:
        """Return the open step. After a call, that is a new one on the line of the call."""
        if self._open is None and self._frames and (statement := self._frames[-1]):
            self._open = _RawStep([statement], self._count, len(self._frames) - 1)
        return self._open

    def _close(self) -> None:
        step, self._open = self._open, None
        if step is None:
            return
        statement = step.statements[-1]
        step.regs = tuple(map(self._values.get, statement.regs))
        step.objects = tuple(map(self._contents, statement.objects))
        (self._first if self._count < KEPT_STEPS else self._last).append(step)
        self._count += 1
        if self.machine.findings.count > self._findings_seen:
            findings = self.machine.findings.all()
            self._at_findings += [(finding, step) for finding in findings[self._findings_seen :]]
            self._findings_seen = len(findings)

    def _contents(self, object: MemoryObject) -> Stored | None:
        region = self.machine.space.of_object[object.number]
        if region.size > LARGEST_VARIABLE:
            return None
        start = region.low + (
            0 if region.instances is None else region.instances.offsets[self._lane]
        )
        part, shadow = slice(start, start + region.size), region.segment.shadow
        unwritten = b"" if shadow.clean else (shadow.bytes()[part] & UNWRITTEN).tobytes()
        stored = Stored(region.segment.data[part].tobytes(), unwritten)
        if stored != self._stored.get(object):  # else the steps share the one that they have
            self._stored[object] = stored
        return self._stored[object]

    # Naming them

    @np.errstate(all="ignore")
    def finish(self, outcome: Outcome) -> None:
        self._close()
        names = Names(self.machine, self._args, self._types, self._alone)
        line_of = functools.cache(lambda statement: source_line(statement.mark.pos))

        def named(raw: _RawStep) -> Step:
            statement = raw.statements[-1]
            reads: list[Access] = []
            writes: list[Access] = []
            for site, to_image, operands in raw.accesses:
                for writing, access in _accesses(names, site, to_image, operands):
                    (writes if writing else reads).append(access)
            regs, objects, variables = iter(raw.regs), iter(raw.objects), {}
            for variable, place in statement.places.items():
                if isinstance(place, InMemory):
                    variables[variable.name] = names.in_memory(variable.type, next(objects))
                else:
                    values = [next(regs) for _ in place]
                    variables[variable.name] = names.in_registers(variable.type, values)
            return Step(
                line_of(statement),
                raw.number,
                statement.function,
                raw.depth,
                variables,
                *_declarations(statement),
                reads=reads,
                writes=writes,
                conditions=tuple(raw.conditions),
            )

        kept = map(named, (*self._first, *self._last))
        outcome.steps = Steps(list(kept), self._kernel, self._item, outcome.stopped)
        outcome.steps_at_findings = {
            (finding.kind, finding.line): named(raw)
            for finding, raw in self._at_findings
            if finding.work_item == self._item
        }


def _declarations(statement: _Statement) -> tuple[dict[str, str], frozenset[str]]:
    """Return the type of each variable, and the names of those that are not private."""
    shared = frozenset(each.name for each in statement.places if each.space != "private")
    return {each.name: str(each.type) for each in statement.places}, shared


def _accesses(
    names: Names, site: AccessSite, to_image: bool, operands: list[Any]
) -> list[tuple[bool, Access]]:
    """Return what an access read and wrote, each with whether it is a write."""
    if to_image:
        return [(site.writes, names.texel(operands[0], operands[1:-4], operands[-4:]))]
    pointer, index, *values = operands
    if site.atomic is None:
        return [(site.writes, names.access(site, pointer, index, values))]
    old, *given = values
    found = [(False, names.access(site, pointer, index, [old]))]
    if site.atomic is AtomicOp.LOAD:
        return found
    if site.atomic in REPLACING:
        new = given[0]
    elif any(value is None for value in values):
        new = None
    elif site.atomic is AtomicOp.CMPXCHG and old != given[0]:
        return found
    else:
        new = result_of(site.atomic, *values)
    write = (True, names.access(site, pointer, index, [new]))
    return [write] if site.atomic is AtomicOp.STORE else [*found, write]
