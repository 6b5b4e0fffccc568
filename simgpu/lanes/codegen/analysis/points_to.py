"""Which memory objects a pointer may point into. The analysis ignores the order of steps."""

from __future__ import annotations

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.steps import BOOL, STORES, Body, Expr, Lit, Op, Opcode, Reg, Step, kind_of
from simgpu.lanes.sites import Effects, MemoryObject

Objects = frozenset[MemoryObject]
NONE: Objects = frozenset()


class PointsTo:
    """For each register, this has the objects that it may point into at any time."""

    def __init__(self, kernel: LoweredKernel) -> None:
        self.regs = {reg: frozenset({object}) for reg, object in kernel.pointers.items()}
        self._objects = kernel.objects
        # A pointer that was stored anywhere may come out of any load, and constants may hold some.
        self._stored = frozenset(x for x in kernel.objects.values() if x.data is not None)
        self._stored |= frozenset(kernel.outside.values())
        flat = [
            step
            for step in steps.walk(kernel.body)
            if step.targets or kind_of(step) in STORES or steps.is_call(step, Opcode.CALL)
        ]
        while any([self._spread(step) for step in flat]):  # noqa: C419 (no short cut is wanted)
            pass

    def of(self, expr: Expr) -> Objects:
        if isinstance(expr, Reg):
            return self.regs.get(expr, NONE)
        if isinstance(expr, Lit) and expr.object is not None:
            return frozenset({self._objects[expr.object.number]})
        if not isinstance(expr, Op) or expr.dtype == BOOL:
            return NONE
        if expr.opcode is Opcode.OFFSET:
            return self.of(expr.args[0])
        return NONE.union(*map(self.of, expr.args))

    def written(self, body: Body) -> Objects:
        """Return the objects that a store in `body` may reach."""
        return NONE.union(*map(self.written_by, steps.walk(body)))

    def written_by(self, step: Step) -> Objects:
        if not steps.is_call(step, Opcode.CALL):
            return self.of(step.args[0]) if kind_of(step) in STORES else NONE
        shared = Effects.STORE in steps.effects_of(step)
        return frozenset(x for x in self._stored if shared or x.space == "private")

    def private(self, step: Step) -> list[MemoryObject]:
        """Return the private objects that an access may go to."""
        return [object for object in self.of(step.args[0]) if object.space == "private"]

    def _spread(self, step: Step) -> bool:
        # A call may store the pointers that it is passed, and return any that was stored.
        accesses, calls = kind_of(step) is not None, steps.is_call(step, Opcode.CALL)
        found = NONE.union(*map(self.of, step.args[accesses:]))
        grew = False
        if calls or isinstance(step, steps.Access):
            grew = not found <= self._stored
            self._stored |= found
        if accesses or calls:
            found = self._stored
        for reg in step.targets:
            known = self.regs.get(reg, NONE)
            if not found <= known:
                self.regs[reg], grew = known | found, True
        return grew
