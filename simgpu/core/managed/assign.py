"""Fills and copies between views, on the side of the bus where they cost least."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Range
from simgpu.core.layout import Layout, region_of, region_span
from simgpu.core.managed import device_access, host_access
from simgpu.core.managed.device_access import Use
from simgpu.core.managed.storage import ANY_DEVICE, HOST, Replica, Storage, device_bit
from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.errors import ArgumentError, caller_site


def converted(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert as an assignment to a NumPy array would."""
    try:
        if isinstance(value, np.generic):  # as a scalar it is range-checked; as an array it wraps
            result = np.empty((), dtype)
            result[()] = value
            return result
        return np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"cannot store this {type(value).__name__} as {dtype}: {error}"
        ) from None


def pattern_of(value: Any, dtype: np.dtype[Any]) -> bytes:
    element = converted(value, dtype)
    if element.size != 1:
        raise ArgumentError(
            f"a fill takes one value, not shape {element.shape}; assign it with buf[...] = value"
        )
    return element.tobytes()


def _fits(queue: CommandQueue, *views: tuple[Storage, Layout]) -> bool:
    """Say whether an empty device could hold all of the views at once."""
    account = views[0][0].runtime.allocator.accounts[queue.device]
    spans = [region_span(region_of(layout, s.grid)[0], s.grid) for s, layout in views]
    sizes = [stop - start for start, stop in spans]
    return max(sizes) <= account.max_allocation and sum(sizes) <= account.limit


def store(storage: Storage, layout: Layout, values: NDArray[Any]) -> None:
    """Assign host values, which are broadcast."""
    Layout.dense(values.shape, values.itemsize).broadcast(layout.shape)
    if values.ndim > len(layout.shape):
        values = values.reshape(values.shape[values.ndim - len(layout.shape) :])
    if values.shape != layout.shape:
        values = np.broadcast_to(values, layout.shape)
    host_access.write(storage, layout, values)


def fill(storage: Storage, layout: Layout, pattern: bytes, queue: CommandQueue) -> None:
    commands = storage.runtime.commands
    if not layout.nbytes or storage.blocks or not _fits(queue, (storage, layout)):
        store(storage, layout, np.frombuffer(pattern, (np.void, len(pattern))).reshape(()))
        return

    def enqueue(ranges: list[Range], after: list[Event]) -> Event:
        target = ranges[0]
        window = target.owned or layout._replace(offset=target.offset).window(target.memory)
        return commands.fill(queue, after, window, pattern)

    use = Use(storage, layout, "w", "in place")
    commands.locked(device_access.prepare(storage.runtime, [use], queue, enqueue, "fill()"))


def best_queue(source: Storage, layout: Layout) -> CommandQueue | None:
    """Return the default queue of a device that has the view, or None if the host has it all."""
    runtime = source.runtime
    states = source.states(layout)
    if all(places & HOST and not places & ANY_DEVICE for places in states):
        return None
    holders = [q for q in runtime.queues if any(p & device_bit(q.device) for p in states)]
    usable = [q for q in holders + runtime.queues if q.device not in runtime.residency.lost]
    return next(iter(usable), None)


def copy(
    target: Storage, dst: Layout, source: Storage, src: Layout, queue: CommandQueue | None
) -> None:
    """Assign a view of the same context and dtype that shares no byte with the target."""
    stretched = src.broadcast(dst.shape)
    commands = target.runtime.commands
    commands.check_open()
    if not dst.nbytes:
        return
    chosen = queue or best_queue(source, src)
    held = target.blocks or source.blocks
    if chosen is None or held or not _fits(chosen, (target, dst), (source, src)):
        store(target, dst, host_access.read(source, src, np.dtype((np.void, src.itemsize))))
        if (audit := commands.backend.audit) is not None:
            audit.copied(dst.window(target.host), stretched.window(source.host))
        return

    def enqueue(ranges: list[Range], after: list[Event]) -> Event:
        to, origin = (
            layout._replace(offset=span.window.offset).window(span.memory)
            for layout, span in zip((dst, stretched), ranges, strict=True)
        )
        return commands.copy(chosen, after, to, origin, (chosen.device, chosen.device))

    uses = [Use(target, dst, "w", "in place"), Use(source, src, "r", "in place")]
    commands.locked(device_access.prepare(target.runtime, uses, chosen, enqueue, "an assignment"))


def upload(storage: Storage, layout: Layout, queue: CommandQueue) -> None:
    """Start to make a view current on the queue's device."""
    runtime = storage.runtime
    region = region_of(layout, storage.grid)[0]

    def work(exact: bool) -> None:
        if not region:
            return
        storage.cool()
        device_access.check_blocks(storage, region, False, on_host=False)
        keep: list[Replica] = []
        runtime.residency.provide(
            storage, [region_span(region, storage.grid)], queue, keep, exact=exact
        )
        if storage.guard is not None:
            storage.guard.check(layout.window(storage.host), caller_site())
        runtime.coherence.to_device(storage, region, keep[0], queue, "to() asked for it")
        runtime.coherence.defragment(storage, keep[0], queue)
        keep[0].used = runtime.commands.serial

    runtime.commands.locked(device_access.squeezing(runtime, work))
