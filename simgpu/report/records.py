"""What a context did, as plain values that hold on to no memory and no backend."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from simgpu.errors import Finding, Site
from simgpu.insight.overview import Overview
from simgpu.region import Box, Region, Shape

HOST = "host"
FILL = "fill"
"""Still the value of `zeros` or `full`, which any memory can produce by itself."""
LOST = "lost"

Places = tuple[str, ...]
"""Where data is current: `HOST`, `device_name(n)`, `FILL` or `LOST`. Empty if never written."""


def device_name(index: int) -> str:
    return f"device {index}"


class Change(NamedTuple):
    """From now on, a box of a buffer is current in `places` and nowhere else."""

    buffer: int
    box: Box
    places: Places


class Ref(NamedTuple):
    """A position in a recording's `memories` if it is `explicit`, and else in its `buffers`."""

    explicit: bool
    number: int


class Operand(NamedTuple):
    """What a command or the host works on."""

    role: str
    """A kernel's parameter, or "from", "to", "maps", "unmaps", "uses" or "size"."""
    text: str
    """The part of `ref`, such as `[33, :]`. With no `ref`, a value or a description."""
    ref: Ref | None = None
    region: Region = ()
    mode: str = ""
    """For memory: "r", "w" or "rw"."""
    place: str | None = None
    """Which copy is meant: `HOST` or a device's name."""


class Occurrence(NamedTuple):
    """One of the times that a finding was made."""

    steps: tuple[int, ...]
    stray: Operand | None = None
    """The bytes of a lent array that the host wrote outside a map, before the first step."""


class QueueRecord(NamedTuple):
    name: str
    device: int
    in_order: bool


@dataclass(frozen=True)
class BufferRecord:
    name: str
    grid: Shape
    """The shape, with the bytes of an element as one more axis. Boxes have these axes."""
    site: Site
    created: int
    dropped: int | None = None
    """The first step at which no view of it was left."""


@dataclass(frozen=True)
class MemoryRecord:
    """An explicit allocation. Its boxes have two axes, like those of a buffer of single bytes."""

    name: str
    nbytes: int
    kind: str
    """One of "device", "shared", "host", "use_host" and "svm"."""
    device: int
    site: Site
    created: int
    """The first step after its allocation."""
    filled: bool = False
    """It started as a copy of a host array."""
    unified: bool = False
    """Its device works on the host's own memory."""
    dropped: int | None = None
    """The first step after it was freed."""

    @property
    def grid(self) -> Shape:
        return (self.nbytes, 1)

    @property
    def has_own_array(self) -> bool:
        """Whether its copy on the host is one fixed array, which only a map brings up to date."""
        return self.kind in ("use_host", "svm")


@dataclass(frozen=True)
class Step:
    """A command, or with no `queue` something that the host did."""

    kind: str
    label: str
    site: Site
    queue: int | None = None
    serial: int | None = None
    nbytes: int = 0
    after: tuple[int, ...] = ()
    """The steps that it waits for, apart from what an in-order queue implies."""
    why: str = ""
    status: str = "done"
    """Or "pending", or "failed"."""
    times: tuple[float, float] | None = None
    """Start and end in seconds, once the command is known to be over."""
    changes: tuple[Change, ...] = ()
    operands: tuple[Operand, ...] = ()
    variables: tuple[tuple[Ref, str], ...] = ()
    """What the user's line calls a buffer or a memory, where that is not its name."""
    refused: bool = False
    """The command was not run, and this marker keeps its place."""
    error: str = ""
    """Why the command was refused, or why it failed."""
    lost: tuple[int, ...] = ()
    """The devices that are lost from this step on."""


@dataclass(frozen=True)
class Recording:
    """Steps, queues and buffers refer to each other by their positions in these tuples."""

    backend: str
    devices: tuple[str, ...]
    queues: tuple[QueueRecord, ...]
    buffers: tuple[BufferRecord, ...]
    steps: tuple[Step, ...]
    findings: tuple[Finding, ...]
    occurrences: tuple[tuple[Occurrence, ...], ...]
    """For each finding, the times that it was made at a step."""
    memories: tuple[MemoryRecord, ...]
    program: str
    profile: str
    """It is empty if the backend has no use for one."""
    site: Site
    """The line that made the context."""
    launches: Mapping[int, Overview] = field(default_factory=dict)
    """By step, the launches that a page shows the inside of."""
    no_launches: str = ""
    """Why another launch has no such page. It is empty if the backend can have none."""

    def parties(self) -> list[list[int]]:
        """Return, for each finding, the steps that it is about."""
        return [
            list(dict.fromkeys(step for one in occurrences for step in one.steps))
            for occurrences in self.occurrences
        ]

    def record(self, ref: Ref) -> BufferRecord | MemoryRecord:
        return self.memories[ref.number] if ref.explicit else self.buffers[ref.number]

    def digest(self) -> str:
        """Hash what the program did, without anything that the speed of a device decides."""
        digest = hashlib.sha256()
        named: dict[int | None, int] = {}
        for step in self.steps:
            if step.kind in ("marker", "finish") or (step.kind == "wait" and step.why):
                continue
            # An automatic copy goes to whichever queue is still busy with its data.
            queue = None if step.why else named.setdefault(step.queue, len(named))
            facts = (step.kind, step.label, str(step.site), queue, step.nbytes, step.why)
            digest.update(ascii((facts, step.status == "failed", step.changes)).encode())
        found = sorted(ascii((f.kind, str(f.site), f.kernel, f.line)) for f in self.findings)
        digest.update(ascii(found).encode())
        return digest.hexdigest()
