"""Removing computations that nothing uses. A load stays, since it may be a finding."""

from __future__ import annotations

from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.steps import Body, Reg, Step


def remove_dead(body: Body) -> None:
    setters: dict[Reg, list[Step]] = defaultdict(list)
    pending = []
    for step in steps.walk(body):
        if isinstance(step, steps.Set) or (isinstance(step, steps.Call) and step.pure):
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
    for inner in steps.all_bodies(body):
        inner[:] = [step for step in inner if step in needed]
