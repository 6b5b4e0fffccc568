"""A recording as JSON: Chrome's trace events for Perfetto, and all the rest under "simgpu"."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator

from simgpu.errors import Site
from simgpu.report.document import Json
from simgpu.report.records import HOST, Operand, Recording, Step, device_name
from simgpu.report.timeline import Slot, slots

FORMAT_VERSION = 1
"""Raised when a field is removed or changes its meaning; docs/traces.md has the format."""


def to_json(recording: Recording) -> str:
    # Perfetto stops reading at the first key that it does not know, so ours comes last.
    document = {
        "traceEvents": list(_events(recording)),
        "displayTimeUnit": "ns",
        "simgpu": stored_form(recording),
    }
    return json.dumps(document) + "\n"


def stored_form(recording: Recording) -> Json:
    """Return the versioned description of a run."""
    return {
        "version": FORMAT_VERSION,
        "backend": recording.backend,
        "devices": recording.devices,
        "program": recording.program,
        "profile": recording.profile,
        **_place(recording.site),
        "queues": [queue._asdict() for queue in recording.queues],
        "buffers": [
            {
                "name": buffer.name,
                "shape": buffer.grid[:-1],
                "itemsize": buffer.grid[-1],
                "created": buffer.created,
                "dropped": buffer.dropped,
                **_place(buffer.site),
            }
            for buffer in recording.buffers
        ],
        "memories": [
            {
                "name": memory.name,
                "bytes": memory.nbytes,
                "kind": memory.kind,
                "device": memory.device,
                "created": memory.created,
                "dropped": memory.dropped,
                **_place(memory.site),
            }
            for memory in recording.memories
        ],
        "steps": list(map(_step, recording.steps, slots(recording))),
        "findings": [
            {"kind": finding.kind, "text": str(finding), "steps": steps, **_place(finding.site)}
            for finding, steps in zip(recording.findings, recording.parties(), strict=True)
        ],
    }


def _place(site: Site) -> Json:
    return {"site": str(site), "source": site.text}


def _step(step: Step, slot: Slot) -> Json:
    return {
        "kind": step.kind,
        "label": step.label,
        "queue": step.queue,
        "serial": step.serial,
        "bytes": step.nbytes,
        "after": step.after,
        "why": step.why,
        "status": step.status,
        **slot._asdict(),
        **_place(step.site),
        "changes": [change._asdict() for change in step.changes],
        "operands": list(map(_operand, step.operands)),
        "refused": step.refused,
        "error": step.error,
    }


def _operand(operand: Operand) -> Json:
    explicit, number = operand.ref or (False, None)
    return {
        "role": operand.role,
        "text": operand.text,
        "buffer": None if explicit else number,
        "memory": number if explicit else None,
        "boxes": operand.region,
        "mode": operand.mode,
        "place": operand.place,
    }


def _events(recording: Recording) -> Iterator[Json]:
    """A device is a process, and each track of a queue is a thread. The host is process 1."""
    placed = slots(recording)
    threads: dict[tuple[int | None, int], Json] = {}
    rows = []
    for step, slot in zip(recording.steps, placed, strict=True):
        if (step.queue, slot.track) not in threads:
            queue = None if step.queue is None else recording.queues[step.queue]
            thread = {"pid": 1 if queue is None else queue.device + 2, "tid": len(threads) + 100}
            threads[step.queue, slot.track] = thread
            yield _name("thread_name", "Python" if queue is None else queue.name, thread)
        rows.append({**threads[step.queue, slot.track], "ts": slot.start})
    devices = (f"{device_name(n)}: {name}" for n, name in enumerate(recording.devices))
    for pid, name in enumerate((HOST, *devices), 1):
        yield _name("process_name", name, {"pid": pid})
    arrows = itertools.count(1)
    for index, (step, slot) in enumerate(zip(recording.steps, placed, strict=True)):
        args = {"step": index, "bytes": step.nbytes, "after": step.after, "why": step.why}
        args |= {"status": step.status, **_place(step.site)}
        head = {"name": step.label, "cat": step.kind, "ph": "X", "dur": slot.duration}
        yield {**head, **rows[index], "args": args}
        for earlier in step.after:
            arrow = {"name": "after", "cat": "dependency", "id": next(arrows)}
            yield {**arrow, "ph": "s", **rows[earlier]}
            yield {**arrow, "ph": "f", "bp": "e", **rows[index]}
    for finding, steps in zip(recording.findings, recording.parties(), strict=True):
        mark = {"name": finding.kind, "cat": "finding", "ph": "i", "args": {"text": str(finding)}}
        for row in [rows[n] for n in steps] or [{"pid": 1, "tid": 1, "ts": 0}]:
            yield {**mark, **row}


def _name(what: str, name: str, owner: Json) -> Json:
    return {"name": what, "ph": "M", **owner, "args": {"name": name}}
