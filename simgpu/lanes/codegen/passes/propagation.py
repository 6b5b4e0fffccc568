"""Using a constant or the original in place of a copy, and folding constants."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Summaries
from simgpu.lanes.codegen.steps import BOOL, Body, Expr, Lit, Op, Reg, Step, Touch
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.memory.segments import REGION_SHIFT
from simgpu.lanes.races.history import AccessKind

_OPERATORS: dict[tuple[str, int], Any] = {
    ("-", 1): operator.neg,
    ("~", 1): operator.invert,
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): operator.truediv,
    ("&", 2): operator.and_,
    ("|", 2): operator.or_,
    ("^", 2): operator.xor,
    ("<<", 2): operator.lshift,
    (">>", 2): operator.rshift,
    ("==", 2): operator.eq,
    ("!=", 2): operator.ne,
    ("<", 2): operator.lt,
    ("<=", 2): operator.le,
    (">", 2): operator.gt,
    (">=", 2): operator.ge,
}


def _folded(op: Op) -> Expr:
    first = op.args[0] if op.args else None
    constants = [arg.value for arg in op.args if isinstance(arg, Lit)]
    # A comparison that became an int, only to be tested.
    tested = op.name == "!=" and len(constants) == 1 and constants[0] == 0
    if tested and isinstance(first, Op) and first.name.startswith("bool_to_"):
        return first.args[0]
    if op.takes_lanes or len(constants) < len(op.args):
        return op
    function = op.function or _OPERATORS[op.name, len(op.args)]
    with np.errstate(all="ignore"):
        value = function(*constants, *op.extra)
    homes = [arg.home for arg in op.args if isinstance(arg, Lit) and arg.home]
    if not isinstance(value, np.generic):  # it is suspect, which only a run can report
        return op
    if not homes or op.dtype == BOOL:
        return Lit(op.dtype, value)
    if op.function is operators.offset and int(value) >> REGION_SHIFT == homes[0].number:
        return Lit(op.dtype, value, homes[0])
    return op


def _constant_load(step: Touch) -> list[Step] | None:
    address = step.args[0]
    if not isinstance(address, Lit) or address.home is None or address.home.data is None:
        return None
    data, at = address.home.data, address.offset
    if not step.is_sound(at, len(data)):
        return None
    values = np.frombuffer(data, step.dtype, step.count, at)
    return [
        steps.Set(step.pos, (reg,), (Lit(step.dtype, value),))
        for reg, value in zip(step.targets, values, strict=True)
    ]


class _Propagation:
    """A register has a version, which goes up whenever its value may have changed."""

    def __init__(self) -> None:
        self.summaries = Summaries()
        self.versions: dict[Expr, int] = defaultdict(int)
        self.copies: dict[Expr, tuple[int, Expr, int]] = {}
        """A register's version, what it was then a copy of, and the version of that."""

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
            loads = isinstance(step, Touch) and step.kind is AccessKind.READ
            for each in (loads and _constant_load(step)) or [step]:  # type: ignore[arg-type]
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
