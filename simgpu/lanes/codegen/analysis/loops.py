"""What the watchdog needs to know about a loop."""

from __future__ import annotations

import dataclasses
import graphlib
from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.definitions import Definitions
from simgpu.lanes.codegen.analysis.points_to import NONE, Objects, PointsTo
from simgpu.lanes.codegen.analysis.seeds import is_swap
from simgpu.lanes.codegen.ops import truth_in
from simgpu.lanes.codegen.steps import (
    BOOL,
    COMPARISONS,
    STORES,
    Access,
    Body,
    If,
    Lit,
    Loop,
    Op,
    Opcode,
    Reg,
    Step,
    kind_of,
    registers,
)
from simgpu.lanes.sites import AccessKind, AtomicOp, Effects, LoopSite

# These say what a turn takes in one work-item, in tenths of the weight of the lightest loop.
_TURN_COST, _CALL_COST, _BARRIER_COST = 10, 300, 1200
_ACCESS_COSTS: dict[AccessKind | None, int] = dict.fromkeys(AccessKind, 25)
_ACCESS_COSTS[AccessKind.ATOMIC] = 150
# However heavy a loop is, the default budget leaves it 524,288 turns, or 65,536 with a barrier.
_MAX_WEIGHT, _MAX_BARRIER_WEIGHT = 32, 256
_MOST_COMPARISONS = 6


def _is_call(step: Step) -> bool:
    return steps.is_call(step, Opcode.CALL)


def _may_store(step: Step) -> bool:
    return kind_of(step) in STORES or _is_call(step)


def _is_atomic(step: Step) -> bool:
    atomic = isinstance(step, Access) and step.site.atomic is not None
    return atomic or Effects.ATOMIC in steps.effects_of(step)


def _deciding(inside: list[Step]) -> tuple[set[Reg], bool]:
    """Return the registers that the branches depend on, and whether they depend on memory."""
    setters: dict[Reg, list[Step]] = defaultdict(list)
    for step in inside:
        for reg in step.targets:
            setters[reg].append(step)
    pending: list[Step] = [step for step in inside if isinstance(step, If)]
    regs: set[Reg] = set()
    memory = False
    while pending:
        step = pending.pop()
        if (kind_of(step) is not None or _is_call(step)) and not memory:
            memory = True
            pending += filter(_may_store, inside)
        for reg in set(registers(step.args)) - regs:
            regs.add(reg)
            pending += setters[reg]
    return regs, memory


def _is_convergent(inside: list[Step]) -> bool:
    return any(map(steps.is_convergent, inside))


def _own_steps(loop: Loop) -> list[Step]:
    """Return the steps of a loop that are in no inner loop."""
    own, stack = [], loop.body[::-1]
    while stack:
        own.append(step := stack.pop())
        for inner in () if isinstance(step, Loop) else reversed(steps.bodies(step)):
            stack += reversed(inner)
    return own


def _cost(step: Step) -> int:
    cost = steps.cost_of(step.args) + 1 + _ACCESS_COSTS.get(kind_of(step), 0)
    return cost + _CALL_COST * _is_call(step) + _BARRIER_COST * steps.is_convergent(step)


