"""The cache of device allocations, and the budget of each device."""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from simgpu.backend.operands import Handle, MemoryKind, Mode, Range
from simgpu.core.stream.commands import Command, CommandQueue, latest
from simgpu.core.stream.stream import Stream
from simgpu.core.validate import flag
from simgpu.errors import NOWHERE, OutOfMemoryError, Site

_MAX_IDLE = 1024
_IDLE_SHARE = 8
"""At most one part in this many of a device's memory lies idle."""
_MAX_POLLED = 8
_MAX_FREEING = 64


@functools.lru_cache(maxsize=1024)
def size_class(nbytes: int) -> int:
    """Round up to four significant bits, which wastes less than an eighth."""
    step = 1 << max(nbytes.bit_length() - 4, 0)
    return -(-nbytes // step) * step


class Allocation:
    """Memory of the backend, in use or idle."""

    __slots__ = ("capacity", "device", "handle", "kind", "nbytes", "pending", "ranges", "site")

    def __init__(self, handle: Handle, device: int, kind: MemoryKind, capacity: int) -> None:
        self.handle = handle
        self.device = device
        self.kind = kind
        self.capacity = self.nbytes = capacity
        self.site = NOWHERE
        self.ranges: dict[tuple[int, int, Mode], Range] = {}
        """Its parts as kernel arguments. A backend need not set the very same one again."""
        self.pending: Sequence[Command] = ()
        """What the last owner left running. The next owner has to wait for it."""


_FreeLists = dict[CommandQueue | None, list[Allocation]]
"""The idle allocations of one capacity, oldest first, by the queue that last used them.

Those that nothing uses are under None.
"""


def _occupied(lists: _FreeLists) -> _FreeLists:
    return {key: free_list for key, free_list in lists.items() if free_list}


@dataclass(slots=True)
class Account:
    """One device's memory."""

    limit: int
    max_allocation: int
    max_idle: int
    held: int = 0
    """The bytes that are in use, idle or charged."""
    cached: int = 0
    charges: dict[Hashable, int] = field(default_factory=dict)
    """Memory that others hold on the device, such as FFT plans."""
    idle: OrderedDict[Allocation, list[Allocation]] = field(default_factory=OrderedDict)
    """The free list of each idle allocation, oldest first."""
    free: dict[int, _FreeLists] = field(default_factory=dict)
    lists_made: int = 0
    freeing: int = 0
    """The bytes that were freed, but stay taken until `freeing_after` is over."""
    freeing_after: Sequence[Command] = ()


class Allocator:
    """Hands out allocations within the budget. Every method needs the lock.

    An allocation leaves one owner before it reaches the next. So an interruption can leave one
    with no owner, which `sweep` mends, but never with two.
    """

    def __init__(self, stream: Stream, memory_limit: int | None) -> None:
        self.enabled = True
        self.over_budget = False
        """The last request failed on our own budget, and never reached the device."""
        self.allocations: dict[Allocation, None] = {}
        """All that the backend has given us, in use or idle."""
        self._stream = stream
        self._counters = stream.counters
        self._audit = stream.backend.audit
        self.accounts = []
        for device in stream.backend.devices:
            total = device.limits.global_memory
            limit = total if memory_limit is None else min(total, memory_limit)
            largest = min(limit, device.limits.max_allocation)
            self.accounts.append(Account(limit, largest, total // _IDLE_SHARE))

    def live(self) -> list[Allocation]:
        return [each for each in self.allocations if each not in self.accounts[each.device].idle]

    def reuse(
        self, device: int, nbytes: int, site: Site, queue: CommandQueue | None
    ) -> Allocation | None:
        """Return an idle allocation. For a queue it may be `pending`; for None it is unused."""
        account = self.accounts[device]
        capacity = size_class(nbytes)
        if capacity != nbytes and any(account.free.get(nbytes, {}).values()):
            capacity = nbytes  # one was made to measure
        lists = account.free.get(capacity)
        if lists is None:
            return None
        if own := lists.get(queue):
            allocation = own.pop()
        elif found := self._of_another_queue(lists, may_wait=queue is not None):
            allocation = found
            account.idle[found].remove(found)
        else:
            return None
        del account.idle[allocation]
        account.cached -= allocation.capacity
        self._counters.pool_hits += 1
        return self._lend(allocation, nbytes, site)

    def _of_another_queue(self, lists: _FreeLists, *, may_wait: bool) -> Allocation | None:
        oldest = [each[0] for each in itertools.islice(filter(None, lists.values()), _MAX_POLLED)]
        for allocation in oldest:
            if not self._stream.unfinished(allocation.pending):
                allocation.pending = ()
                return allocation
        return oldest[0] if may_wait and oldest else None

    def create(
        self, device: int, nbytes: int, kind: MemoryKind, site: Site, *, exact: bool
    ) -> Allocation | None:
        """Return a new allocation, or None if the budget or the device has no room for it."""
        account = self.accounts[device]
        capacity = size_class(nbytes)
        if exact or kind != "device" or not self.enabled or capacity > account.max_allocation:
            capacity = nbytes
        self.over_budget = not self.has_room(device, capacity)
        if self.over_budget:
            return None
        try:
            handle = self._stream.backend.allocate(device, capacity, kind, site)
        except OutOfMemoryError:
            return None
        allocation = Allocation(handle, device, kind, capacity)
        self.allocations[allocation] = None
        self._counters.allocations += 1
        self._hold(account, capacity)
        return self._lend(allocation, nbytes, site)

    def _lend(self, allocation: Allocation, nbytes: int, site: Site) -> Allocation:
        if self._audit is not None:
            allocation.ranges = {}
            allocation.handle = self._audit.recycle(allocation.handle, nbytes, site)
        allocation.nbytes, allocation.site = nbytes, site
        self._counters.live_bytes += nbytes
        return allocation

    def release(self, allocation: Allocation, pending: Sequence[Command]) -> None:
        """Take back an allocation that the commands of `pending` may still be using."""
        self._counters.live_bytes -= allocation.nbytes
        allocation.pending = pending
        account, capacity = self.accounts[allocation.device], allocation.capacity
        if not self.enabled or allocation.kind != "device" or capacity > account.max_idle:
            self._free(allocation)
            return
        if self._audit is not None:
            allocation.handle = self._audit.recycle(allocation.handle, capacity, NOWHERE)
        key = pending[-1].queue if pending else None
        try:
            free_list = account.free[capacity][key]
        except KeyError:
            free_list = self._new_free_list(account, capacity, key)
        account.idle[allocation] = free_list
        free_list.append(allocation)
        account.cached += capacity
        while account.cached > account.max_idle or len(account.idle) > _MAX_IDLE:
            self.drop_oldest(allocation.device)

    def _new_free_list(
        self, account: Account, capacity: int, key: CommandQueue | None
    ) -> list[Allocation]:
        """A list stays when it runs empty, since a loop is about to fill it again."""
        account.lists_made += 1
        if account.lists_made % _MAX_IDLE == 0:
            tidied = ((size, _occupied(lists)) for size, lists in account.free.items())
            account.free = {size: lists for size, lists in tidied if lists}
        return account.free.setdefault(capacity, {}).setdefault(key, [])

    def _free(self, allocation: Allocation) -> None:
        stream, account = self._stream, self.accounts[allocation.device]
        del self.allocations[allocation]
        self._counters.frees += 1
        account.held -= allocation.capacity
        stream.backend.free(allocation.handle)
        pending = stream.unfinished(latest([*account.freeing_after, *allocation.pending]))
        if len(pending) > _MAX_FREEING:
            pending = [stream.join(pending)]
        account.freeing = account.freeing + allocation.capacity if pending else 0
        account.freeing_after = pending

    def drop_oldest(self, device: int) -> bool:
        """Free the allocation that has been idle longest. Say whether there was one."""
        account = self.accounts[device]
        allocation = next(iter(account.idle), None)
        if allocation is not None:
            account.idle.pop(allocation).remove(allocation)
            account.cached -= allocation.capacity
            self._free(allocation)
        return allocation is not None

    def trim(self) -> None:
        for device in range(len(self.accounts)):
            while self.drop_oldest(device):
                pass

    def sweep(self, owned: Collection[Allocation]) -> None:
        """Free every allocation that is not `owned`, and work out all sums anew."""
        for device, account in enumerate(self.accounts):
            ours = [each.capacity for each in self.allocations if each.device == device]
            account.idle, account.free, account.cached = OrderedDict(), {}, 0
            account.held = sum(ours) + sum(account.charges.values())
        for allocation in list(self.allocations):
            if allocation not in owned:
                self._free(allocation)
        self._counters.live_bytes = sum(each.nbytes for each in self.allocations)
        self._counters.frees = self._counters.allocations - len(self.allocations)

    # The budget

    def has_room(self, device: int, nbytes: int) -> bool:
        account = self.accounts[device]
        return account.held + account.freeing + nbytes <= account.limit

    def rounding_decides(self, device: int, nbytes: int) -> bool:
        """Say whether the budget has room for `nbytes`, but not for their size class."""
        return self.has_room(device, nbytes) and not self.has_room(device, size_class(nbytes))

    def charge(self, device: int, holder: Hashable, nbytes: int) -> None:
        """Set how much a holder of other memory counts against the budget."""
        account = self.accounts[device]
        before = account.charges.pop(holder, 0)
        if nbytes:
            account.charges[holder] = nbytes
        self._hold(account, nbytes - before)

    def _hold(self, account: Account, nbytes: int) -> None:
        account.held += nbytes
        held = sum(each.held for each in self.accounts)
        self._counters.peak_bytes = max(self._counters.peak_bytes, held)

    def await_frees(self, device: int) -> bool:
        """Stall until freed memory is unused, to get its room. Say whether there was any."""
        account = self.accounts[device]
        if not account.freeing:
            return False
        why = "device memory is short, and freed blocks are still in use"
        self._stream.require(account.freeing_after, why)
        account.freeing, account.freeing_after = 0, ()
        return True


class Pool:
    """The cache of device allocations."""

    __slots__ = ("_allocator", "_stream")

    def __init__(self, stream: Stream, allocator: Allocator) -> None:
        self._stream = stream
        self._allocator = allocator

    @property
    def enabled(self) -> bool:
        """Whether freed memory is kept for reuse. Switching it off empties the cache."""
        return self._allocator.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._allocator.enabled = flag(value, "pool.enabled")
        if not self._allocator.enabled:
            self.trim()

    def trim(self) -> None:
        """Free all idle memory."""
        self._stream.locked_at_once(self._allocator.trim)
