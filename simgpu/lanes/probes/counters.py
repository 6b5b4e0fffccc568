"""Counting what a launch does on each line of its source.

The counting steps are added before the optimiser runs, which keeps every step with an effect. And
while they count, the watchdog's batches keep warps whole. So a count depends on the source alone.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simgpu.clc import ir
from simgpu.clc.source import Position
from simgpu.insight.counters import Counters, LineCounters, merged_lines, totals
from simgpu.insight.lines import SourceLine
from simgpu.insight.traffic import Request, Traffic, WarpModel
from simgpu.lanes.access.addressing import Part
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.marks import Copied, Entered, Tested
from simgpu.lanes.codegen.ops import INDEX, split_address
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import Access, Body, Call, Expr, Op, Opcode, Step, method, number
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.intrinsics.copies import shares
from simgpu.lanes.intrinsics.workitems import global_id
from simgpu.lanes.launch import Launch, Outcome
from simgpu.lanes.memory.indexing import indices
from simgpu.lanes.probes.source_lines import listing, source_line
from simgpu.lanes.probes.tally import Tally, TallyUnit, name_conditions
from simgpu.lanes.probes.warps import Cost, KnownWarps
from simgpu.lanes.sites import AccessKind, AccessSite, CheckSite, CopySite, MemoryObject
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import WORDS, plain

_UNIT = "counters"
_SPACES = ("global", "local")
_ARITHMETIC = (Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY, Opcode.FLOAT_DIVIDE)
# A built-in on floats is one operation for each component, unless it is listed here.
_FLOPS = {"fma": 2, "mad": 2, "mix": 3}
_FLOPS |= dict.fromkeys(("select", "bitselect", "shuffle", "shuffle2"), 0)
# These take whole vectors. The numbers are the operations for each component, and the rest.
_GEOMETRIC = {"dot": (2, -1), "length": (2, 0), "distance": (3, 0), "normalize": (3, 0)}
_GEOMETRIC["cross"] = (0, 9)


class _Move(NamedTuple):
    """A load or a store of the source, which a device makes in `pieces` of equal size."""

    check: CheckSite
    site: AccessSite
    pieces: int = 1


@dataclass(frozen=True)
class Counting(Probe):
    """Leaves `Outcome.counters`."""

    needs_marks = per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        name_conditions(kernel.body)
        work = {step: found for step in steps.walk(kernel.body) if (found := [*_work_of(step)])}
        for step, (slot,) in Tally(kernel.body, _UNIT, work.__contains__).slots.items():
            slot.meanings += work[step]
        _add_calls(kernel)
        kernel.units[_UNIT] = _Unit


class _Work(NamedTuple):
    """Each work-item adds `amount` to one counter of a line."""

    pos: Position
    counter: str
    amount: int = 1


def _work_of(step: Step) -> Iterator[_Work | ir.Function]:
    """Yield what a step adds to the counters that go by work-items, or the function it starts."""
    if isinstance(step, Entered):
        yield step.function
    elif isinstance(step, Access) and step.site.atomic:
        yield _Work(step.at.pos, "atomics")
    elif steps.is_call(step, Opcode.BARRIER):
        yield _Work(step.at.pos, "barriers")
    elif isinstance(step, Call) and step.opcode is Opcode.BUILTIN:
        flops = _flops_of_call(step.callee.label, step.args, step.targets[0])
        yield _Work(step.at.pos, "flops", flops)
    if steps.is_call(step, Opcode.PROBE):
        return
    for op in steps.nodes(step.args):
        if not isinstance(op, Op) or op.at is None or op.dtype.kind != "f":
            continue
        if op.opcode in _ARITHMETIC:
            yield _Work(op.at.pos, "flops")
        elif op.opcode is Opcode.BUILTIN and op.callee:
            yield _Work(op.at.pos, "flops", _flops_of_call(op.callee.label, op.args, op))


def _flops_of_call(name: str, args: tuple[Expr, ...], result: Expr) -> int:
    if result.dtype.kind != "f" or name.startswith(("convert_", "as_")):
        return 0
    name = name.removeprefix("fast_")
    if name not in _GEOMETRIC:
        return _FLOPS.get(name, 1)
    each, rest = _GEOMETRIC[name]
    return each * len(args) // (2 if name in ("dot", "distance") else 1) + rest


def _add_calls(kernel: LoweredKernel) -> None:
    """Have the unit hear of each condition, and of each access that may be global or local."""
    points_to = PointsTo(kernel)
    copies = (step for step in steps.walk(kernel.body) if isinstance(step, Copied))
    members = {step for copy in copies for step in steps.walk(copy.parts)}

    def moved(step: Step, address: Expr, site: AccessSite, pieces: int = 1) -> Body:
        objects = points_to.of(address)
        if objects and not any(object.space in _SPACES for object in objects):
            return []
        pointer, index, scale, shift = split_address(address)
        move = _Move(site.check, dataclasses.replace(site, scale=scale, shift=shift), pieces)
        args = (pointer, index or number(INDEX, 0))
        return [Call(step.at, (), args, Opcode.PROBE, method(_UNIT, _Unit.move, move))]

    def rule(step: Step) -> Body | None:
        added: Body = []
        if isinstance(step, Copied):
            for kind, place in ((AccessKind.READ, step.source), (AccessKind.WRITE, step.target)):
                word, check = WORDS[min(place.align, 8)], kernel.site(step.at, kind.name.lower())
                site = AccessSite(check, kind, word, step.nbytes // word.itemsize, place.align)
                added += moved(step, place.pointer, site, step.nbytes // place.align)
        elif isinstance(step, Access) and step not in members:
            if not step.site.atomic and step.site.kind is not AccessKind.REWRITE:
                added = moved(step, step.args[0], step.site)
        elif isinstance(step, Call) and step.opcode is Opcode.COPY:
            callee = method(_UNIT, _Unit.copy, step.callee.site)
            added = [Call(step.at, (), step.args[:4], Opcode.PROBE, callee)]
        elif isinstance(step, Tested) and (isinstance(step.test, ir.Switch) or step.test.whole):
            callee = method(_UNIT, _Unit.branch, kernel.site(step.at, "used"))
            added = [Call(step.at, (), (step.value,), Opcode.PROBE, callee)]
        return [*added, step] if added else None

    steps.replace_steps(kernel.body, rule)


@dataclass(slots=True)
class _Account:
    """The requests so far of one access to one object."""

    worst: Request
    requests: int = 0
    cost: int = 0
    ideal: int = 0
    nbytes: int = 0


class _Unit(TallyUnit):
    def __init__(self, launch: Launch, machine: Machine) -> None:
        super().__init__(launch, machine)
        assert launch.inspect.counters is not None
        self._model = launch.inspect.counters
        self._accounts: dict[tuple[CheckSite, MemoryObject], _Account] = {}
        self._branches: collections.Counter[CheckSite] = collections.Counter()
        self._divergent: collections.Counter[CheckSite] = collections.Counter()
        self._warps_of = KnownWarps(self._model).of
        self._work_items = self._warps = 0

    def start_chunk(self, lanes: Lanes) -> None:
        self._work_items += lanes.count
        self._warps += self._warps_of(lanes).count

    def branch(self, lanes: Lanes, site: CheckSite, value: Value) -> None:
        if lanes.count == 1:
            self._branches[site] += 1
            return
        warps, value = self._warps_of(lanes), plain(value)
        self._branches[site] += warps.count
        if value.ndim and (value != value[0]).any():
            self._divergent[site] += warps.divergent(value)

    def copy(self, lanes: Lanes, site: CopySite, *operands: Value) -> None:
        """Count an asynchronous copy as the loop in which a group's work-items share it."""
        for share in shares(lanes, site, *operands):
            self.move(share.lanes, _Move(site.read.check, site.read), *share.source)
            self.move(share.lanes, _Move(site.write.check, site.write), *share.target)

    def move(self, lanes: Lanes, move: _Move, pointer: Value, index: Value) -> None:
        parts = self.machine.memory.peek(lanes, move.site, pointer, index)
        for space in _SPACES if len(parts) > 1 else ():
            # A warp whose lanes go to several objects still makes one request.
            seen: set[int] = set()
            for part in (part for part in parts if part.place[0].object.space == space):
                own = set(self._warps_of(part.lanes).of_lanes.tolist())
                self._add(move, part).requests -= len(own & seen) * move.pieces
                seen |= own
        if len(parts) == 1 and parts[0].place[0].object.space in _SPACES:
            self._add(move, parts[0])

    def _add(self, move: _Move, part: Part) -> _Account:
        _, lanes, (region, first, spread) = part
        site, space, warps = move.site, region.object.space, self._warps_of(lanes)
        nbytes, base = site.nbytes // move.pieces, region.start + first * site.size
        account = self._accounts.get((move.check, region.object))
        for start in range(base, base + site.nbytes, nbytes):
            if isinstance(spread, np.ndarray):
                cost = warps.cost(space, spread * site.size + start, nbytes)
            else:
                cost = warps.cost_of_strides(lanes, space, start, spread, site.size, nbytes)
            if account is None or cost.worst > account.worst.cost:
                worst = self._request(move, part, start, cost)
                account = self._accounts[move.check, region.object] = account or _Account(worst)
                account.worst = worst
            account.requests += warps.count
            account.cost += cost.total
            account.ideal += cost.ideal
        assert account is not None
        account.nbytes += lanes.count * site.nbytes
        return account

    def _request(self, move: _Move, part: Part, start: int, cost: Cost) -> Request:
        """Return the request of the costliest warp."""
        _, lanes, (region, _, spread) = part
        site, object = move.site, region.object
        positions = (self._warps_of(lanes).of_lanes == cost.worst_warp).nonzero()[0]
        offsets = indices(lanes, 0, spread)[positions] * site.size + start
        if region.instances is not None:
            offsets -= lanes.offsets(region.instances)[positions]
        unit = object.unit or site.size
        return Request(
            object.name,
            object.space,
            site.writes,
            site.nbytes // move.pieces,
            unit,
            _global_ids(lanes.subset(positions)),
            tuple(((offsets - (region.start + region.low)) // unit).tolist()),
            tuple(offsets.tolist()),
            cost.worst,
            self._model,
        )

    def finish(self, outcome: Outcome) -> None:
        counted = self.counted()
        functions = [each for each, _ in counted if isinstance(each, ir.Function)]
        work = [x._replace(amount=x.amount * n) for x, n in counted if isinstance(x, _Work)]
        for name, table in (("branches", self._branches), ("divergent_branches", self._divergent)):
            work += [_Work(site.at.pos, name, count) for site, count in table.items()]
        accounts = [(site.at.pos, account) for (site, _), account in self._accounts.items()]
        sizes = self._model, self._work_items, self._warps
        # Finding where the lines were written takes a search, so it waits until somebody asks.
        outcome.counters = functools.partial(_report, functions, work, accounts, *sizes)


def _global_ids(lanes: Lanes) -> tuple[tuple[int, ...], ...]:
    axes = (plain(global_id(lanes, axis)) for axis in range(lanes.chunk.grid.dimensions))
    return tuple(zip(*(np.broadcast_to(ids, lanes.count).tolist() for ids in axes), strict=True))


def _report(
    functions: list[ir.Function],
    work: list[_Work],
    accounts: list[tuple[Position, _Account]],
    model: WarpModel,
    work_items: int,
    warps: int,
) -> Counters:
    """The first of the `functions` that ran is the kernel."""
    counts: dict[SourceLine, collections.Counter[str]] = collections.defaultdict(
        collections.Counter
    )
    traffic: dict[SourceLine, list[Traffic]] = collections.defaultdict(list)
    line_at = functools.cache(source_line)
    for pos, counter, amount in work:
        if amount:
            counts[line_at(pos)][counter] += amount
    for pos, account in accounts:
        worst, own = account.worst, counts[line_at(pos)]
        stem = f"{worst.space}_{'store' if worst.writes else 'load'}"
        own[f"{stem}_requests"] += account.requests
        own[f"{stem}_{'sectors' if worst.space == 'global' else 'passes'}"] += account.cost
        if worst.space == "global":
            own["bytes_stored" if worst.writes else "bytes_loaded"] += account.nbytes
        sums = max(account.requests, 1), account.cost, account.ideal
        traffic[line_at(pos)].append(Traffic(pos.column, *sums, worst))
    lines = merged_lines(
        LineCounters(at=at, traffic=tuple(traffic[at]), **own) for at, own in counts.items()
    )
    return Counters(
        kernel=functions[0].name,
        lines=lines,
        listing=listing(functions, [*(x.pos for x in work if x.amount), *(x for x, _ in accounts)]),
        model=model,
        work_items=work_items,
        warps=warps,
        **totals(lines),  # type: ignore[arg-type]
    )
