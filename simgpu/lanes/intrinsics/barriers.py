"""Barriers. Lockstep needs no waiting, so a barrier only checks who came and orders the history."""

from __future__ import annotations

import numpy as np

from simgpu.clc.ir import GLOBAL_FENCE, LOCAL_FENCE
from simgpu.lanes.findings import CheckSite
from simgpu.lanes.flow.divergence import decide
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import Tainted, plain

_KIND = "barrier-divergence"


class Barrier:
    """A call that all work-items of a group must make together, with equal arguments."""

    def __init__(self, site: CheckSite) -> None:
        self.site = site

    def meet(self, lanes: Lanes, *arguments: Value) -> Indices | None:
        """Check the call, and return the groups that make it; None if all of the chunk do."""
        layout = lanes.run.chunk.layout
        groups = None
        if not lanes.full:
            arrivals = np.bincount(lanes.offsets(layout.group), minlength=layout.group_count)
            groups = arrivals.nonzero()[0]
            if len(groups) * layout.group_size != lanes.count:
                self._report_absent(lanes, arrivals)
        for argument in arguments:
            value = decide(lanes, argument, self.site) if type(argument) is Tainted else argument
            if type(value := plain(value)) is np.ndarray:
                self._check_equal(lanes, value)
        return groups

    def wait(self, lanes: Lanes, flags: Value) -> None:
        groups = self.meet(lanes, flags)
        run, flags = lanes.run, plain(flags)
        for fence in (LOCAL_FENCE, GLOBAL_FENCE):
            if type(flags) is not np.ndarray:
                if int(flags) & fence:
                    run.fence(fence, groups)
            elif (fenced := flags & fence != 0).any():
                run.fence(fence, lanes.offsets(run.chunk.layout.group)[fenced])
        run.copies.outlast_barrier()

    def _report_absent(self, lanes: Lanes, arrivals: Indices) -> None:
        reports, chunk = lanes.run.reports, lanes.run.chunk
        layout = chunk.layout
        partial = ((arrivals > 0) & (arrivals < layout.group_size)).nonzero()[0]
        if reports.repeats(_KIND, self.site, len(partial)):
            return
        absent = layout.group.offsets == partial[0]
        absent[lanes.ids] = False
        item = reports.item(chunk, int(absent.argmax()))
        summary = (
            f"only {arrivals[partial[0]]} of {layout.group_size} work-items of a group reach "
            f"this {self.site.name}; {item.in_group} does not"
        )
        fix = (
            "let the whole group reach it equally often: guard the work with `if`, "
            "not with `return`, and keep the call outside that `if`"
        )
        reports.add(_KIND, self.site, item, len(partial), summary, fix=fix)

    def _check_equal(self, lanes: Lanes, values: Value) -> None:
        reports, layout = lanes.run.reports, lanes.run.chunk.layout
        groups = lanes.offsets(layout.group)
        agreed = np.empty(layout.group_count, values.dtype)
        agreed[groups] = values
        if news := reports.first(_KIND, self.site, lanes, agreed[groups] != values):
            _, item, count = news
            summary = (
                f"{item.in_group} passes other arguments to this {self.site.name} than its group"
            )
            fix = "pass the same arguments in every work-item of the group"
            reports.add(_KIND, self.site, item, count, summary, fix=fix)
