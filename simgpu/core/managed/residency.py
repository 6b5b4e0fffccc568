"""Gives storages device memory, and takes it away when a device is full."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from simgpu.backend.operands import MemoryKind
from simgpu.core.alloc.device import Allocator, Block
from simgpu.core.managed.coherence import Coherence
from simgpu.core.managed.history import Access
from simgpu.core.managed.storage import Resident, Storage, device_bit
from simgpu.core.stream.commands import CommandQueue, Commands
from simgpu.errors import ArgumentError, BackendError, OutOfMemoryError, Site
from simgpu.region import whole

_WHOLE_SHARE = 4
"""A storage is allocated whole if a device could hold this many of it."""


class Residency:
    """Every method needs the lock, and those that allocate may stall."""

    def __init__(self, commands: Commands, allocator: Allocator, coherence: Coherence) -> None:
        self.residents: dict[Resident, None] = {}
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
        owners = dict.fromkeys(resident.owner() for resident in self.residents)
        return [storage for storage in owners if storage is not None]

    def attach(self, storage: Storage, block: Block, start: int) -> Resident:
        resident = Resident(storage, block, start)
        for event in block.pending:  # the block's last owner
            resident.history.append(Access(whole(storage.grid), True, event))
        storage.residents += (resident,)
        self.residents[resident] = None
        return resident

    def discard(self, residents: Iterable[Resident]) -> None:
        """Release allocations whose data nobody needs."""
        for resident in residents:
            if resident in self.residents:
                del self.residents[resident]
                self._allocator.release(resident.block, resident.events())

    def provide(
        self,
        storage: Storage,
        spans: Sequence[tuple[int, int]],
        queue: CommandQueue,
        keep: list[Resident],
        *,
        exact: bool = False,
    ) -> None:
        """See that each span lies in one allocation on the queue's device, and `keep` those."""
        device = queue.device
        present = any(resident.block.device == device for resident in storage.residents)
        if storage.nbytes <= self._whole_limits[device] and not exact and not present:
            spans = [(0, storage.nbytes)]
        spans = _joined(spans)
        for resident in storage.residents:
            ours = resident.block.device == device and resident in self.residents
            if ours and any(_is_in_the_way(resident, *span, exact) for span in spans):
                self.evict(resident, "another span of the buffer is needed on the device")
        held = [find_resident(storage, device, start) for start, _ in spans]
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
        keep: Sequence[Resident] = (),
        kind: MemoryKind = "device",
        *,
        exact: bool = False,
    ) -> Block:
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

    def make_room(self, device: int, keep: Sequence[Resident] = ()) -> bool:
        """Take the cheapest next step toward free memory. Return False if none is left."""
        if (
            self._allocator.await_frees(device)
            or any(reclaim(device) for reclaim in self.reclaimers)
            or self._allocator.drop_oldest(device)
        ):
            return True
        if self._commands.chores:
            self._commands.tidy()
            return True
        idle = [
            resident
            for resident in self.residents
            if resident.block.device == device and not resident.pins and resident not in keep
        ]
        if idle:
            oldest = min(idle, key=Resident.last_used)
            self.evict(oldest, "device memory is short, and this was used least recently")
        return bool(idle)

    def empty_caches(self) -> None:
        for device in range(len(self._allocator.accounts)):
            while any(reclaim(device) for reclaim in self.reclaimers):
                pass
        self._allocator.trim()

    def evict(self, resident: Resident, why: str) -> None:
        """Write back what only this allocation holds, and release it."""
        storage = resident.owner()
        if resident.pins:
            raise ArgumentError("the buffer's device memory is lent out; leave that block first")
        if storage is not None:
            storage.cool()
            bit = device_bit(resident.block.device)
            region = resident.region(storage.grid)
            pieces = storage.validity.within(region)
            self._coherence.to_host(storage, tuple(b for b, places in pieces if places == bit), why)
            if self._coherence.journal is not None:
                # If a command fails, validity goes back to this allocation.
                self._commands.require(storage.events(), why)
            self._coherence.update(storage, region, lambda places: places & ~bit, cause="evict")
            storage.residents = tuple(r for r in storage.residents if r is not resident)
        self.discard([resident])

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


def find_resident(storage: Storage, device: int, byte: int) -> Resident | None:
    for resident in storage.residents:
        if resident.block.device == device and resident.start <= byte < resident.stop:
            return resident
    return None


def _is_in_the_way(resident: Resident, start: int, stop: int, exact: bool) -> bool:
    """Say whether it holds a part of a span, but not all; or, if `exact`, a byte more."""
    if stop <= resident.start or resident.stop <= start:
        return False
    holds_all = resident.start <= start and stop <= resident.stop
    return not holds_all or (exact and resident.block.capacity > stop - start)


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        else:
            joined.append((start, stop))
    return joined
