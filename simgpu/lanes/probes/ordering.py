"""Telling the race detector of sub-group barriers, fences, releases and acquires.

Only a kernel that has any gets this probe, and only the address spaces in which they can matter get
the slower history that follows them.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simgpu.clc import ir
from simgpu.clc.ir import GLOBAL_FENCE, IMAGE_FENCE, LOCAL_FENCE
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import Access, Body, Call, Lit, Opcode, Step, method
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.launch import Launch
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.indexing import indices
from simgpu.lanes.memory.regions import Segment
from simgpu.lanes.races.clock import ITEM_BITS
from simgpu.lanes.races.happens_before import HappensBefore
from simgpu.lanes.sites import RELAXED, AccessKind, AccessSite, AtomicOp, MemoryScope, Ordering
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import plain

_UNIT = "ordering"
_FENCES = {"local": LOCAL_FENCE, "global": GLOBAL_FENCE}
_ALL = LOCAL_FENCE | GLOBAL_FENCE | IMAGE_FENCE
_WIDEST = {LOCAL_FENCE: MemoryScope.GROUP, GLOBAL_FENCE: MemoryScope.DEVICE}


def may_order(kernel: ir.Function) -> bool:
    """Say whether a kernel calls a built-in that takes a memory order or a scope."""
    names = kernel.effects
    if "sub_group_barrier" in names or any(name.startswith(ir.C11_ATOMICS) for name in names):
        return True
    fences = {"work_group_barrier", "atomic_work_item_fence"}
    return bool(names & fences) and any(name.startswith("atomic_") for name in names - fences)


@dataclass(frozen=True)
class MemoryOrder(Probe):
    """Adds a step for each event of happens-before but the barrier of a group."""

    def on_source(self, kernel: LoweredKernel) -> None:
        flat = list(steps.walk(kernel.body))
        atomics = [step for step in flat if isinstance(step, Access) and step.site.atomic]
        orderings = [step.site.ordering for step in atomics]
        orderings += [step.ordering for step in flat if isinstance(step, steps.Fence) and atomics]
        scopes = frozenset(each.scope for each in orderings)
        if not (any(x.releases for x in orderings) and any(x.may_acquire for x in orderings)):
            scopes = frozenset()
        fences = _spaces_to_follow(kernel, flat, bool(scopes))
        if fences or any(step.site.ordering is not RELAXED for step in atomics):
            kernel.units[_UNIT] = functools.partial(_Events, fences=fences, scopes=scopes)
        if fences:
            steps.replace_steps(kernel.body, functools.partial(_instrumented, bool(scopes)))


def _spaces_to_follow(kernel: LoweredKernel, flat: list[Step], synchronizes: bool) -> int:
    """Return the flags of the spaces in which barriers of whole groups do not tell all."""
    points_to = PointsTo(kernel)
    ordered, narrow, contested = _ALL * synchronizes, 0, 0
    read, updated = set(), set()
    for step in flat:
        if isinstance(step, steps.SubGroupBarrier):
            ordered |= int(step.args[0].value) if isinstance(step.args[0], Lit) else _ALL
        kind = steps.kind_of(step)
        for object in () if kind is None else points_to.of(step.args[0]):
            if not (fence := _FENCES.get(object.space)):
                continue
            if isinstance(step, Access) and step.site.atomic:
                narrow |= fence * (step.site.ordering.scope < _WIDEST[fence])
                updated.add(object)
            elif kind in (AccessKind.WRITE, AccessKind.REWRITE):
                contested |= IMAGE_FENCE if object.read_write else fence
            elif not object.const:
                read.add(object)
    # Two arguments may be one buffer, so any two objects of a space may meet.
    for space in {x.space for x in read} & {x.space for x in updated}:
        contested |= _FENCES[space]
    return ordered & contested | narrow


def _instrumented(synchronizes: bool, step: Step) -> Body | None:
    args = step.args
    if isinstance(step, steps.SubGroupBarrier):
        callee = method(_UNIT, _Events.sub_group_barrier)
    elif synchronizes and isinstance(step, steps.Fence):
        callee = method(_UNIT, _Events.fence, None, step.ordering, step.team)
    elif synchronizes and isinstance(step, Access) and step.site.atomic:
        callee = method(_UNIT, _Events.atomic, step.site)
        args = (*args, *step.targets) if step.site.atomic is AtomicOp.CMPXCHG else args[:1]
    else:
        return None
    return [step, Call(step.at, (), args, Opcode.PROBE, callee)]


class _Events(ProbeUnit):
    """Passes events on to the happens-before of each space that they concern."""

    def __init__(
        self, launch: Launch, machine: Machine, fences: int, scopes: frozenset[MemoryScope]
    ) -> None:
        super().__init__(launch, machine)
        self._orders = machine.races.follow_order(fences, scopes)
        self._segments: weakref.WeakKeyDictionary[Segment, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()

    def sub_group_barrier(self, lanes: Lanes, flags: Value) -> None:
        for order, teams in self._teams(lanes, flags, MemoryScope.SUB_GROUP):
            order.barrier(MemoryScope.SUB_GROUP, teams)

    def fence(self, lanes: Lanes, flags: Value, ordering: Ordering, team: MemoryScope) -> None:
        for order, teams in self._teams(lanes, flags, team):
            order.fence(ordering, team, teams)

    def _teams(
        self, lanes: Lanes, flags: Value, scope: MemoryScope
    ) -> Iterator[tuple[HappensBefore, Indices]]:
        """Yield each space that some lanes name in `flags`, with the teams that those are in."""
        for fence, order in self._orders.items():
            if (among := np.broadcast_to(plain(flags) & fence != 0, lanes.count)).any():
                items = order.numbering.items(lanes)[among]
                yield order, np.unique(items >> order.numbering.shifts[scope])

    def atomic(self, lanes: Lanes, site: AccessSite, pointer: Value, *swap: Value) -> None:
        """Hear of an atomic just made. `swap` has the expected, desired and old values of one."""
        cells, spaces = np.full(lanes.count, -1), np.zeros(lanes.count, np.int64)
        turns, writes = self.machine.order.of_lanes(lanes), np.full(lanes.count, site.writes)
        held = np.zeros(lanes.count, site.dtype)
        for at, theirs, (region, first, spread) in self.machine.memory.peek(
            lanes, site, pointer, 0
        ):
            part, elements = slice(None) if at is None else at, indices(theirs, first, spread)
            segment = region.segment
            if segment not in self._segments:
                self._segments[segment] = next(self._numbers)
            cells[part] = elements * site.size + (self._segments[segment] << TAG_SHIFT)
            spaces[part] = _FENCES.get(region.object.space, 0)
            held[part] = segment.views[site.dtype][elements]
        if swap:
            expected, desired, old = map(plain, swap)
            writes &= old == expected
            # Those that saw the old value came before the winner, and the others after it.
            turns = turns | np.where(writes & (old != desired), 1, 2 * (old == held)) << ITEM_BITS
        ordering, reads = site.ordering, site.atomic is not AtomicOp.STORE
        for fence, order in self._orders.items():
            both = ordering.sequential and fence != IMAGE_FENCE
            direct = (spaces == fence) | (both & (spaces != 0))
            # In another space, an atomic still carries what a fence releases in this one.
            carrier = Ordering(scope=ordering.scope)
            parts = [(ordering, direct), (carrier, ~direct & (spaces != 0))]
            for how, among in parts:
                at = among.nonzero()[0][turns[among].argsort()]
                order.atomic(how, order.numbering.items(lanes)[at], cells[at], reads, writes[at])
