"""Shares device memory with `pyopencl.array`, with no copy and with events kept in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from simgpu.backend.operands import Mode, Range
from simgpu.core.alloc.device import Allocation
from simgpu.core.buffer import Buffer
from simgpu.core.context import Context, context_on
from simgpu.core.handle import record_of
from simgpu.core.layout import Layout, dense_order, region_of
from simgpu.core.managed.coherence import Checkpoint
from simgpu.core.managed.dependencies import History
from simgpu.core.managed.device_access import Request
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import OpenBlock, Replica, Storage, device_bit
from simgpu.core.managed.view import View, new_view
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.loans import Scope
from simgpu.core.validate import check_mode, plain_dtype
from simgpu.errors import ArgumentError, UnsupportedError, caller_site
from simgpu.region import Box, hull, whole
from simgpu_opencl import require_pyopencl

if TYPE_CHECKING:
    import pyopencl as cl
    import pyopencl.array

    from simgpu_opencl.backend import OpenCLBackend

__all__ = ["as_pyopencl", "context_from", "from_pyopencl"]


def _backend(manager: MemoryManager) -> OpenCLBackend:
    backend = manager.stream.backend
    if backend.name != "opencl":
        raise UnsupportedError(
            f"only the opencl backend can share memory with pyopencl, not {backend.name};"
            " copy with ctx.array(cl_array.get()) and buf.numpy()"
        )
    return backend  # type: ignore[return-value]


def _record_foreign(
    manager: MemoryManager, replica: Replica, box: Box, writes: bool, array: pyopencl.array.Array
) -> None:
    """Order later commands after all that pyopencl has enqueued on `array`. This needs the lock."""
    import pyopencl as cl

    queue = manager.stream.default_queues[replica.device]
    handles = list(array.events)
    if array.queue is not None:  # a raw kernel on `array.data` leaves no event on the array
        handles.append(cl.enqueue_marker(array.queue))
    after = [Command(handle, queue, 0) for handle in handles]
    after += replica.history.conflicts(box, writes, queue)
    replica.history.record(box, writes, manager.stream.nothing(queue, after))


class _PyOpenCLArray:
    """The array that a storage lives in, which is current between any two of our operations."""

    def __init__(self, manager: MemoryManager, array: pyopencl.array.Array, home: Replica) -> None:
        self._manager = manager
        self._array = array
        self._home = home

    def refresh(self, storage: Storage) -> None:
        if not storage.blocks:
            _record_foreign(self._manager, self._home, whole(storage.grid), True, self._array)
            bit = device_bit(self._home.device)
            self._manager.coherence.written(storage, storage.everything, bit)

    def publish(self, storage: Storage) -> None:
        import pyopencl as cl

        if storage.blocks:
            return
        queue = self._manager.stream.default_queues[self._home.device]
        why = "a pyopencl array shares this buffer"
        self._manager.coherence.to_device(storage, storage.everything, self._home, queue, why)
        for command in self._home.history.commands():
            native = command.queue.handle.queue
            native.flush()
            self._array.add_event(command.handle)
            if self._array.queue not in (None, native):
                cl.enqueue_barrier(self._array.queue, [command.handle])


def context_from(cl_queue: cl.CommandQueue) -> Context:
    """Return a context on the OpenCL context of `cl_queue`, whose device is `ctx.device`."""
    require_pyopencl()
    import pyopencl as cl

    from simgpu_opencl.backend import OpenCLBackend

    if not isinstance(cl_queue, cl.CommandQueue):
        raise ArgumentError(f"expected a pyopencl.CommandQueue, not {type(cl_queue).__name__}")
    return context_on(OpenCLBackend(cl_queue.context, cl_queue))


def from_pyopencl(ctx: Context, cl_array: pyopencl.array.Array) -> Buffer:
    """Return a buffer in the memory of `cl_array`. Each sees the other's writes."""
    if not isinstance(ctx, Context):
        raise ArgumentError("from_pyopencl takes a simgpu Context, then a pyopencl array")
    manager = record_of(ctx).manager
    backend = _backend(manager)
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
    device = 0 if cl_array.queue is None else backend.cl_devices.index(cl_array.queue.device)
    view = new_view(manager, given.transposed(order).shape, dtype, device_bit(device))
    storage, size = view.storage, cl_array.offset + given.nbytes
    data = cl.Buffer.from_int_ptr(cl_array.base_data.int_ptr)
    allocation = Allocation(CLMemory(data, size), device, "device", size)
    # It is not listed with the context's own replicas, so it is never evicted or freed.
    history = History(manager.stream, whole(storage.grid))
    home = Replica(storage).place(allocation, -cl_array.offset, history)
    storage.replicas, storage.external = [home], _PyOpenCLArray(manager, cl_array, home)
    return Buffer(view.derive(given))


