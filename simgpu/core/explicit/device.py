"""The public `Device`: its limits, queues, explicit memory and peer permissions."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from simgpu.backend.contract import DeviceInfo, Limits
from simgpu.backend.operands import MemoryKind
from simgpu.core.explicit.level import ExplicitLevel, UserAllocation
from simgpu.core.explicit.memory import ByteRange, Memory
from simgpu.core.explicit.queue import Queue
from simgpu.core.handle import PublicHandle, record_of
from simgpu.core.validate import flag, host_bytes, integer, optional_name
from simgpu.errors import ArgumentError, UnsupportedError, caller_site, shown
from simgpu.report.names import assigned_names


class DeviceRecord(NamedTuple):
    level: ExplicitLevel
    number: int
    info: DeviceInfo


class Device(PublicHandle[DeviceRecord]):
    """One device of a `Context`."""

    __slots__ = ("_queue", "_queue_numbers")

    def __init__(self, level: ExplicitLevel, number: int) -> None:
        self._record = DeviceRecord(level, number, level.stream.backend.devices[number])
        self._queue = Queue(level, level.stream.default_queues[number])
        self._queue_numbers = itertools.count(1)

    @property
    def name(self) -> str:
        return self._record.info.name

    @property
    def limits(self) -> Limits:
        return self._record.info.limits

    @property
    def queue(self) -> Queue:
        """The default queue, which is in order."""
        return self._queue

    def new_queue(self, out_of_order: bool = False) -> Queue:
        """Return another queue. Messages call it by the variable it is assigned to."""
        level, number, _ = self._record
        unordered, line = flag(out_of_order, "out_of_order"), caller_site().text
        names = assigned_names(line) if line.count("new_queue(") == 1 else ()
        name = names[0] if len(names) == 1 else f"queue {next(self._queue_numbers)}"
        return Queue(level, level.stream.locked(level.stream.new_queue, number, unordered, name))

    def alloc(self, nbytes: int, kind: MemoryKind = "device", *, name: str | None = None) -> Memory:
        """Return never-written memory: "device", "shared" by all devices, or pinned "host"."""
        nbytes = integer(nbytes, "nbytes")
        if nbytes < 0:
            raise ArgumentError(f"nbytes cannot be negative, but is {nbytes}")
        if not isinstance(kind, str) or kind not in ("device", "shared", "host"):
            raise ArgumentError(f'kind must be "device", "shared" or "host", not {shown(kind)}')
        return self._deliver(self._record.level.allocate, nbytes, kind, optional_name(name))

    def use_host(self, array: NDArray[Any], *, name: str | None = None) -> Memory:
        """Return memory backed by `array`, which the host may then touch only inside a map."""
        data = host_bytes(array, "the array of use_host", writable=True)
        return self._deliver(self._record.level.use_host, data, optional_name(name))

    def _deliver(self, allocate: Callable[..., UserAllocation], *args: object) -> Memory:
        level, number, _ = self._record
        made: list[UserAllocation] = []

        def work() -> Memory:
            made.append(allocate(number, *args))
            made[0].delivered = True
            return Memory(ByteRange(level, made[0], 0, made[0].nbytes))

        try:
            return level.stream.locked(work)
        except BaseException:
            for allocation in made:  # the user never got it, so it is no leak of theirs
                allocation.delivered = False
                level.stream.deferred.append(allocation)
            raise

    def _pair(self, other: Device) -> tuple[int, int]:
        if not isinstance(other, Device) or record_of(other).level is not self._record.level:
            raise ArgumentError(f"a peer must be a device of the same context, not {shown(other)}")
        return self._record.number, record_of(other).number

    def can_access_peer(self, other: Device) -> bool:
        """Say whether access to another device's memory can be enabled."""
        return self._pair(other)[1] in self._record.info.peers

    def enable_peer_access(self, other: Device) -> None:
        """Let this device's queues touch the "device" memory of `other`, in that direction only."""
        here, there = self._pair(other)
        if here == there:
            raise ArgumentError("a device needs no permission for its own memory")
        if not self.can_access_peer(other):
            raise UnsupportedError(
                f"devices {here} and {there} have no link, so they cannot be peers;"
                ' use kind="shared" memory or a managed Buffer'
            )
        level = self._record.level
        level.stream.locked_at_once(level.grant, here, there, True)

    def disable_peer_access(self, other: Device) -> None:
        level = self._record.level
        level.stream.locked_at_once(level.grant, *self._pair(other), False)

    def __repr__(self) -> str:
        return f"<simgpu.Device {self._record.number}: {self.name}>"
