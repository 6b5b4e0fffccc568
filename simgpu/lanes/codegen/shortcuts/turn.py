"""One turn of a loop as steps of its own, which a plan may rewrite."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.steps import (
    Access,
    Body,
    Call,
    Exit,
    Expr,
    If,
    Loop,
    Op,
    Opcode,
    Reg,
    Scope,
    Step,
    method,
)
from simgpu.lanes.shortcuts.turns import Turns
from simgpu.lanes.sites import RELAXED, AccessKind, AtomicOp
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes

_MOST_STEPS = 4000
# Each plan holds a copy of every loop inside, so a nest costs the fourth power of its depth.
_MOST_INNER_DEPTH = 10
_IDS = steps.IDS | {
    *(Opcode.GLOBAL_SIZE, Opcode.LOCAL_SIZE, Opcode.NUM_GROUPS, Opcode.GLOBAL_OFFSET),
    Opcode.WORK_DIM,
}
_PURE = {
    *steps.OPERATORS,
    *(Opcode.DIVIDE, Opcode.REMAINDER, Opcode.CAST, Opcode.BITCAST, Opcode.OFFSET),
    *(Opcode.DISTANCE, Opcode.FIND_CASE, Opcode.BUILTIN, Opcode.RETAINT),
}
# A turn that reaches one of these is left to the general code.
_DECLINED = (Opcode.FAIL, Opcode.PRINT)
_PLAIN_STEPS = (steps.Set, steps.Choose, steps.Forget, If, Scope, Loop, Exit)
_PLAIN_ACCESSES = (AccessKind.READ, AccessKind.SEED, AccessKind.WRITE, AccessKind.REWRITE)
_ATOMICS = ("ADD", "MIN", "MAX", "AND", "OR", "XOR", "XCHG", "CMPXCHG")


def is_understood(loop: Loop) -> bool:
    """Say whether the shortcuts know every step of a loop."""
    inside = list(steps.walk(loop.body))
    if len(inside) > _MOST_STEPS or any(steps.is_call(step, *_DECLINED) for step in loop.body):
        return False
    if _depth(loop.body) > _MOST_INNER_DEPTH:
        return False
    ops = (node for step in inside for node in steps.nodes(step.args) if isinstance(node, Op))
    return all(map(_is_known_step, inside)) and all(map(_is_known_op, ops))


def _depth(body: Body) -> int:
    """Return how many loops lie within each other in a body."""
    nests = (
        isinstance(step, Loop) + _depth(inner) for step in body for inner in steps.bodies(step)
    )
    return max(nests, default=0)


def _is_known_step(step: Step) -> bool:
    if type(step) is Access:
        site = step.site
        if site.atomic is None:
            return site.kind in _PLAIN_ACCESSES
        exact = site.dtype.kind != "f" or site.atomic is AtomicOp.XCHG
        of_1_2 = site.ordering is RELAXED and site.atomic.name in _ATOMICS and exact
        return of_1_2 and site.kind is AccessKind.ATOMIC and not site.polls
    if type(step) is Call:
        pure = step.opcode is Opcode.BUILTIN and not step.callee.takes_lanes
        return pure or step.opcode in (Opcode.SUBSCRIPT, Opcode.SHORTCUT, *_DECLINED)
    return type(step) in _PLAIN_STEPS


def _is_known_op(op: Op) -> bool:
    if op.callee is not None and op.callee.takes_lanes:
        return op.opcode is Opcode.CANONICAL or (op.opcode in _IDS and not op.callee.unit)
    return op.opcode in _PURE


def is_plain(expr: Expr, *opcodes: Opcode) -> bool:
    """Say whether an expression is one of some operations, and does only what its opcode says."""
    if not isinstance(expr, Op) or expr.opcode not in opcodes:
        return False
    return expr.callee is None or not expr.callee.wrapped


def builtin_name(expr: Expr) -> str:
    """Return the name of the built-in that an expression calls, or nothing."""
    if isinstance(expr, Op) and expr.callee is not None and is_plain(expr, Opcode.BUILTIN):
        return expr.callee.label
    return ""


def _called(callee: steps.Callee, lanes: Lanes) -> Value:
    return callee.function(lanes, *callee.extra)


class Turn:
    """A copy of a loop's body. Lanes that leave the loop jump to the end of `outside`."""

    def __init__(self, loop: Loop) -> None:
        self.site, self.at = loop.site, loop.at
        self.inputs = list(loop.carried)
        """A register for each work-item function follows those that the loop carries."""
        self.ids: list[Callable[[Lanes], Value]] = []
        self.outside = Scope(loop.at, (), ())
        self._hoisted: dict[steps.Callee, Reg] = {}
        self._scopes: dict[Scope, Scope] = {}
        self.body = self.outside.body = self._copied(loop.body)

        inside = list(steps.walk(self.body))
        assigned = {reg for step in inside for reg in step.targets}
        self.changed = [reg for reg in self.inputs if reg in assigned]
        self.invariant = set(self.inputs) - assigned
        self.has_loop = any(isinstance(step, Loop) for step in inside)
        self.forgotten = [step.args[0] for step in inside if isinstance(step, steps.Forget)]
        """These are the addresses of the variables in memory that a turn declares."""
        read = {*self.inputs, *(reg for step in inside for reg in steps.registers(step.args))}
        atomics = [step for step in inside if isinstance(step, Access) and step.site.atomic]
        kinds = {step.site.atomic for step in atomics}
        self.swaps = AtomicOp.CMPXCHG in kinds
        self.atomics_commute = (
            len(kinds) <= 1
            and not kinds & {AtomicOp.XCHG, AtomicOp.CMPXCHG}
            and all(read.isdisjoint(step.targets) for step in atomics)
        )
        """No order of the atomics could show."""
        nested = {x for step in inside if isinstance(step, Loop) for x in steps.walk(step.body)}
        self.takes_tickets = (
            not self.atomics_commute
            and kinds == {AtomicOp.ADD}
            and len(atomics) == 1
            and nested.isdisjoint(atomics)
        )
        """Its only atomic is an addition whose result is used, at most once in a turn."""

    def _copied(self, body: Body) -> Body:
        result: Body = []
        for step in body:
            if steps.is_call(step, *_DECLINED):
                callee = method("shortcuts", Turns.decline)
                result.append(Call(step.at, (), (), Opcode.SHORTCUT, callee))
                continue
            result.append(new := copy.copy(step))
            new.args = tuple(steps.rewritten(arg, self._hoist) for arg in step.args)
            if isinstance(new, If):
                new.first, new.second = self._copied(new.first), self._copied(new.second)
            elif isinstance(new, Loop):
                new.body, new.comparisons, new.shortcut = self._copied(new.body), [], None
            elif isinstance(new, Scope) and isinstance(step, Scope):
                self._scopes[step] = new
                new.body = self._copied(new.body)
            elif isinstance(new, Exit):
                new.scope = self._scopes.get(new.scope, self.outside)
        return result

    def _hoist(self, expr: Expr) -> Expr:
        if not isinstance(expr, Op) or expr.opcode not in _IDS or expr.callee is None:
            return expr
        if expr.callee not in self._hoisted:
            self._hoisted[expr.callee] = Reg(expr.dtype, expr.callee.function.__name__)
            self.inputs.append(self._hoisted[expr.callee])
            self.ids.append(functools.partial(_called, expr.callee))
        return self._hoisted[expr.callee]
