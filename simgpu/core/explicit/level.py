"""The lifetime of explicit allocations, and who may touch them."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence

from simgpu.backend.operands import Bytes, Handle, MemoryKind
from simgpu.core.alloc.device import Allocation
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.stream.commands import Command, CommandQueue, Place
from simgpu.errors import ArgumentError, Finding, Site, caller_site


class UserAllocation:
    """What a `Memory` and its byte ranges share."""

    def __init__(self, device: int, kind: str, nbytes: int) -> None:
        self.device = device
        self.kind = kind
        """A `MemoryKind`, or "use_host"."""
        self.nbytes = nbytes
        self.site = caller_site()
        self.handle: Handle = None
        self.pooled: Allocation | None = None
        """The allocator's record, unless the memory is the host's."""
        self.address: int | None = None
        """For `use_host`, where its array starts."""
        self.array: Bytes | None = None
        self.delivered = False
        """The user has a `Memory` for it, and so has to free it."""
        self.freed_at: Site | None = None
        self.maps: set[object] = set()
        self.users: dict[CommandQueue, Command] = {}
        """The last command on it from each queue."""

    @property
    def place(self) -> Place:
        return None if self.kind == "host" else self.device

    def origin(self) -> str:
        return f"allocated at {self.site}   {self.site.text}"


def _address(allocation: UserAllocation) -> int:
    return allocation.address or 0


class ExplicitLevel:
    """The explicit level's state in one context. Every method needs the lock."""

    def __init__(self, manager: MemoryManager) -> None:
        self.manager = manager
        self.stream = manager.stream
        self.allocations: dict[UserAllocation, None] = {}
        self.grants: set[tuple[int, int]] = set()
        """For each pair, the first device's queues may touch the second's memory."""
        self._on_arrays: list[UserAllocation] = []
        """The `use_host` allocations, by address."""
        self.stream.drainers[UserAllocation] = self.leak

    def allocate(
        self, device: int, nbytes: int, kind: MemoryKind, name: str | None = None
    ) -> UserAllocation:
        allocation = UserAllocation(device, kind, nbytes)
        site = allocation.site
        if nbytes and kind == "host":
            allocation.handle = self.stream.backend.allocate(device, nbytes, kind, site)
        elif nbytes:
            allocation.pooled = self.manager.residency.obtain(device, nbytes, site, None, (), kind)
            allocation.handle = allocation.pooled.handle
        self.allocations[allocation] = None
        self._announce(allocation, name)
        return allocation

    def _announce(self, allocation: UserAllocation, name: str | None) -> None:
        if (observer := self.stream.observer) is not None:
            facts = (allocation.handle, allocation.nbytes, allocation.device, allocation.kind)
            observer.allocated(allocation, *facts, address=allocation.address, name=name)

    def use_host(self, device: int, array: Bytes, name: str | None = None) -> UserAllocation:
        allocation = UserAllocation(device, "use_host", array.size)
        if array.size:
            start: int = array.ctypes.data
            position = bisect.bisect_left(self._on_arrays, start + array.size, key=_address)
            for other in self._on_arrays[max(position - 1, 0) : position]:
                if start < _address(other) + other.nbytes:
                    raise ArgumentError(
                        f"these host bytes already back the Memory made at {other.site};"
                        " free it first, or use a range of it"
                    )
            allocation.handle = self.stream.backend.use_host(device, array, allocation.site)
            allocation.address, allocation.array = start, array
        self.allocations[allocation] = None
        if array.size:
            self._on_arrays.insert(position, allocation)
        self._announce(allocation, name)
        return allocation

    def grant(self, here: int, there: int, enabled: bool) -> None:
        if ((here, there) in self.grants) == enabled:
            state = "already" if enabled else "not"
            raise ArgumentError(f"access from device {here} to {there} is {state} enabled")
        self.grants ^= {(here, there)}

    def submit(
        self,
        queue: CommandQueue,
        after: Sequence[Command],
        used: Sequence[UserAllocation],
        label: str,
        enqueue: Callable[[], Command | None],
    ) -> Command:
        """Enqueue a command on explicit memory.

        One that has a finding, or for which `enqueue` has nothing to do, only keeps its place in
        the order.
        """
        admitted = self._admit(queue, used, label)
        command = enqueue() if admitted else None
        if command is None:
            command = self.stream.nothing(queue, after)
            if not admitted and self.stream.observer is not None:
                self.stream.observer.refused(command, label, used)
            return command
        for allocation in used:
            allocation.users[queue] = command
        return command

    def _admit(self, queue: CommandQueue, used: Sequence[UserAllocation], label: str) -> bool:
        """Report what is wrong with a command's memory. Return whether the command may run."""
        findings = self.stream.findings
        for allocation in used:
            if allocation.freed_at is not None:
                findings.report(_use_after_free(allocation, allocation.freed_at, label))
                return False
        for allocation in used:
            pair = (queue.device, allocation.device)
            denied = allocation.kind == "device" and pair[0] != pair[1] and pair not in self.grants
            # A finding that the user allows is intended, so its command runs.
            if denied and findings.report(self._peer_access(queue, allocation, label)):
                return False
        return True

    def _peer_access(
        self, queue: CommandQueue, allocation: UserAllocation, command: str
    ) -> Finding:
        here, there = queue.device, allocation.device
        devices = self.stream.backend.devices
        enable = f"ctx.devices[{here}].enable_peer_access(ctx.devices[{there}])"
        others = 'allocate it with kind="shared", or use a managed Buffer'
        if there not in devices[here].peers:
            cause = "and the two devices have no link"
            fix = f"peer access cannot be enabled between them: copy through the host, {others}"
        elif (there, here) in self.grants:
            cause = f"but access is enabled only in the reverse direction, from {there} to {here}"
            fix = f"enable this direction too with {enable}, {others}"
        else:
            cause = "without permission"
            fix = f"enable access with {enable}, {others}"
        site = caller_site()
        return Finding(
            "peer-access",
            f"a command on device {here} touches memory of device {there}, {cause}",
            (
                f'{command} on queue "{queue.name}"   {site}   {site.text}',
                f"the queue is on device {here} ({devices[here].name})",
                f"the memory is on device {there} ({devices[there].name})",
                allocation.origin(),
            ),
            fix,
            site,
            other_site=allocation.site,
        )

    def free(self, allocation: UserAllocation) -> None:
        if self.stream.closed:
            return
        site = caller_site()
        if (first := allocation.freed_at) is not None:
            details = (
                _freed("freed again", site),
                _freed("first freed", first),
                allocation.origin(),
            )
            summary = f"{allocation.nbytes} bytes are freed a second time"
            self.stream.findings.report(Finding("double-free", summary, details, site=site))
            return
        allocation.freed_at = site
        self.release_if_unused(allocation)

    def release_if_unused(self, allocation: UserAllocation) -> None:
        """Release freed memory, unless the array of an open map would dangle."""
        if allocation.freed_at is None or allocation.maps or allocation not in self.allocations:
            return
        if allocation.address is not None:
            position = bisect.bisect_left(self._on_arrays, allocation.address, key=_address)
            if self._on_arrays[position : position + 1] == [allocation]:
                del self._on_arrays[position]
        del self.allocations[allocation]
        if self.stream.observer is not None:
            self.stream.observer.freed(allocation)
        if allocation.pooled is not None:
            pending = [
                command if queue.in_order else self.stream.marker(queue)
                for queue, command in allocation.users.items()
            ]
            self.manager.allocator.release(allocation.pooled, pending)
        elif allocation.handle is not None:
            self.stream.backend.free(allocation.handle)
        allocation.users.clear()
        allocation.handle = allocation.pooled = allocation.array = None

    def leak(self, allocation: UserAllocation) -> None:
        """Report memory that the user can no longer free, and free it."""
        if allocation.freed_at is None:
            if allocation.delivered:
                summary = f"{allocation.nbytes} bytes of {allocation.kind} memory were never freed"
                finding = Finding("leak", summary, (allocation.origin(),), site=allocation.site)
                self.stream.findings.report(finding)
            allocation.freed_at = caller_site()
        self.release_if_unused(allocation)

    def recover(self) -> None:
        """Finish what an interruption cut short, here and in the managed level."""
        self.manager.recover(each.pooled for each in self.allocations if each.pooled is not None)
        for allocation in list(self.allocations):
            if allocation.freed_at is not None or not allocation.delivered:
                self.leak(allocation)

    def close(self) -> None:
        """Release all memory, even under a map that was never left."""
        for allocation in list(self.allocations):
            allocation.maps.clear()
            self.leak(allocation)


def _freed(what: str, site: Site) -> str:
    where = "at the end of the block at" if site.text.startswith("with ") else "at"
    return f"{what} {where} {site}   {site.text}"


def _use_after_free(allocation: UserAllocation, freed: Site, command: str) -> Finding:
    site = caller_site()
    details = (
        f"{command} at {site}   {site.text}",
        _freed("freed", freed),
        allocation.origin(),
    )
    summary = "a command is enqueued on memory that was freed"
    return Finding("use-after-free", summary, details, site=site, other_site=freed)
