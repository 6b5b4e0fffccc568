"""Using a constant or the original in place of a copy, and folding constants."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Summaries
from simgpu.lanes.codegen.ops import truth_in
from simgpu.lanes.codegen.steps import BOOL, Access, Body, Expr, Lit, Op, Opcode, Reg, Step
from simgpu.lanes.sites import AccessKind


def _folded(op: Op) -> Expr:
    constants = [arg for arg in op.args if isinstance(arg, Lit)]
    # A comparison may have become an int only to be tested.
    if op.opcode is Opcode.NOT_EQUAL and (truth := truth_in(op.args[0])) and constants:
        return truth if constants[0].value == 0 else op
    if op.opcode is Opcode.CANONICAL and constants:
        return constants[0]
    if (op.callee and op.callee.takes_lanes) or len(constants) < len(op.args):
        return op
    function, extra = steps.function_of(op), op.callee.extra if op.callee else ()
    with np.errstate(all="ignore"):
        value = function(*(constant.value for constant in constants), *extra)
    if not isinstance(value, np.generic):  # it is tainted, which only a run can report
        return op
    if op.opcode is Opcode.OFFSET:
        return Lit(op.dtype, value, constants[0].object)
    is_address = any(constant.object for constant in constants)
    return op if is_address and op.dtype != BOOL else Lit(op.dtype, value)


def _constant_load(step: Step) -> Body | None:
    if not isinstance(step, Access) or step.site.kind is not AccessKind.READ:
        return None
    address, site = step.args[0], step.site
    if not isinstance(address, Lit) or address.object is None or address.object.data is None:
        return None
    data, at = address.object.data, address.offset
    if not site.fits(at, len(data)):
        return None
    values = np.frombuffer(data, site.dtype, site.count, at)
    return [
        steps.Set(step.at, (reg,), (Lit(site.dtype, value),))
        for reg, value in zip(step.targets, values, strict=True)
    ]


class _Propagation:
    """A register has a version, which goes up whenever its value may have changed."""

    def __init__(self) -> None:
        self.summaries = Summaries()
        self.versions: dict[Expr, int] = defaultdict(int)
        self.copies: dict[Expr, tuple[int, Expr, int]] = {}
        """This has a register's version, what it was then a copy of, and the version of that."""

    def change(self, regs: Iterable[Reg]) -> None:
        for reg in regs:
            self.versions[reg] += 1

    def simplified(self, expr: Expr) -> Expr:
        if isinstance(expr, Op):
            return _folded(expr)
        if copy := self.copies.get(expr):
            version, original, then = copy
            if version == self.versions[expr] and then == self.versions[original]:
                return original
        return expr

    def visit(self, body: Body) -> None:
        result: Body = []
        for step in body:
            step.args = tuple(steps.rewritten(arg, self.simplified) for arg in step.args)
            for each in _constant_load(step) or [step]:
                self.note(each)
                result.append(each)
        body[:] = result

    def note(self, step: Step) -> None:
        self.change(step.targets)
        if isinstance(step, steps.Set) and isinstance(original := step.args[0], Reg | Lit):
            (reg,) = step.targets
            if original is not reg:
                self.copies[reg] = (self.versions[reg], original, self.versions[original])
        for inner in steps.bodies(step):
            assigned = self.summaries.of_body(inner).assigned
            if isinstance(step, steps.Loop):
                self.change(assigned)
            self.visit(inner)
            self.change(assigned)


def propagate(body: Body) -> None:
    _Propagation().visit(body)
