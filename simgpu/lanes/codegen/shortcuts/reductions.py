"""Rewriting the places where the turns of a loop meet, so that no turn needs the one before it."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import NamedTuple

import numpy as np

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Summaries
from simgpu.lanes.codegen.ops import INDEX, binary, cast, split_address
from simgpu.lanes.codegen.shortcuts.counters import Counters
from simgpu.lanes.codegen.shortcuts.turn import Turn, builtin_name, is_plain
from simgpu.lanes.codegen.steps import (
    BOOL,
    COMPARISONS,
    Access,
    Body,
    Call,
    Choose,
    Expr,
    Lit,
    Op,
    Opcode,
    Reg,
    Set,
    Step,
    method,
    number,
)
from simgpu.lanes.shortcuts.plans import Combine, Reduction, Update
from simgpu.lanes.shortcuts.turn_memory import TurnMemory
from simgpu.lanes.shortcuts.turns import Turns
from simgpu.lanes.sites import AccessKind

_OPERATORS = {
    Opcode.ADD: Combine.ADD,
    Opcode.SUBTRACT: Combine.ADD,
    Opcode.MULTIPLY: Combine.MULTIPLY,
    Opcode.AND: Combine.AND,
    Opcode.OR: Combine.OR,
    Opcode.XOR: Combine.XOR,
}
_EXTREMES = {"min": Combine.MIN, "fmin": Combine.MIN, "max": Combine.MAX, "fmax": Combine.MAX}
_DOUBLE = np.dtype(np.float64)
_ALWAYS = number(BOOL, True)
_MOST_TERMS = 64


class Link(NamedTuple):
    """An expression that is `rest`, combined with `term`."""

    rest: Expr
    combine: Combine
    term: Expr
    exact: bool = True
    """Combining the two so has the bits, and the findings, of the expression."""


def _mentions(expr: Expr, regs: set[Reg]) -> bool:
    return not regs.isdisjoint(steps.registers([expr]))


def link_in(expr: Expr, regs: set[Reg]) -> Link | None:
    """Split an expression in which only one operand has any of `regs`."""
    if not isinstance(expr, Op):
        return None
    ours = [_mentions(arg, regs) for arg in expr.args]
    if sum(ours) != 1:
        return None
    if is_plain(expr, Opcode.CAST):
        return _in_a_wider_type(expr, regs)
    rest, others = expr.args[ours.index(True)], [x for x in expr.args if not _mentions(x, regs)]
    name, floats = builtin_name(expr), expr.dtype.kind == "f"
    if is_plain(expr, Opcode.SUBTRACT):
        negated = Op(expr.dtype, Opcode.NEGATE, (others[0],))
        return Link(rest, Combine.ADD, negated) if ours[0] else None
    if is_plain(expr, *_OPERATORS):
        return Link(rest, _OPERATORS[expr.opcode], others[0])
    if name in _EXTREMES:  # `min` and `max` of floats also check that they are finite
        return Link(rest, _EXTREMES[name], others[0], exact=not floats or name[0] == "f")
    if name == "mad" and ours[2]:
        return Link(rest, Combine.ADD, binary("*", others[0], others[1]))
    if name == "fma" and ours[2] and expr.dtype.itemsize == 4:  # this rounds twice, so rarely errs
        product = binary("*", cast(others[0], _DOUBLE), cast(others[1], _DOUBLE))
        return Link(rest, Combine.ADD, product, exact=False)
    return None


def _in_a_wider_type(expr: Op, regs: set[Reg]) -> Link | None:
    """Split `(T)((wider)rest + term)`, as C computes `rest += term`."""
    link, narrow = link_in(expr.args[0], regs), expr.dtype
    if link is None or not isinstance(link.rest, Op) or not is_plain(link.rest, Opcode.CAST):
        return None
    (rest,), wide = link.rest.args, link.rest.dtype
    if rest.dtype != narrow or wide.itemsize < narrow.itemsize or not link.exact:
        return None
    if narrow.kind in "iu" and wide.kind in "iu" and link.combine in _OPERATORS.values():
        return Link(rest, link.combine, cast(link.term, narrow))
    floats = (narrow.kind, narrow.itemsize, wide) == ("f", 4, _DOUBLE)
    return link._replace(rest=rest) if floats and link.combine is Combine.ADD else None


class _Term(NamedTuple):
    combine: Combine
    value: Reg
    guard: Expr


class _Unfit(Exception):
    """The variable is more than a reduction."""


class _Folding:
    """Replaces the steps that change a variable by steps that hand in its terms.

    A register that is computed from the variable stands for the terms that it has gained since.
    """

    def __init__(self, turn: Turn, reg: Reg) -> None:
        self._reg, self._web = reg, {reg}
        inside, size = list(steps.walk(turn.body)), 0
        while size < len(self._web):
            size = len(self._web)
            for step in inside:
                self._web.update(x for x, sources in sources_of(step) if self._has(*sources))
        if any(x is not reg and x in self._web for x in turn.inputs):
            raise _Unfit
        self._summaries = Summaries()
        self.replaced: dict[Step, Body] = {}
        self.handed_in: dict[Step, list[_Term]] = {}
        self._visit(turn.body, {})

    def _has(self, *exprs: Expr) -> bool:
        return any(_mentions(expr, self._web) for expr in exprs)

    def _visit(self, body: Body, pending: dict[Reg, list[_Term]]) -> None:
        for step in body:
            if self._web.isdisjoint(step.targets):
                if self._has(*step.args):
                    raise _Unfit
            elif isinstance(step, Set | Choose):
                self._rewrite(step, pending)
            else:
                raise _Unfit
            if inner := steps.bodies(step):
                assigned = self._summaries.of(step).assigned
                lasting = {
                    reg: terms
                    for reg, terms in pending.items()
                    if reg not in assigned and self._reg not in assigned
                }
                for each in inner:
                    self._visit(each, dict(lasting if isinstance(step, steps.Loop) else pending))
                pending = lasting

    def _rewrite(self, step: Set | Choose, pending: dict[Reg, list[_Term]]) -> None:
        out = self.replaced[step] = []

        def held(value: Expr) -> Reg:
            out.append(Set(step.at, (reg := Reg(value.dtype),), (value,)))
            return reg

        def terms_of(expr: Expr) -> list[_Term]:
            if not self._has(expr):
                return [_Term(Combine.LAST, held(expr), _ALWAYS)]
            if expr is self._reg or expr in pending:
                return pending.get(expr, []) if isinstance(expr, Reg) else []
            link = link_in(expr, self._web)
            if link is None or not link.exact or link.rest.dtype != self._reg.dtype:
                raise _Unfit
            return [*terms_of(link.rest), _Term(link.combine, held(link.term), _ALWAYS)]

        def where(condition: Expr, terms: list[_Term]) -> list[_Term]:
            guards = (x.guard is _ALWAYS or binary("&", x.guard, condition) for x in terms)
            return [
                term._replace(guard=held(guard if isinstance(guard, Op) else condition))
                for term, guard in zip(terms, guards, strict=True)
            ]

        found, others = {}, []
        for target, sources in sources_of(step):
            if target not in self._web:
                others.append((target, *sources))
            elif isinstance(step, Set):
                found[target] = terms_of(sources[0])
            else:
                first, second = map(terms_of, sources)
                shared = 0
                while first[shared : shared + 1] == second[shared : shared + 1] != []:
                    shared += 1
                found[target] = first[:shared] + where(step.args[0], first[shared:])
                found[target] += where(binary("^", step.args[0], True), second[shared:])
        if isinstance(step, Choose):
            if self._has(step.args[0]):
                raise _Unfit
            targets, firsts, seconds = zip(*others, strict=True) if others else ((), (), ())
            out.append(Choose(step.at, targets, (step.args[0], *firsts, *seconds), step.site))
        if any(len(terms) > _MOST_TERMS for terms in found.values()):
            raise _Unfit
        pending.update(found)
        if self._reg in found:
            self.handed_in[step] = found[self._reg]
            pending.clear()


def sources_of(step: Step) -> list[tuple[Reg, tuple[Expr, ...]]]:
    """Return each register that a step sets, with the expressions that its value comes from."""
    if isinstance(step, Choose):
        half = len(step.targets)
        return [(x, step.args[1 + at :: half]) for at, x in enumerate(step.targets)]
    return [(target, step.args) for target in step.targets]


def fold(turn: Turn, reg: Reg) -> Reduction | None:
    """Collect the terms of a variable that the turns only combine with some, if it is one."""
    try:
        folding = _Folding(turn, reg)
    except _Unfit:
        return None
    combines = {term.combine for terms in folding.handed_in.values() for term in terms}
    if len(combines) > 1:
        return None
    reduction = Reduction(turn.site, next(iter(combines), Combine.LAST), turn.inputs.index(reg))
    callee = method("shortcuts", Turns.fold, reduction)
    for step, terms in folding.handed_in.items():
        calls = (Call(step.at, (), term[1:], Opcode.SHORTCUT, callee) for term in terms)
        folding.replaced[step] += calls
    steps.replace_steps(turn.body, folding.replaced.get)
    return reduction


def scan(turn: Turn, reg: Reg, counters: Counters) -> Reduction | None:
    """Predict a variable that the turns also look at, if it seems to be a running reduction."""
    summaries, own = Summaries(), {reg}
    position = next(n for n, x in enumerate(turn.body) if reg in summaries.of(x).mentioned)
    first = turn.body[position]
    setters = [step for step in steps.walk(turn.body) if reg in step.targets]
    values = [x for step in setters for at, xs in sources_of(step) if at is reg for x in xs]
    link = link_in(counters.forms.get(reg, reg), own)
    if link is not None and link.rest is reg and counters.is_invariant(link.term):
        position = 0
    elif isinstance(first, Set) and (link := link_in(first.args[0], own)) and link.rest is reg:
        copied = len(setters) == 1 and (setters[0] is first or values == [first.targets[0]])
        if not copied or setters[0] not in turn.body:
            return None
    else:
        tests = [
            node
            for node in steps.nodes(first.args)
            if isinstance(node, Op) and node.opcode in COMPARISONS and reg in node.args
        ]
        other = next((x for test in tests for x in test.args if not _mentions(x, own)), None)
        if other is None or any(x is not reg and _mentions(x, own) for x in values):
            return None
        link = Link(reg, Combine.EXTREME, other)
    reduction = Reduction(turn.site, link.combine, turn.inputs.index(reg))
    callee = method("shortcuts", Turns.predict, reduction)
    turn.body.insert(position, Call(first.at, (reg,), (reg, link.term), Opcode.SHORTCUT, callee))
    return reduction


def fuse_updates(turn: Turn) -> None:
    """Make one step of each `a[i] += x`, so that many turns may update one element."""
    inside = list(steps.walk(turn.body))
    reads = Counter(reg for step in inside for reg in steps.registers(step.args))
    reads.update(turn.inputs)
    replaced: dict[Step, Body] = {}
    for body in (turn.body, *(inner for step in inside for inner in steps.bodies(step))):
        loads: list[Access] = []
        for step in body:
            if isinstance(step, Access) and step.site.kind is AccessKind.WRITE:
                for load in loads:
                    if update := _update(load, step):
                        replaced[load], replaced[step] = [], [update]
            if not _only_computes(step):
                loads = []
            loads = [x for x in loads if not _mentions(x.args[0], set(step.targets))]
            loads = [x for x in loads if x.targets[0] not in step.targets]
            if isinstance(step, Access) and step.site.kind is AccessKind.READ:
                fits = len(step.targets) == 1 and reads[step.targets[0]] == 1
                loads += [step] * (fits and not _mentions(step.args[0], set(step.targets)))
    steps.replace_steps(turn.body, replaced.get)


def _only_computes(step: Step) -> bool:
    reads = isinstance(step, Access) and step.site.kind is AccessKind.READ
    return reads or isinstance(step, Set | Choose) or steps.is_call(step, Opcode.SUBSCRIPT)


def _update(load: Access, store: Access) -> Step | None:
    (old,) = load.targets
    if len(store.args) != 2 or not _is_same(load.args[0], store.args[0]):
        return None
    link = link_in(store.args[1], {old})
    if link is None or link.rest is not old or not link.exact or link.term.dtype != old.dtype:
        return None
    if old.dtype.kind == "f" and link.combine not in _OPERATORS.values():
        return None
    if (load.site.align, load.site.phase) != (store.site.align, store.site.phase):
        return None
    pointer, index, scale, shift = split_address(store.args[0])
    read, write = (dataclasses.replace(x.site, scale=scale, shift=shift) for x in (load, store))
    callee = method("memory", TurnMemory.update, Update(write.check, read, write, link.combine))
    args = (pointer, index or number(INDEX, 0), link.term)
    return Call(store.at, (), args, Opcode.SHORTCUT, callee)


def _is_same(first: Expr, second: Expr) -> bool:
    """Say whether two expressions surely have one value."""
    if isinstance(first, Lit) and isinstance(second, Lit):
        return first.dtype == second.dtype and first.value.tobytes() == second.value.tobytes()
    if not (isinstance(first, Op) and isinstance(second, Op)):
        return first is second
    alike = (first.opcode, first.dtype, first.callee) == (
        second.opcode,
        second.dtype,
        second.callee,
    )
    return alike and all(map(_is_same, first.args, second.args))
