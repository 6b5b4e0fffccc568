"""The names in generated code."""

from __future__ import annotations

import keyword
import re
from collections import defaultdict
from typing import Any

from simgpu.lanes.codegen.steps import Body, Loop, Reg, bodies, registers


class Names:
    """Hands out identifiers. Text from the user's source reaches code only through here."""

    def __init__(self, reserved: set[str]) -> None:
        self.namespace: dict[str, Any] = {}
        self._taken = set(reserved)
        self._uses: dict[str, int] = defaultdict(int)
        self._bound: dict[Any, str] = {}

    def fresh(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted, flags=re.ASCII).strip("_")[:40]
        stem = stem if stem.isidentifier() else f"t{stem}"
        name = stem
        while name in self._taken or keyword.iskeyword(name):
            self._uses[stem] += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{self._uses[stem]}"
        self._taken.add(name)
        return name

    def bind(self, wanted: str, value: Any, key: Any = None) -> str:
        """Return a global name for `value`: the same one as before for an equal `key`."""
        key = id(value) if key is None else key
        if key not in self._bound:
            self._bound[key] = self.fresh(wanted)
            self.namespace[self._bound[key]] = value
        return self._bound[key]


def name_registers(body: Body, inputs: list[Reg], names: Names) -> dict[Reg, str]:
    """Name the registers. One that is dead passes its name on, which frees its array."""
    spans = {reg: [0, 0] for reg in inputs}
    clock = 0

    def visit(body: Body) -> None:
        nonlocal clock
        for step in body:
            clock += 2
            start = clock
            for when, regs in ((clock, registers(step.args)), (clock + 1, step.targets)):
                for reg in regs:
                    spans.setdefault(reg, [when, when])[1] = when
            for inner in bodies(step):
                visit(inner)
            if isinstance(step, Loop):
                clock += 2
                for reg in (*step.carried, *registers(step.comparisons)):
                    spans[reg] = [min(spans[reg][0], start), clock]

    visit(body)
    chosen: dict[Reg, str] = {}
    free: dict[str, list[str]] = defaultdict(list)
    events = [(at, ends, reg) for reg, span in spans.items() for ends, at in enumerate(span)]
    for _, ends, reg in sorted(events, key=lambda event: event[:2]):
        if ends:
            free[reg.name].append(chosen[reg])
        else:
            chosen[reg] = free[reg.name].pop() if free[reg.name] else names.fresh(reg.name)
    return chosen
