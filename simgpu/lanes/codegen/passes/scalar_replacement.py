"""Moving private structs, unions and arrays to registers, where every access has a fixed place."""

from __future__ import annotations

from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.ops import bitcast, with_taint
from simgpu.lanes.codegen.steps import Access, Body, Expr, Forget, Lit, Reg, Set, Step, Undef
from simgpu.lanes.sites import AccessSite, MemoryObject
from simgpu.lanes.values import taint as taints

Slots = dict[int, Reg]
"""These are the registers of a variable, by their offset in it."""


def _offsets(site: AccessSite, address: Lit) -> range:
    return range(address.offset, address.offset + site.nbytes, site.size)


def _claim(slots: Slots, object: MemoryObject, site: AccessSite, address: Lit) -> bool:
    """Give each element of an access a register, if it is sound and cuts no other in two."""
    if site.atomic or not site.fits(address.offset, object.size):
        return False
    for at in _offsets(site, address):
        reg = slots.setdefault(at, Reg(site.dtype, f"{object.name}_{at}", object.site))
        if reg.dtype.itemsize != site.size:
            return False
    return True


def _overlap(slots: Slots) -> bool:
    return any(at + k in slots for at, reg in slots.items() for k in range(1, reg.dtype.itemsize))


def _replacement(step: Step, object: MemoryObject, address: Lit, slots: Slots) -> Body:
    if not isinstance(step, Access):
        return [Set(step.at, (reg,), (Undef(reg.dtype, object.site),)) for reg in slots.values()]
    regs = [slots[at] for at in _offsets(step.site, address)]
    values: list[Expr] = list(regs if step.targets else step.args[1:])
    if step.site.clobbers:
        values = [with_taint(regs[0], taints.made_at(taints.PADDING, object.site.number))]
    pairs = zip(step.targets or regs, values, strict=True)
    return [Set(step.at, (reg,), (bitcast(value, reg.dtype),)) for reg, value in pairs]


def _is_variable(object: MemoryObject) -> bool:
    return object.space == "private" and bool(object.size) and not object.data


def replace_scalars(body: Body) -> bool:
    """Return whether any variable moved."""
    found: dict[MemoryObject, Slots] = defaultdict(dict)
    direct: dict[Step, tuple[MemoryObject, Lit]] = {}
    stays = set()
    for step in steps.walk(body):
        args = step.args
        if isinstance(step, Access | Forget) and isinstance(address := args[0], Lit):
            object = address.object
            if object and _is_variable(object):
                direct[step], args, slots = (object, address), args[1:], found[object]
                if isinstance(step, Access) and not _claim(slots, object, step.site, address):
                    stays.add(object)
        stays.update(x.object for x in steps.nodes(args) if isinstance(x, Lit) and x.object)

    moved = {x: slots for x, slots in found.items() if not (x in stays or _overlap(slots))}

    def rule(step: Step) -> Body | None:
        if step not in direct or direct[step][0] not in moved:
            return None
        return _replacement(step, *direct[step], moved[direct[step][0]])

    return bool(moved) and steps.replace_steps(body, rule)
