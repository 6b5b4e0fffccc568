"""Changes to memory that can be taken back, and accesses that the checks have yet to hear of."""

from __future__ import annotations

from typing import Any, NamedTuple

from simgpu.lanes.access.loadstore import shows_padding
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.regions import AddressSpace, MemoryRegion, Segment
from simgpu.lanes.races.history import History
from simgpu.lanes.shortcuts import conflicts
from simgpu.lanes.shortcuts.conflicts import Logged
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.geometry import Lanes


class Declined(Exception):
    """The general code must run these turns."""


class Dependent(Declined):
    """Turns or work-items depend on each other, and probably will again."""


class Savepoint(NamedTuple):
    undo: int
    log: int


class Transaction:
    """What a shortcut has done for some real lanes since it last committed."""

    def __init__(
        self, lanes: Lanes, space: AddressSpace, histories: dict[Segment, History]
    ) -> None:
        self.lanes, self.space, self._histories = lanes, space, histories
        self.undo: list[tuple[Any, Any, Any]] = []
        """Each has an array, an index into it, and what was there."""
        self.log: list[Logged] = []
        """At a commit, a key is the position of a real lane."""

    def region(self, site: AccessSite, pointer: int, only: bool = True) -> MemoryRegion:
        """Return the region of a pointer, if the access needs no check but that of its range.

        Unless it is the `only` pointer, the region must be that of every other with its tag.
        """
        region = self.space.regions.get(pointer >> TAG_SHIFT)
        if region is None and only:
            region = self.space.shared_at(pointer)
        if region is None or region.ends[site.writes] != region.high:
            raise Declined
        if region.segment.shadow.distrusted or (site.clobbers and shows_padding(region, site)):
            raise Declined
        # A finding may name the first read of a buffer, and the log is not in the order of time.
        if (site.atomic or not site.writes) and region.touched and not region.touched[False].first:
            raise Declined
        return region

    def is_watched(self, region: MemoryRegion) -> bool:
        """Say whether a check has to hear of the accesses to a region."""
        return region.touched is not None or region.segment in self._histories

    def savepoint(self) -> Savepoint:
        return Savepoint(len(self.undo), len(self.log))

    def roll_back(self, point: Savepoint = Savepoint(0, 0)) -> None:  # noqa: B008 (immutable)
        for array, index, old in reversed(self.undo[point.undo :]):
            array[index] = old
        del self.undo[point.undo :], self.log[point.log :]

    def commit(self, reorders: bool) -> None:
        """Tell the race detector and the footprints. Work-items may meet only in lockstep."""
        log = [each for each in self.log if self.is_watched(each.region)]
        if self.lanes.count > 1 and conflicts.shared(log, reorders):
            raise Dependent
        self.undo.clear()
        self.log.clear()
        for each in log:
            region, lanes = each.region, Lanes(self.lanes.chunk, self.lanes.ids.take(each.keys))
            history = self._histories.get(region.segment)
            for site in filter(None, (each.read, each.site)):
                if history is not None:
                    history.log_again(site, region, lanes, 0, each.elements)
                region.touch(site, lanes, 0, each.elements)
