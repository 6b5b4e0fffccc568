"""The backend contract on OpenCL. Nothing here waits unless it is asked to."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from simgpu.backend.builds import BuildCache
from simgpu.backend.contract import Backend
from simgpu.backend.fft import FFT
from simgpu.backend.operands import (
    Argument,
    Bytes,
    MarkerKind,
    MemoryKind,
    Mode,
    NDRange,
    Order,
    Window,
)
from simgpu.errors import ArgumentError, Error, OutOfMemoryError, Site
from simgpu_opencl import staging
from simgpu_opencl.devices import describe
from simgpu_opencl.driver import Process, translated
from simgpu_opencl.fft import VkFFT
from simgpu_opencl.handles import CLMemory, CLQueue, is_over, wait_list
from simgpu_opencl.late import upload_late
from simgpu_opencl.launches import Launcher
from simgpu_opencl.program import CLKernel, CLProgram, build_once
from simgpu_opencl.transfers import After, Transfers, scratch

_MAP_FLAGS = {
    "r": cl.map_flags.READ,
    "w": cl.map_flags.WRITE,
    "rw": cl.map_flags.READ | cl.map_flags.WRITE,
}
_QUEUE = cl.command_queue_properties
_PADDING = 4
"""Keeps sub-buffers off the end of their parent; see `CLMemory`."""
_ALLOCATED_AT_ONCE = 1 << 20


class OpenCLBackend(Backend):
    name = "opencl"

    def __init__(
        self,
        context: cl.Context,
        first_queue: cl.CommandQueue | None = None,
        *,
        timing: bool = True,
    ) -> None:
        """With `first_queue`, its device comes first; if in order, it is the default queue."""
        Process.check()
        Process.started = True
        self.context = context
        self._timing = timing
        self._builds = BuildCache[CLProgram]()
        first = first_queue.device if first_queue is not None else None
        self.cl_devices = sorted(context.devices, key=lambda device: device != first)
        self.devices = describe(self.cl_devices)
        in_order = first_queue is not None and CLQueue(first_queue, 1).in_order
        self._first_queue = first_queue if in_order else None
        self._transfers = Transfers(context)
        self._launcher = Launcher(context, self._transfers)
        self._pinner = staging.Pinner(context)
        self.pin = self._pinner.pin
        self._queues: weakref.WeakSet[CLQueue] = weakref.WeakSet()
        self._copying: set[CLQueue] = set()
        """The queues that have host copies, which must outlive the user's interest in them."""
        self._placers: dict[int, cl.CommandQueue] = {}
        self._lock = threading.Lock()
        """Guards the queues' lists of host copies, which waits trim from any thread."""

    def fft(self) -> FFT:
        return VkFFT(self.context, self.cl_devices)

    def create_queue(self, device: int, out_of_order: bool, name: str) -> CLQueue:
        Process.check()
        target = self.cl_devices[device]
        wanted = (
            _QUEUE.PROFILING_ENABLE * self._timing
            | _QUEUE.OUT_OF_ORDER_EXEC_MODE_ENABLE * out_of_order
        )
        native, self._first_queue = self._first_queue, None
        try:
            # Running in order is one legal way to run an out-of-order queue.
            native = native or cl.CommandQueue(
                self.context, target, wanted & target.queue_properties
            )
        except cl.Error as error:
            raise translated(error, "make a queue") from None
        queue = CLQueue(native, self.devices[device].limits.alignment)
        with self._lock:
            self._queues.add(queue)
        return queue

    def allocate(self, device: int, nbytes: int, kind: MemoryKind, site: Site) -> CLMemory:
        Process.check()
        limits = self.devices[device].limits
        if nbytes > limits.max_allocation:
            raise OutOfMemoryError(
                f"{nbytes} bytes are more than the largest allocation, {limits.max_allocation}"
            )
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR * (kind == "host")
        try:
            buffer = cl.Buffer(self.context, flags, min(nbytes + _PADDING, limits.max_allocation))
            if kind == "device" and nbytes >= _ALLOCATED_AT_ONCE and not limits.unified_memory:
                self._place(buffer, device)
        except cl.Error as error:
            raise translated(error, f"allocate {nbytes} bytes", allocating=True) from None
        return CLMemory(buffer, nbytes)

    def _place(self, buffer: cl.Buffer, device: int) -> None:
        """Drivers allocate lazily; a full device should show now, when the core can make room."""
        if device not in self._placers:
            self._placers[device] = cl.CommandQueue(self.context, self.cl_devices[device])
        undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
        cl.enqueue_migrate_mem_objects(self._placers[device], [buffer], undefined).wait()

    def use_host(self, device: int, array: Bytes, site: Site) -> CLMemory:
        Process.check()
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        try:
            return CLMemory(cl.Buffer(self.context, flags, hostbuf=array), array.size)
        except cl.Error as error:
            raise translated(error, "use a host array", allocating=True) from None

    def free(self, memory: CLMemory) -> None:
        if Process.forked:
            return
        try:
            # pyopencl would let go of a use_host array now, under commands that still use it.
            if (array := memory.buffer.hostbuf) is not None:
                with self._lock:
                    for queue in self._queues:
                        self._copying.add(queue)
                        queue.host_copies.append((cl.enqueue_marker(queue.queue), array, True))
            memory.release()
        except cl.Error as error:
            raise translated(error, "free memory") from None

    def build(self, source: str, options: Sequence[str], name: str) -> CLProgram:
        Process.check()
        return build_once(self._builds, self.context, source, options, name)

    def copy(self, order: Order, dst: Window, src: Window) -> cl.Event:
        queue = order.queue
        try:
            after = wait_list(order)
            if not dst.on_host and not src.on_host:
                return self._transfers.on_device(queue, dst, src, after)
            with self._lock:
                queue.forget_finished()
                self._copying.add(queue)
                event = self._copy_whole(queue, dst, src, after)
            queue.queue.flush()
        except cl.Error as error:
            raise translated(error, f"enqueue a copy of {dst.nbytes} bytes") from None
        return event

    def _copy_whole(self, queue: CLQueue, dst: Window, src: Window, after: After) -> cl.Event:
        """A copy may take several commands. If it is interrupted, enqueue all of it anew."""
        try:
            return self._copy_with_host(queue, dst, src, after)
        except (cl.Error, Error):
            raise
        except BaseException:
            self._copy_with_host(queue, dst, src, [*(after or ()), cl.enqueue_marker(queue.queue)])
            raise

    def _copy_with_host(self, queue: CLQueue, dst: Window, src: Window, after: After) -> cl.Event:
        with_host = self._transfers.with_host
        if dst.on_host:
            if src.on_host:
                between = Window.flat(scratch(self.context, src.nbytes), 0, src.nbytes)
                after, src = [self._copy_with_host(queue, between, src, after)], between
            return with_host(queue, src, dst, after, download=True)[-1]
        direct = src.pinned or self._is_unified(queue)
        if not direct and self._is_being_written(src):
            to = dst._replace(memory=dst.memory.another_reference())
            return upload_late(
                queue, after, lambda side: with_host(side, to, src, None, download=False)[-1]
            )
        # Staging reads the array at once, and pays only for a large, flat one.
        if (
            direct
            or len(src.shape) > 1
            or src.nbytes < staging.CHUNK
            or not all(map(is_over, after or ()))
        ):
            return with_host(queue, dst, src, after, download=False)[-1]
        offset = dst.offset
        for part, readers in self._pinner.stage(src.view(src.memory)):
            to, origin = Window.flat(dst.memory, offset, part.size), Window.flat(part, 0, part.size)
            readers += with_host(queue, to, origin, after, download=False)
            queue.queue.flush()
            after, offset = readers, offset + part.size
        return readers[-1]

    def _is_unified(self, queue: CLQueue) -> bool:
        return self.devices[self.cl_devices.index(queue.queue.device)].limits.unified_memory

    def _is_being_written(self, window: Window) -> bool:
        array = window.view(window.memory)
        return any(
            writes and np.may_share_memory(target, array) and not is_over(event)
            for queue in self._copying
            for event, target, writes in queue.host_copies
        )

    def fill(self, order: Order, dst: Window, pattern: bytes) -> cl.Event:
        try:
            return self._transfers.fill(order.queue, dst, pattern, wait_list(order))
        except cl.Error as error:
            raise translated(error, f"enqueue a fill of {dst.nbytes} bytes") from None

    def launch(
        self, order: Order, kernel: CLKernel, args: Sequence[Argument], sizes: NDRange
    ) -> cl.Event:
        try:
            after = wait_list(order) if order.after or Process.forked else None
            return self._launcher.launch(order.queue, kernel, args, sizes, after)
        except cl.Error as error:
            if error.code == cl.status_code.INVALID_WORK_GROUP_SIZE:
                raise ArgumentError(
                    f"local_size {sizes.local_size} is too large for `{kernel.signature.name}`"
                    f" on this device, which allows it {kernel.signature.max_work_group_size}"
                ) from None
            raise translated(error, f"launch kernel `{kernel.signature.name}`") from None

    def map(self, order: Order, window: Window, mode: Mode) -> tuple[Bytes, cl.Event]:
        try:
            array, event = cl.enqueue_map_buffer(
                order.queue.queue,
                window.memory.buffer,
                _MAP_FLAGS[mode],
                window.offset,
                window.shape,
                np.uint8,
                wait_for=wait_list(order),
                is_blocking=False,
            )
        except cl.Error as error:
            raise translated(error, f"map {window.nbytes} bytes") from None
        return array, event

    def unmap(self, order: Order, memory: CLMemory, array: Bytes) -> cl.Event:
        try:
            event: cl.Event = array.base.release(order.queue.queue, wait_list(order))  # type: ignore[union-attr]
        except cl.Error as error:
            raise translated(error, "unmap memory") from None
        return event

    def marker(self, order: Order, kind: MarkerKind) -> cl.Event:
        enqueue = cl.enqueue_barrier if kind == "barrier" else cl.enqueue_marker
        try:
            after = wait_list(order)
            return enqueue(order.queue.queue, after)
        except cl.Error as error:
            raise translated(error, f"enqueue a {kind}") from None

    def wait(self, events: Sequence[cl.Event]) -> None:
        Process.check()
        try:
            for event in events:
                event.wait()
            self._forget_finished()
        except cl.Error as error:
            raise translated(error, "run a command") from None

    def finish(self, queue: CLQueue) -> None:
        Process.check()
        try:
            queue.queue.finish()
            self._forget_finished()
        except cl.Error as error:
            raise translated(error, "run a command") from None

    def _forget_finished(self) -> None:
        if self._copying:
            with self._lock:
                for queue in self._copying:
                    queue.forget_finished()
                self._copying = {queue for queue in self._copying if queue.host_copies}

    def poll(self, event: cl.Event) -> bool:
        Process.check()
        try:
            if (queue := event.command_queue) is not None:
                queue.flush()
            return is_over(event)
        except cl.Error as error:
            raise translated(error, "say whether a command is over") from None

    def finished(self, event: cl.Event) -> bool:
        Process.check()
        try:
            return bool(event.command_execution_status == cl.command_execution_status.COMPLETE)
        except cl.Error as error:
            raise translated(error, "say whether a command is over") from None

    def times(self, event: cl.Event) -> tuple[float, float]:
        try:
            return event.profile.start * 1e-9, event.profile.end * 1e-9
        except cl.Error as error:
            raise translated(error, "time a command; its queue needs profiling") from None

    def close(self) -> None:
        if not Process.forked:
            for queue in list(self._copying):
                self.finish(queue)
            self._pinner.close()
            self._builds.clear()
