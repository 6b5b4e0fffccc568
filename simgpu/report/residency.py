"""Says where one view is current, in words and as a map, as text or as HTML."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass

from simgpu.region import Box, Shape, hull, volume
from simgpu.report.document import asset
from simgpu.report.grid import OUTSIDE, STATES, Grid, Picture, State
from simgpu.report.records import FILL, HOST, LOST, Places

_MAX_BOXES_NAMED = 3
_TEXT_WIDTH = 100
_SYMBOLS = str.maketrans({state.code: state.symbol for state in (*STATES, OUTSIDE)})


@dataclass(frozen=True)
class Residency:
    """A view, cut into pieces by where they are current. Boxes are in the storage's `grid`."""

    title: str
    grid: Shape
    pieces: list[tuple[Box, Places]]
    exact: bool
    """If not, the pieces cover the gaps of the view too."""
    memories: tuple[str, ...]
    """The host, then each device."""
    closed: bool


def box_text(box: Box, grid: Shape) -> str:
    axes = [
        ":" if hi - lo == extent else str(lo) if hi - lo == 1 else f"{lo}:{hi}"
        for (lo, hi), extent in zip(box[:-1], grid, strict=False)
    ]
    lo, hi = box[-1]
    part = "" if hi - lo == grid[-1] else f" (bytes {lo}-{hi - 1} of each)"
    return f"[{'...' if set(axes) <= {':'} else ', '.join(axes)}]{part}"


def _places_text(places: Places) -> str:
    if LOST in places:
        return "lost with its device"
    memories = ["the host" if place == HOST else place for place in places if place != FILL]
    if not memories:
        return "the value of zeros() or full(), filled at first use" if places else "never written"
    only = "only " if len(places) == 1 else ""
    return f"current {only}on {' and '.join(memories)}"


def _regions(view: Residency) -> list[tuple[str, str]]:
    """Return what holds, and where it does."""
    groups: dict[Places, list[Box]] = {}
    for box, places in view.pieces:
        groups.setdefault(places, []).append(box)
    rows = []
    for places, boxes in groups.items():
        named = " ".join(box_text(box, view.grid) for box in boxes[:_MAX_BOXES_NAMED])
        rest = len(boxes) - _MAX_BOXES_NAMED
        amount = f"{_places_text(places)}, {sum(map(volume, boxes)):,} bytes"
        rows.append((amount, f"{named} and {rest:,} more" if rest > 0 else named))
    return rows


def _to_move(view: Residency, memory: str) -> int:
    return sum(
        volume(box) for box, places in view.pieces if places and not {memory, FILL} & {*places}
    )


def _consequences(view: Residency) -> list[str]:
    if view.closed:
        return ["The context is closed, so the data can no longer be read."]
    if not view.pieces:
        return ["It has no elements, so nothing would move."]
    if any(LOST in places for _, places in view.pieces):
        return ["A read would fail until what is lost is written anew."]
    lines = []
    for memory in view.memories:
        nbytes = _to_move(view, memory)
        where = "the host" if memory == HOST else memory
        lines.append(
            f"A read on {where} would move {f'{nbytes:,} bytes' if nbytes else 'nothing'}."
        )
    if not view.exact:
        lines.append("The view has gaps, which move with it and are counted here.")
    return lines


def _pictures(view: Residency, rows: int, columns: int) -> dict[str, Picture]:
    if not view.pieces:
        return {}
    grid = Grid(hull(box for box, _ in view.pieces), view.memories, rows, columns)
    grid.paint(view.pieces)
    return dict(zip(view.memories, grid.pictures(), strict=True))


def _legend(pictures: dict[str, Picture]) -> list[State]:
    codes = {code for picture in pictures.values() for code in picture.codes}
    return [state for state in STATES if state.code in codes]


def _chunks(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]


def _text_map(pictures: dict[str, Picture]) -> list[str]:
    """Put the memories side by side, as many as fit."""
    blocks = []
    for memory, picture in pictures.items():
        rows = _chunks(picture.codes.translate(_SYMBOLS), picture.columns)
        blocks.append([memory, *(" ".join(rows[n :: picture.rows]) for n in range(picture.rows))])
    width = max(len(line) for block in blocks for line in block) + 3
    abreast = max(_TEXT_WIDTH // width, 1)
    return [
        ("  " + "".join(part.ljust(width) for part in parts)).rstrip()
        for first in range(0, len(blocks), abreast)
        for parts in zip(*blocks[first : first + abreast], strict=True)
    ]


def as_text(view: Residency) -> str:
    lines = [view.title, *(f"  {what}: {where}" for what, where in _regions(view))]
    if pictures := _pictures(view, 8, 16):
        legend = "   ".join(f"{state.symbol} {state.name}" for state in _legend(pictures))
        lines += ["", *_text_map(pictures), f"  {legend}", ""]
    return "\n".join(lines + _consequences(view))


def _figure(memory: str, picture: Picture) -> str:
    planes = "".join(
        f'<span class="plane" style="--columns:{picture.columns}">'
        + "".join(f'<i class="{code}"></i>' for code in plane)
        + "</span>"
        for plane in _chunks(picture.codes, picture.rows * picture.columns)
    )
    return f"<figure><figcaption>{memory}</figcaption>{planes}</figure>"


def legend_html(states: Sequence[State]) -> str:
    keys = "".join(f'<span><i class="{state.code}"></i>{state.name}</span>' for state in states)
    return f'<div class="legend">{keys}</div>'


def as_html(view: Residency) -> str:
    pictures = _pictures(view, 16, 16)
    regions = "".join(
        f"<li>{html.escape(what)}: <code>{html.escape(where)}</code></li>"
        for what, where in _regions(view)
    )
    figures = "".join(_figure(memory, picture) for memory, picture in pictures.items())
    return (
        f'<div class="simgpu-cells"><style>{asset("cells.css")}</style>'
        f"<strong>{html.escape(view.title)}</strong><ul>{regions}</ul>"
        f'<div class="memories">{figures}</div>{legend_html(_legend(pictures))}'
        f"<p>{html.escape(' '.join(_consequences(view)))}</p></div>"
    )
