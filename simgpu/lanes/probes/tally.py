"""Counting the work-items that run each step, with as few calls as will do.

Steps in a row are run by the same lanes, and so share a *slot*. The sides of a branch get their
counts from its condition, so no call is put inside, and a small branch can still be if-converted.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simgpu.clc import ir
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.marks import Tested
from simgpu.lanes.codegen.steps import Body, Call, Expr, Op, Opcode, Reg, Set, Step, method
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.launch import Launch
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import plain


def name_conditions(body: Body) -> None:
    """Put the value of each `Tested` in a register, so that a probe need not compute it again.

    This must come before any probe rewrites expressions, since it knows them by their identity.
    """
    for inner in [body, *(inner for step in steps.walk(body) for inner in steps.bodies(step))]:
        result: Body = []
        for position, step in enumerate(inner):
            if isinstance(step, Tested) and isinstance(step.value, Op):
                reg = Reg(step.value.dtype)
                result.append(Set(step.at, (reg,), (step.value,)))
                user = next(each for each in inner[position:] if not isinstance(each, steps.Marker))
                user.args = tuple(_replaced(arg, step.value, reg) for arg in user.args)
                step.value = reg
            result.append(step)
        inner[:] = result


def _replaced(expr: Expr, old: Expr, new: Expr) -> Expr:
    if expr is old:
        return new
    if isinstance(expr, Op):
        return expr.with_args(tuple(_replaced(arg, old, new) for arg in expr.args))
    return expr


class Slot:
    """One count of work-items."""

    def __init__(self) -> None:
        self.meanings: list[Any] = []
        """The probe puts here what the count stands for."""

    def __str__(self) -> str:
        return "slot"


class TallyUnit(ProbeUnit):
    def __init__(self, launch: Launch, machine: Machine) -> None:
        super().__init__(launch, machine)
        self._counts: collections.defaultdict[Slot, int] = collections.defaultdict(int)

    def counted(self) -> list[tuple[Any, int]]:
        """Return each meaning of each slot that some work-item has reached, with the count."""
        return [(each, n) for slot, n in self._counts.items() if n for each in slot.meanings]

    def passed(self, lanes: Lanes, slot: Slot) -> None:
        self._counts[slot] += lanes.count

    def parted(self, lanes: Lanes, condition: Value, true: Slot, false: Slot) -> None:
        condition = plain(condition)
        if not condition.ndim:
            self._counts[true if condition else false] += lanes.count
            return
        passing = int(np.count_nonzero(condition))
        self._counts[true] += passing
        self._counts[false] += lanes.count - passing

    def switched(self, lanes: Lanes, entry: Value, *cases: Slot) -> None:
        counts = np.bincount(np.broadcast_to(plain(entry), lanes.count)).tolist()
        for case, count in zip(cases, counts, strict=False):
            self._counts[case] += count


class Tally:
    """Adds calls of a `TallyUnit` to a body, so that each step that is `wanted` has its slots.

    A `Tested` has one for its value being true and one for false, or one for each way into a
    `switch`. Any other step has one.
    """

    def __init__(self, body: Body, unit: str, wanted: Callable[[Step], bool]) -> None:
        self.slots: dict[Step, Sequence[Slot]] = {}
        self._unit, self._wanted = unit, wanted
        self._visit(body, None)

    def _call(
        self, out: Body, step: Step, how: Callable[..., None], ways: int, *args: Expr
    ) -> Sequence[Slot]:
        slots = [Slot() for _ in range(ways)]
        out.append(Call(step.at, (), args, Opcode.PROBE, method(self._unit, how, None, *slots)))
        return slots

    def _visit(self, body: Body, slot: Slot | None) -> None:
        """`slot` counts the lanes that enter the body, if any does."""
        out: Body = []
        tested: Tested | None = None
        for step in body:
            wanted = self._wanted(step)
            if wanted and isinstance(step, Tested):
                how = TallyUnit.switched if isinstance(step.test, ir.Switch) else TallyUnit.parted
                self.slots[step] = self._call(out, step, how, ways_of(step.test), step.value)
            elif wanted:
                slot = slot or self._call(out, step, TallyUnit.passed, 1)[0]
                self.slots[step] = [slot]
            inside = [each for inner in steps.bodies(step) for each in steps.walk(inner)]
            if any(map(self._wanted, inside)):
                if isinstance(step, steps.If):
                    sides = self._split(out, step, tested)
                    self._visit(step.first, sides[not step.sense])
                    self._visit(step.second, sides[step.sense])
                else:
                    (inner,) = steps.bodies(step)
                    self._visit(inner, None if isinstance(step, steps.Loop) else slot)
            if any(map(_may_keep_lanes, (step, *inside))):
                slot = None
            tested = step if isinstance(step, Tested) and wanted else None
            out.append(step)
        body[:] = out

    def _split(self, out: Body, branch: steps.If, tested: Tested | None) -> Sequence[Slot]:
        """Return the slots of the lanes in which a branch's condition holds, and of the others."""
        (condition,) = branch.args
        if tested is not None and tested.value is condition:
            return self.slots[tested]
        if isinstance(condition, Op):
            reg = Reg(condition.dtype)
            out.append(Set(branch.at, (reg,), branch.args))
            branch.args = (reg,)
        return self._call(out, branch, TallyUnit.parted, 2, *branch.args)


def ways_of(test: ir.Tested | ir.Switch) -> int:
    return len(test.cases) + 1 if isinstance(test, ir.Switch) else 2


def _may_keep_lanes(step: Step) -> bool:
    """Say whether lanes may leave by a step, or be stopped in it."""
    return isinstance(step, steps.Exit | steps.Loop) or steps.is_call(step, Opcode.CALL)
