"""Memory objects: buffers, sub-buffers, and the part of an image that is only bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from simgpu.backend import foreign
from simgpu.backend.operands import Bytes, MemoryKind, Window
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.driver import constants as cl
from simgpu.driver import flags as rules
from simgpu.driver.contexts import Context
from simgpu.driver.errors import Refusal
from simgpu.driver.formats import Geometry
from simgpu.driver.heap import Allocation
from simgpu.driver.objects import Counted
from simgpu.driver.queries import Answers
from simgpu.errors import NOWHERE, Finding, caller_site, site_line

HostMemory = Callable[[int], Bytes]
"""Returns the program's memory from some pointer on, given how many bytes of it are needed."""
_flags = cl.mem_flags


class OpenMap(Protocol):
    memory: Memory
    window: Window
    data: Bytes

    @property
    def writes(self) -> bool: ...


class Memory(Counted):
    """A `cl_mem`. Its maps and sub-buffers hold it, but a kernel whose argument it is does not."""

    noun, invalid, queries = "memory object", "INVALID_MEM_OBJECT", cl.mem_info

    def __init__(
        self, context: Context, flags: int, allocation: Allocation, parent: Memory | None = None
    ) -> None:
        super().__init__(context.machine, parent or context)
        self.context = context
        self.flags = flags
        self.allocation = allocation
        self.parent = parent
        self.offset = 0
        self.size = self.usable = allocation.nbytes
        """Kernels may touch `usable` bytes: of a pool's block, only what was asked for."""
        self.image: Geometry | None = None
        self.maps: list[OpenMap] = [] if parent is None else parent.maps
        """The open maps of the whole allocation."""
        self.users: dict[CommandQueue, list[Command]] = {} if parent is None else parent.users
        """The commands on the allocation that may not be over, less those that others imply."""
        self.uploaded: np.dtype[Any] | None = None
        """The type of the array whose bytes it holds, where a face knows that."""
        self.before_use: Callable[[], object] | None = None
        self._destructors: list[Callable[[], object]] = []

    @classmethod
    def allocate(cls, context: Context, flags: int, size: int, data: Bytes | None) -> Memory:
        if data is not None and flags & _flags.USE_HOST_PTR:
            if (shared := context.shared.at(data.ctypes.data)) is not None:
                return cls._on_svm(shared, flags, data.ctypes.data - shared.base, size)
            allocation = context.heap.lend(data)
        else:
            kind: MemoryKind = "host" if flags & _flags.ALLOC_HOST_PTR else "shared"
            allocation = context.heap.allocate(size, kind, data)
        memory = cls(context, flags, allocation)
        memory.on_delete.append(lambda _: context.heap.free(allocation))
        return memory

    @classmethod
    def _on_svm(cls, shared: Memory, flags: int, offset: int, size: int) -> Memory:
        if shared.deleted or offset + size > shared.size:
            raise Refusal("INVALID_VALUE", "the buffer does not lie within a live SVM allocation")
        memory = cls(shared.context, flags, shared.allocation)
        memory.maps, memory.users = shared.maps, shared.users
        memory.offset, memory.size, memory.usable = offset, size, size
        return memory

    @property
    def host(self) -> Bytes | None:
        """The host memory of `USE_HOST_PTR`."""
        whole = self.allocation.host
        return None if whole is None else whole[self.offset : self.offset + self.size]

    @property
    def holder(self) -> range | None:
        """The bytes of the allocation that a sub-buffer has."""
        is_part = self.parent is not None and self.image is None
        return range(self.offset, self.offset + self.size) if is_part else None

    def answers(self) -> Answers:
        host = self.host
        return {
            "TYPE": self.image.type if self.image else cl.mem_object_type.BUFFER,
            "FLAGS": self.flags,
            "SIZE": self.size,
            "HOST_PTR": 0 if host is None else host.ctypes.data,
            "MAP_COUNT": sum(each.memory is self for each in self.maps),
            "REFERENCE_COUNT": self.references,
            "CONTEXT": self.context,
            "ASSOCIATED_MEMOBJECT": self.parent,
            "OFFSET": self.offset - self.parent.offset if self.parent and self.holder else 0,
            "USES_SVM_POINTER": int(self.allocation.address is not None),
            "PROPERTIES": list,
        }

    def as_buffer(self) -> Memory:
        if self.image is not None:
            raise Refusal("INVALID_MEM_OBJECT", "this is an image, where a buffer is needed")
        return self

    def window(self, offset: int, nbytes: int) -> Window:
        if offset + nbytes > self.size:
            why = f"bytes {offset} to {offset + nbytes - 1} are not within a buffer of {self.size}"
            raise Refusal("INVALID_VALUE", why)
        return Window.flat(self.allocation.handle, self.offset + offset, nbytes).held_by(
            self.holder
        )

    def part(self, flags: int, offset: int, size: int) -> Memory:
        """Return a sub-buffer, or the memory of an image over this buffer."""
        if self.deleted:
            raise Refusal("INVALID_MEM_OBJECT", f"the buffer was released at {self.released_at}")
        self.window(offset, size)
        part = Memory(self.context, rules.inherit(self.flags, flags), self.allocation, self)
        part.offset, part.size, part.usable = self.offset + offset, size, size
        return part

    def sub_buffer(self, flags: int, origin: int, size: int) -> Memory:
        if self.as_buffer().parent is not None:
            raise Refusal("INVALID_MEM_OBJECT", "sub-buffers do not nest; cut it from the parent")
        rules.inherit(self.flags, flags)
        if not size:
            raise Refusal("INVALID_BUFFER_SIZE", "a sub-buffer cannot be empty")
        self.window(origin, size)
        alignment = min(device.limits.alignment for device in self.context.devices)
        if (self.offset + origin) % alignment:
            why = f"the origin {origin} is no multiple of {alignment} bytes"
            raise Refusal("MISALIGNED_SUB_BUFFER_OFFSET", f"{why} (MEM_BASE_ADDR_ALIGN / 8)")
        return self.part(flags, origin, size)

    def reissued(self, usable: int) -> Memory:
        """Return the buffer under which a pool hands this one out again. This needs the lock.

        Its owner finds it never written, but races with what the last one left pending.
        """
        lease = Memory(self.context, self.flags, self.context.heap.recycle(self.allocation))
        lease.usable = usable
        lease.on_delete.append(lambda _: self.context.heap.free(lease.allocation))
        return lease

    # Commands. These need the stream's lock.

    def admit(self, command: str) -> bool:
        """Say whether a command may use it; a driver would crash where it may not."""
        host = self.allocation.host
        lines: tuple[str, ...]
        if self.deleted or self.allocation.handle is None:
            freed = self.released_at or NOWHERE
            what = "a buffer that was released" if self.allocation.address is None else "freed SVM"
            summary = f"a command is enqueued on {what}"
            lines = (site_line("released or dropped", freed),)
            cause = "released" if self.allocation.address is None else "freed-svm"
        elif host is not None and foreign.is_gone(host):
            summary = "a command is enqueued on a USE_HOST_PTR buffer whose host memory was freed"
            freed, lines, cause = self.site, (), "host-memory"
        else:
            self.context.heap.note_use(self.allocation)
            if self.before_use is not None:
                self.before_use()
            return True
        site = caller_site()
        details = (site_line(command, site), *lines, site_line("allocated", self.site))
        self.machine.report(
            Finding("use-after-free", summary, details, site=site, other_site=freed, cause=cause)
        )
        return False

    def note_user(self, command: Command) -> None:
        earlier = [] if command.queue.in_order else self.users.get(command.queue, [])
        # Looking over the list only as it doubles keeps the cost of a command constant.
        if len(earlier) > 8 and len(earlier).bit_count() == 1:
            earlier = self.machine.stream.unfinished(earlier)
        earlier.append(command)
        self.users[command.queue] = earlier

    # The end

    def add_destructor(self, callback: Callable[[], object]) -> None:
        """Have a function called once the object is deleted, and its commands are over."""
        self._destructors.append(callback)

    def revoke(self) -> None:
        """Take away memory that was only lent to the program, whatever references it has."""
        self.released_at, self.allocation.handle = caller_site(), None

    def _delete(self) -> None:
        if self._destructors:
            commands = [command for each in self.users.values() for command in each]
            # It comes first in the list, so that it runs when the allocation has been freed.
            self.on_delete.insert(0, functools.partial(self._call_destructors, commands))

    def _call_destructors(self, commands: list[Command], _: object) -> None:
        for callback in reversed(self._destructors):
            self.machine.callbacks.add(commands, callback)


def create_buffer(context: Context, flags: int, size: int, host: HostMemory | None) -> Memory:
    rules.check_creation(flags, host is not None)
    context.heap.check_size(size)
    return Memory.allocate(context, flags, size, None if host is None else host(size)[:size])
