"""The lines of the source that an inspection's results refer to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from simgpu.clc import ir
from simgpu.clc.source import Position, printable
from simgpu.errors import Site
from simgpu.insight.lines import SourceLine

# A line with fewer characters, such as `}`, is taken to follow the line before it.
_TELLING = 8


def source_line(pos: Position) -> SourceLine:
    return _line(pos, pos.place)


def _line(pos: Position, place: Site | None) -> SourceLine:
    text = pos.text.expandtabs(4).rstrip()
    return SourceLine(pos.file, pos.line, text if text.isprintable() else printable(text), place)


def listing(functions: Iterable[ir.Function], wanted: Sequence[Position]) -> tuple[SourceLine, ...]:
    """Return the lines of some functions. Of one that is pieced together, only those `wanted`."""
    lines: dict[object, SourceLine] = {}
    for function in sorted(set(functions), key=lambda each: (each.pos.file, each.pos.offset)):
        source = function.pos.source
        end = function.end if function.end and function.end.source is source else function.pos
        starts = source.line_starts[function.pos.physical_line - 1 : end.physical_line]
        own = (x for x in wanted if x.source is source and starts[0] <= x.offset <= end.offset)
        found = _in_one_piece([Position(source, start) for start in starts])
        found = found or list(map(source_line, sorted(own, key=lambda pos: pos.offset)))
        lines |= {line.key: line for line in found}
    # A function may include a file in its body.
    return tuple(
        (lines | {x.key: x for x in map(source_line, wanted) if x.key not in lines}).values()
    )


def _in_one_piece(positions: Sequence[Position]) -> list[SourceLine] | None:
    """Return some lines, if they were written one after another in one file."""
    lines = [last := source_line(positions[0])]
    for pos in positions[1:]:
        if len(pos.text.strip()) < _TELLING:
            place = lines[-1].place
            lines.append(_line(pos, place and Site(place.filename, place.lineno + 1)))
            continue
        lines.append(line := source_line(pos))
        if line.shown[0] != last.shown[0] or line.shown[1] < last.shown[1]:
            return None
        last = line
    return lines
