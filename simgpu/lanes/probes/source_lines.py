"""Turning a position of the front end into a line that a report can keep."""

from __future__ import annotations

from simgpu.clc.source import Position, printable
from simgpu.insight.lines import SourceLine


def source_line(pos: Position) -> SourceLine:
    text = pos.text.expandtabs(4).rstrip()
    return SourceLine(
        pos.file, pos.line, text if text.isprintable() else printable(text), pos.place
    )
