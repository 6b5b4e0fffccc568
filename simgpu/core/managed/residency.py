"""Gives storages device memory, and takes it away when a device is full."""

from __future__ import annotations

import bisect
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

from simgpu.backend.operands import MemoryKind
from simgpu.core.alloc.device import Allocation, Allocator
from simgpu.core.managed.coherence import Coherence
from simgpu.core.managed.dependencies import History
from simgpu.core.managed.storage import Replica, Storage, device_bit, start_of
from simgpu.core.stream.commands import CommandQueue
from simgpu.core.stream.stream import Stream
from simgpu.errors import ArgumentError, BackendError, OutOfMemoryError, Site
from simgpu.region import whole

_WHOLE_SHARE = 4
"""A storage is allocated whole if a device could hold this many of it."""


class Residency:
    """Every method needs the lock, and those that allocate may stall.

    A replica is listed here before its storage has it, and until after its storage has let it go.
    """

    def __init__(self, stream: Stream, allocator: Allocator, coherence: Coherence) -> None:
        self.by_age: list[OrderedDict[Replica, None]] = [OrderedDict() for _ in allocator.accounts]
        """The replicas of each device, least recently used first."""
        self.reclaimers: list[Callable[[int], bool]] = []
        """Caches that hold device memory. Each frees some on a device, or returns False."""
        self._stream = stream
        self._allocator = allocator
        self._coherence = coherence
        self._on_death = stream.deferred.append
        self._whole_limits = [
            min(account.limit // _WHOLE_SHARE, account.max_allocation)
            for account in allocator.accounts
        ]
        stream.drainers[Replica] = self.discard

    def replicas(self) -> list[Replica]:
        return [replica for of_device in self.by_age for replica in of_device]

    def storages(self) -> list[Storage]:
        """Return the storages that have device memory."""
        owners = dict.fromkeys(replica() for replica in self.replicas())
        return [storage for storage in owners if storage is not None]

    def touch(self, replica: Replica) -> None:
        """Take note of a use. External memory is not listed, and is never evicted."""
        if replica in self.by_age[replica.device]:
            self.by_age[replica.device].move_to_end(replica)

    # Giving

    def _attach(self, storage: Storage, allocation: Allocation, start: int) -> Replica:
        history = History(self._stream, whole(storage.grid), allocation.pending)
        replica = Replica(storage, self._on_death).place(allocation, start, history)
        self.by_age[replica.device][replica] = None
        if storage.replicas:
            bisect.insort(storage.replicas, replica, key=start_of)
        else:
            storage.replicas.append(replica)
        if allocation.nbytes == storage.nbytes:
            storage.whole_replicas[replica.device] = replica
        return replica

    def from_cache(self, storage: Storage, queue: CommandQueue) -> Replica | None:
        """Give a storage its first replica, as `provide` would, if there is some lying idle."""
        if storage.replicas or storage.nbytes > self._whole_limits[queue.device]:
            return None
        allocation = self._allocator.reuse(queue.device, storage.nbytes, storage.site, queue)
        return None if allocation is None else self._attach(storage, allocation, 0)

    def provide(
        self,
        storage: Storage,
        spans: Sequence[tuple[int, int]],
        queue: CommandQueue,
        keep: list[Replica],
        *,
        exact: bool = False,
    ) -> None:
        """See that each span lies in one replica on the queue's device, and `keep` those."""
        device, nbytes = queue.device, storage.nbytes
        small = nbytes <= self._whole_limits[device] and not exact
        if small and not storage.replicas_within(device, 0, nbytes):
            spans = [(0, nbytes)]
        spans = _joined(spans)
        for span in spans if storage.external is None else ():
            for replica in storage.replicas_within(device, *span):
                if _is_in_the_way(replica, *span, exact):
                    self.evict(replica, "another span of the buffer is needed on the device")
        held = [storage.replica_at(device, start) for start, _ in spans]
        keep += filter(None, held)
        for (start, stop), found in zip(spans, held, strict=True):
            if found is None:
                memory = self.obtain(device, stop - start, storage.site, queue, keep, exact=exact)
                keep.append(self._attach(storage, memory, start))

    def obtain(
        self,
        device: int,
        nbytes: int,
        site: Site,
        queue: CommandQueue | None,
        keep: Collection[Replica] = (),
        kind: MemoryKind = "device",
        *,
        exact: bool = False,
    ) -> Allocation:
        """Return an allocation. For a queue it may be `pending`; for None it is unused."""
        allocator = self._allocator
        if device in self._coherence.lost_devices:
            raise BackendError(f"device {device} is lost; use another device or a new context")
        if nbytes > allocator.accounts[device].max_allocation:
            self.refuse(device, nbytes)
        while True:
            allocation = None
            if kind == "device" and not exact:
                allocation = allocator.reuse(device, nbytes, site, queue)
            allocation = allocation or allocator.create(device, nbytes, kind, site, exact=exact)
            if allocation is not None:
                return allocation
            if not self.make_room(device, keep):
                # Rounding up to a size class must not be what makes a request fail.
                if exact or not allocator.rounding_decides(device, nbytes):
                    self.refuse(device, nbytes)
                exact = True

    def refuse(self, device: int, nbytes: int) -> NoReturn:
        account = self._allocator.accounts[device]
        holders: dict[Site, int] = {}
        for allocation in self._allocator.live():
            if allocation.device == device:
                holders[allocation.site] = holders.get(allocation.site, 0) + allocation.nbytes
        lines = [
            f"device {device} has no room for a request of {nbytes} bytes",
            f"  limit {account.limit}, largest allocation {account.max_allocation},"
            f" in use {account.held - account.cached}, cached {account.cached}",
        ]
        for site, held in sorted(holders.items(), key=lambda item: -item[1])[:5]:
            lines.append(f"  {held} bytes held by {site}   {site.text}")
        lines.append("fix: work on smaller views at a time, free Memory, or raise memory_limit")
        raise OutOfMemoryError("\n".join(lines))

    # Taking away

    def discard(self, replica: Replica) -> None:
        """Release a replica whose data nobody needs, and that no storage has any more."""
        listed = self.by_age[replica.device]
        if replica in listed:
            del listed[replica]
            self._allocator.release(replica.allocation, replica.history.commands())

    def make_room(self, device: int, keep: Collection[Replica] = ()) -> bool:
        """Take the cheapest next step toward free memory. Return False if none is left."""
        if (
            self._allocator.await_frees(device)
            or any(reclaim(device) for reclaim in self.reclaimers)
            or self._allocator.drop_oldest(device)
        ):
            return True
        if self._stream.deferred:
            self._stream.drain()
            return True
        oldest = self.least_recently_used(device, keep)
        if oldest is not None:
            self.evict(oldest, "device memory is short, and this was used least recently")
        return oldest is not None

    def least_recently_used(self, device: int, keep: Collection[Replica] = ()) -> Replica | None:
        idle = (each for each in self.by_age[device] if not each.pins and each not in keep)
        return next(idle, None)

    def empty_caches(self) -> None:
        for device in range(len(self.by_age)):
            while any(reclaim(device) for reclaim in self.reclaimers):
                pass
        self._allocator.trim()

    def evict(self, replica: Replica, why: str) -> None:
        """Write back what only this replica holds, and release it."""
        storage = replica()
        if replica.pins:
            raise ArgumentError("the buffer's device memory is lent out; leave that block first")
        if storage is not None:
            bit, region = device_bit(replica.device), replica.region(storage.grid)
            pieces = storage.validity.within(region)
            self._coherence.to_host(storage, tuple(b for b, places in pieces if places == bit), why)
            if self._coherence.undo_log is not None:
                # If a command on these bytes fails, validity may go back to this replica.
                commands = [*storage.host_commands()]
                for device in range(len(self.by_age)):
                    for other in storage.replicas_within(device, replica.start, replica.stop):
                        commands += other.history.commands()
                self._stream.require(commands, why)
            self._coherence.update(storage, region, lambda places: places & ~bit, cause="evict")
            position = bisect.bisect_left(storage.replicas, start_of(replica), key=start_of)
            storage.whole_replicas.pop(replica.device, None)
            del storage.replicas[position]
        self.discard(replica)

    def sweep(self) -> list[Allocation]:
        """Unlist the replicas that no storage has, and return the allocations of the others."""
        for replica in self.replicas():
            storage = replica()
            if storage is None or storage.replica_at(*start_of(replica)) is not replica:
                replica.allocation.pending = replica.history.commands()
                del self.by_age[replica.device][replica]
        return [replica.allocation for replica in self.replicas()]


def _is_in_the_way(replica: Replica, start: int, stop: int, exact: bool) -> bool:
    """Say whether a replica within a span lacks a part of it or, if `exact`, has a byte more."""
    holds_all = replica.start <= start and stop <= replica.stop
    return not holds_all or (exact and replica.allocation.capacity > stop - start)


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        else:
            joined.append((start, stop))
    return joined
