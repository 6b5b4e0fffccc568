"""Shares device memory with `pyopencl.array`, with no copy and with events kept in order.

The opencl backend shares with the real PyOpenCL, and a simulated one with the stand-in.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from simgpu.backend.operands import Handle, Mode, Range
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
from simgpu.errors import ArgumentError, BackendError, UnsupportedError, caller_site
from simgpu.region import Box, hull, whole

if TYPE_CHECKING:
    import pyopencl as cl
    import pyopencl.array

__all__ = ["as_pyopencl", "context_from", "from_pyopencl"]


class Bridge(Protocol):
    """Turns the queues, events and memory of one context into those of PyOpenCL, and back."""

    def queue(self, queue: CommandQueue) -> cl.CommandQueue: ...

    def event(self, command: Command) -> cl.Event: ...

    def handle(self, event: cl.Event) -> Handle: ...

    def adopt(self, array: pyopencl.array.Array, nbytes: int) -> tuple[Handle, int, int] | None:
        """Return the memory of an array's buffer, where it starts there, and the array's device.

        For an array of another context, return None.
        """

    def lend(self, memory: Handle, part: range, whole: bool, writable: bool) -> cl.Buffer:
        """Return a buffer on a part of an allocation. `whole` says that the part is all of it."""

    def take_back(self, data: cl.Buffer) -> None: ...


class _OpenCLBridge:
    """The opencl backend's handles are PyOpenCL's objects, or hold them."""

    def __init__(self, manager: MemoryManager) -> None:
        self._backend: Any = manager.stream.backend

    def queue(self, queue: CommandQueue) -> cl.CommandQueue:
        return queue.handle.queue

    def event(self, command: Command) -> cl.Event:
        return command.handle

    def handle(self, event: cl.Event) -> Handle:
        return event

    def adopt(self, array: pyopencl.array.Array, nbytes: int) -> tuple[Handle, int, int] | None:
        from simgpu_opencl.handles import CLMemory

        if array.context != self._backend.context:
            return None
        device = 0 if array.queue is None else self._backend.cl_devices.index(array.queue.device)
        return CLMemory(_pyopencl().Buffer.from_int_ptr(array.base_data.int_ptr), nbytes), 0, device

    def lend(self, memory: Handle, part: range, whole: bool, writable: bool) -> cl.Buffer:
        data = memory.buffer if whole else memory.part(part.start, len(part))
        # A reference of its own keeps an array that outlives the block from crashing the process.
        return _pyopencl().Buffer.from_int_ptr(data.int_ptr)

    def take_back(self, data: cl.Buffer) -> None:
        """A real driver cannot tell that the loan is over."""


def _pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise BackendError(
            f"simgpu.interop needs pyopencl ({error}); install it with: pip install pyopencl"
        ) from None
    return pyopencl


def _simulated_bridge() -> Any:
    """Return the stand-in's class of bridges, or None if PyOpenCL has its real drivers."""
    return getattr(_pyopencl()._cl, "_simgpu_bridge", None)  # noqa: SLF001


def _bridge(manager: MemoryManager) -> Bridge:
    backend = manager.stream.backend
    if backend.name == "opencl":
        return manager.extension(_OpenCLBridge)
    if backend.hosting is None or _simulated_bridge() is None:
        raise UnsupportedError(
            f"only the opencl backend can share memory with the real pyopencl, not {backend.name};"
            " put pyopencl on the simulator with `simgpu run` or --simgpu-pyopencl, or copy with"
            " ctx.array(cl_array.get()) and buf.numpy()"
        )
    bridge: Bridge = manager.extension(_simulated_bridge())
    return bridge


def _record_foreign(
    manager: MemoryManager, replica: Replica, box: Box, writes: bool, array: pyopencl.array.Array
) -> None:
    """Order later commands after all that pyopencl has enqueued on `array`. This needs the lock."""
    import pyopencl as cl

    queue = manager.stream.default_queues[replica.device]
    events = list(array.events)
    if array.queue is not None:  # a raw kernel on `array.data` leaves no event on the array
        events.append(cl.enqueue_marker(array.queue))
    after = [Command(_bridge(manager).handle(event), queue, 0) for event in events]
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
        bridge = _bridge(self._manager)
        for command in self._home.history.commands():
            native, event = bridge.queue(command.queue), bridge.event(command)
            native.flush()
            self._array.add_event(event)
            if self._array.queue not in (None, native):
                cl.enqueue_barrier(self._array.queue, [event])


