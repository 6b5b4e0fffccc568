"""Records what a context does, for `ctx.trace`."""

from __future__ import annotations

import contextlib
import weakref
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from simgpu.backend.operands import Handle
from simgpu.core.managed.explain import place_names
from simgpu.core.managed.storage import HOST, PATTERN, Storage
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.stream import Stream
from simgpu.errors import BackendError, Site, caller_site
from simgpu.region import Region, RegionMap
from simgpu.report.names import assigned_names
from simgpu.report.records import BufferRecord, Change, QueueRecord, Recording, Step

_HOST_STEPS = {
    "host write": "",
    "host fill": "first use of a buffer from zeros() or full() on the host",
    "evict": "device memory is given back",
    "revert": "a command or a write failed, or a device was lost",
}


@dataclass
class _Watched:
    index: int
    validity: RegionMap


@dataclass
class _Queue:
    """What is known of one queue."""

    index: int
    untimed: deque[tuple[int, Handle]] = field(default_factory=deque)
    """A handle may keep a host array alive, so it is dropped as soon as it has given its times."""
    loose_ends: dict[int, None] = field(default_factory=dict)
    """The steps that `finish` would wait for, and that imply all the others."""


class Recorder:
    """Hears of every command, wait and change of validity, under the context's lock."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._steps: list[Step] = []
        self._changes: dict[int, list[Change]] = {}
        self._step_of: dict[int, int] = {}
        self._queues: dict[CommandQueue, _Queue] = {}
        self._buffers: list[BufferRecord] = []
        self._watched: weakref.WeakKeyDictionary[Storage, _Watched] = weakref.WeakKeyDictionary()
        self._dropped: dict[int, int] = {}
        self._made_at: Counter[Site] = Counter()

    def enqueued(
        self,
        command: Command,
        after: Sequence[Command],
        kind: str,
        label: str,
        nbytes: int,
        why: str,
    ) -> None:
        queue, index = command.queue, len(self._steps)
        known = self._queues.get(queue) or self._queues.setdefault(queue, _Queue(len(self._queues)))
        earlier = self._indices(after)
        site, serial = caller_site(), command.serial
        self._steps.append(
            Step(kind, label, site, known.index, serial, nbytes, earlier, why, "pending")
        )
        self._step_of[serial] = index
        for implied in list(known.loose_ends) if queue.in_order else earlier:
            known.loose_ends.pop(implied, None)
        known.loose_ends[index] = None
        self._take_times(known)
        known.untimed.append((index, command.handle))

    def waited(self, commands: Sequence[Command], why: str) -> None:
        self._host_waited("wait", "wait", self._indices(commands), why)

    def finished(self, queue: CommandQueue) -> None:
        if known := self._queues.get(queue):
            after, known.loose_ends = tuple(known.loose_ends), {}
            self._host_waited("finish", f"finish {queue.name}", after, "")

    def changed(self, storage: Storage, region: Region | None = None, cause: str = "") -> None:
        """`storage` is new, or its validity is: within `region`, and by `cause`, if given."""
        watched = self._watched.get(storage)
        if watched is None:
            self._created(storage)
            return
        before, watched.validity = watched.validity, storage.validity
        differences = [
            (part, old, new)
            for box, new in storage.validity.within(region or storage.everything)
            for part, old in before.within((box,))
            if old != new
        ]
        if not differences:
            return
        site, last = caller_site(), self._steps[-1]
        kind = cause or _host_step(*differences[0][1:])
        if kind is None and (last.queue is None or last.site != site):
            kind = "revert"
        if kind is not None:
            self._steps.append(Step(kind, kind, site, why=_HOST_STEPS[kind]))
        self._changes.setdefault(len(self._steps) - 1, []).extend(
            Change(watched.index, box, place_names(new)) for box, _, new in differences
        )

    def _created(self, storage: Storage) -> None:
        index, step, site = len(self._buffers), len(self._steps), storage.site
        names, earlier = assigned_names(site.text), self._made_at[site]
        self._made_at[site] += 1
        name = names[earlier % len(names)] if names else f"buffer {index + 1}"
        self._buffers.append(BufferRecord(name, storage.grid, site, step))
        self._steps.append(Step("create", f"create {name}", site, nbytes=storage.nbytes))
        self._watched[storage] = _Watched(index, storage.validity)
        self._changes[step] = [
            Change(index, box, place_names(places))
            for box, places in storage.validity.within(storage.everything)
        ]
        steps, dropped = self._steps, self._dropped
        weakref.finalize(storage, lambda: dropped.setdefault(index, len(steps)))

    def _indices(self, commands: Sequence[Command]) -> tuple[int, ...]:
        """An event of other OpenCL code was no command of ours, and so has no step."""
        serials = {command.serial for command in commands}
        return tuple(sorted(self._step_of[n] for n in serials if n in self._step_of))

    def _host_waited(self, kind: str, label: str, after: tuple[int, ...], why: str) -> None:
        self._steps.append(Step(kind, label, caller_site(), after=after, why=why))
        queues = {self._steps[index].queue for index in after}
        for known in self._queues.values():
            if known.index in queues:
                self._take_times(known)

    def _take_times(self, known: _Queue) -> None:
        while known.untimed and self._timed(*known.untimed[0]):
            known.untimed.popleft()

    def _timed(self, index: int, handle: Handle) -> bool:
        """Note the times of a command if it is over. Asking must not wait: that would order it."""
        backend = self._stream.backend
        if not backend.finished(handle):
            return False
        times = None
        with contextlib.suppress(BackendError):  # a borrowed queue may have no profiling
            times = backend.times(handle)
        failed = backend.faults is not None and backend.faults.failed(handle)
        status = "failed" if failed else "done"
        self._steps[index] = replace(self._steps[index], times=times, status=status)
        return True

    def recording(self) -> Recording:
        return self._stream.locked_at_once(self._recording)

    def _recording(self) -> Recording:
        for known in self._queues.values():
            known.untimed = deque(item for item in known.untimed if not self._timed(*item))
        return Recording(
            self._stream.backend.name,
            tuple(device.name for device in self._stream.backend.devices),
            tuple(QueueRecord(q.name, q.device, q.in_order) for q in self._queues),
            tuple(
                replace(buffer, dropped=self._dropped.get(index))
                for index, buffer in enumerate(self._buffers)
            ),
            tuple(
                replace(step, changes=tuple(self._changes.get(index, ())))
                for index, step in enumerate(self._steps)
            ),
            tuple(self._stream.findings.all()),
        )


def _host_step(old: int, new: int) -> str | None:
    """Name what the host did to change validity so, or return None if a command did it."""
    if new == HOST:
        return "host write"
    return "host fill" if new & ~old == HOST and old & PATTERN else None
