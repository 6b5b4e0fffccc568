"""Finding the counters of a loop, and the tests from which its number of turns can be guessed.

Nothing here has to be a proof: a run verifies every counter and every test in every turn.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.ops import INDEX, binary, split_address, truth_in
from simgpu.lanes.codegen.shortcuts.turn import Turn, is_plain
from simgpu.lanes.codegen.steps import (
    BOOL,
    COMPARISONS,
    Access,
    Choose,
    Exit,
    Expr,
    If,
    Lit,
    Op,
    Opcode,
    Reg,
    Set,
    Step,
    method,
    number,
)
from simgpu.lanes.shortcuts.turn_memory import TurnMemory
from simgpu.lanes.sites import AccessKind

_LARGEST_FORM = 60
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class Test(NamedTuple):
    """The loop goes on while this holds. Its sides are in terms of the values at a turn's start."""

    symbol: str
    left: Expr
    right: Expr


def substituted(expr: Expr, forms: dict[Reg, Expr]) -> Expr:
    return steps.rewritten(expr, lambda x: forms.get(x, x) if isinstance(x, Reg) else x)


class Counters:
    """Follows the steps that every turn runs, and writes each register in terms of the inputs."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.forms: dict[Reg, Expr] = {reg: reg for reg in turn.inputs}
        """At the end of a turn, the registers have these values. Others are not known."""
        tests: list[Test] = []
        for step in turn.body:
            if (stays := self._stays_if(step)) is not None:
                tests += _conjuncts(self._form(step.args[0]), stays)
            self._follow(step)
        self.next = {reg: self.forms[reg] for reg in turn.changed if self._counts(reg)}
        """This has each counter, with its value after a turn."""
        self.tests = [
            test
            for test in tests
            if (regs := set(steps.registers(test[1:])) - turn.invariant)
            and regs <= self.next.keys()
        ]

    def is_invariant(self, expr: Expr) -> bool:
        return self._turn.invariant.issuperset(steps.registers([expr]))

    def _stays_if(self, step: Step) -> bool | None:
        """Return the value of a branch's condition that keeps a lane in the loop, if one does."""
        if isinstance(step, If):
            for side, sense in ((step.first, step.sense), (step.second, not step.sense)):
                if side and isinstance(last := side[-1], Exit) and last.scope is self._turn.outside:
                    return not sense
        return None

    def _form(self, expr: Expr) -> Expr | None:
        if not self.forms.keys() >= set(steps.registers([expr])):
            return None
        form = substituted(expr, self.forms)
        return form if len(list(steps.nodes([form]))) <= _LARGEST_FORM else None

    def _follow(self, step: Step) -> None:
        form = None
        if isinstance(step, Set):
            form = self._form(step.args[0])
        elif isinstance(step, Choose) and len(step.targets) == 1:
            form = self._both(*step.args)
        elif isinstance(step, Access) and step.site.kind is AccessKind.READ:
            form = self._peeked(step)
        # What a side that leaves the loop sets does not reach the next step.
        inner = [body for body in steps.bodies(step) if not self._leaves(body)]
        for each in (step, *(x for body in inner for x in steps.walk(body))):
            for reg in each.targets:
                self.forms.pop(reg, None)
        if form is not None:
            self.forms[step.targets[0]] = form

    def _leaves(self, body: steps.Body) -> bool:
        exits = [step.scope for step in steps.walk(body) if isinstance(step, Exit)]
        return bool(body) and isinstance(body[-1], Exit) and set(exits) == {self._turn.outside}

    def _both(self, condition: Expr, first: Expr, second: Expr) -> Expr | None:
        """Return what is known of `a && b`. Without one side, the guess is only too high."""
        if not (isinstance(second, Lit) and second.dtype == BOOL and not second.value):
            return None
        known = [form for form in map(self._form, (condition, first)) if form is not None]
        return binary("&", known[0], known[1]) if known[1:] else next(iter(known), None)

    def _peeked(self, step: Access) -> Expr | None:
        """Return the load of a value that may be a bound, as `starts[row + 1]` is."""
        address = self._form(step.args[0])
        if address is None or len(step.targets) != 1 or not self.is_invariant(address):
            return None
        pointer, index, scale, shift = split_address(address)
        site = dataclasses.replace(step.site, scale=scale, shift=shift)
        args = (pointer, index or number(INDEX, 0))
        return Op(site.dtype, Opcode.SHORTCUT, args, method("memory", TurnMemory.peek, site))

    def _counts(self, reg: Reg) -> bool:
        """Say whether a turn adds to a register what does not change."""
        form = self.forms.get(reg)
        while isinstance(form, Op) and form.dtype.kind in "iu":
            moving = [arg for arg in form.args if not self.is_invariant(arg)]
            first = form.opcode in (Opcode.SUBTRACT, Opcode.CAST, Opcode.OFFSET)
            if len(moving) != 1 or not (
                form.opcode is Opcode.ADD or (first and moving[0] is form.args[0])
            ):
                return False
            form = moving[0]
        return form is reg and reg.dtype.kind in "iu"


def _conjuncts(condition: Expr | None, holds: bool) -> list[Test]:
    """Return comparisons of integers that are all true if `condition` has the value `holds`."""
    if not isinstance(condition, Op):
        return []
    first = condition.args[0] if condition.args else condition
    if condition.opcode is Opcode.RETAINT:
        return _conjuncts(first, holds)
    if condition.opcode is (Opcode.AND if holds else Opcode.OR) and condition.dtype == BOOL:
        return [test for side in condition.args for test in _conjuncts(side, holds)]
    if condition.opcode is Opcode.XOR and condition.dtype == BOOL:
        return _conjuncts(first, not holds) if isinstance(condition.args[1], Lit) else []
    if is_plain(condition, Opcode.NOT_EQUAL) and (truth := truth_in(first)):
        return _conjuncts(truth, holds)
    if condition.opcode not in COMPARISONS or first.dtype.kind not in "iu":
        return []
    symbol = COMPARISONS[condition.opcode].symbol
    symbol = symbol if holds else _OPPOSITE[symbol]
    return [] if symbol == "==" else [Test(symbol, *condition.args)]
