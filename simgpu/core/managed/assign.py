"""Fills and copies between views, on the side of the bus where they cost least."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Range
from simgpu.core.layout import Layout, region_of, region_span, same_elements, share_bytes
from simgpu.core.managed import host_access
from simgpu.core.managed.device_access import Request
from simgpu.core.managed.storage import ANY_DEVICE, HOST, device_bit
from simgpu.core.managed.view import View, new_view
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.errors import caller_site


def _fits(queue: CommandQueue, *views: View) -> bool:
    """Say whether an empty device could hold all of the views at once."""
    account = views[0].manager.allocator.accounts[queue.device]
    grids = [(view.layout, view.storage.grid) for view in views]
    spans = [region_span(region_of(layout, grid)[0], grid) for layout, grid in grids]
    sizes = [stop - start for start, stop in spans]
    return max(sizes) <= account.max_allocation and sum(sizes) <= account.limit


def _raw(view: View) -> View:
    """Return a view whose elements are plain bytes, so that copying them includes any padding."""
    return view.derive(view.layout, np.dtype((np.void, view.layout.itemsize)))


def store(view: View, values: NDArray[Any], then: Callable[[], None] | None = None) -> None:
    """Assign host values of the view's dtype, which are broadcast."""
    shape = view.layout.shape
    Layout.dense(values.shape, values.itemsize).broadcast(shape)
    if values.ndim > len(shape):
        values = values.reshape(values.shape[values.ndim - len(shape) :])
    host_access.write(
        view, values if values.shape == shape else np.broadcast_to(values, shape), then
    )


def fill(view: View, pattern: bytes, queue: CommandQueue) -> None:
    manager, layout = view.manager, view.layout
    if not layout.nbytes or view.storage.blocks or not _fits(queue, view):
        store(_raw(view), np.frombuffer(pattern, (np.void, len(pattern))).reshape(()))
        return

    def enqueue(queue: CommandQueue, after: Sequence[Command], ranges: list[Range]) -> Command:
        [target] = ranges
        window = target.owned or layout._replace(offset=target.offset).window(target.memory)
        return manager.stream.fill(queue, after, window, pattern)

    request = Request([view.use("w", "in place")], queue, enqueue, "fill()", repeatable=True)
    manager.stream.locked(manager.access.prepare(request))


def best_queue(view: View) -> CommandQueue | None:
    """Return the default queue of a device that has the view, or None if the host has it all."""
    queues, lost = view.manager.stream.default_queues, view.manager.coherence.lost_devices
    states = view.storage.states(view.layout)
    if all(places & HOST and not places & ANY_DEVICE for places in states):
        return None
    holders = [q for q in queues if any(places & device_bit(q.device) for places in states)]
    return next((queue for queue in holders + queues if queue.device not in lost), None)


def duplicate(view: View, queue: CommandQueue | None) -> View:
    """Return a dense copy with a storage of its own."""
    result = new_view(view.manager, view.layout.shape, view.dtype)
    copy(result, view, queue)
    return result


def assign(target: View, source: View) -> None:
    """Assign a view of the same context and dtype, which may overlap the target."""
    if source.storage is target.storage and target.layout.nbytes and source.layout.nbytes:
        if same_elements(target.layout, source.layout.broadcast(target.layout.shape)):
            target.manager.stream.check_open()
            return
        if share_bytes(target.layout, source.layout):
            source = duplicate(source, None)
    copy(target, source, None)


def copy(target: View, source: View, queue: CommandQueue | None) -> None:
    """Assign a view of the same context and dtype that shares no byte with the target."""
    manager, dst = target.manager, target.layout
    stretched = source.layout.broadcast(dst.shape)
    manager.stream.check_open()
    if not dst.nbytes:
        return
    chosen = queue or best_queue(source)
    held = target.storage.blocks or source.storage.blocks
    if chosen is None or held or not _fits(chosen, target, source):
        carry_flags = functools.partial(_tell_of_copy, target, source, stretched)
        store(_raw(target), host_access.read(_raw(source)), carry_flags)
        return

    def enqueue(queue: CommandQueue, after: Sequence[Command], ranges: list[Range]) -> Command:
        to, origin = (
            layout._replace(offset=span.window.offset).window(span.memory)
            for layout, span in zip((dst, stretched), ranges, strict=True)
        )
        return manager.stream.copy(queue, after, to, origin, (queue.device, queue.device))

    uses = [target.use("w", "in place"), source.use("r", "in place")]
    request = Request(uses, chosen, enqueue, "an assignment", repeatable=True)
    manager.stream.locked(manager.access.prepare(request))


def _tell_of_copy(target: View, source: View, stretched: Layout) -> None:
    stream = target.manager.stream
    if (audit := stream.backend.audit) is not None:
        ends = target.layout.window(target.storage.host), stretched.window(source.storage.host)
        audit.copied(*ends)
        if stream.write_log is not None:
            stream.write_log.host_copied(*ends, caller_site())
