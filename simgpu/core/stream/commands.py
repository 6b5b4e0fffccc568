"""The records of queues and commands, and the protocol for watching them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from simgpu.backend.contract import Backend
from simgpu.backend.operands import Argument, Handle, NDRange, Window
from simgpu.backend.signature import Param

Place = int | None
"""The index of a device, or None for the host."""
Operands = Iterable[tuple[str | Param, Window | Argument | NDRange]]
"""What a command works on, each with its role: "to", "from", "size" or a kernel's parameter."""


class CommandQueue:
    """A backend's queue, and what the core knows about it."""

    __slots__ = ("backend", "device", "handle", "in_order", "name")

    def __init__(
        self, backend: Backend, handle: Handle, device: int, in_order: bool, name: str
    ) -> None:
        self.backend = backend
        self.handle = handle
        self.device = device
        self.in_order = in_order
        self.name = name


class Command:
    """A command that was enqueued."""

    __slots__ = ("handle", "principal", "queue", "serial")

    def __init__(self, handle: Handle, queue: CommandQueue, serial: int) -> None:
        self.handle = handle
        self.queue = queue
        self.serial = serial
        self.principal = handle
        """The backend's event for the user's own work, where this command only tidies after it."""


def latest(commands: Iterable[Command]) -> list[Command]:
    """Drop the commands that a later one on the same in-order queue implies."""
    kept: dict[object, Command] = {}
    for command in commands:
        key = command.queue if command.queue.in_order else command
        if key not in kept or kept[key].serial < command.serial:
            kept[key] = command
    return list(kept.values())


class Observer(Protocol):
    """Hears of every command and wait, under the lock. It must not change what happens.

    `why` is the reason for a command or a wait that the user did not spell out.
    """

    def enqueued(
        self,
        command: Command,
        after: Sequence[Command],
        kind: str,
        label: str,
        nbytes: int,
        why: str,
        operands: Operands,
    ) -> None: ...

    def refused(self, command: Command, label: str, owners: Sequence[object]) -> None:
        """The newest command only keeps the place of one that was refused, with a finding."""

    def allocated(
        self,
        owner: object,
        handle: Handle,
        nbytes: int,
        device: int,
        kind: str,
        *,
        filled: bool = False,
        address: int | None = None,
        name: str | None = None,
    ) -> None:
        """There is new explicit memory. `owner` is the caller's record of it.

        `kind` is a `MemoryKind` or else "use_host" or "svm", whose array starts at `address`.
        Memory that is `filled` starts as a copy of a host array; for a known owner, the call adds
        only that fact.
        """

    def freed(self, owner: object) -> None: ...

    def failed(self, error: Exception) -> None:
        """A wait has met a failed command."""

    def waited(self, commands: Sequence[Command], why: str) -> None: ...

    def finished(self, queue: CommandQueue) -> None: ...