def site_of(loop: Loop) -> LoopSite:
    """Return the record of a loop whose `carried` and `comparisons` are filled in."""
    inside, own = list(steps.walk(loop.body)), _own_steps(loop)
    regs, reads_memory = _deciding(inside)
    heaviest = _MAX_BARRIER_WEIGHT if _is_convergent(own) else _MAX_WEIGHT
    return LoopSite(
        loop.site,
        tuple(position for position, reg in enumerate(loop.carried) if reg in regs),
        tuple(COMPARISONS[comparison.opcode].symbol for comparison in loop.comparisons),
        reads_memory,
        has_barrier=_is_convergent(inside),
        has_atomic=any(map(_is_atomic, inside)),
        has_loop=any(isinstance(step, Loop) or _is_call(step) for step in own),
        retries=any(map(is_swap, own)),
        weight=min((_TURN_COST + sum(map(_cost, own))) // 10, heaviest),
    )


def find_comparisons(loop: Loop, definitions: Definitions) -> None:
    """Fill in the comparisons that may end a loop, and whose operands each turn leaves set."""
    inside = set(steps.walk(loop.body))
    branches = {step: set(steps.walk([step])) for step in _own_steps(loop) if isinstance(step, If)}
    pending: list[Step] = [
        branch
        for branch, within in branches.items()
        if any(isinstance(each, steps.Exit) and each.scope not in inside for each in within)
    ]
    found: list[Op] = []
    for step in pending:
        for node in steps.nodes(step.args):
            if isinstance(node, Op) and node.opcode in COMPARISONS and node.args[0].dtype != BOOL:
                found.append(node)
            elif isinstance(node, Reg) and _is_flag(node, definitions):
                setters = [setter for setter in definitions.setters[node] if setter in inside]
                guards = [x for x, within in branches.items() if not within.isdisjoint(setters)]
                pending += [each for each in (*setters, *guards) if each not in pending]
    always_set = {reg for step in loop.body for reg in step.targets}
    loop.comparisons = [
        comparison
        for comparison in found
        if all(
            x in always_set or definitions.is_set_outside(x, inside)
            for x in registers([comparison])
        )
    ][:_MOST_COMPARISONS]


def _is_flag(reg: Reg, definitions: Definitions) -> bool:
    """Say whether a register only records how some branch went, as `done` does."""
    return reg.dtype == BOOL or all(
        isinstance(step, steps.Choose)
        or (isinstance(step, steps.Set) and (isinstance(x := step.args[0], Lit) or truth_in(x)))
        for step in definitions.setters[reg]
    )


def _only_reads(step: Step) -> bool:
    """Say whether a step is an atomic load, or an idiom for one in OpenCL 1.2."""
    if not isinstance(step, Access) or not step.site.atomic:
        return False
    values = [arg.value if isinstance(arg, Lit) else arg for arg in step.args[1:]]
    if step.site.atomic is AtomicOp.CMPXCHG:
        return bool(values[0] == values[1])
    keeps_with_zero = (AtomicOp.ADD, AtomicOp.OR, AtomicOp.XOR, AtomicOp.MAX)
    return not values or (step.site.atomic in keeps_with_zero and values == [0])


def _polls(loop: Loop) -> list[Access]:
    """Return the atomic loads of a loop that can end only if someone changes what they read."""
    inside = list(steps.walk(loop.body))
    polls = [step for step in inside if isinstance(step, Access) and _only_reads(step)]
    if not polls or _is_convergent(inside):
        return []
    if any(_may_store(step) and step not in polls for step in inside):
        return []
    regs, _ = _deciding(inside)
    sources = graphlib.TopologicalSorter[Reg]()
    for step in inside:
        for reg in regs.intersection(step.targets):
            sources.add(reg, *registers(step.args))
    try:
        sources.prepare()
    except graphlib.CycleError:  # a counter can end the loop too
        return []
    return [poll for poll in polls if poll.targets[0] in regs]


def _sets_flag(step: Step) -> bool:
    atomic = step.site.atomic if isinstance(step, Access) else None
    return atomic not in (None, AtomicOp.ADD) and not _only_reads(step)


def find_polls(body: Body, points_to: PointsTo, flagged: Objects = NONE) -> None:
    """Mark the atomic loads by which a work-item waits for others.

    It is not waiting if it has surely set a flag in that object itself; a count is another matter.
    """
    for step in body:
        if _sets_flag(step):
            flagged |= points_to.of(step.args[0])
        for poll in _polls(step) if isinstance(step, Loop) else ():
            if not points_to.of(poll.args[0]) & flagged:
                poll.site = dataclasses.replace(poll.site, kind=AccessKind.SEED, polls=True)
        for inner in steps.bodies(step):
            find_polls(inner, points_to, flagged)
