"""Writing steps as the source of a Python function."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from simgpu.clc.source import Position, printable
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.analysis.loops import site_of
from simgpu.lanes.codegen.emit.names import Names, name_registers
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.ops import short_name, split_address
from simgpu.lanes.codegen.steps import (
    Access,
    Body,
    Callee,
    Exit,
    Expr,
    If,
    Lit,
    Loop,
    Reg,
    Scope,
    Step,
)
from simgpu.lanes.exec.code import UNITS
from simgpu.lanes.flow.divergence import reconverge
from simgpu.lanes.sites import AccessKind, CheckSite
from simgpu.lanes.values.taint import never_written

_COMMENT_WIDTH = 90
# Python allows a function 100 levels of indentation and 20 nested loops. A construct that starts
# deeper than this becomes an inner function.
_DEEPEST, _MOST_LOOPS = 80, 16
_METHODS = {AccessKind.WRITE: "store", AccessKind.REWRITE: "rewrite"}


class Emitter:
    """Makes `source`, which defines the function `name` when it is run in `namespace`.

    The function takes the lanes, the units that are named in `units`, and the kernel's inputs.
    """

    def __init__(self, kernel: LoweredKernel, liveness: Liveness) -> None:
        body = kernel.body
        self._names = Names({"lanes", *UNITS, *kernel.units})
        self._summaries = liveness.summaries
        self._regs = name_registers(body, kernel.inputs, self._names)
        self._read = {reg for step in steps.walk(body) for reg in steps.registers(step.args)}
        self._lines: list[str] = []
        self._prologue: list[str] = []
        self._depth, self._loops = 1, 0
        self._parts: list[str] = []
        """These are the lines of the inner functions."""
        self._locals = {"lanes", *self._regs.values()}
        self._shared: set[str] = set()
        """The inner functions use these of the locals."""
        self._commented: tuple[Any, int] | None = None
        self._spare: dict[str, list[str]] = {}
        self._parked: dict[Scope, str] = {}
        self._last = body[-1] if body else None
        self._units: set[str] = set()

        # A branch that no lane finishes hands over registers that it may not have set.
        joins = [step for step in steps.walk(body) if isinstance(step, steps.Join)]
        unset = {self._regs[reg] for step in joins for reg in step.changed}
        self._body(body)
        if unset := (unset | self._shared) - {"lanes", *(self._regs[reg] for reg in kernel.inputs)}:
            self._prologue.insert(0, f"    {' = '.join(sorted(unset))} = None")

        self.name = self._names.fresh(kernel.name)
        self.units = tuple(sorted(self._units))
        self.namespace = self._names.namespace
        header = f"def {self.name}({self._listed(kernel.inputs, 'lanes', *self.units)}):"
        lines = [header, *self._prologue, *self._parts, *(self._lines or ["    pass"])]
        self.source = "\n".join(lines) + "\n"

    def function(self) -> Callable[..., Any]:
        exec(compile(self.source, f"<kernel {self.name}>", "exec"), self.namespace)
        function: Callable[..., Any] = self.namespace[self.name]
        return function

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def _indented(self, header: str) -> Iterator[None]:
        self._line(header)
        self._depth += 1
        yield
        self._depth -= 1

    def _comment(self, pos: Position) -> None:
        place = (pos.source, pos.physical_line)
        if place != self._commented:
            self._commented = place
            self._line(f"# {pos.line}: {printable(pos.text.strip()[:_COMMENT_WIDTH])}")

    @contextlib.contextmanager
    def _holder(self, stem: str) -> Iterator[str]:
        """Lend a name to a construct. The next takes it over, which frees what this one saved."""
        spare = self._spare.setdefault(stem, [])
        name = spare.pop() if spare else self._names.fresh(stem)
        self._locals.add(name)
        yield name
        spare.append(name)

    def _listed(self, regs: Iterable[Reg], *before: str) -> str:
        return ", ".join([*before, *(self._regs[reg] for reg in regs)])

    def _packed(self, exprs: Sequence[Expr]) -> str:
        return f"({', '.join(map(self._expr, exprs))}{',' * (len(exprs) == 1)})"

    def _resume(self, regs: Sequence[Reg], call: str) -> None:
        """Write a call that returns the lanes which go on, and their values of `regs`."""
        self._line(f"{self._listed(regs, 'lanes') if regs else '[lanes]'} = {call}")

    def _site(self, site: Any) -> str:
        """Return the name of a check site, or of a record that has one as its `check`."""
        check = site if isinstance(site, CheckSite) else site.check
        return self._names.bind(f"{check.role}_{check.line}", site)

    def _method(self, unit: str, name: str, *args: str) -> str:
        self._units.add(unit)
        return f"{unit}.{name}({', '.join(args)})"

    def _call(self, callee: Callee, operands: Sequence[Expr]) -> str:
        args = ["lanes"] * callee.takes_lanes
        args += [] if callee.site is None else [self._site(callee.site)]
        args += map(self._expr, operands)
        for each in callee.extra:
            args.append(
                repr(each) if type(each) in (int, str, bool) else self._names.bind(str(each), each)
            )
        if callee.unit:
            return self._method(callee.unit, callee.function.__name__, *args)
        label = callee.label or callee.function.__name__
        return f"{self._names.bind(label, callee.function, key=callee.function)}({', '.join(args)})"

    def _expr(self, expr: Expr, nested: bool = False) -> str:
        if isinstance(expr, Reg):
            return self._regs[expr]
        if isinstance(expr, Lit):
            shown = f"{short_name(expr.dtype)}_{str(expr.value).replace('-', 'm')}"
            wanted = f"at_{expr.object.name}" if expr.object else shown
            return self._names.bind(wanted, expr.value, (expr.dtype, expr.value.tobytes()))
        if isinstance(expr, steps.Undef):
            value = never_written(expr.dtype, expr.declared.number)
            return self._names.bind("unwritten", value, (expr.dtype, expr.declared.number))
        if expr.callee is not None:
            return self._call(expr.callee, expr.args)
        symbol = steps.OPERATORS[expr.opcode].symbol
        operands = [self._expr(arg, nested=True) for arg in expr.args]
        text = f" {symbol} ".join(operands) if operands[1:] else symbol + operands[0]
        return f"({text})" if nested else text

    def _body(self, body: Body) -> None:
        """Write steps. After one that lanes may leave by, the others run only if some are left."""
        with contextlib.ExitStack() as guard:
            for position, step in enumerate(body):
                self._step(step)
                if isinstance(step, Exit):
                    break
                if position + 1 < len(body) and self._may_lose_lanes(step):
                    guard.close()
                    guard.enter_context(self._indented("if lanes is not None:"))

    def _may_lose_lanes(self, step: Step) -> bool:
        return isinstance(step, steps.Join) and bool(self._summaries.of(step).exits)

    def _outline(self, step: Step) -> None:
        """Write a construct as an inner function, which shares the locals, and call that."""
        name, around = self._names.fresh("nested"), (self._lines, self._depth, self._loops)
        self._lines, self._depth, self._loops = [], 2, 0
        self._step(step)
        code = " ".join(line for line in self._lines if not line.lstrip().startswith("#"))
        shared = self._locals.intersection(re.findall(r"\w+", code)) | {"lanes"}
        self._shared |= shared
        self._parts += [f"    def {name}():", f"        nonlocal {', '.join(sorted(shared))}"]
        self._parts += self._lines
        self._lines, self._depth, self._loops = around
        self._line(f"{name}()")

    def _step(self, step: Step) -> None:
        if steps.bodies(step) and (self._depth > _DEEPEST or self._loops >= _MOST_LOOPS):
            self._outline(step)
            return
        if isinstance(step, Scope):
            with self._holder("done") as parked, self._holder("entry") as entry:
                self._scope(step, parked, entry)
            return
        self._comment(step.at.pos)
        if isinstance(step, If):
            with self._holder("way") as way:
                self._branch(step, way)
        elif isinstance(step, Loop):
            self._loop(step)
        elif isinstance(step, Exit):
            if step.scope is not self._last:
                party = f"(lanes, {self._packed(step.scope.changed)})"
                self._line(f"{self._parked[step.scope]}.append({party})")
            self._line("lanes = None")
        elif isinstance(step, steps.Return):
            self._line(f"return [{', '.join(['lanes', *map(self._expr, step.args)])}]")
        else:
            value, unpack = self._operation(step)
            targets = f"[{self._listed(step.targets)}]" if unpack else self._listed(step.targets)
            self._line(f"{targets} = {value}" if step.targets else value)

    def _operation(self, step: Step) -> tuple[str, bool]:
        """Return the text of a simple step's value, and whether it is a sequence."""
        if isinstance(step, Access):
            return self._access(step), len(step.targets) > 1
        if isinstance(step, steps.Call):
            return self._call(step.callee, step.args), step.unpack
        args = list(map(self._expr, step.args))
        if isinstance(step, steps.Choose):
            return self._method("branches", "choose", "lanes", self._site(step.site), *args), True
        if isinstance(step, steps.Forget):
            return self._method("memory", "forget", "lanes", *args), False
        return args[0], False

    def _access(self, step: Access) -> str:
        pointer, index, scale, shift = split_address(step.args[0])
        used = not self._read.isdisjoint(step.targets)
        site = dataclasses.replace(step.site, scale=scale, shift=shift, used=used)
        verb = site.atomic.value if site.atomic else site.check.role
        name = self._names.bind(f"{verb}_{site.check.line}" + f"_at_{shift}" * bool(shift), site)
        args = ["lanes", name, self._expr(pointer), "0" if index is None else self._expr(index)]
        args += map(self._expr, step.args[1:])
        if site.atomic:
            return self._method("atomics", "apply", *args)
        return self._method("memory", _METHODS.get(site.kind, "load"), *args)

    def _scope(self, scope: Scope, parked: str, entry: str) -> None:
        if scope is self._last:  # nothing follows, so the lanes need not reconverge
            self._body(scope.body)
            return
        self._parked[scope] = parked
        self._line(f"{entry}, {parked} = (lanes, {self._packed(scope.kept)}), []")
        self._body(scope.body)
        if not (scope.body and isinstance(scope.body[-1], Loop | Exit)):
            with self._indented("if lanes is not None:"):
                self._line(f"{parked}.append((lanes, {self._packed(scope.changed)}))")
        function = self._names.bind("reconverge", reconverge)
        call = f"{function}(*{entry}, {parked}, {len(scope.changed)})"
        self._resume([*scope.changed, *scope.kept], call)

    def _branch(self, step: If, way: str) -> None:
        args = "lanes", self._site(step.site), self._expr(step.args[0])
        self._line(f"{way} = {self._method('branches', 'when' if step.sense else 'unless', *args)}")
        ours, theirs = step.needs if step.second else (step.needs[0], step.changed)
        joined, ending = [*step.changed, *step.kept], f"(lanes, {self._packed(step.changed)})"
        with self._indented(f"if {way}:"):
            with self._indented(f"if {way} is not True:"):
                saved = ", ".join(map(self._packed, (ours, theirs, step.kept)))
                self._resume(ours, f"{way}.enter({saved})")
            self._body(step.first)
            with self._indented(f"if {way} is not True:"):
                if step.second:
                    self._resume(theirs, f"{way}.switch{ending}")
                else:
                    self._resume(joined, f"{way}.close{ending}")
        if step.second:
            with self._indented(f"if {way} is not True:"):
                self._body(step.second)
                with self._indented(f"if {way}:"):
                    self._resume(joined, f"{way}.join{ending}")

    def _loop(self, loop: Loop) -> None:
        batches, watch = self._names.fresh("batches"), self._names.fresh("watch")
        site = self._site(site_of(loop))
        self._prologue.append(f"    {watch} = {self._method('watchdog', 'watch', site)}")
        compared = [operand for comparison in loop.comparisons for operand in comparison.args]
        self._line(f"{batches} = []")
        if loop.shortcut:
            self._line(f"{watch}.due = True")
        with self._indented("while lanes is not None:"):
            if loop.shortcut:
                with self._indented(f"if {watch}.due:"):
                    plan, values = (
                        self._names.bind("plan", loop.shortcut),
                        self._packed(loop.carried),
                    )
                    call = self._method("shortcuts", "take", "lanes", plan, watch, batches, values)
                    self._line(f"[{self._listed(loop.carried)}] = {call}")
            self._loops += 1
            self._body(loop.body)
            self._loops -= 1
            with self._indented("if lanes is not None:"):
                self._line(f"{watch}.fuel -= 1")
                with self._indented(f"if not {watch}.fuel:"):
                    state = (
                        "lanes",
                        watch,
                        batches,
                        self._packed(loop.carried),
                        self._packed(compared),
                    )
                    self._resume(loop.carried, self._method("watchdog", "review", *state))
            with self._indented(f"elif {batches}:"):
                args = watch, batches, str(len(loop.carried))
                self._resume(loop.carried, self._method("watchdog", "next_batch", *args))
