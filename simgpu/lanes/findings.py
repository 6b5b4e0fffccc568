"""The findings of a run, and their words."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simgpu.backend.signature import Sizes
from simgpu.clc.source import Position, printable
from simgpu.errors import Finding
from simgpu.lanes.launch import Launch
from simgpu.lanes.memory.segments import REGION_SHIFT, MemoryRegion
from simgpu.lanes.races.clock import SITE_BITS, SITE_MASK
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Chunk, Indices, Lanes

if TYPE_CHECKING:
    from simgpu.lanes.access.addressing import Addressing
    from simgpu.lanes.races.history import History

ASYNC_COPY = "an asynchronous copy"
_LINE_WIDTH = 120
_VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}


class CheckSite(NamedTuple):
    """A place in the kernel's source at which something is checked."""

    number: int
    pos: Position
    role: str
    """What happens there: `read`, `write`, `atomic`, `declared`, `used` ..."""
    name: str = ""
    """The variable, for a declaration; the built-in, for one of those."""

    def quote(self, role: str = "") -> str:
        text = printable(self.pos.text.strip()[:_LINE_WIDTH])
        return f"{role or self.role:<8} {self.pos.file}:{self.pos.line}   {text}"


class Item(NamedTuple):
    """A work-item."""

    id: Sizes
    group: Sizes

    def __str__(self) -> str:
        return f"work-item {_shown(self.id)}"

    @property
    def in_group(self) -> str:
        return f"{self} of group {_shown(self.group)}"


def _shown(ids: Sizes) -> str:
    return str(ids[0]) if len(ids) == 1 else str(ids)


def _named(region: MemoryRegion) -> str:
    space = "" if region.space == "global" else f"{region.space} "
    return f"{space}`{region.name}`"


def _element(region: MemoryRegion, start: int, nbytes: int) -> int | None:
    """Return the number of the one element that holds these bytes, if there is one."""
    unit = region.unit
    whole = unit and (region.high - region.low) % unit == 0
    return start // unit if whole and start % unit + nbytes <= unit else None


def _part(region: MemoryRegion, start: int, nbytes: int) -> str:
    element = _element(region, start, nbytes)
    part = f"bytes {start} to {start + nbytes - 1}" if element is None else f"element {element}"
    return f"{part} of {_named(region)}"


