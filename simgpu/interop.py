"""Shares device memory with `pyopencl.array`, with no copy and with events kept in order."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from simgpu.backend.operands import Mode, Range
from simgpu.core.alloc.device import Allocation
from simgpu.core.buffer import Buffer, blueprint
from simgpu.core.context import Context
from simgpu.core.explicit.memory import check_mode, plain_dtype
from simgpu.core.layout import Layout, dense_order, region_of
from simgpu.core.managed import device_access
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.residency import find_replica
from simgpu.core.managed.storage import OpenBlock, Replica, Storage, device_bit
from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.core.stream.findings import Findings
from simgpu.core.stream.scope import Leave, Scope
from simgpu.errors import ArgumentError, UnsupportedError, caller_site
from simgpu.region import Box, hull
from simgpu_opencl import require_pyopencl

if TYPE_CHECKING:
    import pyopencl as cl
    import pyopencl.array

    from simgpu_opencl.backend import OpenCLBackend

__all__ = ["as_pyopencl", "context_from", "from_pyopencl"]


def _backend(runtime: MemoryManager) -> OpenCLBackend:
    if runtime.backend.name != "opencl":
        raise UnsupportedError(
            f"only the opencl backend can share memory with pyopencl, not {runtime.backend.name};"
            " copy with ctx.array(cl_array.get()) and buf.numpy()"
        )
    return runtime.backend  # type: ignore[return-value]


def _record_foreign(
    runtime: MemoryManager, replica: Replica, box: Box, writes: bool, array: pyopencl.array.Array
) -> None:
    """Order later commands after all that pyopencl has enqueued on `array`. Needs the lock."""
    import pyopencl as cl

    commands, queue = runtime.commands, runtime.queues[replica.block.device]
    handles = list(array.events)
    if array.queue is not None:  # a raw kernel on `array.data` leaves no event on the array
        handles.append(cl.enqueue_marker(array.queue))
    after = [Event(commands, handle, queue, 0) for handle in handles]
    after += replica.history.conflicts(box, writes, queue)
    replica.history.record(box, writes, commands.nothing(queue, after))


class _SharedStorage(Storage):
    """Lives in a pyopencl array, which is current between any two of our operations."""

    external = True
    array: pyopencl.array.Array
    home: Replica

    def refresh(self) -> None:
        if not self.blocks:
            _record_foreign(self.runtime, self.home, self.everything[0], True, self.array)
            self.runtime.coherence.written(
                self, self.everything, device_bit(self.home.block.device)
            )

    def publish(self) -> None:
        import pyopencl as cl

        if self.blocks:
            return
        queue = self.runtime.queues[self.home.block.device]
        why = "a pyopencl array shares this buffer"
        self.runtime.coherence.to_device(self, self.everything, self.home, queue, why)
        for event in self.home.events():
            event._queue.handle.queue.flush()
            self.array.add_event(event._handle)
            if self.array.queue not in (None, event._queue.handle.queue):
                cl.enqueue_barrier(self.array.queue, [event._handle])


def context_from(cl_queue: cl.CommandQueue) -> Context:
    """Return a context on the OpenCL context of `cl_queue`, whose device is `ctx.device`."""
    require_pyopencl()
    import pyopencl as cl

    from simgpu_opencl.backend import OpenCLBackend

    if not isinstance(cl_queue, cl.CommandQueue):
        raise ArgumentError(f"expected a pyopencl.CommandQueue, not {type(cl_queue).__name__}")
    backend = OpenCLBackend(cl_queue.context, cl_queue)
    context = Context.__new__(Context)
    context._attach(MemoryManager(backend, Findings(collect=False, replay=""), None, False))
    return context


def from_pyopencl(ctx: Context, cl_array: pyopencl.array.Array) -> Buffer:
    """Return a buffer in the memory of `cl_array`. Each sees the other's writes."""
    if not isinstance(ctx, Context):
        raise ArgumentError("from_pyopencl takes a simgpu Context, then a pyopencl array")
    runtime = ctx._runtime
    backend = _backend(runtime)
    import pyopencl as cl
    import pyopencl.array

    from simgpu_opencl.handles import CLMemory

    if not isinstance(cl_array, pyopencl.array.Array):
        raise ArgumentError(f"expected a pyopencl.array.Array, not {type(cl_array).__name__}")
    dtype = plain_dtype(cl_array.dtype)
    if not cl_array.size:
        return ctx.empty(cl_array.shape, dtype)
    if cl_array.context != backend.context or not isinstance(
        cl_array.base_data, cl.MemoryObjectHolder
    ):
        raise ArgumentError(
            "the array is in no buffer of this context; make the context with context_from(queue)"
        )
    given = Layout(0, cl_array.shape, cl_array.strides, dtype.itemsize)
    order = dense_order(given)
    if order is None:
        raise ArgumentError("the array has gaps; share the whole array, and slice the Buffer")
    runtime.commands.check_open()
    device = 0 if cl_array.queue is None else backend.cl_devices.index(cl_array.queue.device)
    *_, nbytes, validity = blueprint(given.transposed(order).shape, dtype, device_bit(device))
    storage = _SharedStorage(runtime, nbytes, validity, caller_site())
    data = cl.Buffer.from_int_ptr(cl_array.base_data.int_ptr)
    size = cl_array.offset + nbytes
    block = Allocation(CLMemory(data, size), device, "device", size)
    # It is not listed with the context's own allocations, so it is never evicted or freed.
    storage.array, storage.home = cl_array, Replica(storage, block, -cl_array.offset)
    storage.replicas = (storage.home,)
    return Buffer(storage, given, dtype, False)


