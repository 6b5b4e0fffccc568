"""Computing both sides of a small branch in all lanes, which is cheaper than parting them."""

from __future__ import annotations

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.steps import (
    BOOL,
    Body,
    Callee,
    Choose,
    Expr,
    If,
    Op,
    Opcode,
    Reg,
    Set,
    Step,
)
from simgpu.lanes.flow.divergence import where_reached

_MAX_COST = 10
_CHOICE_COST = 2


def _is_small(step: If) -> bool:
    inside = step.first + step.second
    if not all(isinstance(each, Set | Choose) for each in inside):
        return False
    choices = sum(len(each.targets) for each in inside if isinstance(each, Choose))
    cost = sum(steps.cost_of(each.args) for each in inside) + choices * _CHOICE_COST
    return cost <= _MAX_COST


def _speculate(body: Body, condition: Reg, sense: bool, out: Body) -> dict[Expr, Reg]:
    """Add the steps of one side with new targets, and return the new target for each old one."""
    renamed: dict[Expr, Reg] = {}
    for step in body:
        step.args = tuple(steps.rewritten(arg, lambda x: renamed.get(x, x)) for arg in step.args)
        if isinstance(step, Choose):
            callee = Callee(where_reached, extra=(sense,))
            gate = Op(BOOL, Opcode.RETAINT, (step.args[0], condition), callee)
            step.args = (gate, *step.args[1:])
        fresh = tuple(Reg(reg.dtype) for reg in step.targets)
        renamed.update(zip(step.targets, fresh, strict=True))
        step.targets = fresh
        out.append(step)
    return renamed


def _converted(step: Step) -> Body | None:
    if not isinstance(step, If) or not _is_small(step):
        return None
    outside = set(step.changed)
    condition = Reg(BOOL)
    out: Body = [Set(step.at, (condition,), step.args)]
    sides = [
        _speculate(step.first, condition, step.sense, out),
        _speculate(step.second, condition, not step.sense, out),
    ]
    targets = tuple(reg for reg in sides[0] | sides[1] if isinstance(reg, Reg) and reg in outside)
    values = [side.get(reg, reg) for side in sides[:: 1 if step.sense else -1] for reg in targets]
    return [*out, Choose(step.at, targets, (condition, *values), step.site)]


def convert_ifs(body: Body) -> bool:
    """Turn each small branch into a `Choose`, and return whether there was one."""
    Liveness(body)
    return steps.replace_steps(body, _converted)
