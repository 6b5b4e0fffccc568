"""The state that all views of one array share."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.contract import Guard
from simgpu.backend.operands import Bytes, Mode, Range, Window
from simgpu.core.alloc.device import Allocation
from simgpu.core.layout import Layout, box_window, region_of
from simgpu.core.managed.dependencies import History, latest
from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.errors import Site
from simgpu.region import Box, Region, RegionMap, Shape, flat_range, whole

if TYPE_CHECKING:
    from simgpu.core.managed.manager import MemoryManager

# The places that can hold current data, as bits. With no bit, the data was never written.
HOST = 1
PATTERN = 2
"""Still the value that `zeros` or `full` promised, which any place can produce by itself."""
LOST = 4
"""Was current only on a device that is gone."""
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


class KnownView(NamedTuple):
    """A dense, aligned view that a command has used, and left in the state that it needs."""

    range: Range
    box: Box
    validity: RegionMap
    """It holds for as long as the storage's validity is this very object."""


class Replica:
    """A device allocation that covers the bytes of a storage from `start` up to `stop`."""

    __slots__ = (
        "block",
        "history",
        "owner",
        "pins",
        "read",
        "start",
        "stop",
        "used",
        "views",
        "written",
    )

    def __init__(self, storage: Storage, block: Allocation, start: int) -> None:
        self.owner = weakref.ref(storage)
        self.block = block
        self.start = start
        self.stop = start + block.nbytes
        self.history = History()
        self.views: dict[tuple[Layout, Mode], KnownView] = {}
        self.pins = 0
        self.used = 0
        # The latest accesses to all of it that `history` has yet to hear of; see `Storage.hot`.
        self.read: Event | None = None
        self.written: Event | None = None

    def pass_to(self, storage: Storage, last: Event) -> None:
        """Become the hot memory of an empty storage, after the `last` command of the old one."""
        self.owner = weakref.ref(storage)
        self.block.site = storage.site
        self.read = None
        self.written = last
        if self.history or self.views:
            self.history.clear()
            self.views.clear()
        storage.replicas = (self,)
        storage.hot = last._queue

    def last_used(self) -> int:
        """Return the serial number of the last command on it."""
        last = self.read or self.written
        return self.used if last is None else last._serial

    def region(self, grid: Shape) -> Region:
        return flat_range(grid, self.start, self.stop)

    def window(self, box: Box, grid: Shape) -> Window:
        return box_window(box, grid, self.block.handle, self.start)

    def events(self) -> Sequence[Event]:
        """Return events that cover every command on the allocation."""
        last = self.read or self.written
        if last is not None:
            return (last,)
        return latest(access.event for access in self.history)


class Storage:
    """One array: where it is current, the memory it has, and who last touched that."""

    host: Bytes | None = None
    pinned = False
    host_history: History | None = None
    guard: Guard | None = None
    external = False
    """Whether code outside the library uses the device memory too."""
    pattern = b""
    blocks: tuple[OpenBlock, ...] = ()

    def __init__(
        self, runtime: MemoryManager, nbytes: int, validity: RegionMap, site: Site
    ) -> None:
        self.runtime = runtime
        self.nbytes = nbytes
        self.validity = validity
        self.site = site
        self.replicas: tuple[Replica, ...] = ()
        self.hot: CommandQueue | None = None
        """A queue whose kernels can use all of the storage with no copy and no wait.

        It has one replica, with nothing stale, and only this in-order queue has commands on
        it. Such a launch only notes its event on the replica; all else calls `cool` first.
        """
        self.exclusive = False
        """Hot, and last written there, so that another write changes nothing either."""

    def __del__(self) -> None:
        if self.replicas:
            self.runtime.commands.deferred.append((self.runtime.discard, self.replicas))

    @property
    def grid(self) -> Shape:
        """The array's shape, with the bytes of an element as one more axis."""
        return self.validity.shape

    @property
    def everything(self) -> Region:
        return (whole(self.grid),) if self.nbytes else ()

    def states(self, layout: Layout) -> set[int]:
        """Return each set of places in which some part of a view is current."""
        return {places for _, places in self.validity.within(region_of(layout, self.grid)[0])}

    def refresh(self) -> None:
        """If `shared`, take note of what others may have done. Runs as an operation starts."""

    def publish(self) -> None:
        """If `shared`, let the others see what was done. Runs as an operation ends."""

    def close_block(self, block: OpenBlock) -> None:
        self.blocks = tuple(other for other in self.blocks if other is not block)

    def cool(self) -> None:
        if self.hot is None:
            return
        replica = self.replicas[0]
        for event, writes in ((replica.written, True), (replica.read, False)):
            if event is not None:
                replica.history.record(whole(self.grid), writes, event)
        replica.used = replica.last_used()
        self.hot = replica.written = replica.read = None
        self.exclusive = False

    def host_side(self) -> tuple[Bytes, History]:
        """Return the host's memory and its history, which are made at first use."""
        if self.host is None:
            self.host, self.pinned = self.runtime.host_memory(self.nbytes)
        if self.host_history is None:
            self.host_history = History()
        return self.host, self.host_history

    def host_window(self, box: Box) -> Window:
        return box_window(box, self.grid, self.host_side()[0], 0, self.pinned)

    def host_view(self, layout: Layout, dtype: np.dtype[Any]) -> NDArray[Any]:
        if not layout.nbytes:
            return np.empty(layout.shape, dtype)
        return np.ndarray(layout.shape, dtype, self.host_side()[0], layout.offset, layout.strides)

    def events(self) -> list[Event]:
        """Return events that cover every command on the storage."""
        on_host = [access.event for access in self.host_history or ()]
        return on_host + [event for replica in self.replicas for event in replica.events()]
