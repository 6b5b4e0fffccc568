"""Asynchronous copies. The bytes move at once, but for races a copy lasts until its wait."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simgpu.clc.ir import GLOBAL_FENCE, LOCAL_FENCE
from simgpu.lanes.access.loadstore import LoadStore
from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.divergence import narrow
from simgpu.lanes.intrinsics.barriers import Barriers
from simgpu.lanes.intrinsics.workitems import local_linear_id
from simgpu.lanes.memory.indexing import indices
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.races.clock import MAX_AGENTS
from simgpu.lanes.races.detector import RaceDetector
from simgpu.lanes.sites import AccessSite, CheckSite, CopySite
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import plain, taint_of

_KIND = "undefined-result"
_BOTH_FENCES = np.uint32(LOCAL_FENCE | GLOBAL_FENCE)


@dataclass
class _Event:
    """An event that some groups of the chunk have yet to wait for."""

    site: CheckSite
    lanes: Lanes
    """These lanes made the event."""
    open: NDArray[np.bool_]
    """This says for each group whether it still has to wait."""
    accesses: list[tuple[AccessSite, Lanes, MemoryRegion, Indices]] = field(default_factory=list)


class Share(NamedTuple):
    """Some lanes, each of which moves one element. A place is a pointer and an index."""

    lanes: Lanes
    source: tuple[Value, Value]
    target: tuple[Value, Value]


def shares(
    lanes: Lanes, site: CopySite, target: Value, source: Value, count: Value, stride: Value
) -> Iterator[Share]:
    """Yield the turns in which the work-items of each group share the elements of its copy."""
    count, stride = map(_usable, (count, stride))
    index, step = plain(local_linear_id(lanes)), np.uint64(lanes.chunk.shape.group_size)
    while len(busy := np.broadcast_to(index < count, lanes.count).nonzero()[0]):
        state = narrow(lanes, busy, (index, target, source, count, stride))
        lanes, index, target, source, count, stride = state
        from_, to = (index * stride, index) if site.to_local else (index, index * stride)
        yield Share(lanes, (source, from_), (target, to))
        index = index + step


def _usable(number: Value) -> Value:
    """Return a number, or 0 where it was never written."""
    return plain(number) * (taint_of(number) < taints.UNWRITTEN)


class Copies:
    """The unit that keeps the copies of a chunk that are under way."""

    def __init__(
        self, findings: Findings, memory: LoadStore, barriers: Barriers, races: RaceDetector
    ) -> None:
        self._findings, self._memory = findings, memory
        self._barriers, self._races = barriers, races
        self._events: dict[int, _Event] = {}
        self._started = 0

    def start(
        self,
        lanes: Lanes,
        site: CopySite,
        target: Value,
        source: Value,
        count: Value,
        stride: Value,
        event: Value,
    ) -> Value:
        """Make a copy, and return its event: the one that is given, or a new one for 0."""
        self._barriers.meet(lanes, site.check, target, source, count, stride, event)
        self._started += 1
        count, stride = map(_usable, (count, stride))
        fix = "pass a stride of at least 1"
        self._report(
            lanes, site.check, (stride == 0) & (count != 0), "copies with a stride of 0", fix
        )

        joins = self._is_open(lanes, event)
        self._report_stale(lanes, site.check, event, ~joins & (plain(event) != 0))
        event = np.where(joins, plain(event), np.uint64(self._started))
        for number in np.unique(event).tolist():
            theirs, *operands = narrow(
                lanes, (event == number).nonzero()[0], (target, source, count, stride)
            )
            if number not in self._events:
                open_ = np.zeros(lanes.chunk.shape.group_count, np.bool_)
                open_[theirs.groups] = True
                self._events[number] = _Event(site.check, theirs, open_)
            self._move(theirs, site, self._events[number], *operands)
        return event[0] if event.min() == event.max() else event

    def wait(self, lanes: Lanes, site: AccessSite, count: Value, events: Value) -> None:
        """Wait for some events, and then order the group's other accesses too, as drivers do."""
        call, ended = site.check, []
        self._barriers.meet(lanes, call, count)
        count = np.broadcast_to(_usable(count), lanes.count)
        for position in range(count.max()):
            waiting, pointer = narrow(lanes, (count > position).nonzero()[0], [events])
            event = self._memory.load(waiting, site, pointer, position)
            self._barriers.meet(waiting, call, event)
            known = self._is_open(waiting, event)
            self._report_stale(waiting, call, event, ~known)
            ended.append(
                (np.broadcast_to(plain(event), waiting.count)[known], waiting.groups[known])
            )
        # A list may name an event twice, so none ends before all are checked.
        for numbers, groups in ended:
            for number in np.unique(numbers).tolist():
                self._events[number].open[groups[numbers == number]] = False
        self._events = {number: each for number, each in self._events.items() if each.open.any()}
        self._barriers.barrier(lanes, call, _BOTH_FENCES)
        self.outlast_barrier(lanes)

    def outlast_barrier(self, lanes: Lanes) -> None:
        """Log the accesses of the copies under way again, now that a new epoch has begun."""
        for event in self._events.values():
            for site, theirs, region, elements in event.accesses:
                history = self._races.histories.get(region.segment)
                positions = event.open[theirs.groups].nonzero()[0]
                if history is not None and len(positions):
                    history.log_again(
                        site, region, theirs.subset(positions), 0, elements[positions]
                    )

    def end_chunk(self) -> None:
        """Report the copies that are still under way when their groups end."""
        for event in self._events.values():
            what = "ends with an asynchronous copy under way"
            fix = "call wait_group_events on the copy's event before the kernel ends"
            self._report(event.lanes, event.site, event.open[event.lanes.groups], what, fix)
        self._events = {}

    def _move(
        self,
        lanes: Lanes,
        site: CopySite,
        event: _Event,
        target: Value,
        source: Value,
        count: Value,
        stride: Value,
    ) -> None:
        """Move the elements, and keep the accesses until the wait."""
        agent = self._started % MAX_AGENTS + 1
        read, write = (dataclasses.replace(each, agent=agent) for each in (site.read, site.write))
        for share in shares(lanes, site, target, source, count, stride):
            values = self._memory.load(share.lanes, read, *share.source)
            values = values if read.count > 1 else [values]
            self._memory.store(share.lanes, write, *share.target, *values)
            for access, place in ((read, share.source), (write, share.target)):
                for part in self._memory.peek(share.lanes, access, *place):
                    region, first, spread = part.place
                    elements = indices(part.lanes, first, spread)
                    event.accesses.append((access, part.lanes, region, elements))

    def _is_open(self, lanes: Lanes, event: Value) -> NDArray[np.bool_]:
        """Say for each lane whether its group has yet to wait for this event."""
        numbers, result = (
            np.broadcast_to(plain(event), lanes.count),
            np.zeros(lanes.count, np.bool_),
        )
        for number in self._events.keys() & np.unique(numbers).tolist():
            result |= (numbers == number) & self._events[number].open[lanes.groups]
        return result

    def _report_stale(self, lanes: Lanes, site: CheckSite, event: Value, among: Value) -> None:
        what = f"passes {site.name} an event that no copy made, or that was waited for already"
        fix = "wait for each event once; a copy that joins no other takes 0 as its event"
        self._report(lanes, site, among & (taint_of(event) < taints.UNWRITTEN), what, fix)

    def _report(self, lanes: Lanes, site: CheckSite, among: Value, what: str, fix: str) -> None:
        if culprit := self._findings.first(_KIND, site, lanes, among):
            self._findings.add(_KIND, site, culprit.item, f"{culprit.item.in_group} {what}", fix)