def context_from(cl_queue: cl.CommandQueue) -> Context:
    """Return a context on the OpenCL context of `cl_queue`, whose device is `ctx.device`."""
    if not isinstance(cl_queue, _pyopencl().CommandQueue):
        raise ArgumentError(f"expected a pyopencl.CommandQueue, not {type(cl_queue).__name__}")
    if (simulated := _simulated_bridge()) is not None:
        return context_on(simulated.backend_for(cl_queue))
    from simgpu_opencl.backend import OpenCLBackend

    return context_on(OpenCLBackend(cl_queue.context, cl_queue))


def from_pyopencl(ctx: Context, cl_array: pyopencl.array.Array) -> Buffer:
    """Return a buffer in the memory of `cl_array`. Each sees the other's writes."""
    if not isinstance(ctx, Context):
        raise ArgumentError("from_pyopencl takes a simgpu Context, then a pyopencl array")
    manager = record_of(ctx).manager
    bridge = _bridge(manager)
    import pyopencl as cl
    import pyopencl.array

    if not isinstance(cl_array, pyopencl.array.Array):
        raise ArgumentError(f"expected a pyopencl.array.Array, not {type(cl_array).__name__}")
    dtype = plain_dtype(cl_array.dtype)
    if not cl_array.size:
        return ctx.empty(cl_array.shape, dtype)
    given = Layout(0, cl_array.shape, cl_array.strides, dtype.itemsize)
    size = cl_array.offset + given.nbytes
    is_buffer = isinstance(cl_array.base_data, cl.MemoryObjectHolder)
    adopted = bridge.adopt(cl_array, size) if is_buffer else None
    if adopted is None:
        raise ArgumentError(
            "the array is in no buffer of this context; make the context with context_from(queue)"
        )
    order = dense_order(given)
    if order is None:
        raise ArgumentError("the array has gaps; share the whole array, and slice the Buffer")
    memory, start, device = adopted
    view = new_view(manager, given.transposed(order).shape, dtype, device_bit(device))
    storage, allocation = view.storage, Allocation(memory, device, "device", start + size)
    # It is not listed with the context's own replicas, so it is never evicted or freed.
    history = History(manager.stream, whole(storage.grid))
    home = Replica(storage).place(allocation, -start - cl_array.offset, history)
    storage.replicas, storage.external = [home], _PyOpenCLArray(manager, cl_array, home)
    return Buffer(view.derive(given))


def as_pyopencl(buf: Buffer, mode: Mode = "rw") -> AbstractContextManager[pyopencl.array.Array]:
    """Lend a view, with its own strides, as an array on `ctx.device` for a `with` block."""
    if not isinstance(buf, Buffer):
        raise ArgumentError(f"as_pyopencl takes a Buffer, not {type(buf).__name__}")
    view = record_of(buf)
    _bridge(view.manager)
    return Scope(view.manager.loans, functools.partial(_DeviceLoan, view, check_mode(mode)))


class _DeviceLoan:
    """A view's device memory, lent to pyopencl for a `with` block."""

    def __init__(self, view: View, mode: Mode) -> None:
        self._view = view
        self._mode = mode
        self._bridge = _bridge(view.manager)
        self._queue = view.manager.stream.default_queues[0]
        self._before: Checkpoint | None = None
        self._held: tuple[OpenBlock, Replica, pyopencl.array.Array] | None = None

    def begin(self) -> pyopencl.array.Array:
        import pyopencl.array

        view, manager = self._view, self._view.manager
        if not view.layout.nbytes:
            return pyopencl.array.Array(
                self._bridge.queue(self._queue), view.layout.shape, view.dtype
            )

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
        array = self._array_on(replica, ready)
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
            self._bridge.take_back(array.base_data)
        if self._before is not None and not manager.stream.closed:
            if self._mode == "w" and failed:
                manager.coherence.unwrite(storage, self._before, device_bit(self._queue.device))
            storage.publish()
        self._held = self._before = None

    def _array_on(self, replica: Replica, ready: Command) -> Any:
        import pyopencl.array

        layout, bridge = self._view.layout, self._bridge
        offset = layout.offset - replica.start
        alignment = self._view.manager.limits[self._queue.device].alignment
        # Much OpenCL code cannot take an offset, so the array gets none where that is possible.
        whole = bool(offset % alignment) or not layout.is_dense
        part = range(replica.allocation.nbytes) if whole else range(offset, offset + layout.nbytes)
        return pyopencl.array.Array(
            bridge.queue(self._queue),
            layout.shape,
            self._view.dtype,
            data=bridge.lend(replica.allocation.handle, part, whole, self._mode != "r"),
            offset=offset * whole,
            strides=layout.strides,
            events=[bridge.event(ready)],
        )
