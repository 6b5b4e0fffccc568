"""Where pointers may point, and which plain reads only seed a compare-and-swap loop."""

from __future__ import annotations

from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.steps import BOOL, Body, Expr, Lit, Loop, Op, Reg, Step, Touch, kind_of
from simgpu.lanes.exec.binding import MemoryObject
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.races.history import AccessKind

Regions = frozenset[int]
_NONE: Regions = frozenset()
STORES = (AccessKind.WRITE, AccessKind.ATOMIC)


class PointsTo:
    """For each register, the regions that it may point into at any time."""

    def __init__(
        self, body: Body, pointers: dict[Reg, MemoryObject], homes: dict[int, MemoryObject]
    ) -> None:
        self.homes = homes
        self.regs = {reg: frozenset({home.number}) for reg, home in pointers.items()}
        # A pointer that was stored anywhere may come out of any load; constants may hold some.
        self.stored = frozenset(home.number for home in homes.values() if home.data is not None)
        flat = [step for step in steps.walk(body) if step.targets or kind_of(step) in STORES]
        while any([self._spread(step) for step in flat]):  # noqa: C419 (no short cut is wanted)
            pass

    def of(self, expr: Expr) -> Regions:
        if isinstance(expr, Reg):
            return self.regs.get(expr, _NONE)
        if isinstance(expr, Lit) and expr.home is not None:
            return frozenset({expr.home.number})
        if not isinstance(expr, Op) or expr.dtype == BOOL:
            return _NONE
        if expr.function is operators.offset:
            return self.of(expr.args[0])
        return _NONE.union(*map(self.of, expr.args))

    def _spread(self, step: Step) -> bool:
        accesses = kind_of(step) is not None
        found = _NONE.union(*map(self.of, step.args[accesses:]))
        grew = False
        if accesses:
            grew = not found <= self.stored
            found = self.stored = self.stored | found
        for reg in step.targets:
            known = self.regs.get(reg, _NONE)
            if not found <= known:
                self.regs[reg], grew = known | found, True
        return grew

    def written(self, body: Body) -> Regions:
        stores = (step for step in steps.walk(body) if kind_of(step) in STORES)
        return _NONE.union(*(self.of(step.args[0]) for step in stores))

    def private(self, step: Step) -> list[int]:
        return [each for each in self.of(step.args[0]) if self.homes[each].space == "private"]


def _copied(expr: Expr) -> Reg | None:
    """Return the register whose bits an expression is, if it is one."""
    while isinstance(expr, Op) and len(expr.args) == 1 and expr.function is not None:
        same_size = expr.dtype.itemsize == expr.args[0].dtype.itemsize
        integers = "f" not in (expr.dtype.kind, expr.args[0].dtype.kind) and "_to_" in expr.name
        if not (expr.function is operators.bitcast or (same_size and integers)):
            return None
        expr = expr.args[0]
    return expr if isinstance(expr, Reg) else None


def is_swap(step: Step) -> bool:
    return isinstance(step, Touch) and step.operation == "cmpxchg"


def _escapes(body: Body, load: Touch, swap: Step, points_to: PointsTo) -> bool:
    """Say whether a loaded value is stored where others see it, before the swap has tested it."""
    derived: set[Reg] = set()
    for step in steps.walk(body):
        if step is swap:
            break
        uses = not derived.isdisjoint(steps.registers(step.args))
        if uses and kind_of(step) is AccessKind.WRITE and not points_to.private(step):
            return True
        derived.difference_update(step.targets)
        derived.update(step.targets if uses or step is load else ())
    return False


def find_seeds(body: Body, points_to: PointsTo) -> None:
    """Mark the loads whose value a compare-and-swap in a loop expects: a stale one only retries."""
    loops = [step for step in steps.walk(body) if isinstance(step, Loop)]
    swaps = {step for loop in loops for step in steps.walk(loop.body) if is_swap(step)}
    if not swaps:
        return
    # What each register, and each private variable in memory, may be a copy of.
    sources: dict[object, list[object]] = defaultdict(list)
    for step in steps.walk(body):
        if isinstance(step, steps.Set):
            sources[step.targets[0]].append(_copied(step.args[0]))
        elif isinstance(step, Touch) and step.kind is AccessKind.READ:
            for reg in step.targets:
                sources[reg] += points_to.private(step) or [step]
        elif isinstance(step, Touch) and step.kind is AccessKind.WRITE:
            for variable in points_to.private(step):
                sources[variable] += map(_copied, step.args[1:])

    for swap in swaps:
        pending: list[object] = [_copied(swap.args[1])]
        seen = set(pending)
        while pending:
            source = pending.pop()
            same = isinstance(source, Touch) and points_to.of(source.args[0]) & points_to.of(
                swap.args[0]
            )
            if isinstance(source, Touch) and same and not _escapes(body, source, swap, points_to):
                source.kind = AccessKind.SEED
            pending += set(sources[source]) - seen
            seen.update(sources[source])
