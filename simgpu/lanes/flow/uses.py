"""Reporting a tainted value at the moment when it has an effect."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from simgpu.lanes.findings import Findings
from simgpu.lanes.sites import Cause, CheckSite, MemoryObject
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes, WorkItem

DECIDES_BRANCH = "decides a branch"
_PADDING = Cause(
    "undefined-result",
    "reads a part of {source} that the store of a 3-vector may have overwritten",
    "a 3-vector takes the room of four components: store it with vstore3 to keep the fourth",
    at_use=True,
)


class Uses:
    """Words the findings about values: `uninitialized-read`, and those that a `Cause` names."""

    def __init__(self, findings: Findings, sites: Sequence[CheckSite]) -> None:
        self._findings = findings
        self._sites = sites
        self._sources: dict[int, MemoryObject] = {}

    def loaded_from(self, site: CheckSite, source: MemoryObject) -> None:
        """Remember where a load met a suspect value, so that a finding can name the object."""
        self._sources[site.number] = source

    def check(
        self, lanes: Lanes, site: CheckSite, taint: Value, use: str, least: int = taints.PADDING
    ) -> None:
        """Report the lanes whose taint is at least `least`. The words `use` follow "the result"."""
        if taints.highest(taint) < least:
            return
        taint = np.broadcast_to(taint, lanes.count)
        unwritten = (taint >= taints.UNWRITTEN) & (taint < taints.INVALID)
        caused = (taint >= least) & (taint < taints.REPORTED) & ~unwritten
        origins = taints.origin_of(taint)
        for origin in np.unique(origins[caused]).tolist():
            self._report_cause(lanes, site, taint, caused & (origins == origin), use)
        if culprit := self._findings.first("uninitialized-read", site, lanes, unwritten):
            first = taint[culprit.position]
            memory = self._sources.get(int(taints.origin_of(first)))
            self._findings.add(
                "uninitialized-read",
                site,
                culprit.item,
                *self._unwritten(site, first, culprit.item, use),
                cause="branch" if use == DECIDES_BRANCH else "",
                variable=memory.name if memory else None,
            )

    def defer(self, lanes: Lanes, site: CheckSite, taint: Value, target: MemoryObject) -> None:
        """Word the finding for when the host reads the never-written values of this store."""
        if site.number not in self._findings.deferred:
            taint = np.broadcast_to(taint, lanes.count)
            position = int(taint.argmax())
            item, use = lanes.work_item(position), f"is stored to {target}"
            summary, fix, details = self._unwritten(site, taint[position], item, use)
            self._findings.deferred[site.number] = self._findings.worded(
                "undefined-result", site, item, f"{summary}, and reaches the host", fix, details
            )

    def _report_cause(
        self, lanes: Lanes, site: CheckSite, taint: Value, among: Value, use: str
    ) -> None:
        first = taint[among.argmax()]
        origin = self._sites[taints.origin_of(first)]
        cause = origin.cause or _PADDING
        blamed = site if cause.at_use else origin
        if culprit := self._findings.first(cause.kind, blamed, lanes, among):
            value = f"{taints.evidence_of(first):.7g}"
            source = self._sources.get(origin.number) or f"`{origin.name}`"
            what = cause.what if "{use}" in cause.what else cause.what + ", and the result {use}"
            what = what.format(value=value, source=source, name=origin.name, use=use)
            summary = f"{culprit.item} {what}"
            details = _both(origin, site)
            self._findings.add(
                cause.kind, blamed, culprit.item, summary, cause.fix, details, cause=cause.code
            )

    def _unwritten(
        self, site: CheckSite, taint: Value, item: WorkItem, use: str
    ) -> tuple[str, str, list[str]]:
        """Return the summary, the fix and the details for a never-written value."""
        origin = self._sites[taints.origin_of(taint)]
        memory = self._sources.get(origin.number)
        declared = memory.site if memory else origin
        source = str(memory) if memory else f"`{origin.name}`"
        how = "computed from" if taints.has(taint, taints.COMPUTED) else "in"
        value = f"a value {how} {source} that was never written"
        fix = f"give {source} a value on every path that leads here"
        if declared.role == "returned":
            value = f"the result of `{declared.name}`, which ended with no `return`,"
            value = value if how == "in" else f"a value {how} {value}"
            fix = f"end every path through `{declared.name}` with a `return` of a value"
        elif memory and memory.space == "global":
            fix = f"write or fill {source} before this launch, or read only what was written"
        elif memory and memory.space == "local":
            fix = f"write {source} and pass a barrier first; local memory starts undefined"
        return f"{value} {use}, in {item}", fix, _both(origin, site)


def _both(first: CheckSite, second: CheckSite) -> list[str]:
    """Quote where a value comes from and where it is used, unless that is one line."""
    here, there = ((x.at.pos.source, x.line, x.at.calls) for x in (first, second))
    return first.quote() if here == there else [*first.quote(), *second.quote("used")]
