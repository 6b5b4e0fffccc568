"""Maps of buffers and images, and the host's writes to them that never reach the device."""

from __future__ import annotations

import functools
import zlib
from collections import deque
from typing import NamedTuple

import numpy as np

from simgpu.backend.operands import Bytes, Mode, Window, byte_span
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.driver import images
from simgpu.driver.commands import WaitList, submit
from simgpu.driver.constants import map_flags
from simgpu.driver.errors import Refusal
from simgpu.driver.events import Event
from simgpu.driver.flags import check_host_access
from simgpu.driver.formats import Triple
from simgpu.driver.memory import Memory
from simgpu.driver.queues import Queue
from simgpu.errors import Finding, Site, caller_site, site_line

_MODES: dict[int, Mode] = {
    0: "rw",
    map_flags.READ: "r",
    map_flags.WRITE: "rw",
    map_flags.READ | map_flags.WRITE: "rw",
    map_flags.WRITE_INVALIDATE_REGION: "w",
}
_MOST_KEPT = 16


class Mapping:
    """One map, from its enqueue to that of its unmap."""

    def __init__(self, queue: Queue, memory: Memory, window: Window, flags: int) -> None:
        if flags not in _MODES:
            raise Refusal("INVALID_VALUE", "map with READ, WRITE, both, or WRITE_INVALIDATE_REGION")
        self.queue, self.memory, self.window = queue, memory, window
        self.mode = _MODES[flags]
        if flags & map_flags.READ:
            check_host_access(memory.flags, writes=False)
        if self.writes:
            check_host_access(memory.flags, writes=True)
        self.site = caller_site()
        self.data: Bytes = np.zeros(window.nbytes, np.uint8)
        """What the host sees. It stays this stand-in if the command is skipped."""
        self.is_open = False
        self._command: Command | None = None

    @property
    def writes(self) -> bool:
        return self.mode != "r"

    def _check_alone(self) -> None:
        start, stop = self.window.offset, self.window.offset + self.window.nbytes
        for other in self.memory.maps:
            first, last = other.window.offset, other.window.offset + other.window.nbytes - 1
            if (self.writes or other.writes) and first < stop and start <= last:
                raise Refusal(
                    "INVALID_OPERATION",
                    f"bytes {first} to {last} are mapped already, and one of the maps is for"
                    " writing; unmap the first",
                )

    def open(self, type: str, wait_list: WaitList, blocking: bool) -> Event:
        if self.memory.image is None:  # the maps of an image span the pixels between its rows too
            self._check_alone()
        event = submit(self.queue, wait_list, type, [self.memory], self._map, blocking=blocking)
        if blocking and self.mode == "w" and self.memory.host is None:
            self.memory.machine.audit.poison(Window.flat(self.data, 0, self.data.size))
        return event

    def _map(self, on: CommandQueue, after: list[Command]) -> Command:
        receive = functools.partial(setattr, self, "data")
        stream = self.memory.machine.stream
        self._command = stream.map(on, after, self.window, self.mode, on.device, receive)
        self.is_open = True
        self.memory.hold().maps.append(self)
        return self._command

    def close(self, queue: Queue, wait_list: WaitList, type: str = "UNMAP_MEM_OBJECT") -> Event:
        if not self.is_open:
            return submit(queue, wait_list, type, [], None)
        event = submit(queue, wait_list, type, [self.memory], self._unmap)
        self.memory.let_go()
        return event

    def _unmap(self, on: CommandQueue, after: list[Command]) -> Command:
        memory, stream = self.memory, self.memory.machine.stream
        command = stream.unmap(on, after, self.window.memory, self.data, self.mode, on.device)
        self.is_open = False
        memory.maps.remove(self)
        if self.writes:
            memory.uploaded = None
        # Host memory that was lent stays the program's, and the simulator watches it by itself.
        assert self._command is not None
        if memory.host is None and stream.backend.finished(self._command.handle):
            _DeadMaps.of(memory).add(_DeadMap(self.data, zlib.crc32(self.data.data), self.site))
        return command


class _DeadMap(NamedTuple):
    data: Bytes
    checksum: int
    mapped: Site


class _DeadMaps:
    """The latest maps of one object that were unmapped, kept to see whether the host writes them.

    Keeping them also spares a C program that does so from writing into freed memory.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._kept: deque[tuple[_DeadMap, Site]] = deque()
        self._uses = 0
        memory.machine.last_checks[self.check] = None
        memory.on_delete.append(self._end)

    @classmethod
    def of(cls, memory: Memory) -> _DeadMaps:
        if not isinstance(memory.before_use, _DeadMaps):
            memory.before_use = cls(memory)
        return memory.before_use

    def add(self, dead: _DeadMap) -> None:
        self._kept.append((dead, caller_site()))
        room = 2 * self._memory.size
        while len(self._kept) > _MOST_KEPT or sum(x.data.size for x, _ in self._kept) > room:
            self._is_intact(*self._kept.popleft())
        self._uses = 0

    def __call__(self) -> None:
        """A command uses the object. Checks grow rarer, since each reads all the bytes."""
        self._uses += 1
        if self._uses in (1, 16, 256):
            self.check(latest_only=True)

    def check(self, *, latest_only: bool = False) -> None:
        with self._memory.machine.stream.lock:
            for position in reversed(range(len(self._kept))[-1 if latest_only else 0 :]):
                if not self._is_intact(*self._kept[position]):
                    dead, site = self._kept[position]
                    self._kept[position] = dead._replace(checksum=zlib.crc32(dead.data.data)), site

    def _is_intact(self, dead: _DeadMap, unmapped: Site) -> bool:
        if zlib.crc32(dead.data.data) == dead.checksum:
            return True
        summary = "the host wrote to a mapping after it was unmapped, so the write may be lost"
        details = (site_line("unmapped", unmapped), site_line("mapped", dead.mapped))
        fix = "write before the unmap, or map the memory again"
        self._memory.machine.report(
            Finding("api-misuse", summary, details, fix, unmapped, cause="after-unmap")
        )
        return False

    def _end(self, memory: Memory) -> None:
        self.check()
        self._kept.clear()
        del memory.machine.last_checks[self.check]


def of_buffer(queue: Queue, buffer: Memory, flags: int, offset: int, nbytes: int) -> Mapping:
    if not nbytes:
        raise Refusal("INVALID_VALUE", "a map cannot be empty")
    return Mapping(queue, buffer, buffer.as_buffer().window(offset, nbytes), flags)


def of_image(queue: Queue, image: Memory, flags: int, origin: Triple, region: Triple) -> Mapping:
    window = images.pixels(image, origin, region).window
    start, stop = byte_span(window.offset, window.shape, window.strides)
    mapping = Mapping(queue, image, Window.flat(window.memory, start, stop - start), flags)
    if mapping.mode == "w" and stop - start != window.nbytes:
        mapping.mode = "rw"  # the pixels between the rows are mapped too, and must stay
    return mapping


def at(memory: Memory, address: int) -> Mapping:
    """Return the open map of an object that starts at an address of the host."""
    for each in reversed(memory.maps):
        if isinstance(each, Mapping) and each.memory is memory and each.data.ctypes.data == address:
            return each
    raise Refusal("INVALID_VALUE", "the pointer is not that of an open map of this object")
