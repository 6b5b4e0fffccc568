"""Finds a line of kernel source among the strings of Python or C, or in a file of its own."""

from __future__ import annotations

import ast
import difflib
import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_TOKEN = re.compile(r"\w+|\S")
_PLAIN_RUN = re.compile(r"[^\\'\"{}\0\s]+")
_HOLE = re.compile(r"\0|%(\(\w+\))?[-+ #\d.]*[sdifgrx]\b|\$\{.*?\}|\$\w+|\{\{.*?\}\}|\{\w*\}")
_DOUBLED = re.compile(r"([{}])\1")
_C_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|[\s\\,]+|R"(?P<tag>\w*)\((?P<raw>.*?)\)(?P=tag)"|"(?P<text>(?:\\.|[^"\\])*)"
    |(?P<other>'(?:\\.|[^'\\])'|.)""",
    re.DOTALL | re.VERBOSE,
)
_C_CHARACTER = re.compile(r"\\.|.", re.DOTALL)
_C_ESCAPES = {"\\n": "\n", "\\t": " ", "\\r": " ", "\\\n": ""}
_REACH = 12
"""This many lines on each side have a say in where a line is."""
_TELLING = 12
"""A line with fewer characters, such as `}` or `return;`, could be from any kernel."""


class Line(NamedTuple):
    text: str
    """It has no spaces, and a zero for each field of an f-string."""
    lineno: int


Literal = Sequence[Line]
"""The lines of one string that are not blank."""


class Match(NamedTuple):
    """The better of two matches is the greater."""

    agreement: int
    """How many characters around the line are alike in the literal and the source."""
    exact: bool
    lineno: int


def squeezed(text: str) -> str:
    return "".join(text.split())


def lines_of(text: str) -> list[Line]:
    lines = (Line(squeezed(line), number) for number, line in enumerate(text.split("\n"), 1))
    return [line for line in lines if line.text]


def _strings(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.JoinedStr):
            parts = (p.value if isinstance(p, ast.Constant) else "\0" for p in node.values)
            yield "".join(map(str, parts)), node
        elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            value = node.value
            yield value if isinstance(value, str) else value.decode("latin-1"), node
        else:
            pending += ast.iter_child_nodes(node)


def _placed(value: str, node: ast.expr, rows: list[str]) -> Iterator[Line]:
    """Give each line of a string's value its line in the file.

    They part where the string has a `\\n`, a backslash at the end of a line, or several pieces.
    """
    texts, first, last = value.split("\n"), node.lineno, node.end_lineno or node.lineno
    if len(texts) == last - first + 1 and "\\n" not in "".join(rows[first - 1 : last]):
        yield from (Line(text, first + number - 1) for text, number in lines_of(value))
        return
    row, column = first, 0
    for text in filter(str.strip, texts):
        seen = []
        for run in _PLAIN_RUN.findall(text):
            later = ((n, rows[n - 1].find(run, column * (n == row))) for n in range(row, last + 1))
            row, column = next(((n, at + len(run)) for n, at in later if at >= 0), (row, column))
            seen.append(row)
        yield Line(squeezed(text), min(seen, default=row))


@functools.lru_cache(maxsize=64)
def in_python(python: str) -> Strings:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(python)
    except (SyntaxError, ValueError, RecursionError):
        return Strings([])
    rows = python.split("\n")
    strings = list(_strings(tree))
    # A template for `str.format` doubles its braces.
    strings += [(_DOUBLED.sub(r"\1", value), node) for value, node in strings if "{{" in value]
    return Strings([list(_placed(value, node, rows)) for value, node in strings])


@functools.lru_cache(maxsize=64)
def in_c(text: str) -> Strings:
    """Return the strings of C or C++, each joined with those that follow it in a row or a list."""
    literals: list[list[Line]] = [[]]
    lineno, is_open = 1, False
    for token in _C_TOKEN.finditer(text):
        if token["other"] and literals[-1]:
            literals.append([])
        lines, row = literals[-1], lineno
        for written in token["raw"] or _C_CHARACTER.findall(token["text"] or ""):
            character = _C_ESCAPES.get(written, written[-1])
            if character.strip() and is_open and lines:
                lines[-1] = lines[-1]._replace(text=lines[-1].text + character)
            elif character.strip():
                lines.append(Line(character, row))
            is_open = character != "\n" and (is_open or bool(character.strip()))
            row += written.endswith("\n")
        lineno += token[0].count("\n")
    return Strings(literals)


