"""The words of a `data-race`, with advice that fits its cause."""

from __future__ import annotations

from typing import NamedTuple

from simgpu.lanes.findings import Findings
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.sites import AccessKind, AccessSite
from simgpu.lanes.values.geometry import WorkItem

_COPY = "an asynchronous copy"


class Party(NamedTuple):
    """One of the two accesses of a race."""

    site: AccessSite
    region: MemoryRegion
    item: WorkItem
    is_copy: bool

    def __str__(self) -> str:
        return _COPY if self.is_copy else str(self.item)


def report_race(findings: Findings, first: Party, second: Party, at: int, nbytes: int) -> None:
    """Add the finding for a race on `nbytes` bytes at `at` in a segment, or in a copy of one."""
    part = second.region.describe(at - second.region.low, nbytes)
    if first.site.kind is second.site.kind is AccessKind.WRITE:
        who = "two asynchronous copies" if first.is_copy and second.is_copy else None
        conflict = f"{who or f'{first} and {second}'} write different values to {part}"
    else:
        conflict = f"{first} {first.site.verb} {part} and {second} {second.site.verb} it"
    reason, fix = _order(first, second)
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


def _order(first: Party, second: Party) -> tuple[str, str]:
    """Return why nothing orders the two, and how to order them."""
    fence = f"CLK_{second.region.object.space.upper()}_MEM_FENCE"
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
