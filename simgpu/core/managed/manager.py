"""Everything that one context owns, wired together."""

from __future__ import annotations

from typing import Any

import numpy as np

from simgpu.backend.contract import Backend
from simgpu.backend.operands import Bytes
from simgpu.core.alloc.device import Allocator
from simgpu.core.alloc.host import HostPool
from simgpu.core.managed.coherence import Coherence
from simgpu.core.managed.residency import Residency
from simgpu.core.managed.storage import Storage
from simgpu.core.managed.undo import UndoLog
from simgpu.core.stream.commands import CommandQueue, Stream
from simgpu.core.stream.findings import Findings
from simgpu.core.tracing.recorder import Recorder
from simgpu.errors import ArgumentError, OutOfMemoryError, UnsupportedError


class MemoryManager:
    """The private side of a `Context`, which its buffers, queues and kernels share."""

    def __init__(
        self, backend: Backend, findings: Findings, memory_limit: int | None, trace: bool
    ) -> None:
        self.backend = backend
        self.commands = commands = Stream(backend, findings)
        if trace:
            commands.recorder = Recorder(commands)
        self.limits = [device.limits for device in backend.devices]
        self.queues = [
            commands.new_queue(index, False, "main") for index in range(len(self.limits))
        ]
        """The default queue of each device."""
        self.allocator = Allocator(commands, memory_limit)
        self.coherence = Coherence(commands, self.queues)
        self.residency = Residency(commands, self.allocator, self.coherence)
        self.discard = self.residency.discard
        self.shortcuts = not trace
        """Whether launches may skip the bookkeeping that changes nothing; see `Storage.hot`."""
        self.extensions: dict[object, Any] = {}
        """What the layers above keep for each context, such as FFT plans."""
        self.pinned = HostPool(backend.pin, 16 << 10) if backend.pin is not None else None
        self.pageable = HostPool(_pageable, 1 << 20) if backend.pin is not None else None

    def host_memory(self, nbytes: int) -> tuple[Bytes, bool]:
        """Return the host side for a storage, and whether it counts as pinned."""
        if self.pinned is None:
            return _pageable(nbytes), True
        array = self.pinned.take(nbytes)
        return (_pageable(nbytes), False) if array is None else (array, True)

    def queue_from(self, queue: object) -> CommandQueue:
        """Check the user's `queue=`."""
        if queue is None:
            return self.queues[0]
        inner = getattr(queue, "_queue", None)
        if not isinstance(inner, CommandQueue) or not hasattr(queue, "finish"):
            raise ArgumentError(
                f"queue= takes a queue such as device.queue, not {type(queue).__name__}"
            )
        if getattr(queue, "_runtime", None) is not self:
            raise ArgumentError("queue= belongs to another context")
        return inner

    def inject(self, what: str, nth: int, times: int) -> None:
        faults = self.backend.faults
        if faults is None:
            raise UnsupportedError(
                f"the {self.backend.name} backend cannot inject faults; use Context('sim')"
            )
        if self.coherence.undo_log is None and what != "alloc":
            self.shortcuts = False
            for storage in self.residency.storages():
                storage.cool()
            self.coherence.undo_log = UndoLog(self.commands, faults)
            self.commands.on_failure = self._repair
        faults.inject(what, nth, times)

    def _repair(self) -> None:
        assert self.coherence.undo_log is not None
        storages = self.residency.storages()
        self.residency.lost = self.coherence.undo_log.repair(storages)
        if self.commands.recorder is not None:
            for storage in storages:
                self.commands.recorder.changed(storage, cause="revert")

    def release_all(self) -> None:
        why = "release_all() writes device-only data back"
        storages: dict[Storage, None] = {}

        def evict_all() -> None:
            storages.update(dict.fromkeys(self.residency.storages()))
            for replica in list(self.residency.replicas):
                if not replica.pins:
                    self.residency.evict(replica, why)
            self.residency.empty_caches()
            self.commands.require([e for storage in storages for e in storage.events()], why)

        self.commands.locked(evict_all)
        self.trim_host()

    def trim_host(self) -> None:
        for pool in (self.pinned, self.pageable):
            if pool is not None:
                pool.trim()


def _pageable(nbytes: int) -> Bytes:
    try:
        return np.empty(nbytes, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"the host has no room for {nbytes} bytes") from None
