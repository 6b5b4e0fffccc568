"""The allocation cache, and the budget of each device."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from simgpu.backend.operands import Handle, MemoryKind, Mode, Range
from simgpu.core.managed.dependencies import latest
from simgpu.core.stream.commands import CommandQueue, Event, Stall, Stream
from simgpu.errors import NOWHERE, OutOfMemoryError, Site

_MAX_IDLE_BLOCKS = 1024
_IDLE_SHARE = 8
"""At most one part in this many of a device's memory lies idle."""


@functools.lru_cache(maxsize=1024)
def size_class(nbytes: int) -> int:
    """Round up to four significant bits, which wastes less than an eighth."""
    step = 1 << max(nbytes.bit_length() - 4, 0)
    return -(-nbytes // step) * step


class Allocation:
    """An allocation of the backend, in use or idle."""

    __slots__ = ("capacity", "device", "handle", "kind", "nbytes", "pending", "ranges", "site")

    def __init__(self, handle: Handle, device: int, kind: MemoryKind, capacity: int) -> None:
        self.handle = handle
        self.device = device
        self.kind = kind
        self.capacity = self.nbytes = capacity
        self.site = NOWHERE
        self.ranges: dict[Mode, Range] = {}
        """All of it as a kernel argument. A backend skips setting an identical one again."""
        self.pending: Sequence[Event] = ()
        """What the last owner left running. The next one has to wait for it."""


@dataclass
class Account:
    """One device's memory."""

    limit: int
    max_allocation: int
    max_idle: int
    held: int = 0
    """Bytes in use, idle, or charged by others."""
    cached: int = 0
    idle: dict[Allocation, None] = field(default_factory=dict)
    """Oldest first."""
    classes: dict[int, list[Allocation]] = field(default_factory=dict)
    freeing: int = 0
    """Bytes that were freed, but stay taken until `freeing_after` is over."""
    freeing_after: Sequence[Event] = ()


class Allocator:
    """Hands out blocks within the budget. Every method needs the lock."""

    def __init__(self, commands: Stream, memory_limit: int | None) -> None:
        self.enabled = True
        self.over_budget = False
        """The last request failed on our own budget, and never reached the device."""
        self.live: dict[Allocation, None] = {}
        self._commands = commands
        self._counters = commands.counters
        self._audit = commands.backend.audit
        self.accounts = []
        for device in commands.backend.devices:
            total = device.limits.global_memory
            limit = total if memory_limit is None else min(total, memory_limit)
            largest = min(limit, device.limits.max_allocation)
            self.accounts.append(Account(limit, largest, total // _IDLE_SHARE))

    def reuse(
        self, device: int, nbytes: int, site: Site, queue: CommandQueue | None, busy: bool = False
    ) -> Allocation | None:
        """Return an idle block that `queue` can use at once or, if `busy`, after its events."""
        account = self.accounts[device]
        blocks = account.classes.get(nbytes) or account.classes.get(size_class(nbytes))
        if not blocks:
            return None
        block = blocks[-1]
        pending = block.pending
        if pending and not (len(pending) == 1 and pending[0]._queue is queue and queue.in_order):
            ready = (b for b in blocks[:8] if not self._commands.unfinished(b.pending))
            found = next(ready, None)
            if found is not None:
                found.pending = ()
            elif not busy:
                return None
            block = found or blocks[0]
        self._leave_cache(account, block)
        if self._audit is not None:
            block.handle = self._audit.recycle(block.handle, nbytes, site)
        self._counters.pool_hits += 1
        return self._lend(block, nbytes, site)

    def create(
        self, device: int, nbytes: int, kind: MemoryKind, site: Site, *, exact: bool
    ) -> Allocation | None:
        """Return a new block, or None if the budget or the device has no room for it."""
        account = self.accounts[device]
        capacity = size_class(nbytes)
        if exact or kind != "device" or not self.enabled or capacity > account.max_allocation:
            capacity = nbytes
        self.over_budget = not self.has_room(device, capacity)
        if self.over_budget:
            return None
        try:
            handle = self._commands.backend.allocate(device, capacity, kind, site)
        except OutOfMemoryError:
            return None
        if self._audit is not None:
            handle = self._audit.recycle(handle, nbytes, site)
        self._counters.allocations += 1
        self.charge(device, capacity)
        return self._lend(Allocation(handle, device, kind, capacity), nbytes, site)

    def has_room(self, device: int, nbytes: int) -> bool:
        account = self.accounts[device]
        return account.held + account.freeing + nbytes <= account.limit

    def rounding_decides(self, device: int, nbytes: int) -> bool:
        """Say whether the budget has room for `nbytes`, but not for their size class."""
        return self.has_room(device, nbytes) and not self.has_room(device, size_class(nbytes))

    def charge(self, device: int, nbytes: int) -> None:
        """Count memory against the budget; a negative amount gives it back."""
        self.accounts[device].held += nbytes
        held = sum(account.held for account in self.accounts)
        self._counters.peak_bytes = max(self._counters.peak_bytes, held)

    def release(self, block: Allocation, pending: Sequence[Event]) -> None:
        """Take back a block that the commands of `pending` may still be using."""
        del self.live[block]
        self._counters.live_bytes -= block.nbytes
        block.pending = pending
        account = self.accounts[block.device]
        if not self.enabled or block.kind != "device" or block.capacity > account.max_idle:
            self._free(block)
            return
        if self._audit is not None:
            block.handle = self._audit.recycle(block.handle, block.capacity, NOWHERE)
        account.idle[block] = None
        account.classes.setdefault(block.capacity, []).append(block)
        account.cached += block.capacity
        while account.cached > account.max_idle or len(account.idle) > _MAX_IDLE_BLOCKS:
            self.drop_oldest(block.device)

    def await_frees(self, device: int) -> bool:
        """Stall until freed blocks are unused, to get their room. Say if there were any."""
        account = self.accounts[device]
        if not account.freeing:
            return False
        if pending := self._commands.unfinished(account.freeing_after):
            raise Stall(pending, "device memory is short, and freed blocks are still in use")
        account.freeing, account.freeing_after = 0, ()
        return True

    def drop_oldest(self, device: int) -> bool:
        account = self.accounts[device]
        block = next(iter(account.idle), None)
        if block is not None:
            self._leave_cache(account, block)
            if not account.classes[block.capacity]:
                del account.classes[block.capacity]
            self._free(block)
        return block is not None

    def trim(self) -> None:
        for device, account in enumerate(self.accounts):
            while self.drop_oldest(device):
                pass
            account.classes.clear()

    def _lend(self, block: Allocation, nbytes: int, site: Site) -> Allocation:
        if nbytes != block.nbytes or self._audit is not None:
            block.ranges.clear()
        block.nbytes, block.site = nbytes, site
        self.live[block] = None
        self._counters.live_bytes += nbytes
        return block

    def _leave_cache(self, account: Account, block: Allocation) -> None:
        del account.idle[block]
        account.classes[block.capacity].remove(block)
        account.cached -= block.capacity

    def _free(self, block: Allocation) -> None:
        account = self.accounts[block.device]
        account.held -= block.capacity
        self._counters.frees += 1
        self._commands.backend.free(block.handle)
        pending = self._commands.unfinished(latest([*account.freeing_after, *block.pending]))
        if len(pending) > 64:  # only out-of-order queues leave this many
            pending = [self._commands.marker(pending[-1]._queue, pending)]
        account.freeing = account.freeing + block.capacity if pending else 0
        account.freeing_after = pending


class Pool:
    """The cache of device allocations."""

    __slots__ = ("_allocator", "_commands")

    def __init__(self, commands: Stream, allocator: Allocator) -> None:
        self._commands = commands
        self._allocator = allocator

    @property
    def enabled(self) -> bool:
        """Whether freed memory is kept for reuse. Switching it off empties the cache."""
        return self._allocator.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        with self._commands.lock:
            self._allocator.enabled = bool(value)
            if not value:
                self.trim()

    def trim(self) -> None:
        """Free all idle memory."""
        with self._commands.lock:
            self._commands.drain()
            self._allocator.trim()
