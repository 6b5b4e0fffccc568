"""A recording as one HTML page that needs no network."""

from __future__ import annotations

import html
import json
import linecache
import textwrap
from string import Template

from simgpu.errors import Site
from simgpu.region import RegionMap, hull, whole
from simgpu.report.grid import STATES, Grid, Picture
from simgpu.report.perfetto import Json, stored_form
from simgpu.report.records import HOST, BufferRecord, Change, Places, Recording, device_name
from simgpu.report.residency import asset, legend_html

_LINES_AROUND = 3
_LINE_WIDTH = 200
_CELLS = 16


class _Replay:
    """Follows one buffer through its changes. Only the cells that they touch are drawn anew."""

    def __init__(self, buffer: BufferRecord, memories: list[str]) -> None:
        self._grid = Grid(whole(buffer.grid), memories, _CELLS, _CELLS)
        self._validity = RegionMap(buffer.grid, 0)
        self._numbers: dict[Places, int] = {(): 0}

    def apply(self, changes: list[Change]) -> list[Picture]:
        for _, box, places in changes:
            number = self._numbers.setdefault(places, len(self._numbers))
            self._validity = self._validity.updated((box,), lambda _, new=number: new)  # type: ignore[misc]
        touched = self._grid.erase(hull(change.box for change in changes))
        known = list(self._numbers)
        self._grid.paint((box, known[n]) for box, n in self._validity.within((touched,)))
        return self._grid.pictures()


def _frames(recording: Recording, memories: list[str]) -> Json:
    """Return each distinct picture once, and for each buffer the steps that show new ones."""
    pictures: dict[Picture, int] = {}
    replays: dict[int, _Replay] = {}
    frames: list[list[tuple[int, list[int]]]] = [[] for _ in recording.buffers]
    for index, step in enumerate(recording.steps):
        for buffer in dict.fromkeys(change.buffer for change in step.changes):
            if buffer not in replays:
                replays[buffer] = _Replay(recording.buffers[buffer], memories)
            drawn = replays[buffer].apply([c for c in step.changes if c.buffer == buffer])
            frames[buffer].append((index, [pictures.setdefault(p, len(pictures)) for p in drawn]))
    return {"memories": memories, "pictures": list(pictures), "frames": frames}


def _listing(site: Site) -> Json:
    first = max(site.lineno - _LINES_AROUND, 1)
    lines = linecache.getlines(site.filename)[first - 1 : site.lineno + _LINES_AROUND]
    text = textwrap.dedent("".join(lines)).removesuffix("\n")
    shown = [line[:_LINE_WIDTH] for line in text.split("\n")] if lines else []
    return {"first": first, "line": site.lineno, "lines": shown}


def to_html(recording: Recording) -> str:
    data = stored_form(recording)
    sites: dict[Site, int] = {}
    for step, stored in zip(recording.steps, data["steps"], strict=True):
        stored["listing"] = sites.setdefault(step.site, len(sites))
        del stored["changes"], stored["source"]
    data["listings"] = [_listing(site) for site in sites]
    used = sorted({queue.device for queue in recording.queues}) or [0]
    data |= _frames(recording, [HOST, *map(device_name, used)])
    return Template(asset("page.html")).substitute(
        style=asset("cells.css") + asset("page.css"),
        legend=legend_html(STATES),
        # With no "<" in it, nothing of the user's can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script="".join(asset(name) for name in ("trace.js", "timeline.js", "panels.js", "main.js")),
    )


def to_notebook(recording: Recording) -> str:
    """Return the page in a frame, which keeps its keys and styles apart from the notebook's."""
    return (
        '<iframe title="simgpu trace" sandbox="allow-scripts"'
        ' style="width:100%;height:720px;border:0"'
        f' srcdoc="{html.escape(to_html(recording))}"></iframe>'
    )
