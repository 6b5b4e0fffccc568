"""A recording as one HTML page.

The page's data is private, and made to be small: steps that differ only in their times and their
buffers share a *form*, and numbers that grow are kept as differences from the one before.
`assets/trace.js` puts them together again.
"""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Sequence
from string import Template
from typing import Any, NamedTuple
from urllib.parse import quote

from simgpu.errors import NOWHERE, Site
from simgpu.region import hull
from simgpu.report import kernel_page
from simgpu.report.document import Json, Table, asset, document, framed
from simgpu.report.films import Films
from simgpu.report.grid import STATES
from simgpu.report.records import BufferRecord, MemoryRecord, Operand, Recording, Ref, Step
from simgpu.report.residency import legend_html
from simgpu.report.timeline import Slot, slots

_LINES_AROUND = 3
_LINE_WIDTH = 2000
_MAX_BOXES = 32
_ASSETS = (
    *kernel_page.ASSETS,
    "cells.css",
    "trace.css",
    "trace.js",
    "timeline.js",
    "data.js",
    "panels.js",
    "main.js",
)
_FORM_FIELDS = (
    *("kind", "label", "queue", "bytes", "why", "status", "error", "listing", "track"),
    *("operands", "changed", "variables"),
)


class Sibling(NamedTuple):
    """One of the contexts of a program, and the file that its page is in."""

    file: str
    recording: Recording


def _listing(site: Site) -> Json:
    first = max(site.lineno - _LINES_AROUND, 1)
    lines = linecache.getlines(site.filename)[first - 1 : site.lineno + _LINES_AROUND]
    text = textwrap.dedent("".join(lines)).removesuffix("\n")
    shown = [line[:_LINE_WIDTH] for line in text.split("\n")] if lines else []
    name = "none: the program had ended" if site == NOWHERE else str(site)
    if not site.lineno and site != NOWHERE:
        name += "; build the program with -g to see its lines"
    elif callers := site.callers():
        name += f", called from {', from '.join(map(str, callers))}"
    return {"site": str(site), "place": name, "first": first, "line": site.lineno, "lines": shown}


def _title(recording: Recording) -> str:
    machine = recording.profile or recording.backend
    made = "" if recording.site == NOWHERE else f", made at {recording.site}"
    return f"{machine}{made}"


class _Packer:
    """Numbers the memories after the buffers, and calls both *items*."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.films = Films(recording)
        self.sites = Table[Site]()
        self.forms = Table[tuple[Any, ...]]()
        self.kinds = Table[tuple[Any, ...]]()
        self._last: dict[str, int] = {}

    def _difference(self, series: str, value: int) -> int:
        before, self._last[series] = self._last.get(series, 0), value
        return value - before

    def _item(self, ref: Ref) -> int:
        return ref.number + ref.explicit * len(self._recording.buffers)

    def item(self, ref: Ref) -> list[Any]:
        record = self._recording.record(ref)
        name, _, turn = record.name.rpartition(" #")
        if not turn.isdecimal() or not name:
            name, turn = record.name, "0"
        kind = (name, _about(record), self.sites[record.site], self.films.film_of(ref))
        life = None if record.dropped is None else record.dropped - record.created
        return [self.kinds[kind], int(turn), self._difference("created", record.created), life]

    def step(self, index: int, step: Step, slot: Slot) -> list[Any]:
        """A form names items by their positions among those that end the step."""
        items = Table[int]()

        def operand(one: Operand) -> tuple[Any, ...]:
            boxes = one.region if len(one.region) <= _MAX_BOXES else (hull(one.region),)
            item = None if one.ref is None else items[self._item(one.ref)]
            return one.role, one.text, item, boxes, one.mode, one.place

        form = (
            *(step.kind, "create" if step.kind == "create" else step.label, step.queue),
            *(step.nbytes, step.why, "refused" if step.refused else step.status, step.error),
            *(self.sites[step.site], slot.track, tuple(map(operand, step.operands))),
            tuple(items[self._item(ref)] for ref in self.films.changed.get(index, ())),
            tuple((items[self._item(ref)], name) for ref, name in step.variables),
        )
        after = [index - earlier for earlier in step.after]
        start = self._difference("start", round(slot.start * 1000))  # in nanoseconds
        own = [self._difference("item", item) for item in items]
        return [self.forms[form], start, round(slot.duration * 1000), after, *own]


def _about(record: BufferRecord | MemoryRecord) -> str:
    if isinstance(record, BufferRecord):
        *shape, itemsize = record.grid
        each = f"{itemsize} byte{'s' * (itemsize != 1)}"
        return f"{' × '.join(map(str, shape))} elements of {each}" if shape else each  # noqa: RUF001
    lent = "used in place" if record.unified else "copied to the device"
    where = {
        "device": f"on device {record.device}",
        "shared": "that every device can reach",
        "host": "pinned on the host",
        "use_host": f"of a lent array, {lent}",
        "svm": "of shared virtual memory",
    }
    return f"{record.nbytes:,} bytes {where[record.kind]}"


def _data(recording: Recording, siblings: Sequence[Sibling]) -> Json:
    packer = _Packer(recording)
    refs = [Ref(False, n) for n in range(len(recording.buffers))]
    refs += [Ref(True, n) for n in range(len(recording.memories))]
    placed = zip(recording.steps, slots(recording), strict=True)
    return {
        "program": recording.program,
        "context": _title(recording),
        "backend": recording.backend,
        "devices": recording.devices,
        "siblings": [
            {
                "address": None if other is recording else quote(file, errors="surrogateescape"),
                "title": _title(other),
                "findings": len(other.findings),
            }
            for file, other in siblings
        ],
        "queues": [queue._asdict() for queue in recording.queues],
        "firstMemory": len(recording.buffers),
        "items": list(map(packer.item, refs)),
        "steps": [packer.step(index, *pair) for index, pair in enumerate(placed)],
        "findings": [
            {
                "kind": finding.kind,
                "text": str(finding),
                "listing": packer.sites[finding.site],
                "occurrences": [occurrence.steps for occurrence in occurrences],
            }
            for finding, occurrences in zip(recording.findings, recording.occurrences, strict=True)
        ],
        "kernels": {
            index: kernel_page.kernel_data(launch) for index, launch in recording.launches.items()
        },
        "noKernels": recording.no_launches,
        "formFields": _FORM_FIELDS,
        "forms": list(packer.forms),
        "kinds": list(packer.kinds),
        "films": [film._asdict() for film in packer.films.films],
        "pictures": list(packer.films.pictures),
        "listings": list(map(_listing, packer.sites)),
    }


def to_html(recording: Recording, siblings: Sequence[Sibling] = ()) -> str:
    number = [n for n, sibling in enumerate(siblings, 1) if sibling.recording is recording]
    which = f"context {number[0]} of {len(siblings)}, " if len(siblings) > 1 else ""
    title = f"{recording.program or 'simgpu trace'}: {which}{_title(recording)}"
    body = Template(asset("trace.html")).substitute(legend=legend_html(STATES))
    return document(title, body, _ASSETS, _data(recording, siblings if which else ()))


def to_notebook(recording: Recording) -> str:
    return framed(to_html(recording), "simgpu trace", 720)
