"""What the watch on a loop needs to know about it."""

from __future__ import annotations

from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.reach import STORES, is_swap
from simgpu.lanes.codegen.steps import Call, If, Loop, Reg, Step, kind_of, registers
from simgpu.lanes.runtime.progress import LoopFacts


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


def facts_about(loop: Loop) -> LoopFacts:
    inside = list(steps.walk(loop.body))
    regs, reads_memory = _deciding(inside)
    inner = [step for step in inside if isinstance(step, Loop)]
    nested = {step for each in inner for step in steps.walk(each.body) if is_swap(step)}
    return LoopFacts(
        loop.spot,
        tuple(position for position, reg in enumerate(loop.carried) if reg in regs),
        reads_memory,
        has_barrier=any(isinstance(step, Call) and step.gathers for step in inside),
        retries=any(is_swap(step) and step not in nested for step in inside),
    )
