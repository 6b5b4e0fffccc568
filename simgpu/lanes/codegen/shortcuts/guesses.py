"""Finding how to guess a variable that one turn hands to the next, and that is no reduction.

Nothing here has to be a proof: a run verifies each guess, and only a chain would waste its time.
"""

from __future__ import annotations

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.shortcuts.reductions import link_in, sources_of
from simgpu.lanes.codegen.shortcuts.turn import Turn
from simgpu.lanes.codegen.steps import BOOL, Expr, Reg
from simgpu.lanes.shortcuts.plans import Combine, Guess


def guess_for(turn: Turn, reg: Reg) -> Guess | None:
    """Return how the values of a variable follow from a trial run, unless it is a true chain."""
    flows = [(step, *each) for step in steps.walk(turn.body) for each in sources_of(step)]
    edges = [(x, target) for _, target, exprs in flows for x in steps.registers(exprs)]
    cycle = _reached(reg, edges) & _reached(reg, [(b, a) for a, b in edges])
    if not cycle:
        return Guess.PREVIOUS if any(reg in step.targets for step in turn.body) else Guess.LATEST
    if len(cycle.intersection(turn.inputs)) > 1:
        return None
    combines: set[Combine | None] = set()
    for step, target, exprs in flows:
        if target in cycle:
            if not isinstance(step, steps.Set | steps.Choose):
                return None
            for expr in exprs:
                combines |= _combines(expr, cycle)
    if combines == {Combine.ADD} and reg.dtype.kind in "iu":
        return Guess.COUNT
    return Guess.LATEST if combines <= {Combine.AND, Combine.OR} else None


def _reached(start: Reg, edges: list[tuple[Reg, Reg]]) -> set[Reg]:
    """Return the registers to which one edge or more lead."""
    found: set[Reg] = set()
    while more := {b for a, b in edges if a is start or a in found} - found:
        found |= more
    return found


def _combines(expr: Expr, cycle: set[Reg]) -> set[Combine | None]:
    """Return the operations that an expression applies to the cycle. None stands for any other."""
    if isinstance(expr, Reg) or cycle.isdisjoint(steps.registers([expr])):
        return set()
    if BOOL in (expr.dtype, *(node.dtype for node in getattr(expr, "args", ()))):
        return {Combine.AND}  # a flag
    if isinstance(expr, steps.Op) and expr.opcode is steps.Opcode.OFFSET:
        moves = cycle.isdisjoint(steps.registers(expr.args[1:]))
        return {Combine.ADD, *_combines(expr.args[0], cycle)} if moves else {None}
    link = link_in(expr, cycle)
    return {None} if link is None else {link.combine, *_combines(link.rest, cycle)}
