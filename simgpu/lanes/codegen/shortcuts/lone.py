"""The plan by which a lane on its own runs a loop: its steps as plain Python."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.ops import split_address
from simgpu.lanes.codegen.shortcuts.scalars import Scalars
from simgpu.lanes.codegen.shortcuts.turn import Turn
from simgpu.lanes.codegen.steps import Access, Body, Exit, Expr, If, Loop, Opcode, Scope, Step
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.shortcuts.lone import FAULTS, Ending
from simgpu.lanes.shortcuts.plans import LonePlan
from simgpu.lanes.sites import AccessKind, AccessSite, AtomicOp

# Python allows a function 20 nested loops and 100 levels of indentation.
_MOST_LOOPS, _DEEPEST = 16, 90
_LOCALS = ("ports", "most", "fuel", "pause", "turn", "saved", "undo", "log", "going", "k", "old")
_ATOMICS = {
    AtomicOp.ADD: "old + {}",
    AtomicOp.MIN: "min(old, {})",
    AtomicOp.MAX: "max(old, {})",
    AtomicOp.AND: "old & {}",
    AtomicOp.OR: "old | {}",
    AtomicOp.XOR: "old ^ {}",
    AtomicOp.XCHG: "{}",
    AtomicOp.CMPXCHG: "{1} if old == {0} else old",
}


class _TooDeep(Exception):
    pass


def plan(turn: Turn) -> LonePlan | None:
    try:
        writer = _Writer(turn)
    except _TooDeep:
        return None
    namespace = writer.scalars.names.namespace
    exec(compile(writer.source, f"<loop on line {turn.site.line}>", "exec"), namespace)
    return LonePlan(
        ids=tuple(turn.ids),
        function=namespace["lone"],
        source=writer.source,
        changed=tuple((turn.inputs.index(reg), reg.dtype) for reg in turn.changed),
        forgets=bool(turn.forgotten),
        clobbers=any(isinstance(x, Access) and x.site.clobbers for x in steps.walk(turn.body)),
        reorders=turn.swaps or turn.atomics_commute,
        swaps=turn.swaps,
    )


class _Writer:
    """Writes `lone(ports, most, fuel, pause, *inputs)`, which runs whole turns.

    It returns why it stopped, and what was saved at the start of the turn that it did not finish:
    the number of turns, the fuel, the lengths of both logs, and the registers that it changes.

    A scope is a `while` that runs once. A jump past several of those sets `going`.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self.scalars = scalars = Scalars({"lone", *_LOCALS})
        self._lines: list[str] = []
        self._depth = 3
        self._whiles: list[Scope | None] = []
        """Each open `while` ends this scope, if it ends one."""
        self._passed: list[set[int]] = []
        """Jumps to the `while`s at these levels pass through the end of each."""
        inputs = ", ".join(map(scalars.reg, turn.inputs))
        self._body(turn.body)
        accesses = any(isinstance(x, Access | steps.Forget) for x in steps.walk(turn.body))
        logs = "len(undo), len(log)" if accesses else "0, 0"
        state = ", ".join(["turn", "fuel", logs, *map(scalars.reg, turn.changed)])
        paused, declined = (scalars.bind(x.name, x) for x in (Ending.PAUSED, Ending.DECLINED))
        spent = "turn == most" + " or fuel < pause" * turn.has_loop
        lines = [
            f"def lone(ports, most, fuel, pause, {inputs}):",
            "    undo, log, going = ports.undo, ports.log, 0",
            *(f"    {line}" for line in scalars.prologue),
            "    try:",
            "        for turn in range(most + 1):",
            f"            saved = {state}",
            f"            if {spent}: return {paused}, saved",
            *self._lines,
            f"    except {scalars.bind('FAULTS', FAULTS)}:",
            f"        return {declined}, saved",
        ]
        self.source = "\n".join(lines) + "\n"

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def _indented(self, header: str) -> Iterator[None]:
        if self._depth > _DEEPEST or len(self._whiles) > _MOST_LOOPS:
            raise _TooDeep
        self._line(header)
        self._depth += 1
        start = len(self._lines)
        yield
        if len(self._lines) == start:
            self._line("pass")
        self._depth -= 1

    def _decline_if(self, condition: str) -> None:
        self._line(f"if {condition}: {self.scalars.decline}")

    def _body(self, body: Body) -> None:
        for step in body:
            self._step(step)
            if isinstance(step, Exit):
                break

    def _step(self, step: Step) -> None:
        scalars = self.scalars
        if isinstance(step, If):
            with self._indented(f"if {'not ' * (not step.sense)}{scalars.exact(step.args[0])}:"):
                self._body(step.first)
            if step.second:
                with self._indented("else:"):
                    self._body(step.second)
        elif isinstance(step, Scope):
            only = step.body[0] if len(step.body) == 1 else None
            self._while(only if isinstance(only, Loop) else step, step)
        elif isinstance(step, Loop):
            self._while(step, None)
        elif isinstance(step, Exit):
            self._exit(step.scope)
        elif isinstance(step, Access):
            self._access(step)
        elif isinstance(step, steps.Choose):
            half, targets = len(step.targets), ", ".join(map(scalars.reg, step.targets))
            sides = (step.args[1 : 1 + half], step.args[1 + half :])
            for header, side in zip(
                (f"if {scalars.exact(step.args[0])}:", "else:"), sides, strict=True
            ):
                values = ", ".join(map(scalars.exact, side))
                self._line(f"{header} {targets} = {values}" if half else f"{header} pass")
        elif isinstance(step, steps.Forget):
            self._line(f"ports.forget({scalars.exact(step.args[0])})")
        elif isinstance(step, steps.Call):
            self._call(step)
        else:
            self._line(f"{scalars.reg(step.targets[0])} = {scalars.exact(step.args[0])}")

    def _call(self, step: steps.Call) -> None:
        scalars, targets = self.scalars, list(map(self.scalars.reg, step.targets))
        if step.opcode is Opcode.SUBSCRIPT:
            self._line(f"{targets[0]} = {scalars.exact(step.args[0])}")
            self._decline_if(f"not 0 <= {targets[0]} < {step.callee.extra[0]}")
        elif step.opcode is Opcode.BUILTIN:
            dtypes = [reg.dtype for reg in step.targets]
            call = scalars.builtin(step.callee, step.args, dtypes)
            call = call or scalars.all_unboxed(scalars.general(step.callee, step.args))
            self._line(f"[{', '.join(targets)}] = {call}")
        else:
            self._line(scalars.decline)

    def _while(self, construct: Scope | Loop, ends: Scope | None) -> None:
        self._whiles.append(ends)
        self._passed.append(set())
        with self._indented("while True:"):
            self._body(construct.body)
            if isinstance(construct, Loop):
                self._decline_if("(fuel := fuel - 1) < 0")
            else:
                self._line("break")
        self._whiles.pop()
        if passed := self._passed.pop():
            with self._indented("if going:"):
                if (level := len(self._whiles)) in passed:
                    self._line(f"if going == {level}: going = 0")
                self._line("break")
            self._passed[-1] |= passed - {level}

    def _exit(self, scope: Scope) -> None:
        if scope is self._turn.outside:
            self._line(f"return {self.scalars.bind('LEFT', Ending.LEFT)}, saved")
            return
        if (level := self._whiles.index(scope) + 1) < len(self._whiles):
            self._passed[-1].add(level)
            self._line(f"going = {level}")
        self._line("break")

    def _access(self, step: Access) -> None:
        scalars = self.scalars
        pointer, index, scale, shift = split_address(step.args[0])
        site = dataclasses.replace(step.site, scale=scale, shift=shift)
        view, bits, code = (scalars.names.fresh(stem) for stem in ("view", "bits", "code"))
        self._find_element(site, pointer, index, f"{view}, {bits}, {code}")
        self._line(f"if {code}: log.append({code} + k)")
        elements = [f"k + {n}" if n else "k" for n in range(site.count)]
        values = list(map(scalars.exact, step.args[1:]))
        if site.kind is AccessKind.REWRITE:
            self._line(f"{view}[{elements[-1]}]")
            if site.clobbers:
                self._line(f"ports.clobber({bits}, k)")
        if step.targets:
            self._decline_if(f"{bits} and ({' or '.join(f'{bits}[{k}]' for k in elements)})")
        if site.atomic:
            new = _ATOMICS[site.atomic].format(*values)
            self._line(f"undo.append(({view}, k, old := {view}[k]))")
            self._line(f"{view}[k] = {scalars.wrapped(new, site.dtype)}")
            self._line(f"{scalars.reg(step.targets[0])} = old")
            return
        for reg, k in zip(step.targets, elements, strict=False):
            self._line(f"{scalars.reg(reg)} = {view}[{k}]")
        for value, k in zip(values, elements, strict=False):
            self._line(f"undo.append(({view}, {k}, {view}[{k}])); {view}[{k}] = {value}")
            self._line(f"if {bits} and {bits}[{k}]:")
            self._line(f"    undo.append(({bits}, {k}, {bits}[{k}])); {bits}[{k}] = 0")

    def _find_element(self, site: AccessSite, pointer: Expr, index: Expr | None, port: str) -> None:
        """Open the access's port if need be, and set `k`. Too high an element is an IndexError."""
        scalars, name = (
            self.scalars,
            self.scalars.bind(f"{site.check.role}_{site.check.line}", site),
        )
        key, first = scalars.names.fresh("opened"), scalars.names.fresh("first")
        scalars.prologue.append(f"{key} = None")
        if (
            self._turn.invariant.issuperset(steps.registers([pointer]))
            and not site.scale % site.align
        ):
            opening = (
                f"{first}, {port} = {key} = ports.by_pointer({name}, {scalars.exact(pointer)})"
            )
            self._line(f"if {key} is None: {opening}")
            stride = f" * {site.scale // site.size}" * (site.scale != site.size)
            element = first if index is None else f"{scalars.index(index)}{stride} + {first}"
            self._decline_if(f"(k := {element}) < 0")
            return
        self._line(f"k = {scalars.exact(pointer)}")
        with self._indented(f"if k >> {TAG_SHIFT} != {key}:"):
            self._line(f"{key}, ({first}, {port}) = k >> {TAG_SHIFT}, ports.by_tag({name}, k)")
        distance = "" if index is None else f" + {scalars.exact(index)} * {site.scale}"
        misaligned = f"k - {site.phase} & {site.align - 1}"
        self._decline_if(f"(k := k - {first}{distance}) < 0 or {misaligned}")
        self._line(f"k >>= {site.size.bit_length() - 1}")
