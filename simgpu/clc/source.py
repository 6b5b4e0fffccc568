"""Source text: its encodings, places in it, and errors that point at them."""

from __future__ import annotations

import codecs
import os
import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple, Protocol

from simgpu.errors import BuildError, Site, UnsupportedError

# UTF-32 comes first, because its little-endian mark starts like UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_EXCERPT_WIDTH = 160
_LONG_WORD = re.compile(r"(\w{80})\w{20,}")
_LONGEST_MESSAGE = 1000


def abridged(message: str) -> str:
    """Shorten a message that quotes the source, whose names and lines may be of any length."""
    message = _LONG_WORD.sub(r"\1...", message)
    return message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + "..."


def printable(text: str) -> str:
    """Return source text that is safe to quote on one line."""
    return "".join(c if c.isprintable() else " " for c in text)


def decode_source(data: bytes) -> str:
    """Decode a source file: UTF-8 or UTF-16, UTF-32 if it has a BOM, else Latin-1."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) % 2 == 0:
        # With no mark, UTF-16 shows in the zero that goes with each ASCII character.
        even, odd = data[::2].count(0), data[1::2].count(0)
        if max(even, odd) > len(data) // 4:
            encoding = "utf-16-be" if even > odd else "utf-16-le"
    try:
        return clean_source(data.decode(encoding or "utf-8"))
    except UnicodeDecodeError:
        if encoding:
            return clean_source(data.decode(encoding, "replace"))
        return clean_source(data.removeprefix(codecs.BOM_UTF8).decode("latin-1"))


def clean_source(text: str) -> str:
    """Drop a leading BOM, and end every line with a bare line feed."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class Provenance(Protocol):
    """Knows where the lines of a source were written, if it came as bare text."""

    @property
    def digest(self) -> str: ...

    def place(self, line: int) -> Site | None:
        """Return where a line was written, unless it was generated."""

    def surroundings(self, line: int) -> list[str]:
        """Return the lines of a message that show a line which was generated or filled in."""


class Source:
    """One file of a program."""

    def __init__(self, name: str, text: str, origin: Provenance | None = None) -> None:
        self.name = name
        self.origin = origin
        self.text = text
        self.renumbered = [(1, name, 1)]
        """The first line, and the one after each `#line`, with the name and number it goes by."""

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.text.split("\n"))]

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


class Position(NamedTuple):
    """A character of the source. What a macro produced is placed where the macro was used."""

    source: Source
    offset: int

    @property
    def file(self) -> str:
        return self._presumed()[0]

    @property
    def line(self) -> int:
        """Counted from 1, and as `#line` says."""
        return self._presumed()[1]

    @property
    def column(self) -> int:
        return self.offset - self.source.line_starts[self.physical_line - 1] + 1

    @property
    def text(self) -> str:
        """The whole line, without its line feed."""
        start, end = self.source.line_starts[self.physical_line - 1 : self.physical_line + 1]
        return self.source.text[start : end - 1]

    @property
    def physical_line(self) -> int:
        return bisect_right(self.source.line_starts, self.offset)

    @property
    def origin(self) -> Provenance | None:
        """A `#line` that names a file says better where the text is from."""
        return None if os.path.splitext(self.file)[1] else self.source.origin

    @property
    def place(self) -> Site | None:
        """Where a user can open the line."""
        if self.origin is not None:
            return self.origin.place(self.physical_line)
        return Site(os.path.abspath(self.file), self.line) if os.path.isfile(self.file) else None

    @property
    def label(self) -> str:
        """The place as a finding names it."""
        return str((self.origin and self.place) or f"{self.file}:{self.line}")

    def _presumed(self) -> tuple[str, int]:
        line = self.physical_line
        marks = self.source.renumbered
        start, name, number = marks[bisect_right(marks, line, key=itemgetter(0)) - 1]
        return name, number + line - start

    def describe(self, message: str) -> str:
        """Return `message` with the file, line and column, the source line and a caret."""
        skipped = max(0, self.column - _EXCERPT_WIDTH * 3 // 4)
        excerpt = self.text[skipped : skipped + _EXCERPT_WIDTH]
        excerpt = printable(excerpt).rstrip()
        caret = " " * (self.column - 1 - skipped) + "^"
        return f"{self.file}:{self.line}:{self.column}: {abridged(message)}\n  {excerpt}\n  {caret}"

    def _refusal(self, message: str) -> str:
        place = self.origin and self.place
        return self.describe(message) + (f"\n  written at {place}" if place else "")

    def error(self, message: str) -> BuildError:
        return BuildError(self._refusal(f"error: {message}"), self.line)

    def unsupported(self, message: str) -> UnsupportedError:
        return UnsupportedError(self._refusal(f"unsupported: {message}"))
