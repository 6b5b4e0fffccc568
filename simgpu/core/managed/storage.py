"""The state that all views of one array share."""

from __future__ import annotations

import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from simgpu.backend.contract import Guard
from simgpu.backend.operands import Bytes, Window
from simgpu.core.alloc.device import Allocation
from simgpu.core.layout import Layout, box_window, region_of
from simgpu.core.managed.dependencies import History
from simgpu.core.stream.commands import Command
from simgpu.errors import ArgumentError, Site
from simgpu.region import Box, Region, RegionMap, Shape, flat_range, intersection, whole

# The places that can hold current data, as bits. With no bit, the data was never written.
HOST = 1
PATTERN = 2
"""The data is still the value of `zeros` or `full`, which any place can produce by itself."""
LOST = 4
"""The data is gone, with its device or by a write that was cut short."""
ANY_DEVICE = ~7


def device_bit(device: int) -> int:
    return 8 << device


def only_on_devices(places: int) -> bool:
    return bool(places & ANY_DEVICE) and not places & (HOST | PATTERN)


class OpenBlock(NamedTuple):
    """A `with` block in which code outside the library holds part of a storage."""

    region: Region
    writes: bool
    site: Site
    on_host: bool


class External(Protocol):
    """Code outside the library that uses a storage's device memory too."""

    def refresh(self, storage: Storage) -> None:
        """Take note of what that code may have done. This runs as an operation starts."""

    def publish(self, storage: Storage) -> None:
        """Let that code see what was done. This runs as an operation ends."""


class KeptArray(NamedTuple):
    """The array of a writable `host()` block that has ended, which the user may still hold."""

    array: weakref.ref[Bytes]
    region: Region
    site: Site


class Replica(weakref.ref["Storage"]):
    """A device allocation that holds the bytes of a storage from `start` up to `stop`.

    It is also the weak reference to that storage. So when the storage dies, its replicas can go
    to the deferred frees with no Python code running, which Ctrl-C could interrupt.
    """

    __slots__ = ("allocation", "device", "history", "pins", "start", "stop")
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def place(self, allocation: Allocation, start: int, history: History) -> Replica:
        self.allocation = allocation
        self.device = allocation.device
        self.start = start
        self.stop = start + allocation.nbytes
        self.history = history
        self.pins: tuple[OpenBlock, ...] = ()
        """The blocks that hold its memory, and so keep it from being evicted."""
        return self

    def region(self, grid: Shape) -> Region:
        return flat_range(grid, self.start, self.stop)

    def window(self, box: Box, grid: Shape) -> Window:
        return box_window(box, grid, self.allocation.handle, self.start)


def start_of(replica: Replica) -> tuple[int, int]:
    """Return what a storage's replicas are sorted by."""
    return replica.device, replica.start


def _stop_of(replica: Replica) -> tuple[int, int]:
    return replica.device, replica.stop


class Storage:
    """One array: where it is current, the memory that it has, and who holds parts of it."""

    name: str | None = None
    """What the user calls it, if they said so."""
    host: Bytes | None = None
    pinned = False
    host_history: History | None = None
    host_version = 0
    """It changes whenever the host array is written, or a copy into it is enqueued."""
    pattern = b""
    """The bytes of the element that `full` promised. It is empty for zeros."""
    wrapped = False
    """The host array is the user's own."""
    external: External | None = None
    kept: tuple[KeptArray, ...] = ()

    def __init__(self, nbytes: int, validity: RegionMap, site: Site) -> None:
        self.nbytes = nbytes
        self.grid = validity.shape
        """The array's shape, with the bytes of an element as one more axis."""
        self.validity = validity
        self.site = site
        self.replicas: list[Replica] = []
        """They are sorted by `start_of`, and those of one device share no byte."""
        self.whole_replicas: dict[int, Replica] = {}
        """By device, those of them that hold all of it in memory of the context's own."""
        self.blocks: tuple[OpenBlock, ...] = ()
        self.guard: Guard | None = None
        """It watches the host array for stray writes, if the user can reach that."""

    @property
    def everything(self) -> Region:
        return (whole(self.grid),) if self.nbytes else ()

    def states(self, layout: Layout) -> set[int]:
        """Return each set of places in which some part of a view is current."""
        return {places for _, places in self.validity.within(region_of(layout, self.grid)[0])}

    def replicas_within(self, device: int, start: int, stop: int) -> Sequence[Replica]:
        """Return the replicas on a device that hold a byte from `start` up to `stop`."""
        replicas = self.replicas
        first = bisect_right(replicas, (device, start), key=_stop_of)
        return replicas[first : bisect_left(replicas, (device, stop), key=start_of)]

    def replica_at(self, device: int, byte: int) -> Replica | None:
        found = self.replicas_within(device, byte, byte + 1)
        return found[0] if found else None

    def pattern_in(self, box: Box) -> bytes:
        """Return what a fill of the box repeats."""
        first, stop = box[-1]
        return self.pattern[first:stop] or bytes(stop - first)

    def host_commands(self) -> Sequence[Command]:
        """Return commands that cover every access to the host array."""
        return () if self.host_history is None else self.host_history.commands()

    def check_blocks(self, region: Region, writes: bool, *, on_host: bool) -> None:
        """Refuse an access that conflicts with a block open on the other side of the bus."""
        for block in self.blocks:
            conflict = (writes or block.writes) and not (on_host and block.on_host)
            if conflict and intersection(region, block.region):
                raise ArgumentError(
                    f"this part of the buffer is held by the block opened at {block.site}:\n"
                    f"  {block.site.text}\n"
                    "fix: leave that `with` block first; a view with steps holds its gaps too"
                )

    def close_block(self, block: OpenBlock) -> None:
        self.blocks = tuple(other for other in self.blocks if other is not block)

    def refresh(self) -> None:
        if self.external is not None:
            self.external.refresh(self)

    def publish(self) -> None:
        if self.external is not None:
            self.external.publish(self)
