"""The cost of one load or store of the source, and the reason where that cost is needless."""

from __future__ import annotations

import collections
import itertools
from typing import NamedTuple

BANK_BYTES = 4


class WarpModel(NamedTuple):
    """The sizes by which a device serves the accesses of a warp."""

    warp_size: int = 32
    sector_bytes: int = 32
    local_banks: int = 32

    def unit(self, space: str) -> int:
        """Return the most bytes that one sector, or one pass over the banks, can bring."""
        return self.sector_bytes if space == "global" else self.local_banks * BANK_BYTES


class Request(NamedTuple):
    """One warp's execution of one load or store. The tuples have an entry for each active lane."""

    name: str
    """The parameter or the variable that is accessed."""
    space: str
    """Either "global" or "local"."""
    writes: bool
    nbytes: int
    """Each work-item asks for this many bytes."""
    element_bytes: int
    work_items: tuple[tuple[int, ...], ...]
    elements: tuple[int, ...]
    offsets: tuple[int, ...]
    """These are in bytes, from the start of the allocation or of the local variable."""
    cost: int
    """The sectors that the request touches, or the passes that it takes."""
    model: WarpModel

    @property
    def ideal(self) -> int:
        """What it would cost if its bytes lay side by side."""
        return -(-len(self.offsets) * self.nbytes // self.model.unit(self.space))

    @property
    def sectors(self) -> tuple[int, ...]:
        """The sector of each work-item's first byte."""
        return tuple(offset // self.model.sector_bytes for offset in self.offsets)

    @property
    def banks(self) -> tuple[int, ...]:
        """The bank of each work-item's first byte."""
        return tuple(offset // BANK_BYTES % self.model.local_banks for offset in self.offsets)


class Traffic(NamedTuple):
    """All the requests of one load or store of the source to one variable."""

    column: int
    requests: int
    cost: int
    ideal: int
    worst: Request

    @property
    def key(self) -> tuple[int, str, bool]:
        return self.column, self.worst.name, self.worst.writes

    def plus(self, other: Traffic) -> Traffic:
        return Traffic(
            self.column,
            self.requests + other.requests,
            self.cost + other.cost,
            self.ideal + other.ideal,
            max(self.worst, other.worst, key=lambda request: request.cost),
        )


def advice(traffic: Traffic) -> str | None:
    """Say why an access costs at least twice what it has to, and what usually cures that."""
    if traffic.cost < 2 * traffic.ideal:
        return None
    request = traffic.worst
    why = _why_sectors(request) if request.space == "global" else _why_passes(request)
    if why is None:
        return None
    access = f"the {'store to' if request.writes else 'load from'} `{request.name}`"
    cost, ideal = (f"{total / traffic.requests:.3g}" for total in (traffic.cost, traffic.ideal))
    unit = "sectors" if request.space == "global" else "passes"
    return f"{access} takes {cost} {unit} a request, where {ideal} would do: {why}"


def _usual_gap(request: Request) -> int | None:
    """Return how far apart most work-items are from the next along axis 0, if most agree."""
    pairs = list(itertools.pairwise(zip(request.work_items, request.offsets, strict=True)))
    # Work-items that a branch has sent elsewhere may stand between two that are here.
    gaps = collections.Counter(
        abs(end - start) // (second[0] - first[0])
        for (first, start), (second, end) in pairs
        if first[1:] == second[1:]
    ) or collections.Counter(abs(end - start) for (_, start), (_, end) in pairs)
    gap, times = gaps.most_common(1)[0] if gaps else (0, 1)
    return gap if 2 * times > gaps.total() else None


def _row_length(request: Request) -> int | None:
    """Return how many work-items lie in a row of the group, if the warp spans several rows."""
    rows = collections.Counter(item[1:] for item in request.work_items)
    return max(rows.values()) if len(rows) > 1 else None


def _why_sectors(request: Request) -> str | None:
    gap, row = _usual_gap(request), _row_length(request)
    if gap is None:
        return (
            "neighbouring work-items go to scattered places. Order the data or the indices so that"
            " neighbours go to neighbours, or gather in __local memory first"
        )
    apart = f"neighbouring work-items are {gap} bytes apart"
    if row is not None and (row == 1 or gap <= request.nbytes):
        return (
            f"the warp is spread over several rows, with {row} of its work-items in each."
            " Make the work-group wider along axis 0"
        )
    if gap <= request.nbytes:
        return None  # it only straddles the edge of a sector, which the next warp needs too
    if gap == request.element_bytes:
        return (
            f"{apart}, and each takes {request.nbytes} of those at a time. Keep each member in an"
            " array of its own (a struct of arrays), or move the whole as one aligned vector"
        )
    return (
        f"{apart}. Let get_global_id(0) run along adjacent elements, or turn a tile round in"
        " __local memory"
    )


def _why_passes(request: Request) -> str:
    gap = _usual_gap(request)
    if gap is None or gap <= request.nbytes:
        return (
            "work-items want different words of one bank, a bank conflict. Pad each row of the"
            " array by one element, or let neighbouring work-items take neighbouring elements"
        )
    cure = (
        "Pad each row of the array by one element"
        if gap >= 8 * request.nbytes
        else "Let neighbouring work-items take neighbouring elements"
    )
    return (
        f"neighbouring work-items are {gap} bytes apart, so they meet in {len(set(request.banks))}"
        f" of the {request.model.local_banks} banks, a bank conflict. {cure}"
    )
