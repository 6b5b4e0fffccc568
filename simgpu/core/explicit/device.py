"""A device: its limits, queues, explicit memory and peer permissions."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.contract import Limits
from simgpu.backend.operands import MemoryKind
from simgpu.core.explicit.memory import Explicit, Loan, Memory, host_bytes
from simgpu.core.explicit.queue import Queue
from simgpu.core.layout import integer
from simgpu.errors import ArgumentError, UnsupportedError, caller_site
from simgpu.report.names import assigned_names


class Device:
    """One device of a `Context`."""

    __slots__ = ("_explicit", "_index", "_info", "_numbers", "_queue", "_runtime")

    def __init__(self, explicit: Explicit, index: int) -> None:
        self._explicit = explicit
        self._runtime = explicit.runtime
        self._index = index
        self._info = self._runtime.backend.devices[index]
        self._queue = Queue(explicit, self._runtime.queues[index])
        self._numbers = itertools.count(1)

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def limits(self) -> Limits:
        return self._info.limits

    @property
    def queue(self) -> Queue:
        """The default queue, which is in order."""
        return self._queue

    def new_queue(self, out_of_order: bool = False) -> Queue:
        """Return another queue. Messages call it by the variable it is assigned to."""
        line = caller_site().text
        names = assigned_names(line) if line.count("new_queue(") == 1 else ()
        name = names[0] if len(names) == 1 else f"queue {next(self._numbers)}"
        commands = self._runtime.commands
        queue = commands.locked(commands.new_queue, self._index, bool(out_of_order), name)
        return Queue(self._explicit, queue)

    def alloc(self, nbytes: int, kind: MemoryKind = "device") -> Memory:
        """Return never-written memory: "device", "shared" by all devices, or pinned "host"."""
        nbytes, runtime = integer(nbytes, "nbytes"), self._runtime
        if nbytes < 0:
            raise ArgumentError(f"nbytes cannot be negative, but is {nbytes}")
        if not isinstance(kind, str) or kind not in ("device", "shared", "host"):
            raise ArgumentError(f'kind must be "device", "shared" or "host", not {kind!r}')

        def allocate() -> Memory:
            handle = block = None
            if nbytes and kind == "host":
                handle = runtime.backend.allocate(self._index, nbytes, kind, caller_site())
            elif nbytes:
                block = runtime.residency.obtain(self._index, nbytes, caller_site(), None, (), kind)
                handle = block.handle
            return self._lend(Loan(handle, self._index, kind, nbytes, block))

        return runtime.commands.locked(allocate)

    def use_host(self, array: NDArray[Any]) -> Memory:
        """Return memory backed by `array`, which the host may then touch only inside a map."""
        data = host_bytes(array, "the array of use_host", writable=True)

        def adopt() -> Memory:
            for other in self._explicit.allocations:
                if other.array is not None and np.may_share_memory(other.array, data):
                    raise ArgumentError(
                        f"these host bytes already back the Memory made at {other.site};"
                        " free it first, or use a range of it"
                    )
            handle = None
            if data.size:
                handle = self._runtime.backend.use_host(self._index, data, caller_site())
            return self._lend(Loan(handle, self._index, "use_host", data.size, array=data))

        return self._runtime.commands.locked(adopt)

    def _lend(self, allocation: Loan) -> Memory:
        self._explicit.allocations[allocation] = None
        return Memory(self._explicit, allocation, 0, allocation.nbytes)

    def _pair(self, other: Device) -> tuple[int, int]:
        if not isinstance(other, Device) or other._runtime is not self._runtime:
            raise ArgumentError(f"a peer must be a device of the same context, not {other!r}")
        return self._index, other._index

    def can_access_peer(self, other: Device) -> bool:
        """Say whether access to another device's memory can be enabled."""
        return self._pair(other)[1] in self._info.peers

    def enable_peer_access(self, other: Device) -> None:
        """Let this device's queues touch the "device" memory of `other`, in that direction only."""
        pair = here, there = self._pair(other)
        if here == there:
            raise ArgumentError("a device needs no permission for its own memory")
        if not self.can_access_peer(other):
            raise UnsupportedError(
                f"devices {here} and {there} have no link, so they cannot be peers;"
                ' use kind="shared" memory or a managed Buffer'
            )
        with self._runtime.commands.lock:
            if pair in self._explicit.grants:
                raise ArgumentError(f"access from device {here} to {there} is already enabled")
            self._explicit.grants.add(pair)

    def disable_peer_access(self, other: Device) -> None:
        pair = here, there = self._pair(other)
        with self._runtime.commands.lock:
            if pair not in self._explicit.grants:
                raise ArgumentError(f"access from device {here} to {there} is not enabled")
            self._explicit.grants.remove(pair)

    def __repr__(self) -> str:
        return f"<simgpu.Device {self._index}: {self.name}>"
