"""Moving private structs, unions and arrays to registers, where every access has a fixed place."""

from __future__ import annotations

from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lower.builder import bitcast
from simgpu.lanes.codegen.steps import Body, Forget, Lit, Reg, Set, Step, Touch, Undef

Slots = dict[int, Reg]
"""The registers of a variable, by their offset in it."""


def _offsets(step: Touch, address: Lit) -> range:
    size = step.dtype.itemsize
    return range(address.offset, address.offset + size * step.count, size)


def _claim(slots: Slots, step: Touch, address: Lit) -> bool:
    """Give each element of an access a register, if it is sound and cuts no other in two."""
    home, size = address.home, step.dtype.itemsize
    assert home is not None
    if not step.is_sound(address.offset, home.size):
        return False
    for at in _offsets(step, address):
        reg = slots.setdefault(at, Reg(step.dtype, f"{home.site.name}_{at}", home.site))
        if reg.dtype.itemsize != size:
            return False
    return True


def _overlap(slots: Slots) -> bool:
    return any(at + k in slots for at, reg in slots.items() for k in range(1, reg.dtype.itemsize))


def _replacement(step: Step, address: Lit, slots: Slots) -> Body:
    assert address.home is not None
    if not isinstance(step, Touch):
        declared = address.home.site
        return [Set(step.pos, (reg,), (Undef(reg.dtype, declared),)) for reg in slots.values()]
    regs = [slots[at] for at in _offsets(step, address)]
    pairs = zip(step.targets or regs, regs if step.targets else step.args[1:], strict=True)
    return [Set(step.pos, (reg,), (bitcast(value, reg.dtype),)) for reg, value in pairs]


def replace_scalars(body: Body) -> bool:
    """Return whether any variable moved."""
    found: dict[int, Slots] = defaultdict(dict)
    direct: dict[Step, tuple[int, Lit]] = {}
    stays = set()
    for step in steps.walk(body):
        args = step.args
        if isinstance(step, Touch | Forget) and isinstance(address := args[0], Lit):
            home = address.home
            if home and home.space == "private" and home.site.role == "declared" and not home.data:
                direct[step], args, slots = (home.number, address), args[1:], found[home.number]
                if isinstance(step, Touch) and (step.operation or not _claim(slots, step, address)):
                    stays.add(home.number)
        stays.update(x.home.number for x in steps.leaves(args) if isinstance(x, Lit) and x.home)

    moved = {home: slots for home, slots in found.items() if not (home in stays or _overlap(slots))}
    for inner in steps.all_bodies(body) if moved else ():
        result: Body = []
        for step in inner:
            if step in direct and direct[step][0] in moved:
                result += _replacement(step, direct[step][1], moved[direct[step][0]])
            else:
                result.append(step)
        inner[:] = result
    return bool(moved)
