"""Gives storages device memory, and takes it away when a device is full."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from simgpu.backend.operands import MemoryKind
from simgpu.core.alloc.device import Allocation, Allocator
from simgpu.core.managed.coherence import Coherence
from simgpu.core.managed.dependencies import Access
from simgpu.core.managed.storage import Replica, Storage, device_bit
from simgpu.core.stream.commands import CommandQueue, Stream
from simgpu.errors import ArgumentError, BackendError, OutOfMemoryError, Site
from simgpu.region import whole

_WHOLE_SHARE = 4
"""A storage is allocated whole if a device could hold this many of it."""


class Residency:
    """Every method needs the lock, and those that allocate may stall."""

    def __init__(self, commands: Stream, allocator: Allocator, coherence: Coherence) -> None:
        self.replicas: dict[Replica, None] = {}
        self.lost: frozenset[int] = frozenset()
        self.reclaimers: list[Callable[[int], bool]] = []
        """Caches that hold device memory. Each frees some on a device, or returns False."""
        self._commands = commands
        self._allocator = allocator
        self._coherence = coherence
        self._whole_limits = [
            min(account.limit // _WHOLE_SHARE, account.max_allocation)
            for account in allocator.accounts
        ]

    def storages(self) -> list[Storage]:
        """Return the storages that have device memory."""
        owners = dict.fromkeys(replica.owner() for replica in self.replicas)
        return [storage for storage in owners if storage is not None]

    def attach(self, storage: Storage, block: Allocation, start: int) -> Replica:
        replica = Replica(storage, block, start)
        for event in block.pending:  # the block's last owner
            replica.history.append(Access(whole(storage.grid), True, event))
        storage.replicas += (replica,)
        self.replicas[replica] = None
        return replica

    def discard(self, replicas: Iterable[Replica]) -> None:
        """Release allocations whose data nobody needs."""
        for replica in replicas:
            if replica in self.replicas:
                del self.replicas[replica]
                self._allocator.release(replica.block, replica.events())

    def provide(
        self,
        storage: Storage,
        spans: Sequence[tuple[int, int]],
        queue: CommandQueue,
        keep: list[Replica],
        *,
        exact: bool = False,
    ) -> None:
        """See that each span lies in one allocation on the queue's device, and `keep` those."""
        device = queue.device
        present = any(replica.block.device == device for replica in storage.replicas)
        if storage.nbytes <= self._whole_limits[device] and not exact and not present:
            spans = [(0, storage.nbytes)]
        spans = _joined(spans)
        for replica in storage.replicas:
            ours = replica.block.device == device and replica in self.replicas
            if ours and any(_is_in_the_way(replica, *span, exact) for span in spans):
                self.evict(replica, "another span of the buffer is needed on the device")
        held = [find_replica(storage, device, start) for start, _ in spans]
        keep += filter(None, held)
        for (start, stop), found in zip(spans, held, strict=True):
            if found is None:
                block = self.obtain(device, stop - start, storage.site, queue, keep, exact=exact)
                keep.append(self.attach(storage, block, start))

    def obtain(
        self,
        device: int,
        nbytes: int,
        site: Site,
        queue: CommandQueue | None,
        keep: Sequence[Replica] = (),
        kind: MemoryKind = "device",
        *,
        exact: bool = False,
    ) -> Allocation:
        """Return a block. For a `queue` it may come with events to wait for; else it is unused."""
        allocator = self._allocator
        if device in self.lost:
            raise BackendError(f"device {device} is lost; use another device or a new context")
        if nbytes > allocator.accounts[device].max_allocation:
            self.refuse(device, nbytes)
        while True:
            block = None
            if kind == "device" and not exact:
                block = allocator.reuse(device, nbytes, site, queue, busy=queue is not None)
            block = block or allocator.create(device, nbytes, kind, site, exact=exact)
            if block is not None:
                return block
            if not self.make_room(device, keep):
                # Rounding up to a size class must not be what makes a request fail.
                if exact or not allocator.rounding_decides(device, nbytes):
                    self.refuse(device, nbytes)
                exact = True

    def make_room(self, device: int, keep: Sequence[Replica] = ()) -> bool:
        """Take the cheapest next step toward free memory. Return False if none is left."""
        if (
            self._allocator.await_frees(device)
            or any(reclaim(device) for reclaim in self.reclaimers)
            or self._allocator.drop_oldest(device)
        ):
            return True
        if self._commands.deferred:
            self._commands.drain()
            return True
        idle = [
            replica
            for replica in self.replicas
            if replica.block.device == device and not replica.pins and replica not in keep
        ]
        if idle:
            oldest = min(idle, key=Replica.last_used)
            self.evict(oldest, "device memory is short, and this was used least recently")
        return bool(idle)

    def empty_caches(self) -> None:
        for device in range(len(self._allocator.accounts)):
            while any(reclaim(device) for reclaim in self.reclaimers):
                pass
        self._allocator.trim()

    def evict(self, replica: Replica, why: str) -> None:
        """Write back what only this allocation holds, and release it."""
        storage = replica.owner()
        if replica.pins:
            raise ArgumentError("the buffer's device memory is lent out; leave that block first")
        if storage is not None:
            storage.cool()
            bit = device_bit(replica.block.device)
            region = replica.region(storage.grid)
            pieces = storage.validity.within(region)
            self._coherence.to_host(storage, tuple(b for b, places in pieces if places == bit), why)
            if self._coherence.undo_log is not None:
                # If a command fails, validity goes back to this allocation.
                self._commands.require(storage.events(), why)
            self._coherence.update(storage, region, lambda places: places & ~bit, cause="evict")
            storage.replicas = tuple(r for r in storage.replicas if r is not replica)
        self.discard([replica])

    def refuse(self, device: int, nbytes: int) -> NoReturn:
        account = self._allocator.accounts[device]
        holders: dict[Site, int] = {}
        for block in self._allocator.live:
            if block.device == device:
                holders[block.site] = holders.get(block.site, 0) + block.nbytes
        lines = [
            f"device {device} has no room for a request of {nbytes} bytes",
            f"  limit {account.limit}, largest allocation {account.max_allocation},"
            f" in use {account.held - account.cached}, cached {account.cached}",
        ]
        for site, held in sorted(holders.items(), key=lambda item: -item[1])[:5]:
            lines.append(f"  {held} bytes held by {site}   {site.text}")
        lines.append("fix: work on smaller views at a time, free Memory, or raise memory_limit")
        raise OutOfMemoryError("\n".join(lines))


def find_replica(storage: Storage, device: int, byte: int) -> Replica | None:
    for replica in storage.replicas:
        if replica.block.device == device and replica.start <= byte < replica.stop:
            return replica
    return None


def _is_in_the_way(replica: Replica, start: int, stop: int, exact: bool) -> bool:
    """Say whether it holds a part of a span, but not all; or, if `exact`, a byte more."""
    if stop <= replica.start or replica.stop <= start:
        return False
    holds_all = replica.start <= start and stop <= replica.stop
    return not holds_all or (exact and replica.block.capacity > stop - start)


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        else:
            joined.append((start, stop))
    return joined
