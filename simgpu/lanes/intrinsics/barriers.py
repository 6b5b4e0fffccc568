"""Barriers. Lockstep needs no waiting, so a barrier only checks who came and orders the history."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.races.detector import RaceDetector
from simgpu.lanes.sites import CheckSite
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import Tainted, plain

_KIND = "barrier-divergence"


class Barriers:
    """The unit for calls that all work-items of a group must make together, and alike."""

    def __init__(self, findings: Findings, uses: Uses, races: RaceDetector) -> None:
        self._findings, self._uses, self._races = findings, uses, races

    def meet(self, lanes: Lanes, site: CheckSite, *arguments: Value) -> Indices | None:
        """Check a convergent call, and return the groups that make it, or None if all do."""
        shape, groups = lanes.chunk.shape, None
        if not lanes.full:
            arrivals = np.bincount(lanes.groups, minlength=shape.group_count)
            groups = arrivals.nonzero()[0]
            if len(groups) * shape.group_size != lanes.count:
                self._report_absent(lanes, site, arrivals)
        for argument in arguments:
            if type(argument) is Tainted:
                self._uses.check(lanes, site, argument.taint, f"is passed to {site.name}")
            if type(value := plain(argument)) is np.ndarray:
                self._check_equal(lanes, site, value)
        return groups

    def barrier(self, lanes: Lanes, site: CheckSite, flags: Value) -> None:
        groups, flags = self.meet(lanes, site, flags), plain(flags)
        for fence in self._races.fences:
            if type(flags) is not np.ndarray:
                if int(flags) & fence:
                    self._races.fence(fence, groups)
            elif (fenced := flags & fence != 0).any():
                self._races.fence(fence, lanes.groups[fenced])

    def _report_absent(self, lanes: Lanes, site: CheckSite, arrivals: Indices) -> None:
        shape = lanes.chunk.shape
        partial = ((arrivals > 0) & (arrivals < shape.group_size)).nonzero()[0]
        if self._findings.repeats(_KIND, site, len(partial)):
            return
        absent = shape.group.offsets == partial[0]
        absent[lanes.ids] = False
        item = lanes.chunk.work_item(int(absent.argmax()))
        summary = (
            f"only {arrivals[partial[0]]} of {shape.group_size} work-items of a group reach "
            f"this {site.name}; {item.in_group} does not"
        )
        fix = (
            "let the whole group reach it equally often: guard the work with `if`, "
            "not with `return`, and keep the call outside that `if`"
        )
        self._findings.add(_KIND, site, item, summary, fix)

    def _check_equal(self, lanes: Lanes, site: CheckSite, values: Value) -> None:
        agreed = np.empty(lanes.chunk.shape.group_count, values.dtype)
        agreed[lanes.groups] = values
        if culprit := self._findings.first(_KIND, site, lanes, agreed[lanes.groups] != values):
            who = culprit.item.in_group
            summary = f"{who} passes other arguments to this {site.name} than its group"
            fix = "pass the same arguments in every work-item of the group"
            self._findings.add(_KIND, site, culprit.item, summary, fix)
