"""The real device, driven one command at a time."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.backend.contract import Backend
from simgpu.backend.operands import Bytes, Handle, Mode, Order, Window
from simgpu.sim.memory import SimMemory
from simgpu.sim.ordering import Command


class Twin:
    """An allocation of the real device."""

    __slots__ = ("handle", "mirrors")

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.mirrors: object = None
        """The `version` of the simulated memory whose bytes it holds, if it is in step with one."""


class RealDevice:
    """Each method that runs something returns when that is over."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.Lock()
        """Under it the backend enqueues, as the contract promises."""
        self._queues = [
            backend.create_queue(index, False, "check") for index in range(len(backend.devices))
        ]
        self._twins: weakref.WeakKeyDictionary[object, Twin] = weakref.WeakKeyDictionary()
        """By the history of their simulated memory, which is all that the pool lets outlive it."""

    def twin(self, memory: SimMemory) -> Twin:
        return self._twins[memory.touches]

    def on_twin(self, window: Window) -> Window:
        return window._replace(memory=self.twin(window.memory).handle)

    def allocate(self, memory: SimMemory) -> None:
        with self._lock:
            handle = self.backend.allocate(memory.device, memory.nbytes, memory.kind, memory.site)
            self._twins[memory.touches] = Twin(handle)

    def free(self, memory: SimMemory) -> None:
        with self._lock:
            self.backend.free(self._twins.pop(memory.touches).handle)

    def _order(self, command: Command) -> Order:
        return Order(self._queues[command.queue.device], (), command.site, command.serial, False)

    def run(self, command: Command, enqueue: Callable[..., Handle], *args: Any) -> None:
        with self._lock:
            event = enqueue(self._order(command), *args)
        self.backend.wait([event])

    def catch_up(self, command: Command, memory: SimMemory) -> None:
        """Give the twin the simulator's bytes, poison included, unless it has them."""
        twin = self.twin(memory)
        if twin.mirrors is not memory.version:
            whole = Window.flat(memory, 0, memory.nbytes)
            source = whole._replace(memory=memory.read(whole)[0])
            self.run(command, self.backend.copy, self.on_twin(whole), source)
            twin.mirrors = memory.version

    def read(self, command: Command, window: Window) -> Bytes:
        """Return the bytes of a flat window on the twin."""
        data = np.empty(window.nbytes, np.uint8)
        self.run(command, self.backend.copy, Window.flat(data, 0, data.size), self.on_twin(window))
        return data

    def mapped(
        self, command: Command, window: Window, mode: Mode, use: Callable[[Bytes], Any]
    ) -> Any:
        """Return what `use` makes of a map of the twin."""
        twin = self.on_twin(window)
        with self._lock:
            array, event = self.backend.map(self._order(command), twin, mode)
        self.backend.wait([event])
        try:
            return use(array)
        finally:
            self.run(command, self.backend.unmap, twin.memory, array)
