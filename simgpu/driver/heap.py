"""The allocations of one context: how much room is left, and who holds the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from simgpu.backend.contract import Limits
from simgpu.backend.operands import Bytes, Handle, MemoryKind, Window
from simgpu.driver.errors import Refusal
from simgpu.driver.machine import Machine
from simgpu.errors import Finding, Site, caller_site, site_line
from simgpu.sim.extents import Extent, ExtentIndex

_HOLDERS_NAMED = 3


class Allocation:
    """What a memory object shares with its sub-buffers."""

    def __init__(self, handle: Handle, nbytes: int, host: Bytes | None = None) -> None:
        self.handle = handle
        self.nbytes = nbytes
        self.site = caller_site()
        self.host = host
        """The host memory of `USE_HOST_PTR`."""
        self.address: int | None = None
        """Where it starts, if it is shared virtual memory."""
        self.twins: dict[Allocation, bool] = {}
        """Others on the same host bytes. With each, whether a command has since used this one."""


class Heap:
    def __init__(self, machine: Machine, limits: Sequence[Limits], device: int) -> None:
        self._machine = machine
        self._device = device
        self._largest = min(each.max_allocation for each in limits)
        self.room = sum(each.global_memory for each in limits)
        self._live: dict[Allocation, None] = {}
        self._on_host: ExtentIndex[Allocation] = ExtentIndex()
        machine.closers[self._free_lent] = None

    def allocate(self, nbytes: int, kind: MemoryKind, data: Bytes | None) -> Allocation:
        """Return an allocation that starts with a copy of `data`, or never written."""
        return self._machine.stream.locked(self._allocate, nbytes, kind, data)

    def lend(self, host: Bytes) -> Allocation:
        """Return an allocation that a device caches, and whose maps are `host` itself."""
        return self._machine.stream.locked(self._lend, host, "use_host")

    def share(self, host: Bytes) -> Allocation:
        """Return shared virtual memory that is never written, and whose maps are `host`."""
        self._machine.audit.poison(Window.flat(host, 0, host.size))
        allocation = self._machine.stream.locked(self._lend, host, "svm")
        self._machine.hosting.mark_as_svm(allocation.handle)
        allocation.address = host.ctypes.data
        return allocation

    def recycle(self, block: Allocation) -> Allocation:
        """Return an allocation that takes no room, since it is a new life of `block`."""
        block.site = caller_site()
        handle = self._machine.audit.recycle(block.handle, block.nbytes, block.site)
        return self._announce(Allocation(handle, block.nbytes), "shared", filled=False)

    def _allocate(self, nbytes: int, kind: MemoryKind, data: Bytes | None) -> Allocation:
        self.check_room(nbytes)
        handle = self._machine.backend.allocate(self._device, nbytes, kind, caller_site())
        if data is not None:  # it is there from the start, so it is no command
            self._machine.hosting.initialize(handle, data)
        return self._enter(Allocation(handle, nbytes), kind, filled=data is not None)

    def _lend(self, host: Bytes, kind: str) -> Allocation:
        self.check_room(host.size)
        handle = self._machine.backend.use_host(self._device, host, caller_site())
        allocation, extent = Allocation(handle, host.size, host), _extent(host)
        for _, other in self._on_host.near(extent):
            if other.host is not None and extent.shared(_extent(other.host)):
                allocation.twins[other] = other.twins[allocation] = False
        self._on_host.add(allocation, extent, allocation)
        return self._enter(allocation, kind, filled=kind == "use_host")

    def _enter(self, allocation: Allocation, kind: str, *, filled: bool) -> Allocation:
        self._live[allocation] = None
        self.room -= allocation.nbytes
        return self._announce(allocation, kind, filled=filled)

    def _announce(self, allocation: Allocation, kind: str, *, filled: bool) -> Allocation:
        if (observer := self._machine.stream.observer) is not None:
            facts = allocation.handle, allocation.nbytes, self._device, kind
            address = None if allocation.host is None else allocation.host.ctypes.data
            observer.allocated(allocation, *facts, filled=filled, address=address)
        return allocation

    def check_size(self, nbytes: int) -> None:
        if not 0 < nbytes <= self._largest:
            why = f"{nbytes} bytes; it must be from 1 to {self._largest}"
            raise Refusal("INVALID_BUFFER_SIZE", why)

    def check_room(self, nbytes: int) -> None:
        self.check_size(nbytes)
        if nbytes > self.room:
            why = f"{nbytes:,} bytes are asked for, and the context has {self.room:,} left"
            raise Refusal("MEM_OBJECT_ALLOCATION_FAILURE", "\n".join([why, *self._holders()]))

    def _holders(self) -> list[str]:
        sizes: Counter[Site] = Counter()
        counts: Counter[Site] = Counter()
        for allocation in self._live:
            sizes[site := allocation.site.resolved()] += allocation.nbytes
            counts[site] += 1
        return [
            site_line(f"  {nbytes:,} bytes are held by {counts[site]:,} made", site)
            for site, nbytes in sizes.most_common(_HOLDERS_NAMED)
        ]

    def note_use(self, allocation: Allocation) -> None:
        """Report commands on two allocations over the same host bytes. This needs the lock."""
        for other in allocation.twins:
            allocation.twins[other] = True
            if other.twins[allocation]:
                site = caller_site()
                details = (
                    site_line("used", site),
                    site_line("made", allocation.site),
                    site_line("the other was made", other.site),
                )
                summary = "commands use two USE_HOST_PTR objects whose host memory overlaps"
                fix = "make one buffer for the memory, and sub-buffers of it for the parts"
                cause = "shared-host-memory"
                self._machine.report(
                    Finding("api-misuse", summary, details, fix, site, cause=cause)
                )
                return

    def free(self, allocation: Allocation) -> None:
        self._machine.stream.locked_at_once(self._free, allocation)

    def _free(self, allocation: Allocation) -> None:
        if self._machine.stream.observer is not None and allocation.handle is not None:
            self._machine.stream.observer.freed(allocation)
        if allocation in self._live:
            del self._live[allocation]
            self.room += allocation.nbytes
            self._on_host.pop(allocation)
            while allocation.twins:
                del allocation.twins.popitem()[0].twins[allocation]
            if not self._machine.stream.closed:
                self._machine.backend.free(allocation.handle)
        allocation.handle = allocation.host = None

    def _free_lent(self) -> None:
        """Results that nothing has read are found as their memory is freed."""
        for _, allocation in list(self._on_host):
            self.free(allocation)


def _extent(host: Bytes) -> Extent:
    return Extent(host.ctypes.data, host.ctypes.data + host.size)
