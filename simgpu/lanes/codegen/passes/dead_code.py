"""Removing computations that nothing uses. A load stays, since it may be a finding."""

from __future__ import annotations

from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.steps import Body, Opcode, Reg, Step


def remove_dead(body: Body) -> None:
    setters: dict[Reg, list[Step]] = defaultdict(list)
    pending = []
    for step in steps.walk(body):
        if isinstance(step, steps.Set) or steps.is_call(step, Opcode.BUILTIN):
            for reg in step.targets:
                setters[reg].append(step)
        else:
            pending.append(step)
    needed = set(pending)
    while pending:
        for reg in steps.registers(pending.pop().args):
            found = setters.pop(reg, [])
            needed.update(found)
            pending += found
    steps.replace_steps(body, lambda step: None if step in needed else [])
