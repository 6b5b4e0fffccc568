"""The short way to run a command on managed buffers, for a loop in its steady state.

It refuses nothing: what it cannot do with no wait and no new allocation is left to
`device_access`. Every function needs the lock.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from simgpu.backend.operands import Mode, Range, Window
from simgpu.core.layout import Layout
from simgpu.core.managed.dependencies import Access
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import HOST, LOST, PATTERN, Replica, Storage, device_bit
from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.region import Box, RegionMap, whole

WholeUse = tuple[int, Storage, Mode]
"""The position of an argument, the storage of which it is all, and how it is used."""
ViewUse = tuple[int, Storage, Mode, Layout]

_uniform = functools.lru_cache(maxsize=1024)(RegionMap)


def place(
    runtime: MemoryManager, uses: Sequence[WholeUse], queue: CommandQueue, args: list[Any]
) -> bool:
    """Put each use's range in `args`. If that succeeds, the command need wait for nothing."""
    for index, storage, mode in uses:
        if not (
            storage.hot is queue
            or _inherit(runtime, storage, queue)
            or _warm(runtime, storage, queue, mode)
        ):
            return False
        try:
            args[index] = storage.replicas[0].block.ranges[mode]
        except KeyError:
            block = storage.replicas[0].block
            args[index] = block.ranges[mode] = Range(block.handle, 0, block.nbytes, mode)
    return True


def note(uses: Sequence[WholeUse], event: Event) -> None:
    """Record the command that was enqueued after `place`."""
    for _, storage, mode in uses:
        if mode == "r":
            storage.replicas[0].read = event
            continue
        replica = storage.replicas[0]
        replica.read = None
        replica.written = event
        if not storage.exclusive:
            queue = storage.hot = event._queue
            storage.validity = _uniform(storage.validity.shape, device_bit(queue.device))
            storage.exclusive = True


def download(storage: Storage, why: str) -> Event | None:
    """Start to fetch all of a result for which the host has no memory yet."""
    queue = storage.hot
    if queue is None or not storage.exclusive or storage.host is not None:
        return None
    replica, size, grid = storage.replicas[0], (storage.nbytes,), storage.validity.shape
    host, history = storage.host_side()
    ends = Window(host, 0, size, (1,), storage.pinned), Window(replica.block.handle, 0, size, (1,))
    event = replica.read = storage.runtime.commands.copy(
        queue, (), *ends, (queue.device, None), why
    )
    history.append(Access(whole(grid), True, event))
    storage.validity, storage.exclusive = _uniform(grid, HOST | device_bit(queue.device)), False
    return event


def place_views(
    uses: Sequence[ViewUse], queue: CommandQueue, args: list[Any]
) -> list[tuple[Replica, Box, bool]] | None:
    """Do as `place` for parts of storages that were used alike before, with no change since.

    Returns the accesses to record once the command is enqueued.
    """
    accesses = []
    for index, storage, mode, layout in uses:
        for replica in storage.replicas:
            known = replica.views.get((layout, mode))
            if known is not None and replica.block.device == queue.device:
                break
        else:
            return None
        storage.cool()
        if known.validity is not storage.validity or storage.blocks:
            return None
        if replica.history.conflicts(known.box, mode != "r", queue):
            return None
        args[index] = known.range
        accesses.append((replica, known.box, mode != "r"))
    return accesses


def _warm(runtime: MemoryManager, storage: Storage, queue: CommandQueue, mode: Mode) -> bool:
    places, device = storage.validity.root, queue.device
    if (
        type(places) is not int
        or places & LOST
        or storage.runtime is not runtime
        or not (runtime.shortcuts and queue.in_order)
        or storage.blocks
        or storage.external
        or storage.guard is not None
    ):
        return False
    if storage.replicas:
        storage.cool()
        replica, *others = storage.replicas
        if others or replica.block.device != device or replica.block.nbytes != storage.nbytes:
            return False
        if any(access.event._queue is not queue for access in replica.history):
            return False
    elif (found := _from_pool(runtime, storage, queue)) is None:
        return False
    else:
        replica = found
    if places and not places & device_bit(device):
        if mode == "w":  # not hot until it is written: the command may yet be refused
            return True
        why = "a command needs data that is stale on this device"
        if places == PATTERN:
            window = Window(replica.block.handle, 0, (storage.nbytes,), (1,))
            replica.written = runtime.commands.fill(queue, (), window, storage.pattern, why)
            storage.validity = _uniform(storage.validity.shape, PATTERN | device_bit(device))
        else:
            runtime.coherence.to_device(storage, storage.everything, replica, queue, why)
    storage.hot = queue
    return True


def _inherit(runtime: MemoryManager, storage: Storage, queue: CommandQueue) -> bool:
    """Give a new, empty storage the memory of a hot one that has just died, as the pool would.

    In a chain of stages that is every allocation, and the way through the pool costs more than
    the launch itself.
    """
    deferred = runtime.commands.deferred
    if not deferred or storage.replicas or storage.validity.root or storage.host is not None:
        return False
    chore, replicas = deferred[0]
    if chore is not runtime.discard or storage.runtime is not runtime:
        return False
    replica: Replica = replicas[0]
    last = replica.read or replica.written
    if (
        last is None
        or last._queue is not queue
        or replica.block.nbytes != storage.nbytes
        or replica not in runtime.residency.replicas
        or not runtime.allocator.enabled
        or runtime.backend.audit is not None
    ):
        return False
    deferred.popleft()
    replica.pass_to(storage, last)
    runtime.commands.counters.pool_hits += 1
    return True


def _from_pool(runtime: MemoryManager, storage: Storage, queue: CommandQueue) -> Replica | None:
    runtime.commands.drain()
    block = runtime.allocator.reuse(queue.device, storage.nbytes, storage.site, queue)
    return None if block is None else runtime.residency.attach(storage, block, 0)