class Reports:
    """Collects one finding for each kind and line."""

    def __init__(self, kernel: str, sites: Sequence[CheckSite], launch: Launch) -> None:
        self.kernel, self.sites, self.launch = kernel, sites, launch
        self.found: dict[tuple[str, str, int], Finding] = {}
        self.sources: dict[int, MemoryRegion] = {}
        """The region in which each load last met a suspect value."""

    def item(self, chunk: Chunk, lane: int) -> Item:
        local, group = chunk.ids(lane)
        sizes = zip(local, group, self.launch.local_size, self.launch.offset, strict=False)
        ids = tuple(offset + number * size + own for own, number, size, offset in sizes)
        return Item(ids, group[: len(ids)])

    def repeats(self, kind: str, site: CheckSite, count: int) -> bool:
        """Add to the count of a finding, if it is known already."""
        key = (kind, site.pos.file, site.pos.line)
        known = self.found.get(key)
        if known is not None:
            self.found[key] = dataclasses.replace(known, count=known.count + count)
        return known is not None

    def add(
        self,
        kind: str,
        site: CheckSite,
        item: Item | None,
        count: int,
        summary: str,
        *details: str,
        fix: str,
    ) -> None:
        self.found[kind, site.pos.file, site.pos.line] = Finding(
            kind,
            f"in kernel `{self.kernel}`, {summary}",
            details or (site.quote(),),
            fix,
            kernel=self.kernel,
            line=site.pos.line,
            work_item=None if item is None else item.id,
            count=count,
        )

    def first(
        self, kind: str, site: CheckSite, lanes: Lanes, among: Value
    ) -> tuple[int, Item, int] | None:
        """Return the position, work-item and number of the guilty lanes, if they are news."""
        among = np.broadcast_to(True if among is None else among, lanes.count)
        count = int(np.count_nonzero(among))
        if not count or self.repeats(kind, site, count):
            return None
        position = int(among.argmax())
        return position, self.item(lanes.run.chunk, int(lanes.ids[position])), count

    def out_of_bounds(
        self, lanes: Lanes, among: Value, access: Addressing, region: MemoryRegion, at: Indices
    ) -> None:
        if not (news := self.first("out-of-bounds", access.site, lanes, among)):
            return
        position, item, count = news
        start, size = int(at[position]) - region.low, region.high - region.low
        part, extent = _part(region, start, access.nbytes), f"has {size} bytes"
        if _element(region, start, access.nbytes) is not None:
            extent = f"has {size // region.unit} element{'s' * (size != region.unit)}"
        fix = "keep the index inside the array, or make the array larger"
        if 0 <= start <= size - access.nbytes:
            extent, fix = "has a gap there", "step through the view by its own strides"
        elif start < 0:
            fix = "keep the index from going below 0"
        elif region.space == "global":
            fix = "guard the access, as in `if (i < n)`, or pass a view that is large enough"
        summary = f"{item} {_VERBS[access.site.role]} {part}, which {extent}"
        self.add("out-of-bounds", access.site, item, count, summary, fix=fix)

    def bad_subscript(
        self, lanes: Lanes, among: Value, site: CheckSite, index: Value, length: int
    ) -> None:
        if news := self.first("out-of-bounds", site, lanes, among):
            position, item, count = news
            value = np.broadcast_to(index, lanes.count).astype(np.int64)[position]
            summary = f"{item} uses index {value} in an array of {length} elements"
            fix = "keep the index inside its own row or member, though more memory follows"
            self.add("out-of-bounds", site, item, count, summary, fix=fix)

    def wild_pointer(
        self, lanes: Lanes, among: Value, access: Addressing, addresses: Indices
    ) -> None:
        if news := self.first("out-of-bounds", access.site, lanes, among):
            position, item, count = news
            what, fix = "a null pointer", "pass memory for the argument, or test the pointer first"
            if abs(int(addresses[position])) >> REGION_SHIFT - 1:
                what = "a pointer into no argument and no variable"
                fix = "derive the pointer from an argument; addresses do not outlive a launch"
            summary = f"{item} {_VERBS[access.site.role]} memory through {what}"
            self.add("out-of-bounds", access.site, item, count, summary, fix=fix)

    def misaligned(
        self, lanes: Lanes, among: Value, access: Addressing, region: MemoryRegion, at: Indices
    ) -> None:
        if news := self.first("misaligned-access", access.site, lanes, among):
            position, item, count = news
            start = int(at[position]) - access.phase
            summary = (
                f"{item} {_VERBS[access.site.role]} byte {start - region.low} of {_named(region)} "
                f"through a type that needs {access.align}-byte alignment, and the address is "
                f"{start % access.align} past a multiple of that"
            )
            fix = "use vloadn and vstoren, which need only the alignment of one component"
            if access.align == access.size:
                fix = "align the address to its type, or copy the bytes one by one"
            self.add("misaligned-access", access.site, item, count, summary, fix=fix)

    def const_write(
        self, lanes: Lanes, among: Value, access: Addressing, region: MemoryRegion
    ) -> None:
        if news := self.first("const-write", access.site, lanes, among):
            _, item, count = news
            summary = f"{item} writes to `{region.name}`, which {region.read_only}"
            fix = "remove the write, or declare and pass the argument as writable"
            self.add("const-write", access.site, item, count, summary, fix=fix)

    def bad_value(self, lanes: Lanes, suspect: Value, site: CheckSite, use: str) -> None:
        """Report the lanes in which a value must not be used as it is."""
        if marks.highest(suspect) < marks.UNWRITTEN:
            return
        suspect = np.broadcast_to(suspect, lanes.count)
        origins = (suspect & marks.ORIGIN) >> marks.ORIGIN_SHIFT
        divided = (suspect >= marks.ZERO_DIVISOR) & (suspect < marks.REPORTED)
        for number in np.unique(origins[divided]).tolist():
            origin = self.sites[number]
            if news := self.first("division-by-zero", origin, lanes, divided & (origins == number)):
                _, item, count = news
                summary = f"{item} divides an integer by zero, and the result {use}"
                details = (origin.quote(), site.quote("used"))
                fix = "test the divisor first; devices give different results, and none traps"
                self.add("division-by-zero", origin, item, count, summary, *details, fix=fix)

        unwritten = (suspect >= marks.UNWRITTEN) & (suspect < marks.ZERO_DIVISOR)
        if news := self.first("uninitialized-read", site, lanes, unwritten):
            position, item, count = news
            origin = self.sites[origins[position]]
            region = self.sources.get(origin.number)
            source = _named(region) if region else f"`{origin.name}`"
            how = "computed from" if suspect[position] & marks.COMPUTED else "in"
            summary = f"a value {how} {source} that was never written {use}, in {item}"
            fix = f"give {source} a value on every path that leads here"
            if region and region.space == "global":
                fix = f"write or fill {source} before this launch, or read only what was written"
            elif region and region.space == "local":
                fix = f"write {source} and pass a barrier first; local memory starts undefined"
            details = (site.quote("used"), origin.quote())
            self.add("uninitialized-read", site, item, count, summary, *details, fix=fix)

    def races(self, history: History, earlier: Indices, stamps: Indices, at: Indices) -> None:
        """Report pairs of unordered accesses, each on the line of the one later in the source."""
        swap = earlier & SITE_MASK > stamps & SITE_MASK
        firsts, seconds = np.where(swap, stamps, earlier), np.where(swap, earlier, stamps)
        pairs = (seconds & SITE_MASK) << SITE_BITS | firsts & SITE_MASK
        for _, each, count in zip(
            *np.unique(pairs, return_index=True, return_counts=True), strict=True
        ):
            if not self.repeats("data-race", self.sites[seconds[each] & SITE_MASK], int(count)):
                self._race(history, int(firsts[each]), int(seconds[each]), at[each], int(count))

    def _race(self, history: History, first: int, second: int, at: int, count: int) -> None:
        sites = [self.sites[stamp & SITE_MASK] for stamp in (first, second)]
        items = [self.item(*history.clock.author(stamp)) for stamp in (first, second)]
        region = history.regions[sites[1].number]
        if region.memory.shape:
            at %= region.memory.shape[1]
        part = _part(region, at - region.low, history.cell)
        roles = {site.role for site in sites}
        who = [
            site.name if site.name == ASYNC_COPY else x
            for site, x in zip(sites, items, strict=True)
        ]
        if roles == {"write"}:
            conflict = f"{who[0]} and {who[1]} write different values to {part}"
        else:
            verbs = [_VERBS[site.role] for site in sites]
            conflict = f"{who[0]} {verbs[0]} {part} and {who[1]} {verbs[1]} it"

        fence = f"CLK_{region.space.upper()}_MEM_FENCE"
        if items[0].group != items[1].group:
            reason = "nothing orders two work-groups"
            fix = "use separate elements, atomics on both sides, or a second launch"
        elif ASYNC_COPY in who:
            reason = "neither a barrier nor a wait is between them"
            fix = f"put barrier({fence}) before the copy, and wait_group_events after it"
        else:
            reason = f"no barrier with {fence} is between them"
            fix = f"put barrier({fence}) between the two, where the whole group reaches it"
            if sites[0].pos.line == sites[1].pos.line:
                fix = f"use separate elements or an atomic, or split the line by barrier({fence})"
        details = [
            f"{site.quote()}   ({item.in_group})" for site, item in zip(sites, items, strict=True)
        ]
        summary = f"{conflict}, and {reason}"
        self.add("data-race", sites[1], items[1], count, summary, *details, fix=fix)
