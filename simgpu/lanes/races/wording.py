"""The words of a `data-race`, with advice that fits its cause."""

from __future__ import annotations

from typing import NamedTuple

from simgpu.lanes.findings import Findings
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.sites import AccessKind, AccessSite, MemoryScope
from simgpu.lanes.values.geometry import WorkItem

Advice = tuple[str, str]
"""This says why nothing orders two accesses, and how to order them."""

_COPY = "an asynchronous copy"
_SCOPES = {
    MemoryScope.ITEM: "memory_scope_work_item",
    MemoryScope.SUB_GROUP: "memory_scope_sub_group",
    MemoryScope.GROUP: "memory_scope_work_group",
    MemoryScope.DEVICE: "memory_scope_device",
}


class Party(NamedTuple):
    """One of the two accesses of a race."""

    site: AccessSite
    region: MemoryRegion
    item: WorkItem
    is_copy: bool

    def __str__(self) -> str:
        return _COPY if self.is_copy else str(self.item)


def report_race(
    findings: Findings,
    first: Party,
    second: Party,
    at: int,
    nbytes: int,
    advice: Advice | None = None,
) -> None:
    """Add the finding for a race on `nbytes` bytes at `at` in a segment, or in a copy of one."""
    part = second.region.describe(at - second.region.low, nbytes)
    if first.site.kind is second.site.kind is AccessKind.WRITE:
        who = "two asynchronous copies" if first.is_copy and second.is_copy else None
        conflict = f"{who or f'{first} and {second}'} write different values to {part}"
    else:
        conflict = f"{first} {first.site.verb} {part} and {second} {second.site.verb} it"
    reason, fix = advice or _order(first, second)
    details = [
        line
        for party in (first, second)
        for line in party.site.check.quote("", party.item.in_group)
    ]
    fix = _better_fix(first, second) or fix
    object, summary = second.region.object, f"{conflict}, and {reason}"
    cause = "across-groups" if first.item.group != second.item.group else f"{object.space}-in-group"
    check = second.site.check
    findings.add(
        "data-race", check, second.item, summary, fix, details, cause=cause, variable=object.name
    )


def _flag(party: Party) -> str:
    object = party.region.object
    return f"CLK_{'IMAGE' if object.read_write else object.space.upper()}_MEM_FENCE"


def order_advice(first: Party, second: Party) -> Advice | None:
    """Advise on a race between groups in a kernel that may have meant its atomics to order them."""
    if first.item.group == second.item.group or first.region.object.read_write:
        return None
    if first.site.atomic or second.site.atomic:
        return None
    return (
        "no release and acquire with memory_scope_device orders the two work-groups",
        "follow the first access with a release, and put an acquire of the same atomic before the "
        "second, both with memory_scope_device; a work-item that does so for its group needs "
        f"barrier({_flag(second)}) too. Or use a second launch",
    )


def scope_advice(first: Party, second: Party, shared: MemoryScope) -> Advice:
    """Advise on two atomics, for whose work-items no scope narrower than `shared` will do."""
    narrowest = min(first.site.ordering.scope, second.site.ordering.scope)
    reason = f"an atomic with {_SCOPES[narrowest]} is not atomic between them"
    return reason, f"give both atomics {_SCOPES[shared]}"


def sub_group_advice(first: Party, second: Party, shared: MemoryScope) -> Advice | None:
    """Advise on a race within a group, in a kernel that has sub-group barriers."""
    if first.is_copy or second.is_copy:
        return None
    flag = _flag(second)
    if shared is MemoryScope.SUB_GROUP:
        fix = f"put sub_group_barrier({flag}) between the two; a shuffle or a vote orders no memory"
        return f"no barrier with {flag} is between them", fix
    fix = f"put barrier({flag}) between the two, where the whole group reaches it"
    return "they are in two sub-groups, which a sub_group_barrier does not order", fix


def _order(first: Party, second: Party) -> Advice:
    fence = _flag(second)
    barrier = f"barrier({fence})"
    if first.item.group != second.item.group:
        fix = "use separate elements, atomics on both sides, or a second launch"
        return "nothing orders two work-groups", fix
    if first.is_copy and second.is_copy:
        fix = "call wait_group_events on the first copy before the second starts"
        return "no wait is between them", fix
    if first.is_copy or second.is_copy:
        fix = f"put {barrier} before the copy, and wait_group_events after it"
        return "neither a barrier nor a wait is between them", fix
    reason = f"no barrier with {fence} is between them"
    if first.site.check.line == second.site.check.line:
        return reason, f"read into a variable, pass {barrier}, and only then write"
    return reason, f"put {barrier} between the two, where the whole group reaches it"


def _better_fix(first: Party, second: Party) -> str | None:
    """Return the advice for a race that ordering the two accesses would only hide."""
    if first.is_copy or second.is_copy:
        return None
    sites = first.site, second.site
    writes = [site for site in sites if site.kind is AccessKind.WRITE]
    for site, other in (sites, sites[::-1]):
        if site.kind is AccessKind.REWRITE and site.clobbers:
            return "a 3-vector's store may write a fourth component too; use vstore3"
        if site.kind is AccessKind.REWRITE:
            return (
                "a store to several components of a vector may write all of it: give each vector "
                "to one work-item, or store the parts through a pointer to a smaller type"
            )
        if other.number in site.updates or (site.updates and len(writes) == 2):
            return (
                "several work-items update one element, so updates are lost, and no barrier cures "
                "that: use an atomic such as atomic_add (for floats, a loop on atomic_cmpxchg), "
                "or combine the values in a reduction"
            )
    if first.region is not second.region:
        names = f"`{first.region.object.name}` and `{second.region.object.name}`"
        return f"the arguments {names} overlap in memory; pass a copy for the one that is read"
    if len(writes) == 2 and first.site.check.at == second.site.check.at:
        return (
            "give each work-item an element of its own, let only one of them store, "
            "or combine the values with an atomic or a reduction"
        )
    return None
