"""What the watch on a loop needs to know about it."""

from __future__ import annotations

import graphlib
from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.reach import STORES, is_swap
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
from simgpu.lanes.runtime.progress import LoopFacts
from simgpu.lanes.runtime.races import Kind

# What a turn takes in one work-item, in tenths of the weight of the lightest loop.
_TURN_COST, _ACCESS_COST, _BARRIER_COST = 10, 70, 1200
# However heavy a loop is, the default budget leaves it 262,144 turns, or 65,536 with a barrier.
_MAX_WEIGHT, _MAX_BARRIER_WEIGHT = 64, 256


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
    return any(isinstance(step, Call) and step.gathers for step in inside)


def _own_steps(loop: Loop) -> list[Step]:
    """Return the steps of a loop that are in no inner loop."""
    inside = list(steps.walk(loop.body))
    nested = {step for each in inside if isinstance(each, Loop) for step in steps.walk(each.body)}
    return [step for step in inside if step not in nested]


def _cost(step: Step) -> int:
    cost = sum(map(steps.cost_of, step.args)) + 1
    return cost + _ACCESS_COST * (kind_of(step) is not None) + _BARRIER_COST * _gathers([step])


def facts_about(loop: Loop) -> LoopFacts:
    inside, own = list(steps.walk(loop.body)), _own_steps(loop)
    regs, reads_memory = _deciding(inside)
    heaviest = _MAX_BARRIER_WEIGHT if _gathers(own) else _MAX_WEIGHT
    return LoopFacts(
        loop.spot,
        tuple(position for position, reg in enumerate(loop.carried) if reg in regs),
        reads_memory,
        has_barrier=_gathers(inside),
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


def find_polls(body: Body) -> None:
    """Mark the atomic loads of loops that can end only if someone else changes what they read."""
    for loop in steps.walk(body):
        inside = list(steps.walk(loop.body)) if isinstance(loop, Loop) else []
        polls = [step for step in inside if isinstance(step, Touch) and _only_reads(step)]
        stores = any(kind_of(step) in STORES and step not in polls for step in inside)
        if not polls or stores or _gathers(inside):
            continue
        regs, _ = _deciding(inside)
        sources = graphlib.TopologicalSorter[Reg]()
        for step in inside:
            for reg in regs.intersection(step.targets):
                sources.add(reg, *registers(step.args))
        try:
            sources.prepare()
        except graphlib.CycleError:  # a counter can end the loop too
            continue
        for poll in polls:
            if poll.targets[0] in regs:
                poll.kind = Kind.SEED
