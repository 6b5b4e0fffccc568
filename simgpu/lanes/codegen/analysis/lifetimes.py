"""Tainting the pointers to a private variable at the moment when its lifetime ends.

C makes such a pointer indeterminate. Steps are added only for a pointer that may outlive its
variable, so a kernel that merely passes `&x` to a helper gets none.
"""

from __future__ import annotations

import numpy as np

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.definitions import Definitions
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.ops import address, offset, retaint
from simgpu.lanes.codegen.steps import Access, Body, Expire, Expr, Reg, Set, Step, number
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import AccessKind, AccessSite, Cause, MemoryObject
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value

_GONE = Cause(
    "undefined-result",
    "has a pointer to `{name}` after the lifetime of that variable, and the pointer {use}",
    "declare the variable in a block that lasts as long as the pointer, or pass its value",
    at_use=True,
)
# A pointer that is stored at an unknown place is looked for in objects of up to this many bytes.
_LARGEST_HOLDER = 512


def expire_pointers(kernel: LoweredKernel, points_to: PointsTo, definitions: Definitions) -> None:
    """Replace each `Expire` by the steps that taint the pointers to its object."""
    if not any(isinstance(step, Expire) for step in steps.walk(kernel.body)):
        return
    Liveness(kernel.body)
    holders = _holders(kernel, points_to, definitions)

    def rule(step: Step) -> Body | None:
        if not isinstance(step, Expire):
            return None
        gone, at = step.object, step.at

        def expired(pointer: Expr) -> Expr:
            origin = kernel.site(gone.site.at, "declared", gone.name, _GONE).number
            taint = number(ADDRESS, taints.made_at(taints.UNDEFINED, origin))
            first = number(ADDRESS, address(gone).value)  # a plain number keeps nothing in memory
            return retaint(_if_inside, pointer, first, number(ADDRESS, gone.size), taint)

        live = (reg for reg in step.live if reg.dtype == ADDRESS and gone in points_to.of(reg))
        result: Body = [Set(at, (reg,), (expired(reg),)) for reg in live]
        for holder, byte in holders.get(gone, ()):
            place, word = offset(address(holder), byte), Reg(ADDRESS)
            read, write = (
                AccessSite(kernel.site(at, kind.name.lower()), kind, ADDRESS, 1, ADDRESS.itemsize)
                for kind in (AccessKind.READ, AccessKind.WRITE)
            )
            result += [
                Access(at, (word,), (place,), read),
                Access(at, (), (place, expired(word)), write),
            ]
        return result

    steps.replace_steps(kernel.body, rule)


def _if_inside(pointer: Value, first: np.uint64, size: np.uint64, taint: np.uint64) -> Value:
    return taints.tainted(pointer, taints.where(taints.plain(pointer) - first <= size, taint))


def _holders(
    kernel: LoweredKernel, points_to: PointsTo, definitions: Definitions
) -> dict[MemoryObject, dict[tuple[MemoryObject, int], None]]:
    """Return for each object the words of private memory that may hold a pointer to it."""
    holders: dict[MemoryObject, dict[tuple[MemoryObject, int], None]] = {}
    for step in steps.walk(kernel.body):
        if not isinstance(step, Access) or step.site.dtype != ADDRESS or len(step.args) != 2:
            continue
        if not (targets := points_to.of(step.args[1])):
            continue
        known = definitions.constant_address(step.args[0])
        words = [
            (holder, byte)
            for holder in sorted(points_to.private(step), key=lambda object: object.number)
            if holder.data is None and (known or holder.size <= _LARGEST_HOLDER)
            for byte in ([known[1]] if known else range(0, holder.size, ADDRESS.itemsize))
            if step.site.fits(byte, holder.size)
        ]
        for target in targets:
            holders.setdefault(target, {}).update(dict.fromkeys(words))
    return holders
