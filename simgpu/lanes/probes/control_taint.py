"""Exempting what a branch decides, in just those lanes that a device may send the other way.

A branch decides everything up to the end of the smallest construct that no lane jumps out of. There
the doubtful lanes taint the registers that the construct sets, and the memory that it may store to,
whichever way they went. If the address of a store cannot be worked out without running the
construct, all that the store may reach is exempt.
"""

from __future__ import annotations

from collections.abc import Iterator

from simgpu.lanes import allocation
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.definitions import Definitions, Spellings
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import OUTSIDE, LoweredKernel
from simgpu.lanes.codegen.ops import retaint
from simgpu.lanes.codegen.steps import (
    BOOL,
    Access,
    Body,
    Call,
    Callee,
    Expr,
    If,
    Join,
    Op,
    Opcode,
    Reg,
    Set,
    Step,
    method,
    number,
)
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.sites import AccessSite, MemoryObject
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import Tainted, tainted

_UNIT = "exemptions"
# These keep the added code small: the stores that one construct follows exactly, and the steps
# through which it follows each address.
_MOST_STORES, _MOST_STEPS = 32, 32


def track_branches(kernel: LoweredKernel) -> None:
    """Add the steps that collect each construct's doubt, and those that act on it at the end."""
    kernel.units[_UNIT] = _Exemptions
    _Tracker(kernel).visit(kernel.body, None)


def _add_doubt(doubt: Value, condition: Value) -> Value:
    if type(condition) is not Tainted:
        return doubt
    return doubt | (taints.control_taint(condition.taint) != 0)


def _doubted(value: Value, doubt: Value) -> Value:
    return tainted(value, taints.where(doubt, taints.UNSPECIFIED))


class _Tracker:
    def __init__(self, kernel: LoweredKernel) -> None:
        self._kernel = kernel
        self._points_to, self._definitions = PointsTo(kernel), Definitions(kernel)
        self._spellings = Spellings(kernel, self._definitions)
        summaries = Liveness(kernel.body).summaries
        joins = (step for step in steps.walk(kernel.body) if isinstance(step, Join))
        self._assigned = {x: own.assigned for x in joins if not (own := summaries.of(x)).exits}
        """This has the registers that each closed construct sets."""

    def visit(self, body: Body, doubt: Reg | None) -> None:
        result: Body = []
        for step in body:
            own, ending = doubt, []
            if isinstance(step, Join) and step in self._assigned:
                own = Reg(BOOL, "doubt")
                result.append(Set(step.at, (own,), (number(BOOL, False),)))
                ending = self._ending(step, own)
            if isinstance(step, If):
                assert own is not None
                condition = Reg(BOOL)
                added = Op(BOOL, Opcode.PROBE, (own, condition), Callee(_add_doubt))
                result += [Set(step.at, (condition,), step.args), Set(step.at, (own,), (added,))]
                step.args = (condition,)
            for inner in steps.bodies(step):
                self.visit(inner, own)
            result += [step, *ending]
        body[:] = result

    def _ending(self, construct: Join, doubt: Reg) -> Body:
        at = construct.at
        ending: Body = [Set(at, (x,), (retaint(_doubted, x, doubt),)) for x in construct.changed]
        if exemptions := list(self._exemptions(construct)):
            ending.insert(0, If(at, (), (doubt,), self._kernel.site(at, "used"), exemptions, []))
        return ending

    def _exemptions(self, construct: Join) -> Iterator[Step]:
        exact: dict[tuple[int, int], Step] = {}
        anywhere: set[MemoryObject] = set()
        for step in steps.walk([construct]):
            if steps.kind_of(step) not in steps.STORES:
                anywhere |= self._points_to.written_by(step)
                continue
            address = self._outside(step.args[0], self._assigned[construct])
            if isinstance(step, Access) and address is not None and len(exact) < _MOST_STORES:
                callee = method(_UNIT, _Exemptions.elements, step.site)
                call = Call(construct.at, (), (address,), Opcode.PROBE, callee)
                exact[self._spellings.of(address), step.site.nbytes] = call
            else:
                anywhere |= self._points_to.written_by(step)
        yield from exact.values()
        for number_, space in sorted((object.number, object.space) for object in anywhere):
            callee = method(_UNIT, _Exemptions.object, None, number_, space)
            yield Call(construct.at, (), (), Opcode.PROBE, callee)

    def _outside(self, address: Expr, assigned: set[Reg]) -> Expr | None:
        """Return an address in terms of registers that the construct leaves alone, if it can be."""
        for _ in range(_MOST_STEPS):
            inner = [reg for reg in steps.registers([address]) if reg in assigned]
            if not inner:
                return address
            if len(inner) > _MOST_STEPS or (value := self._definitions.value_of(inner[0])) is None:
                break
            address = _substituted(address, inner[0], value)
        return None


def _substituted(expr: Expr, reg: Reg, value: Expr) -> Expr:
    return steps.rewritten(expr, lambda node: value if node is reg else node)


class _Exemptions(ProbeUnit):
    """Marks memory as unspecified. Only doubtful lanes call it."""

    def elements(self, lanes: Lanes, site: AccessSite, pointer: Value) -> None:
        for _, theirs, (region, first, spread) in self.machine.memory.peek(lanes, site, pointer, 0):
            for each in range(first, first + site.count):
                region.segment.shadow.add_at(
                    site.size, theirs, each, spread, allocation.UNSPECIFIED
                )

    def object(self, lanes: Lanes, number: int, space: str) -> None:
        regions = self.machine.space.of_object
        if number == OUTSIDE:
            for each in regions.values():
                if each.object.space == space or space == "generic":
                    each.distrust(lanes, True)
        elif number in regions:
            regions[number].distrust(lanes, True)
