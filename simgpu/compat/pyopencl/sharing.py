"""Lets `simgpu.interop` share the memory of a simulated `Context` with the stand-in."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

from simgpu.backend.contract import Backend
from simgpu.backend.operands import Bytes, Handle, MemoryKind
from simgpu.compat.pyopencl.events import Event
from simgpu.compat.pyopencl.memory import Buffer, memory_in
from simgpu.compat.pyopencl.objects import pythonic
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.stream import commands as core
from simgpu.driver import commands, delivery, queues
from simgpu.driver import constants as cl
from simgpu.driver.contexts import Context
from simgpu.driver.devices import Platform
from simgpu.driver.heap import Allocation
from simgpu.driver.machine import Machine
from simgpu.driver.memory import Memory
from simgpu.errors import Site

_queue_flags = cl.command_queue_properties


class _Borrowed:
    """One device of the simulator behind a PyOpenCL queue, as the backend of a `Context`.

    The first in-order queue that it is asked for is that queue. Its findings are the driver's.
    """

    def __init__(self, queue: CommandQueue) -> None:
        self.queue = usable(queue)
        self._kept = queue
        self._backend, self.index = self.queue.machine.backend, self.queue.device.index
        self.devices = [dataclasses.replace(self._backend.devices[self.index], peers=frozenset())]
        self._default = [self.queue.inner.handle] * self.queue.inner.in_order

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def create_queue(self, device: int, out_of_order: bool, name: str) -> Handle:
        if self._default:
            return self._default.pop()
        return self._backend.create_queue(self.index, out_of_order, name)

    def allocate(self, device: int, nbytes: int, kind: MemoryKind, site: Site) -> Handle:
        return self._backend.allocate(self.index, nbytes, kind, site)

    def use_host(self, device: int, array: Bytes, site: Site) -> Handle:
        return self._backend.use_host(self.index, array, site)

    def wait(self, events: Sequence[Handle]) -> None:
        self._backend.wait(events)
        self._waited()

    def finish(self, queue: Handle) -> None:
        self._backend.finish(queue)
        self._waited()

    def _waited(self) -> None:
        self.queue.machine.callbacks.fire()
        delivery.deliver()

    def close(self) -> None:
        """The simulator stays the driver's."""


class SimulatedBridge:
    """Implements `simgpu.interop`'s `Bridge`."""

    def __init__(self, manager: MemoryManager) -> None:
        stream = manager.stream
        self._queues: dict[core.CommandQueue, CommandQueue] = {}
        backend: object = stream.backend
        self._borrowed = backend if isinstance(backend, _Borrowed) else None
        if self._borrowed is not None:
            self._context = self._borrowed.queue.context
            self._devices = [self._borrowed.queue.device]
        else:
            self._devices = Platform("of this context", stream.backend.devices).devices
            self._context = Context(Machine(stream), self._devices)

    @staticmethod
    def backend_for(queue: CommandQueue) -> Backend:
        return cast(Backend, _Borrowed(queue))

    def queue(self, queue: core.CommandQueue) -> Any:
        if queue not in self._queues:
            if self._borrowed is not None and queue.handle is self._borrowed.queue.inner.handle:
                self._queues[queue] = pythonic(self._borrowed.queue)
            else:
                self._queues[queue] = CommandQueue._owning(self._around(queue))
        return self._queues[queue]

    def _around(self, queue: core.CommandQueue) -> queues.Queue:
        device, backend = self._devices[queue.device], self._context.machine.backend
        flags = _queue_flags.OUT_OF_ORDER_EXEC_MODE_ENABLE * (not queue.in_order)
        if queue.backend is not backend:
            queue = core.CommandQueue(
                backend, queue.handle, device.index, queue.in_order, queue.name
            )
        return queues.Queue(self._context, device, flags | _queue_flags.PROFILING_ENABLE, queue)

    def event(self, command: core.Command) -> Any:
        queue = usable(self.queue(command.queue))
        ours = [core.Command(command.handle, queue.inner, 0) if self._borrowed else command]
        nothing = queue.machine.stream.nothing
        return Event._owning(
            commands.submit(queue, (), "MARKER", (), lambda on, _: nothing(on, ours))
        )

    def handle(self, event: Any) -> Handle:
        return event._inner.command.handle

    def adopt(self, array: Any, nbytes: int) -> tuple[Handle, int, int] | None:
        memory = memory_in(array.base_data)
        if memory.context is not self._context or memory.deleted:
            return None
        device = None if array.queue is None else usable(array.queue).device
        index = self._devices.index(device) if device in self._devices else 0
        return memory.allocation.handle, memory.offset, index

    def lend(self, memory: Handle, part: range, whole: bool, writable: bool) -> Any:
        flags = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
        lent = Memory(self._context, flags, Allocation(memory, part.stop))
        lent.offset, lent.size, lent.usable = part.start, len(part), len(part)
        return Buffer._owning(lent)

    def take_back(self, data: Any) -> None:
        memory_in(data).revoke()
