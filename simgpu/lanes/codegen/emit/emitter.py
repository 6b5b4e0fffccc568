"""Writing steps as the source of a Python function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from simgpu.clc.source import Position, printable
from simgpu.lanes.access.loadstore import Access
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.analysis.loops import facts_about
from simgpu.lanes.codegen.emit.names import Names, name_registers
from simgpu.lanes.codegen.lower.builder import short_name
from simgpu.lanes.codegen.steps import Body, Exit, Expr, If, Lit, Loop, Op, Reg, Scope, Step, Touch
from simgpu.lanes.findings import CheckSite
from simgpu.lanes.flow import divergence as control
from simgpu.lanes.flow import watchdog as progress
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.intrinsics.atomics import Atomic
from simgpu.lanes.memory import segments as memory
from simgpu.lanes.races.history import AccessKind
from simgpu.lanes.values import taint as marks

_COMMENT_WIDTH = 90


def _split_address(address: Expr) -> tuple[Expr, Expr | None, int, int]:
    """Return pointer, index, scale and shift, so that the access need not add them lane by lane."""
    index, scale, shift = None, 0, 0
    while isinstance(address, Op) and address.function is operators.offset:
        inner = address.args[1]
        if isinstance(inner, Lit) and abs(int(inner.value)) < 1 << 32:
            shift += int(inner.value) * address.extra[0]
        elif index is None and address.extra[0]:
            index, scale = inner, address.extra[0]
        else:
            break
        address = address.args[0]
    return address, index, scale, shift


class Emitter:
    """Makes `source`, which defines the function `name` when it is run in `names.namespace`."""

    def __init__(self, name: str, inputs: list[Reg], body: Body, liveness: Liveness) -> None:
        self.names = Names({"lanes", "run"})
        self.summaries = liveness.summaries
        self.regs = name_registers(body, inputs, self.names)
        self.name = self.names.fresh(name)
        self.read = {reg for step in steps.walk(body) for reg in steps.registers(step.args)}
        self.lines: list[str] = []
        self.depth = 0
        self.commented: tuple[Any, int] | None = None
        self.spare: dict[str, list[str]] = {}
        self.parked: dict[Scope, str] = {}
        self.last = body[-1] if body else None

        with self.indented(f"def {self.name}({self.listed(inputs, 'lanes')}):"):
            self.line("run = lanes.run")
            # A branch that no lane finishes hands over registers that it may not have set.
            joins = [step for step in steps.walk(body) if isinstance(step, steps.Join)]
            unset = {self.regs[reg] for step in joins for reg in step.changed}
            if unset := unset - {self.regs[reg] for reg in inputs}:
                self.line(f"{' = '.join(sorted(unset))} = None")
            self.body(body)
        self.source = "\n".join(self.lines) + "\n"

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def indented(self, header: str) -> Iterator[None]:
        self.line(header)
        self.depth += 1
        yield
        self.depth -= 1

    def comment(self, pos: Position) -> None:
        place = (pos.source, pos.physical_line)
        if place != self.commented:
            self.commented = place
            text = pos.text.strip()[:_COMMENT_WIDTH]
            self.line(f"# {pos.line}: {printable(text)}")

    @contextlib.contextmanager
    def holder(self, stem: str) -> Iterator[str]:
        """Lend a name to a construct. The next takes it over, which frees what this one saved."""
        spare = self.spare.setdefault(stem, [])
        name = spare.pop() if spare else self.names.fresh(stem)
        yield name
        spare.append(name)

    def listed(self, regs: Iterable[Reg], *before: str) -> str:
        return ", ".join([*before, *(self.regs[reg] for reg in regs)])

    def packed(self, regs: Sequence[Reg]) -> str:
        return f"({self.listed(regs)}{',' * (len(regs) == 1)})"

    def resume(self, regs: Sequence[Reg], call: str) -> None:
        """Write a call that returns the lanes which go on, and their values of `regs`."""
        self.line(f"{self.listed(regs, 'lanes') if regs else '[lanes]'} = {call}")

    def site(self, site: CheckSite) -> str:
        return self.names.bind(f"line{site.pos.line}", site)

    def function(self, function: Any, name: str = "") -> str:
        return self.names.bind(name or function.__name__, function, key=function)

    def expr(self, expr: Expr, nested: bool = False) -> str:
        if isinstance(expr, Reg):
            return self.regs[expr]
        if isinstance(expr, Lit):
            shown = str(expr.value).replace("-", "m")
            wanted = (
                f"at_{expr.home.site.name}" if expr.home else f"{short_name(expr.dtype)}_{shown}"
            )
            return self.names.bind(wanted, expr.value, (expr.dtype, expr.value.tobytes()))
        if isinstance(expr, steps.Undef):
            value = marks.never_written(expr.dtype, expr.declared.number)
            return self.names.bind("unwritten", value, (expr.dtype, expr.declared.number))
        if expr.function is None:
            operands = [self.expr(arg, nested=True) for arg in expr.args]
            text = f" {expr.name} ".join(operands) if operands[1:] else expr.name + operands[0]
            return f"({text})" if nested else text
        extra = [
            repr(each) if isinstance(each, int | str) else self.names.bind(str(each), each)
            for each in expr.extra
        ]
        args = [*["lanes"] * expr.takes_lanes, *map(self.expr, expr.args), *extra]
        return f"{self.function(expr.function, expr.name)}({', '.join(args)})"

    def body(self, body: Body) -> None:
        """Write steps. After one that lanes may leave by, the others run only if some are left."""
        with contextlib.ExitStack() as guard:
            for position, step in enumerate(body):
                self.step(step)
                if isinstance(step, Exit):
                    break
                if position + 1 < len(body) and self.may_lose_lanes(step):
                    guard.close()
                    guard.enter_context(self.indented("if lanes is not None:"))

    def may_lose_lanes(self, step: Step) -> bool:
        return isinstance(step, steps.Join) and bool(self.summaries.of(step).exits)

    def step(self, step: Step) -> None:
        if isinstance(step, Scope):
            with self.holder("done") as parked, self.holder("entry") as entry:
                self.block(step, parked, entry)
            return
        self.comment(step.pos)
        if isinstance(step, If):
            with self.holder("way") as way:
                self.branch(step, way)
        elif isinstance(step, Loop):
            self.loop(step)
        elif isinstance(step, Exit):
            if step.block is not self.last:
                parcel = f"(lanes, {self.packed(step.block.changed)})"
                self.line(f"{self.parked[step.block]}.append({parcel})")
            self.line("lanes = None")
        else:
            value, unpack = self.operation(step)
            targets = f"[{self.listed(step.targets)}]" if unpack else self.listed(step.targets)
            self.line(f"{targets} = {value}" if step.targets else value)

    def operation(self, step: Step) -> tuple[str, bool]:
        """Return the text of a simple step's value, and whether it is a sequence."""
        if isinstance(step, Touch):
            return self.touch(step), len(step.targets) > 1
        args = ", ".join(map(self.expr, step.args))
        if isinstance(step, steps.Choose):
            return f"{self.function(control.choose)}(lanes, {self.site(step.site)}, {args})", True
        if isinstance(step, steps.Forget):
            return f"{self.function(memory.forget)}(lanes, {args})", False
        if isinstance(step, steps.Call):
            args = args if step.pure else f"lanes, {args}".removesuffix(", ")
            return f"{self.function(step.function, step.name)}({args})", step.unpack
        return args, False

    def touch(self, step: Touch) -> str:
        pointer, index, scale, shift = _split_address(step.args[0])
        shape = {"align": step.align, "phase": step.phase, "scale": scale, "shift": shift}
        access = Access(step.site, step.kind, step.dtype, step.count, **shape)
        if step.operation:
            atomic = Atomic(access, step.operation, step.targets[0] in self.read)
            name = self.function(atomic.apply, f"atomic_{step.operation}")
        else:
            verb = "store" if step.kind is AccessKind.WRITE else "load"
            name = self.function(getattr(access, verb), verb + (f"_at_{shift}" if shift else ""))
        args = [self.expr(pointer), "0" if index is None else self.expr(index)]
        return f"{name}(lanes, {', '.join([*args, *map(self.expr, step.args[1:])])})"

    def block(self, block: Scope, parked: str, entry: str) -> None:
        if block is self.last:  # nothing follows, so the lanes need not meet
            self.body(block.body)
            return
        self.parked[block] = parked
        self.line(f"{entry}, {parked} = (lanes, {self.packed(block.kept)}), []")
        self.body(block.body)
        if not (block.body and isinstance(block.body[-1], Loop | Exit)):
            with self.indented("if lanes is not None:"):
                self.line(f"{parked}.append((lanes, {self.packed(block.changed)}))")
        call = f"{self.function(control.reconverge)}(*{entry}, {parked}, {len(block.changed)})"
        self.resume([*block.changed, *block.kept], call)

    def branch(self, step: If, way: str) -> None:
        test = self.function(control.when if step.sense else control.unless)
        self.line(f"{way} = {test}(lanes, {self.expr(step.args[0])}, {self.site(step.site)})")
        ours, theirs = step.needs if step.second else (step.needs[0], step.changed)
        joined, ending = [*step.changed, *step.kept], f"(lanes, {self.packed(step.changed)})"
        with self.indented(f"if {way}:"):
            with self.indented(f"if {way} is not True:"):
                saved = ", ".join(map(self.packed, (ours, theirs, step.kept)))
                self.resume(ours, f"{way}.enter({saved})")
            self.body(step.first)
            with self.indented(f"if {way} is not True:"):
                if step.second:
                    self.resume(theirs, f"{way}.switch{ending}")
                else:
                    self.resume(joined, f"{way}.close{ending}")
        if step.second:
            with self.indented(f"if {way} is not True:"):
                self.body(step.second)
                with self.indented(f"if {way}:"):
                    self.resume(joined, f"{way}.join{ending}")

    def loop(self, loop: Loop) -> None:
        waves, facts = self.names.fresh("waves"), self.names.bind("loop", facts_about(loop))
        self.line(f"{waves} = []")
        with self.indented("while lanes is not None:"):
            self.body(loop.body)
            with self.indented("if lanes is not None:"):
                self.line("run.fuel -= 1")
                with self.indented("if not run.fuel:"):
                    state = f"lanes, {facts}, {waves}, {self.packed(loop.carried)}"
                    self.resume(loop.carried, f"run.progress.review({state})")
            with self.indented(f"elif {waves}:"):
                call = f"{self.function(progress.next_wave)}({waves}, {len(loop.carried)})"
                self.resume(loop.carried, call)
