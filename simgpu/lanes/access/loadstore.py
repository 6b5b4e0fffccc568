"""The unit that moves values, and their taint, between the lanes and memory."""

from __future__ import annotations

import numpy as np

from simgpu.clc import types
from simgpu.lanes import allocation
from simgpu.lanes.access.addressing import Addressing, Part, Place
from simgpu.lanes.access.cursors import Cursor
from simgpu.lanes.access.faults import Faults
from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.divergence import merge
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.indexing import Spread, gather, indices, scatter
from simgpu.lanes.memory.regions import AddressSpace, MemoryRegion, Segment
from simgpu.lanes.races.history import History
from simgpu.lanes.sites import AccessSite, CheckSite
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import INTEGER_TYPES, Affine, Value, Values
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import CLEAN, Tainted, plain, taint_of, tainted

# A lane gets cursors once it has made this many accesses alone, since they take time to make.
_WARM_UP = 8
_GENERIC = ("global", "local", "private")


class LoadStore:
    """Generated code calls the methods up to `cast_to`, and other units call the rest."""

    def __init__(
        self,
        space: AddressSpace,
        histories: dict[Segment, History],
        findings: Findings,
        uses: Uses,
        fast_paths: bool,
    ) -> None:
        self._space, self._histories = space, histories
        self._findings, self._uses, self._fast_paths = findings, uses, fast_paths
        self.faults = Faults(findings)
        self.addressing = Addressing(space, uses, self.faults)
        self._locate = self.addressing.locate
        self._silent = Addressing(space)
        self._alone: Lanes | None = None
        """This single lane made the latest accesses, and the cursors are its own."""
        self._visits = 0
        self._cursors: dict[AccessSite, Cursor] = {}

    def load(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> Value:
        """Return the element, or a sequence of them if the site's count is above 1."""
        if lanes is self._alone and (cursor := self._cursors.get(site)) is not None:
            element = cursor.seek(pointer, index)
            if element is not None:
                if site.count == 1 and cursor.shadow.clean:
                    return cursor.view[element]
                return self.fetch(lanes, site, cursor.region, element, None)
        place = self._locate(lanes, site, pointer, index)
        if place is not None:
            if lanes.count == 1:
                self._settle_in(lanes, site, place[0])
            self.announce(lanes, site, *place)
            return self.fetch(lanes, site, *place)
        parts, taint = self.addressing.parts(lanes, site, pointer, index)
        loaded = []
        for part in parts:
            self.announce(part.lanes, site, *part.place)
            loaded.append(self.fetch(part.lanes, site, *part.place))
        if site.count == 1:
            return tainted(collect(lanes, site, parts, loaded), taint)
        columns = [[values[component] for values in loaded] for component in range(site.count)]
        return [tainted(collect(lanes, site, parts, column), taint) for column in columns]

    def store(
        self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value, *values: Value
    ) -> None:
        if lanes is self._alone and (cursor := self._cursors.get(site)) is not None:
            element = cursor.seek(pointer, index)
            if element is not None:
                if site.count == 1 and cursor.shadow.clean and type(values[0]) is site.scalar_type:
                    cursor.view[element] = values[0]
                else:
                    self._put(lanes, site, cursor.region, element, None, values)
                return
        place = self._locate(lanes, site, pointer, index)
        if place is not None:
            if lanes.count == 1:
                self._settle_in(lanes, site, place[0])
            self.announce(lanes, site, *place, values)
            self._put(lanes, site, *place, values)
            return
        parts, taint = self.addressing.parts(lanes, site, pointer, index)
        values = tuple(tainted(value, taint) for value in values)
        for part in parts:
            self.announce(part.lanes, site, *part.place, theirs := part.of(values))
            self._put(part.lanes, site, *part.place, theirs)

    def rewrite(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> None:
        """Touch the components of a vector that a store leaves out, as a device's store may."""
        for part in self.addressing.places(lanes, site, pointer, index):
            self.announce(part.lanes, site, *part.place)
            if site.clobbers:
                self._clobber(part.lanes, site, part.place)

    def subscript(self, lanes: Lanes, site: CheckSite, index: Value, length: int) -> Value:
        """Check an index into an array that is only a part of a variable or of a buffer."""
        kind = type(index)
        if kind is Affine:
            if index.base + index.strides.low >= 0 and index.base + index.strides.high < length:
                return index
        elif kind in INTEGER_TYPES and 0 <= int(index) < length:
            return index
        values = plain(index)
        unsigned = values.view(taints.WORDS[values.dtype.itemsize])
        if unsigned.max() < length:
            return index
        outside = (unsigned >= length) & (taint_of(index) < taints.UNWRITTEN)
        self.faults.bad_subscript(lanes, site, outside, values, length)
        return tainted(index, taints.where(outside, taints.REPORTED))

    def forget(self, lanes: Lanes, address: Value) -> None:
        """Make a private variable never-written, as its declaration does."""
        self._space.regions[int(address) >> TAG_SHIFT].segment.shadow.forget(lanes)

    def canonical(self, lanes: Lanes, pointer: Value) -> Value:
        """Return a pointer as the number that a device would have for it."""
        if type(pointer) is Tainted:
            taint = pointer.taint * ~taints.has(pointer.taint, taints.STRAY)
            return tainted(self.canonical(lanes, pointer.value), taint)
        return self._space.canonical(pointer)

    def is_in(self, lanes: Lanes, pointer: Value, space: str) -> Value:
        """Say whether a generic pointer points into an address space."""
        return taints.derived(self._space.is_in(pointer, space), taint_of(pointer))

    def cast_to(self, lanes: Lanes, pointer: Value, space: str, taint: Value) -> Value:
        """Return a generic pointer, with `taint` where it points into another address space."""
        others = [self._space.is_in(pointer, each) for each in _GENERIC if each != space]
        return tainted(pointer, taints.where(others[0] | others[1], taint))

    def peek(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> list[Part]:
        """Return where the sound lanes of an access would go, and report nothing."""
        return self._silent.places(lanes, site, pointer, index)

    def announce(
        self,
        lanes: Lanes,
        site: AccessSite,
        region: MemoryRegion,
        first: int,
        spread: Spread,
        values: Values = (),
    ) -> None:
        """Tell the race detector and the footprints of an access that is about to be made."""
        if (history := self._histories.get(region.segment)) is not None:
            history.log(site, region, lanes, first, spread, values)
        if region.touched is not None:
            region.touch(site, lanes, first, spread)

    def fetch(
        self, lanes: Lanes, site: AccessSite, region: MemoryRegion, first: int, spread: Spread
    ) -> Value:
        """Return what a place holds, with its taint."""
        segment = region.segment
        view, shadow = segment.views[site.dtype], segment.shadow
        if site.count == 1 and shadow.clean:
            return gather(view, lanes, first, spread, segment.frozen)
        elements = range(first, first + site.count)
        values = [gather(view, lanes, each, spread) for each in elements]
        if not shadow.clean:
            pairs = zip(values, elements, strict=True)
            values = [shadow.load(value, site.number, lanes, each, spread) for value, each in pairs]
            if Tainted in map(type, values):
                self._uses.loaded_from(site.check, region.object)
        return values[0] if site.count == 1 else values

    def screen(self, lanes: Lanes, site: AccessSite, region: MemoryRegion, taint: Value) -> Value:
        """Report the lanes that must not store their value, and return the taint to store."""
        if region.object.space != "global" or taints.highest(taint) < taints.NAN:
            return taint
        copied = taints.has(taint, taints.UNWRITTEN)
        if site.count > 1 or not site.whole:
            copied = copied | taints.has(taint, taints.PADDING)
        bad = (taint >= taints.NAN) & ~copied
        use = f"is stored to {region.object}"
        self._uses.check(lanes, site.check, taint * bad, use, least=taints.NAN)
        return taint * ~bad | taints.control_taint(taint * bad)

    def _put(
        self,
        lanes: Lanes,
        site: AccessSite,
        region: MemoryRegion,
        first: int,
        spread: Spread,
        values: Values,
    ) -> None:
        view, shadow = region.segment.views[site.dtype], region.segment.shadow
        element, suspect = first, 0
        for value in values:
            kind = type(value)
            if kind is Tainted:
                taint = self.screen(lanes, site, region, value.taint)
                shadow.store(site.size, lanes, element, spread, taint)
                value, suspect = value.value, suspect + 1
            else:
                if not shadow.clean:
                    shadow.store(site.size, lanes, element, spread, CLEAN)
                if kind is Affine:
                    value = value.array()
            scatter(view, lanes, element, spread, value)
            element += 1
        if suspect == site.count and site.whole and region.object.space == "global":
            self._note_unwritten(lanes, site, (region, first, spread), values)

    def _note_unwritten(self, lanes: Lanes, site: AccessSite, place: Place, values: Values) -> None:
        """Note the lanes that store a value of which no byte was ever written."""
        region, first, spread = place
        if site.size == 1 and not _holds_numbers_of(region, 1):
            return  # this copies an object byte by byte, padding and all
        blank = taints.UNWRITTEN | taints.all_bytes(site.dtype)
        among = np.broadcast_to(True, lanes.count)
        for value in values:
            among = among & (value.taint & (taints.SEVERITY | taints.BYTES) == blank)
        if among.any():
            self._uses.defer(lanes, site.check, values[0].taint * among, region.object)
            elements = np.add.outer(indices(lanes, first, spread)[among], np.arange(site.count))
            region.segment.shadow.note(
                site.size, elements.ravel(), site.number, allocation.UNWRITTEN
            )

    def _clobber(self, lanes: Lanes, site: AccessSite, place: Place) -> None:
        """Leave the padding of a 3-vector to the device."""
        region, first, spread = place
        shadow = region.segment.shadow
        shadow.clobber(site.size, lanes, first, spread)
        if shows_padding(region, site):
            shadow.note(site.size, indices(lanes, first, spread), site.number, allocation.PADDING)
            if site.number not in self._findings.deferred:
                item = lanes.work_item(0)
                summary = (
                    f"{item} stores a 3-vector to {region.object}, which may overwrite the next "
                    "component too, and that reaches the host"
                )
                fix = "store it with vstore3, or declare the parameter as a pointer to 3-vectors"
                self._findings.deferred[site.number] = self._findings.worded(
                    "undefined-result", site.check, item, summary, fix
                )

    def _settle_in(self, lanes: Lanes, site: AccessSite, region: MemoryRegion) -> None:
        """Give a single lane a cursor, once it has been alone long enough to pay for one."""
        if lanes is not self._alone:
            self._alone, self._visits, self._cursors = lanes, 0, {}
        self._visits += 1
        if self._visits > _WARM_UP and self._fast_paths and not site.agent:
            cursor = self._cursors.get(site)
            if cursor is None or cursor.region is not region:
                history = self._histories.get(region.segment)
                if history is None or history.takes_trails:
                    self._cursors[site] = Cursor(lanes, site, region, history)


def collect(lanes: Lanes, site: AccessSite, parts: list[Part], values: Values) -> Value:
    """Merge the results of the parts. A skipped lane gets 0, so that no finding follows."""
    places = [part.positions for part in parts if part.positions is not None]
    if len(places) < len(parts):
        return values[0]
    return merge(lanes, [slice(None), *places], [site.scalar_type(0), *values])


def shows_padding(region: MemoryRegion, site: AccessSite) -> bool:
    """Say whether the host takes the padding of a 3-vector for a number, as it is declared one."""
    return region.object.space == "global" and _holds_numbers_of(region, site.size)


def _holds_numbers_of(region: MemoryRegion, size: int) -> bool:
    """Say whether the region is declared as numbers of this size, with no padding between."""
    element = region.object.element
    if not isinstance(element, types.Scalar | types.Vector) or types.width_of(element) == 3:
        return False
    return types.element_of(element).size == size