@functools.lru_cache(maxsize=64)
def in_kernel_file(text: str) -> Strings:
    return Strings([lines_of(text)])


@functools.lru_cache(maxsize=1 << 14)
def _fixed_tokens(written: str) -> list[str]:
    return _TOKEN.findall(_HOLE.sub(" ", written))


@functools.lru_cache(maxsize=1 << 14)
def _is_like(written: str, built: str) -> bool:
    """Say whether a line of a template may have become the line that was built."""
    if written == built:
        return True
    fixed, tokens = _fixed_tokens(written), _TOKEN.findall(built)
    if sum(token in tokens for token in fixed) < 0.75 * len(fixed):
        return False
    matcher = difflib.SequenceMatcher(None, fixed, tokens, autojunk=False)
    kept = sum(block.size for block in matcher.get_matching_blocks())
    return len(fixed) > 2 and kept >= 0.75 * len(fixed) and kept >= 0.4 * len(tokens)


def _around(lines: Literal, at: int) -> tuple[list[str], list[str]]:
    """Return the lines before a place and those after it, the nearest first."""
    before, after = lines[max(at - _REACH, 0) : at][::-1], lines[at + 1 : at + 1 + _REACH]
    return [line.text for line in before], [line.text for line in after]


def _agreement(literal: Literal, at: int, source: Literal, index: int) -> int:
    """Count the characters of the equal lines around two places that are thought to be one."""
    total = 0
    for written, built in zip(_around(literal, at), _around(source, index), strict=True):
        if written[: len(built)] == built:
            total += sum(map(len, built))
            continue
        blocks = difflib.SequenceMatcher(None, written, built, autojunk=False).get_matching_blocks()
        total += sum(len(text) for a, _, size in blocks for text in written[a : a + size])
        # Lines that are alike and in step count for a little, since a template may have no others.
        total += sum(
            len(w) // 2 for w, b in zip(written, built, strict=False) if w != b and _is_like(w, b)
        )
    return total


def most_agreement(source: Literal, index: int) -> int:
    """Return the agreement of a place that has a line and all around it as they were built."""
    return _agreement(source, index, source, index) + len(source[index].text)


def _is_part(written: str, built: str) -> bool:
    """A library may wrap a short string in a statement of its own."""
    return written in built and len(written) >= 0.6 * len(built)


class Strings:
    """The strings of one file. Coverage looks up every line of a program, so they are indexed."""

    def __init__(self, literals: Sequence[Literal]) -> None:
        self._places: dict[str, list[tuple[Literal, int]]] = {}
        for literal in literals:
            for at, line in enumerate(literal):
                self._places.setdefault(line.text, []).append((literal, at))
        self._similar: dict[str, list[str]] = {}

    def verbatim(self, source: Literal, index: int) -> Iterator[Match]:
        """Yield those of the `matches` that have all the lines around as they were built."""
        before, after = _around(source, index)
        for literal, at in self._places.get(source[index].text, ()):
            earlier, later = _around(literal, at)
            if earlier[: len(before)] == before and later[: len(after)] == after:
                yield from _match(literal, at, source, index)

    def matches(self, source: Literal, index: int) -> Iterator[Match]:
        """Yield the places that line `index` of the source may have come from."""
        for written in self._similar_to(source[index].text):
            for literal, at in self._places[written]:
                yield from _match(literal, at, source, index)

    @functools.cached_property
    def _tokens(self) -> list[tuple[str, frozenset[str], int]]:
        """Each line with its fixed tokens, and how many of those a line that is alike may lack."""
        fixed = map(_fixed_tokens, self._places)
        return [(x, frozenset(f), len(f) // 4) for x, f in zip(self._places, fixed, strict=True)]

    def _similar_to(self, built: str) -> list[str]:
        if built not in self._similar:
            tokens = frozenset(_TOKEN.findall(built))
            self._similar[built] = [
                written
                for written, fixed, spare in self._tokens
                if _is_part(written, built)
                or (len(fixed - tokens) <= spare and _is_like(written, built))
            ]
        return self._similar[built]


def _match(literal: Literal, at: int, source: Literal, index: int) -> Iterator[Match]:
    """Yield a line that is like the one that was built, if there is enough to go by."""
    written, lineno = literal[at]
    exact = _is_part(written, source[index].text)
    agreement = _agreement(literal, at, source, index) + len(written) * exact
    alone = len(literal) == 1 and (exact or bool(_HOLE.search(written)) or len(source) == 1)
    if agreement >= 2 * _TELLING or (alone and len(written) > 5):
        yield Match(agreement, exact, lineno)
