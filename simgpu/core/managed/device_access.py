"""Runs a command on views of managed storages: allocate, fetch, pack, wait, and take note."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeVar

from simgpu.backend.operands import Mode, Range, Window
from simgpu.core.alloc.device import Allocation
from simgpu.core.layout import Layout, region_of, region_span
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.residency import find_replica
from simgpu.core.managed.storage import KnownView, Replica, Storage, device_bit
from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.errors import ArgumentError, OutOfMemoryError, caller_site
from simgpu.region import Box, Region, hull, intersection

T = TypeVar("T")
Form = Literal["dense", "strided", "in place"]
Enqueue = Callable[[list[Range], list[Event]], Event]
"""Enqueues the command, given a range for each use and the events to wait for."""

_MAX_KNOWN_VIEWS = 1024


class Use(NamedTuple):
    """How a command uses a view that is not empty.

    A "dense" use gets the elements side by side in C order and a "strided" one with the view's
    strides, both at an aligned offset. One "in place" is never packed.
    """

    storage: Storage
    layout: Layout
    mode: Mode
    form: Form = "dense"


class _Placed(NamedTuple):
    """A use, and the device memory that serves it."""

    use: Use
    region: Region
    box: Box
    replica: Replica
    packed: Allocation | None

    def windows(self) -> tuple[Window, Window]:
        """Return the view in its storage, and where the command sees it."""
        layout = self.use.layout
        home = layout.window(self.replica.block.handle, self.replica.start)
        if self.packed is None:
            return home, home
        return home, _packed_layout(self.use).window(self.packed.handle)

    def range(self) -> Range:
        _, layout, mode, form = self.use
        if form == "dense" or layout.is_dense:
            if self.packed is not None:
                return Range(self.packed.handle, 0, layout.nbytes, mode)
            offset = layout.offset - self.replica.start
            return Range(self.replica.block.handle, offset, layout.nbytes, mode)
        seen = self.windows()[1]
        start, stop = layout.span
        return Range(seen.memory, seen.offset + start - layout.offset, stop - start, mode, seen)


def _packed_layout(use: Use) -> Layout:
    layout = use.layout
    if use.form == "dense":
        return Layout.dense(layout.shape, layout.itemsize)
    return layout._replace(offset=0)


def check_blocks(storage: Storage, region: Region, writes: bool, *, on_host: bool) -> None:
    """Refuse an access that conflicts with a block open on the other side of the bus."""
    for block in storage.blocks:
        conflict = (writes or block.writes) and not (on_host and block.on_host)
        if conflict and intersection(region, block.region):
            raise ArgumentError(
                f"this part of the buffer is held by the block opened at {block.site}:\n"
                f"  {block.site.text}\n"
                "fix: leave that `with` block first; a view with steps holds its gaps too"
            )


def prepare(
    runtime: MemoryManager, uses: Sequence[Use], queue: CommandQueue, enqueue: Enqueue, purpose: str
) -> Callable[[], Event]:
    """Return the work, for `Stream.locked`, of enqueuing a command on `uses`.

    Uses that are written share no byte with other uses, unless they are equal. `purpose` names
    the command where a trace explains a copy.
    """
    return squeezing(runtime, functools.partial(_run, runtime, uses, queue, enqueue, purpose))


def squeezing(runtime: MemoryManager, work: Callable[[bool], T]) -> Callable[[], T]:
    """Return work that is tried again with exact allocations if it is over the budget."""
    exact = False

    def attempt() -> T:
        nonlocal exact
        try:
            return work(exact)
        except OutOfMemoryError:
            if exact or not runtime.allocator.over_budget:
                raise
        # The command may still fit if nothing is rounded up and no storage is allocated whole.
        exact = True
        return work(exact)

    return attempt


def _run(
    runtime: MemoryManager,
    uses: Sequence[Use],
    queue: CommandQueue,
    enqueue: Enqueue,
    purpose: str,
    exact: bool,
) -> Event:
    commands = runtime.commands
    scratch: list[Allocation] = []
    try:
        placed = _place(runtime, list(dict.fromkeys(uses)), queue, scratch, exact)
        for item in placed.values():
            _fetch(runtime, item, queue, purpose)
        after = [
            event for item in placed.values() for event in _pack(runtime, item, queue, purpose)
        ]
        event = enqueue([placed[use].range() for use in uses], after)
        for block in scratch:
            block.pending = (event,)
        # A write's record replaces those within its box, so it comes after all that it waits for.
        ordered = sorted(
            placed.values(), key=lambda item: (item.use.mode != "r", item.packed is not None)
        )
        ends = [_note(runtime, item, queue, event, purpose) for item in ordered]
        for item in ordered:
            _remember(item)
        for item in ordered:
            item.use.storage.publish()
            runtime.coherence.defragment(item.use.storage, item.replica, queue)
        unpacks = [end for end in ends if end is not event]
        if not unpacks:
            return event
        last = unpacks[-1] if queue.in_order else commands.marker(queue, unpacks)
        # Waiting for the command includes its write-back, but its duration is its own.
        last._timed = event._handle
        return last
    finally:
        for block in scratch:
            runtime.allocator.release(block, block.pending)


def _place(
    runtime: MemoryManager,
    uses: list[Use],
    queue: CommandQueue,
    scratch: list[Allocation],
    exact: bool,
) -> dict[Use, _Placed]:
    """Get all the memory first: this is the only step that may stall or run out."""
    device, residency = queue.device, runtime.residency
    regions = [region_of(use.layout, use.storage.grid)[0] for use in uses]
    spans: dict[Storage, list[tuple[int, int]]] = {}
    for (storage, _, mode, _), region in zip(uses, regions, strict=True):
        storage.cool()
        storage.refresh()
        check_blocks(storage, region, mode != "r", on_host=False)
        spans.setdefault(storage, []).append(region_span(region, storage.grid))
    # What is there already is kept from the start, so that making room cannot evict it.
    keep = [
        replica
        for storage, wanted in spans.items()
        for start, _ in wanted
        if not exact and (replica := find_replica(storage, device, start))
    ]
    for storage, wanted in spans.items():
        residency.provide(storage, wanted, queue, keep, exact=exact)
    placed = {}
    for use, region in zip(uses, regions, strict=True):
        layout = use.layout
        replica = find_replica(use.storage, device, layout.offset)
        assert replica is not None
        aligned = (layout.offset - replica.start) % runtime.limits[device].alignment == 0
        packed = None
        if use.form != "in place" and not (aligned and (use.form == "strided" or layout.is_dense)):
            nbytes = _packed_layout(use).span[1]
            packed = residency.obtain(device, nbytes, caller_site(), queue, keep, exact=exact)
            scratch.append(packed)
        placed[use] = _Placed(use, region, hull(region), replica, packed)
    return placed


def _fetch(runtime: MemoryManager, item: _Placed, queue: CommandQueue, purpose: str) -> None:
    storage, layout, mode, _ = item.use
    if storage.guard is not None and mode != "w":
        storage.guard.check(layout.window(storage.host), caller_site())
    if mode != "w":
        why = f"{purpose} needs data that is stale on this device"
    elif not region_of(layout, storage.grid)[1]:
        why = f"{purpose} writes a view with gaps, which have to be current too"
    else:
        return
    runtime.coherence.to_device(storage, item.region, item.replica, queue, why)


def _pack(runtime: MemoryManager, item: _Placed, queue: CommandQueue, purpose: str) -> list[Event]:
    """Return what the command must wait for on account of one use."""
    history, mode = item.replica.history, item.use.mode
    if item.packed is None:
        return history.conflicts(item.box, mode != "r", queue)
    if mode == "w":
        return list(item.packed.pending)
    home, seen = item.windows()
    after = [*history.conflicts(item.box, False, queue), *item.packed.pending]
    why = f"the view is strided or unaligned, so it is packed for {purpose}"
    event = runtime.commands.copy(queue, after, seen, home, (queue.device, queue.device), why)
    runtime.commands.counters.bytes_packed += seen.nbytes
    history.record(item.box, False, event)
    item.packed.pending = (event,)
    return [event]


def _note(
    runtime: MemoryManager, item: _Placed, queue: CommandQueue, event: Event, purpose: str
) -> Event:
    """Record the command on one use. Return the event after which its writes are in the view."""
    replica, writes = item.replica, item.use.mode != "r"
    replica.used = event._serial
    if item.packed is not None:
        if not writes:
            return event
        home, seen = item.windows()
        after = [event, *replica.history.conflicts(item.box, True, queue)]
        why = f"what {purpose} wrote goes back into the strided or unaligned view"
        event = runtime.commands.copy(queue, after, home, seen, (queue.device, queue.device), why)
        runtime.commands.counters.bytes_packed += seen.nbytes
        item.packed.pending = (event,)
    replica.history.record(item.box, writes, event)
    if writes:
        runtime.coherence.written(item.use.storage, item.region, device_bit(queue.device), (event,))
    return event


def _remember(item: _Placed) -> None:
    """Let the next use of the same view skip this module; see `hot.place_views`."""
    storage, layout, mode, form = item.use
    if form == "dense" and item.packed is None and storage.guard is None and not storage.external:
        views = item.replica.views
        if len(views) >= _MAX_KNOWN_VIEWS:
            views.clear()
        views[layout, mode] = KnownView(item.range(), item.box, storage.validity)
