"""What the watch on a loop needs to know about it."""

from __future__ import annotations

import graphlib
from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.points_to import STORES, PointsTo, Regions, is_swap
from simgpu.lanes.codegen.steps import (
    Body,
    Call,
    If,
    Lit,
    Loop,
    Reg,
    Step,
    Touch,
    kind_of,
    registers,
)
from simgpu.lanes.flow.watchdog import LoopFacts
from simgpu.lanes.races.history import AccessKind

# What a turn takes in one work-item, in tenths of the weight of the lightest loop.
_TURN_COST, _BARRIER_COST = 10, 1200
_ACCESS_COSTS: dict[AccessKind | None, int] = {
    **dict.fromkeys(AccessKind, 25),
    AccessKind.ATOMIC: 150,
}
# However heavy a loop is, the default budget leaves it 524,288 turns, or 65,536 with a barrier.
_MAX_WEIGHT, _MAX_BARRIER_WEIGHT = 32, 256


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
        if kind_of(step) is not None and not memory:
            memory = True
            pending += [each for each in inside if kind_of(each) in STORES]
        for reg in set(registers(step.args)) - regs:
            regs.add(reg)
            pending += setters[reg]
    return regs, memory


def _gathers(inside: list[Step]) -> bool:
    return any(isinstance(step, Call) and step.convergent for step in inside)


def _own_steps(loop: Loop) -> list[Step]:
    """Return the steps of a loop that are in no inner loop."""
    inside = list(steps.walk(loop.body))
    nested = {step for each in inside if isinstance(each, Loop) for step in steps.walk(each.body)}
    return [step for step in inside if step not in nested]


def _cost(step: Step) -> int:
    cost = sum(map(steps.cost_of, step.args)) + 1
    return cost + _ACCESS_COSTS.get(kind_of(step), 0) + _BARRIER_COST * _gathers([step])


def facts_about(loop: Loop) -> LoopFacts:
    inside, own = list(steps.walk(loop.body)), _own_steps(loop)
    regs, reads_memory = _deciding(inside)
    heaviest = _MAX_BARRIER_WEIGHT if _gathers(own) else _MAX_WEIGHT
    return LoopFacts(
        loop.site,
        tuple(position for position, reg in enumerate(loop.carried) if reg in regs),
        reads_memory,
        has_barrier=_gathers(inside),
        has_atomic=any(isinstance(step, Touch) and step.operation for step in inside),
        retries=any(map(is_swap, own)),
        weight=min((_TURN_COST + sum(map(_cost, own))) // 10, heaviest),
    )


def _only_reads(step: Step) -> bool:
    """Say whether a step is an idiom for an atomic load, which OpenCL 1.2 lacks."""
    if not isinstance(step, Touch) or not step.operation:
        return False
    values = [arg.value if isinstance(arg, Lit) else arg for arg in step.args[1:]]
    if step.operation == "cmpxchg":
        return bool(values[0] == values[1])
    return step.operation in ("add", "or", "xor", "max") and values == [0]


def _polls(loop: Loop) -> list[Touch]:
    """Return the atomic loads of a loop that can end only if someone changes what they read."""
    inside = list(steps.walk(loop.body))
    polls = [step for step in inside if isinstance(step, Touch) and _only_reads(step)]
    if not polls or _gathers(inside):
        return []
    if any(kind_of(step) in STORES and step not in polls for step in inside):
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


def find_polls(body: Body, points_to: PointsTo, flagged: Regions = frozenset()) -> None:
    """Mark the atomic loads by which a work-item waits for others.

    It is not waiting if it has surely set a flag in that region itself; a count is another matter.
    """
    for step in body:
        if isinstance(step, Touch) and step.operation not in ("", "add") and not _only_reads(step):
            flagged |= points_to.of(step.args[0])
        for poll in _polls(step) if isinstance(step, Loop) else ():
            if not points_to.of(poll.args[0]) & flagged:
                poll.kind = AccessKind.SEED
        for inner in steps.bodies(step):
            find_polls(inner, points_to, flagged)
