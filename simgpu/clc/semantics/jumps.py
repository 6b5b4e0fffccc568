"""Turns labels, `goto` and `case` into structured flow.

A `goto` sets one variable to its label's number. While that is not zero, control runs forward
and skips every statement: out of those that do not hold the label, and into those that do. A
jump backward is a loop around just the statements that it spans. So the rest of the function
keeps its shape, and work-items that part at a `goto` meet again at its label.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby

from simgpu.clc import ir, limits
from simgpu.clc.semantics.builder import Builder
from simgpu.clc.semantics.operators import negate
from simgpu.clc.source import Position
from simgpu.clc.types import BOOL, INT


@dataclass(slots=True, eq=False)
class Label(ir.Stmt):
    pass


@dataclass(slots=True, eq=False)
class Goto(ir.Stmt):
    label: Label


Labels = frozenset[Label]


def _blocks(statement: ir.Stmt) -> list[ir.Block]:
    match statement:
        case ir.If():
            return [statement.then, statement.otherwise]
        case ir.Loop():
            return [statement.body]
        case ir.Switch():
            return [case.body for case in statement.cases]
    return []


def _map_blocks(statement: ir.Stmt, change: Callable[[ir.Block], ir.Block]) -> ir.Stmt:
    match statement:
        case ir.If():
            return replace(
                statement, then=change(statement.then), otherwise=change(statement.otherwise)
            )
        case ir.Loop():
            return replace(statement, body=change(statement.body))
        case ir.Switch():
            cases = tuple(case._replace(body=change(case.body)) for case in statement.cases)
            return replace(statement, cases=cases)
    return statement


def _has_label(block: ir.Block) -> bool:
    return any(isinstance(s, Label) or any(map(_has_label, _blocks(s))) for s in block)


def _retarget(block: ir.Block, targets: dict[type[ir.Stmt], Label]) -> ir.Block:
    """Replace the breaks and continues that leave `block` with jumps to `targets`."""

    def rewrite(statement: ir.Stmt) -> ir.Stmt:
        if type(statement) in targets:
            return Goto(statement.pos, targets[type(statement)])
        if isinstance(statement, ir.Loop):
            return statement
        inner = targets
        if isinstance(statement, ir.Switch):
            inner = {kind: label for kind, label in targets.items() if kind is ir.Continue}
        return _map_blocks(statement, lambda block: _retarget(block, inner))

    return tuple(map(rewrite, block))


def breaks_or_continues(block: ir.Block) -> bool:
    """Whether `block` has a `break` or a `continue` outside its own loops."""
    return any(
        isinstance(s, ir.Break | ir.Continue)
        or (not isinstance(s, ir.Loop) and any(map(breaks_or_continues, _blocks(s))))
        for s in block
    )


def switch(
    value: ir.Expr, labels: dict[int | None, Label], body: ir.Block, pos: Position
) -> ir.Block:
    """Return one `Switch`; or, if some label lies deeper in it, jumps followed by the body."""
    values = {label: value for value, label in labels.items()}

    def case(labels: Iterable[Label], body: ir.Block) -> ir.Case:
        listed = [values[label] for label in labels]
        return ir.Case(tuple(v for v in listed if v is not None), None in listed, body)

    if _has_label(tuple(statement for statement in body if statement not in values)):
        if len(values) > limits.LABELS:
            raise pos.unsupported(f"a switch with labels inside has over {limits.LABELS} cases")
        end = Label(pos)
        jumps = [case([label], (Goto(pos, label), ir.Break(pos))) for label in values]
        if None not in labels:
            jumps.append(ir.Case((), True, (Goto(pos, end),)))
        return (ir.Switch(pos, value, tuple(jumps)), *_retarget(body, {ir.Break: end}), end)
    cases: list[ir.Case] = []
    for _, run in groupby(body, key=lambda statement: isinstance(statement, Label)):
        statements = tuple(run)
        if isinstance(statements[0], Label):
            cases.append(case((s for s in statements if isinstance(s, Label)), ()))
        elif cases:  # nothing reaches what stands before the first case
            cases[-1] = cases[-1]._replace(body=statements)
    return (ir.Switch(pos, value, tuple(cases)),)


def structure(build: Builder, body: ir.Block, pos: Position) -> ir.Block:
    """Return the body of a function without its labels and gotos."""
    lowering = _Lowering(build.temporary(INT, pos))
    return (lowering.seek(None, pos), *lowering.block(body, entered=False))


class _Lowering:
    def __init__(self, sought: ir.Var) -> None:
        self._sought = sought
        self._numbers: dict[Label | None, int] = {None: 0}
        self._summaries: dict[ir.Stmt, tuple[Labels, Labels]] = {}
        self._depth = 0

    def _summary(self, statement: ir.Stmt) -> tuple[Labels, Labels]:
        """Return the labels that `statement` holds, and those that jumps out of it go to."""
        if isinstance(statement, Label):
            return frozenset([statement]), frozenset()
        if isinstance(statement, Goto):
            return frozenset(), frozenset([statement.label])
        if statement not in self._summaries:
            held = exits = frozenset[Label]()
            for block in _blocks(statement):
                held |= self._held(block)
                exits |= self._exits(block) - self._held(block)
            self._summaries[statement] = held, exits
        return self._summaries[statement]

    def _held(self, block: ir.Block) -> Labels:
        return frozenset[Label]().union(*(self._summary(statement)[0] for statement in block))

    def _exits(self, block: ir.Block) -> Labels:
        return frozenset[Label]().union(*(self._summary(statement)[1] for statement in block))

    def _number(self, label: Label | None, pos: Position) -> ir.Const:
        return ir.Const(INT, pos, self._numbers.setdefault(label, len(self._numbers)))

    def seek(self, label: Label | None, pos: Position) -> ir.Stmt:
        return ir.Assign(pos, self._sought, self._number(label, pos))

    def _seeking(self, labels: Iterable[Label | None], pos: Position) -> ir.Expr:
        """Whether one of `labels` is sought; None stands for no jump."""
        ordered = sorted(labels, key=lambda label: label.pos.offset if label else -1)
        tests: list[ir.Expr] = [
            ir.Compare(BOOL, pos, "==", self._sought, self._number(label, pos)) for label in ordered
        ]
        return _any(tests, pos)

    def block(self, block: ir.Block, entered: bool, looping: Labels = frozenset()) -> ir.Block:
        """Lower `block`. It may be `entered` by a jump; a loop around it repeats for `looping`."""
        output: list[ir.Stmt] = []
        plain: list[ir.Stmt] = []
        jumping = entered
        index = 0
        last_jump = {label: i for i, s in enumerate(block) for label in self._summary(s)[1]}
        while index < len(block):
            end = self._span(block, index, last_jump, looping)
            group = block[index : max(end, index + 1)]
            held, exits = self._held(group), self._exits(group)
            pos = group[0].pos
            if not jumping and not held and not exits:
                output += group
            elif not held and not exits:
                plain += group
            elif isinstance(group[0], Label) and end == index:
                output += self._guarded(plain, frozenset())
                output.append(ir.If(pos, self._seeking(held, pos), (self.seek(None, pos),)))
                plain = []
            else:
                lowered = self._repeat(group, looping) if end > index else self._statement(group[0])
                if held:
                    output += self._guarded(plain, frozenset()) + self._guarded(lowered, held)
                else:
                    output += self._guarded(plain + lowered, held) if jumping else lowered
                plain = []
            jumping |= bool(exits)
            index += len(group)
        return (*output, *self._guarded(plain, frozenset()))

    def _span(
        self, block: ir.Block, start: int, last_jump: dict[Label, int], looping: Labels
    ) -> int:
        """Return the end of the statements that jumps back to `start`, or back among them, span."""
        end, index = start, start
        while index < max(end, start + 1):
            for label in self._summary(block[index])[0] - looping:
                end = max(end, last_jump.get(label, -1) + 1)
            index += 1
        return end

    def _guarded(self, statements: list[ir.Stmt], held: Labels) -> list[ir.Stmt]:
        if not statements:
            return []
        pos = statements[0].pos
        return [ir.If(pos, self._seeking([None, *held], pos), tuple(statements))]

    def _repeat(self, span: ir.Block, looping: Labels) -> list[ir.Stmt]:
        pos = span[0].pos
        again = self._summary(span[0])[0] - looping
        ways_out: dict[type[ir.Stmt], Label] = {ir.Break: Label(pos), ir.Continue: Label(pos)}
        span = _retarget(span, ways_out)
        self._depth += 1
        if self._depth > limits.BACKWARD_JUMPS:
            raise pos.unsupported(f"more than {limits.BACKWARD_JUMPS} backward jumps overlap")
        body = self.block(span, True, looping | again)
        self._depth -= 1
        leave = ir.If(pos, negate(self._seeking(again, pos)), (ir.Break(pos),))
        output: list[ir.Stmt] = [ir.Loop(pos, None, body, (leave,))]
        for kind, label in ways_out.items():
            if label in self._exits(span):
                output.append(
                    ir.If(pos, self._seeking([label], pos), (self.seek(None, pos), kind(pos)))
                )
        return output

    def _statement(self, statement: ir.Stmt) -> list[ir.Stmt]:
        pos = statement.pos
        if isinstance(statement, Goto):
            return [self.seek(statement.label, pos)]
        held, exits = self._summary(statement)
        entered = bool(held) or isinstance(statement, ir.Switch)  # a case falls into the next
        lowered = _map_blocks(statement, lambda block: self.block(block, entered))
        not_jumping = self._seeking([None], pos)
        if isinstance(statement, ir.If) and held:
            assert isinstance(lowered, ir.If)
            condition: ir.Expr = ir.Logical(BOOL, pos, "&&", not_jumping, statement.condition)
            if inside := self._held(statement.then):
                condition = _any([self._seeking(inside, pos), condition], pos)
            lowered = replace(lowered, condition=condition)
        elif isinstance(lowered, ir.Loop):
            if held and lowered.condition is not None:
                lowered = replace(
                    lowered, condition=_any([negate(not_jumping), lowered.condition], pos)
                )
            if exits:
                leave = ir.If(pos, negate(not_jumping), (ir.Break(pos),))
                lowered = replace(lowered, body=(*lowered.body, leave))
        return [lowered]


def _any(tests: list[ir.Expr], pos: Position) -> ir.Expr:
    if len(tests) == 1:
        return tests[0]
    half = len(tests) // 2
    return ir.Logical(BOOL, pos, "||", _any(tests[:half], pos), _any(tests[half:], pos))
