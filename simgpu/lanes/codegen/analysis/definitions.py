"""Which steps set each register, and what follows for the registers that only one step sets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.ops import copied, scale_of
from simgpu.lanes.codegen.steps import Access, Expr, Lit, Op, Opcode, Reg, Set, Step, Undef
from simgpu.lanes.sites import AccessKind, MemoryObject


class Definitions:
    """The setters of each register. A declaration, which only makes it never-written, is none."""

    def __init__(self, kernel: LoweredKernel) -> None:
        self._inputs = set(kernel.inputs)
        self.setters: dict[Reg, list[Step]] = defaultdict(list)
        for step in steps.walk(kernel.body):
            if not (isinstance(step, Set) and isinstance(step.args[0], Undef)):
                for reg in step.targets:
                    self.setters[reg].append(step)

    def is_set_once(self, reg: Reg) -> bool:
        return len(self.setters[reg]) + (reg in self._inputs) == 1

    def is_set_outside(self, reg: Reg, inside: set[Step]) -> bool:
        return reg in self._inputs or not inside.issuperset(self.setters[reg])

    def value_of(self, reg: Reg) -> Expr | None:
        """Return the one expression that a register is ever set to, if there is just one."""
        setters = self.setters[reg]
        if setters and self.is_set_once(reg) and isinstance(setters[0], Set):
            return setters[0].args[0]
        return None

    def original(self, expr: Expr) -> Expr:
        """Return what an expression is a copy of, through registers that are set once."""
        seen = set()
        while isinstance(expr := copied(expr), Reg) and expr not in seen:
            seen.add(expr)
            value = self.value_of(expr)
            if value is None or not isinstance(value := copied(value), Reg | Lit):
                break
            if isinstance(value, Reg) and not self.is_set_once(value):
                break
            expr = value
        return expr

    def constant_address(self, expr: Expr) -> tuple[MemoryObject, int] | None:
        """Return the object and the byte that an address always names, if it does."""
        distance, seen = 0, set()
        while expr not in seen:
            seen.add(expr)
            if isinstance(expr, Lit) and expr.object is not None:
                return expr.object, expr.offset + distance
            if isinstance(expr, Reg):
                expr = self.value_of(expr) or expr
            elif isinstance(expr, Op) and expr.opcode is Opcode.OFFSET:
                if not isinstance(index := expr.args[1], Lit):
                    break
                distance, expr = distance + int(index.value) * scale_of(expr), expr.args[0]
        return None


class Spellings:
    """Numbers expressions so that those which the source spells alike get the same number.

    A register that is set once counts as what it is set to, and a load as its address. So equal
    numbers suggest equal values, and are good for advice, but prove nothing.
    """

    def __init__(self, kernel: LoweredKernel, definitions: Definitions) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of_regs: dict[Reg, int] = {}
        for step in steps.walk(kernel.body):
            for position, reg in enumerate(step.targets):
                if not definitions.is_set_once(reg):
                    continue
                if isinstance(step, Set) or steps.is_call(step, Opcode.SUBSCRIPT):
                    self._of_regs[reg] = self.of(step.args[0])
                elif isinstance(step, Access) and step.site.kind is AccessKind.READ:
                    self._of_regs[reg] = self._number((self.of(step.args[0]), position))

    def of(self, expr: Expr) -> int:
        if isinstance(expr, Op):
            extra = expr.callee and (expr.callee.label, expr.callee.extra)
            return self._number((expr.opcode, expr.dtype, extra, *map(self.of, expr.args)))
        if isinstance(expr, Lit):
            return self._number(expr.value.tobytes())
        known = self._of_regs.get(expr) if isinstance(expr, Reg) else None
        return self._number(expr) if known is None else known

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
