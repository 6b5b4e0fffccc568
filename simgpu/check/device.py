"""The real device, driven one command at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.backend.contract import Backend
from simgpu.backend.operands import Bytes, Handle, MemoryKind, Mode, Order, Window
from simgpu.errors import Site
from simgpu.sim.memory import SimMemory
from simgpu.sim.ordering import Command


class Twin:
    """An allocation of the real device."""

    __slots__ = ("handle", "mirrors")

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.mirrors: object = None
        """The `life` of the simulated memory whose bytes it holds, if it is in step with one."""


class CheckedMemory(SimMemory):
    """A simulated allocation and its twin. The pool gives one twin many lives."""

    __slots__ = ("life", "twin")

    def __init__(self, plain: SimMemory, twin: Twin) -> None:
        super().__init__(plain.device, plain.nbytes, plain.kind, plain.site, plain.touches)
        self.twin = twin
        self.life = object()


def on_twin(window: Window) -> Window:
    return window._replace(memory=window.memory.twin.handle)


class RealDevice:
    """Each method that runs something returns when that is over."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.Lock()
        """Under it the backend enqueues, as the contract promises."""
        self._queues = [
            backend.create_queue(index, False, "check") for index in range(len(backend.devices))
        ]

    def allocate(self, device: int, nbytes: int, kind: MemoryKind, site: Site) -> Twin:
        with self._lock:
            return Twin(self.backend.allocate(device, nbytes, kind, site))

    def free(self, twin: Twin) -> None:
        with self._lock:
            self.backend.free(twin.handle)

    def _order(self, command: Command) -> Order:
        return Order(self._queues[command.queue.device], (), command.site, command.serial)

    def run(self, command: Command, enqueue: Callable[..., Handle], *args: Any) -> None:
        with self._lock:
            event = enqueue(self._order(command), *args)
        self.backend.wait([event])

    def catch_up(self, command: Command, memory: CheckedMemory) -> None:
        """Give the twin the simulator's bytes, poison included, unless it has them."""
        if memory.twin.mirrors is not memory.life:
            whole = Window.flat(memory, 0, memory.nbytes)
            self.run(
                command, self.backend.copy, on_twin(whole), whole._replace(memory=memory.block.data)
            )
            memory.twin.mirrors = memory.life

    def read(self, command: Command, window: Window) -> Bytes:
        """Return the bytes of a flat window on the twin."""
        data = np.empty(window.nbytes, np.uint8)
        self.run(command, self.backend.copy, Window.flat(data, 0, data.size), on_twin(window))
        return data

    def mapped(
        self, command: Command, window: Window, mode: Mode, use: Callable[[Bytes], Any]
    ) -> Any:
        """Return what `use` makes of a map of the twin."""
        twin = on_twin(window)
        with self._lock:
            array, event = self.backend.map(self._order(command), twin, mode)
        self.backend.wait([event])
        try:
            return use(array)
        finally:
            self.run(command, self.backend.unmap, twin.memory, array)
