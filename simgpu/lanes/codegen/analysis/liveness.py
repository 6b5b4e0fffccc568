"""Which registers the lanes must take along where they part, and bring back where they meet."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from simgpu.lanes.codegen.steps import (
    Body,
    Exit,
    Expire,
    If,
    Loop,
    Reg,
    Scope,
    Step,
    bodies,
    registers,
)


class Summary(NamedTuple):
    """What a body or a step does, with all that is inside it."""

    assigned: set[Reg]
    mentioned: set[Reg]
    exits: set[Scope]
    """It may jump to the end of these scopes around it."""


class Summaries:
    """Summaries of constructs, each made once. The steps must not change meanwhile."""

    def __init__(self) -> None:
        self._made: dict[int, Summary] = {}

    def of_body(self, body: Body) -> Summary:
        summary = self._made.get(id(body))
        if summary is None:
            summary = self._made[id(body)] = Summary(set(), set(), set())
            for step in body:
                self._add(summary, step)
        return summary

    def of(self, step: Step) -> Summary:
        summary = Summary(set(), set(), set())
        self._add(summary, step)
        return summary

    def _add(self, summary: Summary, step: Step) -> None:
        summary.assigned.update(step.targets)
        summary.mentioned.update(step.targets, registers(step.args))
        if isinstance(step, Exit):
            summary.exits.add(step.scope)
        for inner in map(self.of_body, bodies(step)):
            summary.assigned.update(inner.assigned)
            summary.mentioned.update(inner.mentioned)
            summary.exits.update(scope for scope in inner.exits if scope is not step)


class Liveness:
    """Fills in `changed`, `kept`, `needs` and `carried`.

    A construct that no lane jumps out of ends with the lanes it began with. So it leaves alone
    the registers that it does not mention, however many are live around it.
    """

    def __init__(self, body: Body) -> None:
        self.summaries = Summaries()
        self._order: dict[Reg, int] = {}
        self._number(body)
        self.at_entry = self._sorted(self._before(body, set(), final=True))

    def _number(self, body: Body) -> None:
        for step in body:
            for reg in (*registers(step.args), *step.targets):
                self._order.setdefault(reg, len(self._order))
            for inner in bodies(step):
                self._number(inner)

    def _sorted(self, regs: Iterable[Reg]) -> list[Reg]:
        return sorted(regs, key=self._order.__getitem__)

    def _before(self, body: Body, after: set[Reg], final: bool) -> set[Reg]:
        """Return what is live before `body`. Until `final`, `after` lacks what loops carry."""
        live = set(after)
        for step in reversed(body):
            if isinstance(step, Exit):
                live = set(step.scope.changed)
            elif isinstance(step, Loop):
                sampled = set(registers(step.comparisons))
                live = self._before(step.body, sampled, final=False)
                if final:
                    step.carried = self._sorted(live)
                    self._before(step.body, live | sampled, final)
            elif isinstance(step, Expire):
                step.live = self._sorted(live)
            elif isinstance(step, If | Scope):
                live = self._before_join(step, live, final)
            live.difference_update(step.targets)
            live.update(registers(step.args))
        return live

    def _before_join(self, step: If | Scope, after: set[Reg], final: bool) -> set[Reg]:
        assigned, mentioned, exits = self.summaries.of(step)
        changed = after & assigned
        step.changed = self._sorted(changed)
        step.kept = self._sorted((after if exits else after & mentioned) - changed)
        if isinstance(step, Scope):
            inside = self._before(step.body, changed, final)
            return inside | after - changed

        needs = []
        for body in (step.first, step.second):
            own = self.summaries.of_body(body).mentioned
            needs.append(self._before(body, after if exits else changed | after & own, final))
        step.needs = (self._sorted(needs[0]), self._sorted(needs[1]))
        return needs[0] | needs[1] | after - changed