def as_pyopencl(buf: Buffer, mode: Mode = "rw") -> AbstractContextManager[pyopencl.array.Array]:
    """Lend a view, with its own strides, as an array on `ctx.device` for a `with` block."""
    if not isinstance(buf, Buffer):
        raise ArgumentError(f"as_pyopencl takes a Buffer, not {type(buf).__name__}")
    view = record_of(buf)
    _backend(view.manager)
    return Scope(view.manager.loans, functools.partial(_DeviceLoan, view, check_mode(mode)))


class _DeviceLoan:
    """A view's device memory, lent to pyopencl for a `with` block."""

    def __init__(self, view: View, mode: Mode) -> None:
        self._view = view
        self._mode = mode
        self._queue = view.manager.stream.default_queues[0]
        self._before: Checkpoint | None = None
        self._held: tuple[OpenBlock, Replica, pyopencl.array.Array] | None = None

    def begin(self) -> pyopencl.array.Array:
        import pyopencl.array

        view, manager = self._view, self._view.manager
        if not view.layout.nbytes:
            return pyopencl.array.Array(self._queue.handle.queue, view.layout.shape, view.dtype)

        def ready(queue: CommandQueue, after: Sequence[Command], _: list[Range]) -> Command:
            return manager.stream.nothing(queue, after)

        request = Request([view.use(self._mode, "in place")], self._queue, ready, "as_pyopencl()")
        return manager.stream.locked(self._hold, manager.access.prepare(request))

    def _hold(self, fetch: Callable[[], Command]) -> pyopencl.array.Array:
        view, storage = self._view, self._view.storage
        region = region_of(view.layout, storage.grid)[0]
        self._before = view.manager.coherence.checkpoint(storage, region)
        ready = fetch()
        replica = storage.replica_at(self._queue.device, view.layout.offset)
        assert replica is not None
        array = _array_on(replica, view, self._queue, ready)
        block = OpenBlock(region, self._mode != "r", caller_site(), on_host=False)
        self._held = block, replica, array
        storage.blocks += (block,)
        replica.pins += (block,)
        return array

    def end(self, failed: bool) -> None:
        manager, storage = self._view.manager, self._view.storage
        if self._held is not None:
            block, replica, array = self._held
            storage.close_block(block)
            replica.pins = tuple(other for other in replica.pins if other is not block)
            if not manager.stream.closed:
                _record_foreign(manager, replica, hull(block.region), block.writes, array)
        if self._before is not None and not manager.stream.closed:
            if self._mode == "w" and failed:
                manager.coherence.unwrite(storage, self._before, device_bit(self._queue.device))
            storage.publish()
        self._held = self._before = None


def _array_on(replica: Replica, view: View, queue: CommandQueue, ready: Command) -> Any:
    import pyopencl as cl
    import pyopencl.array

    memory, offset = replica.allocation.handle, view.layout.offset - replica.start
    data = memory.buffer
    # Much OpenCL code cannot take an offset, so the array gets none where that is possible.
    if offset % queue.handle.alignment == 0 and view.layout.is_dense:
        data, offset = memory.part(offset, view.layout.nbytes), 0
    return pyopencl.array.Array(
        queue.handle.queue,
        view.layout.shape,
        view.dtype,
        # A reference of its own keeps an array that outlives the block from crashing the process.
        data=cl.Buffer.from_int_ptr(data.int_ptr),
        offset=offset,
        strides=view.layout.strides,
        events=[ready.handle],
    )