def as_pyopencl(buf: Buffer, mode: Mode = "rw") -> AbstractContextManager[pyopencl.array.Array]:
    """Lend a view, with its own strides, as an array on `ctx.device` for a `with` block."""
    if not isinstance(buf, Buffer):
        raise ArgumentError(f"as_pyopencl takes a Buffer, not {type(buf).__name__}")
    _backend(buf._storage.runtime)
    return Scope(functools.partial(_lend, buf, check_mode(mode)))


def _lend(buf: Buffer, mode: Mode) -> tuple[pyopencl.array.Array, Leave]:
    import pyopencl.array

    storage, layout, writes = buf._storage, buf._layout, mode != "r"
    runtime = storage.runtime
    commands, queue = runtime.commands, runtime.queues[0]
    if not layout.nbytes:
        return pyopencl.array.Array(queue.handle.queue, buf.shape, buf.dtype), lambda _: None
    region = region_of(layout, storage.grid)[0]
    block = OpenBlock(region, writes, caller_site(), on_host=False)

    def ready(_: list[Range], after: Sequence[Event]) -> Event:
        return commands.nothing(queue, after)

    use = device_access.Use(storage, layout, mode, "in place")
    fetch = device_access.prepare(runtime, [use], queue, ready, "as_pyopencl()")

    before: list[tuple[Box, int]] = []

    def enter() -> tuple[Replica, pyopencl.array.Array]:
        before[:] = storage.validity.within(region)
        event = fetch()
        replica = find_replica(storage, queue.device, layout.offset)
        assert replica is not None
        array = _array_on(replica, buf, queue, event)
        storage.cool()
        storage.blocks += (block,)
        replica.pins += 1
        return replica, array

    def leave(error: BaseException | None) -> None:
        with commands.lock:
            storage.close_block(block)
            replica.pins -= 1
            if not commands.closed:
                _record_foreign(runtime, replica, hull(region), writes, array)
                if mode == "w" and error is not None and storage.replicas == replicas:
                    runtime.coherence.unwrite(storage, before, device_bit(queue.device))
                storage.publish()

    replica, array = commands.locked(enter)
    replicas = storage.replicas
    return array, leave


def _array_on(replica: Replica, buf: Buffer, queue: CommandQueue, ready: Event) -> Any:
    import pyopencl as cl
    import pyopencl.array

    memory, offset = replica.block.handle, buf._layout.offset - replica.start
    data = memory.buffer
    # Much OpenCL code cannot take an offset, so the array gets none where that is possible.
    if offset % queue.handle.alignment == 0 and buf._layout.is_dense:
        data, offset = memory.part(offset, buf.nbytes), 0
    return pyopencl.array.Array(
        queue.handle.queue,
        buf.shape,
        buf.dtype,
        # A reference of its own keeps an array that outlives the block from crashing the process.
        data=cl.Buffer.from_int_ptr(data.int_ptr),
        offset=offset,
        strides=buf.strides,
        events=[ready._handle],
    )
