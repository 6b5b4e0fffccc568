"""What a context did, as plain values that hold on to no memory and no backend."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from simgpu.errors import Finding, Site
from simgpu.region import Box, Shape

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


@dataclass(frozen=True)
class Recording:
    """Steps, queues and buffers refer to each other by their positions in these tuples."""

    backend: str
    devices: tuple[str, ...]
    queues: tuple[QueueRecord, ...]
    buffers: tuple[BufferRecord, ...]
    steps: tuple[Step, ...]
    findings: tuple[Finding, ...]

    def parties(self) -> list[list[int]]:
        """Return, for each finding, the steps that it is about."""
        by_serial = {step.serial: index for index, step in enumerate(self.steps)}
        by_site: dict[Site | None, list[int]] = {}
        for index, step in enumerate(self.steps):
            by_site.setdefault(step.site, []).append(index)
        result = []
        for finding in self.findings:
            steps = [by_serial[serial] for serial in finding.commands if serial in by_serial]
            if not steps:  # the core refused the command, and left a marker in its place
                here = by_site.get(finding.site, [])
                steps = [n for n in here if self.steps[n].kind == "marker"][:1] or here[-1:]
            elif len(steps) == 1:  # the other party, if there is one, is the host
                steps += [n for n in by_site.get(finding.other_site, []) if n > steps[0]][:1]
            result.append(steps)
        return result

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
