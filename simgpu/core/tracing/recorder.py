"""Records what a context does, for `ctx.trace`."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from simgpu.backend.operands import Handle
from simgpu.core.managed.explain import place_names
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import HOST, PATTERN, Storage
from simgpu.core.stream.commands import Command, CommandQueue, Operands
from simgpu.core.tracing.inventory import Inventory, with_final_names
from simgpu.core.tracing.launches import MOST_PAGES, Launches
from simgpu.errors import BackendError, Finding, Site, caller_site, ipython_shell, repeat_key
from simgpu.region import Region, RegionMap
from simgpu.report import records
from simgpu.report.kernel_page import NO_COUNTS
from simgpu.report.records import Change, Occurrence, QueueRecord, Recording, Step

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

    def __init__(self, manager: MemoryManager, profile: str) -> None:
        self._manager = manager
        self._stream = stream = manager.stream
        self._site = caller_site()
        self._program = _program_name()
        self._profile = "" if stream.backend.faults is None else os.path.basename(profile)
        self._steps: list[Step] = []
        self._inventory = inventory = Inventory(manager, self._steps.__len__)
        self.allocated, self.freed = inventory.add_memory, inventory.free
        self._changes: dict[int, list[Change]] = {}
        self._step_of: dict[int, int] = {}
        self._queues: dict[CommandQueue, _Queue] = {}
        self._watched: weakref.WeakKeyDictionary[Storage, _Watched] = weakref.WeakKeyDictionary()
        self._heard: list[tuple[Finding, int]] = []
        """Each occurrence of a finding, with the number of the step that came next."""
        self._failure = ""
        self._lost: frozenset[int] = frozenset()
        self._launches = Launches()
        stream.findings.listeners.append(self._launches.heard)
        heard, steps = self._heard, self._steps
        stream.findings.listeners.append(lambda finding: heard.append((finding, len(steps))))

    def _add(self, kind: str, label: str, site: Site, **facts: Any) -> None:
        self._steps.append(Step(kind, label, site, variables=self._inventory.variables(), **facts))

    def enqueued(
        self,
        command: Command,
        after: Sequence[Command],
        kind: str,
        label: str,
        nbytes: int,
        why: str,
        operands: Operands,
    ) -> None:
        queue, index = command.queue, len(self._steps)
        known = self._queues.get(queue) or self._queues.setdefault(queue, _Queue(len(self._queues)))
        earlier = self._indices(after)
        self._add(
            kind,
            label,
            caller_site(),
            queue=known.index,
            serial=command.serial,
            nbytes=nbytes,
            after=earlier,
            why=why,
            status="pending",
            operands=self._inventory.operands(operands),
        )
        self._step_of[command.serial] = index
        if kind == "kernel" and (inspection := self._stream.backend.inspection) and inspection.on:
            self._launches.add(command, label, self._steps[index].site)
        for implied in list(known.loose_ends) if queue.in_order else earlier:
            known.loose_ends.pop(implied, None)
        known.loose_ends[index] = None
        self._take_times(known)
        known.untimed.append((index, command.handle))

    def refused(self, command: Command, label: str, owners: Sequence[object]) -> None:
        index = self._step_of[command.serial]
        reasons = [f"{one.kind}: {one.summary}" for one, step in self._heard[-1:] if step == index]
        self._steps[index] = replace(
            self._steps[index],
            label=label.replace("`", ""),
            operands=self._inventory.uses(owners),
            refused=True,
            error="".join(reasons) or "it has a finding that is allowed, but cannot be run",
        )

    def failed(self, error: Exception) -> None:
        self._failure = str(error).partition("\n")[0]
        self._take_all_times()
        if lost := self._manager.coherence.lost_devices - self._lost:
            self._lost |= lost
            label = f"{' and '.join(map(records.device_name, sorted(lost)))} lost"
            self._add("lost", label, caller_site(), why=self._failure, lost=tuple(sorted(lost)))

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
            written = tuple(box for box, _, _ in differences)
            operand = self._inventory.of_buffer("to", storage, region or written, "w", records.HOST)
            operands = (operand,) if kind.startswith("host") else ()
            self._add(kind, kind, site, why=_HOST_STEPS[kind], operands=operands)
        self._changes.setdefault(len(self._steps) - 1, []).extend(
            Change(watched.index, box, place_names(new)) for box, _, new in differences
        )

    def _created(self, storage: Storage) -> None:
        step, index = len(self._steps), self._inventory.add_buffer(storage).number
        self._add("create", "create", storage.site, nbytes=storage.nbytes)
        self._watched[storage] = _Watched(index, storage.validity)
        self._changes[step] = [
            Change(index, box, place_names(places))
            for box, places in storage.validity.within(storage.everything)
        ]

    def _indices(self, commands: Sequence[Command]) -> tuple[int, ...]:
        """An event of other OpenCL code was no command of ours, and so has no step."""
        serials = {command.serial for command in commands}
        return tuple(sorted(self._step_of[n] for n in serials if n in self._step_of))

    def _host_waited(self, kind: str, label: str, after: tuple[int, ...], why: str) -> None:
        self._add(kind, label, caller_site(), after=after, why=why)
        queues = {self._steps[index].queue for index in after}
        for known in self._queues.values():
            if known.index in queues:
                self._take_times(known)

    def _take_times(self, known: _Queue) -> None:
        while known.untimed and self._timed(*known.untimed[0]):
            known.untimed.popleft()

    def _take_all_times(self) -> None:
        for known in self._queues.values():
            known.untimed = deque(item for item in known.untimed if not self._timed(*item))

    def _timed(self, index: int, handle: Handle) -> bool:
        """Note the times of a command if it is over. Asking must not wait: that would order it."""
        backend = self._stream.backend
        if not backend.finished(handle):
            return False
        times = None
        with contextlib.suppress(BackendError):  # a borrowed queue may have no profiling
            times = backend.times(handle)
        step = replace(self._steps[index], times=times, status="done")
        if backend.faults is not None and backend.faults.failed(handle):
            step = replace(step, status="failed", error=step.error or self._failure)
        self._steps[index] = step
        return True

    def recording(self) -> Recording:
        return with_final_names(self._stream.locked_at_once(self._recording))

    def recording_for_a_page(self) -> Recording:
        """Return a recording with the inside of some launches, which may take replays."""
        inspection = self._stream.backend.inspection
        if inspection is None:
            return self.recording()
        chosen = self._stream.locked_at_once(self._launches.chosen)
        recording = self.recording()
        launches = {
            self._step_of[serial]: overview.with_only(recording.findings)
            for serial, handle in chosen.items()
            if (overview := inspection.overview(handle)) is not None
        }
        reason = f"it had not run yet, or {MOST_PAGES} other launches have a page"
        return replace(
            recording, launches=launches, no_launches=reason if inspection.on else NO_COUNTS
        )

    def _recording(self) -> Recording:
        self._take_all_times()
        buffers, memories = self._inventory.records()
        steps = list(self._steps)
        for index, changes in self._changes.items():
            steps[index] = replace(steps[index], changes=tuple(changes))
        findings = tuple(self._stream.findings.all())
        occurrences = self._occurrences()
        return Recording(
            backend=self._stream.backend.name,
            devices=tuple(device.name for device in self._stream.backend.devices),
            queues=tuple(QueueRecord(q.name, q.device, q.in_order) for q in self._queues),
            buffers=buffers,
            memories=memories,
            steps=tuple(steps),
            findings=findings,
            occurrences=tuple(tuple(occurrences.get(repeat_key(one), ())) for one in findings),
            program=self._program,
            profile=self._profile,
            site=self._site,
        )

    def _occurrences(self) -> dict[object, dict[Occurrence, None]]:
        """Return the steps of each finding, by its key."""
        result: dict[object, dict[Occurrence, None]] = {}
        for finding, position in list(self._heard):
            for serials in (finding.commands, *finding.repeats):
                steps = [self._step_of[n] for n in serials if n in self._step_of]
                if not steps:  # it was found on the spot, so its step is the next or the last
                    steps = self._beside(position, finding.site)
                elif len(steps) == 1 and finding.kind == "host-race":
                    steps += [n for n in self._beside(position, finding.other_site) if n > steps[0]]
                stray = None
                if steps and finding.addresses:
                    stray = self._inventory.stray(
                        self._steps[steps[0]].operands, *finding.addresses
                    )
                if steps:
                    known = result.setdefault(repeat_key(finding), {})
                    known[Occurrence(tuple(steps), stray)] = None
        return result

    def _beside(self, position: int, site: Site | None) -> list[int]:
        near = [n for n in (position, position - 1) if 0 <= n < len(self._steps)]
        return [n for n in near if self._steps[n].site == site][:1]


def _program_name() -> str:
    if ipython_shell():
        return "notebook"
    if not sys.orig_argv:  # this Python runs inside a native program
        return os.path.basename(os.path.realpath("/proc/self/exe"))
    return os.path.basename("".join(sys.argv[:1]))


def _host_step(old: int, new: int) -> str | None:
    """Name what the host did to change validity so, or return None if a command did it."""
    if new == HOST:
        return "host write"
    return "host fill" if new & ~old == HOST and old & PATTERN else None
