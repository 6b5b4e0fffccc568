"""Lines of a kernel's source, and the layout of text beside them."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from simgpu.errors import Site

WIDTH = 100
"""Prose is wrapped at this many columns. Source is cut at as many."""


class SourceLine(NamedTuple):
    """`file` and `line` are as the compiler counts them, like the `line` of a finding."""

    file: str
    line: int
    text: str
    place: Site | None = None
    """Where a user can open the line, which for a kernel in a string is in the Python file."""

    @property
    def key(self) -> tuple[str, int, str]:
        """What tells lines apart. After `#line`, two may have the same number."""
        return self.file, self.line, self.text

    @property
    def shown(self) -> tuple[str, int]:
        """The file's name and the number by which printed text refers to the line."""
        if self.place is None:
            return self.file, self.line
        return os.path.basename(self.place.filename), self.place.lineno


def dedented(texts: Iterable[str]) -> list[str]:
    """Return lines of source without their common indentation, and cut to a sane length."""
    return list(map(cut, textwrap.dedent("\n".join(texts)).split("\n")))


def cut(line: str) -> str:
    return line if len(line) <= WIDTH else line[: WIDTH - 3] + "..."


def wrapped(text: str, first: str) -> list[str]:
    """Return prose in lines, of which the first starts with `first` and the others as far in."""
    width = max(WIDTH, len(first) + 50)
    return textwrap.wrap(text, width, initial_indent=first, subsequent_indent=" " * len(first))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def item_name(work_item: Sequence[int]) -> str:
    return f"work-item {work_item[0] if len(work_item) == 1 else tuple(work_item)}"
