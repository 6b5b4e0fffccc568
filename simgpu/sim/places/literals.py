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
def literals_in(python: str) -> list[Literal]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(python)
    except (SyntaxError, ValueError, RecursionError):
        return []
    rows = python.split("\n")
    strings = list(_strings(tree))
    # A template for `str.format` doubles its braces.
    strings += [(_DOUBLED.sub(r"\1", value), node) for value, node in strings if "{{" in value]
    return [list(_placed(value, node, rows)) for value, node in strings]


@functools.lru_cache(maxsize=64)
def literals_in_c(text: str) -> list[Literal]:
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
    return [lines for lines in literals if lines]


def _is_like(written: str, built: str) -> bool:
    """Say whether a line of a template may have become the line that was built."""
    if written == built:
        return True
    fixed = _TOKEN.findall(_HOLE.sub(" ", written))
    matcher = difflib.SequenceMatcher(None, fixed, _TOKEN.findall(built), autojunk=False)
    kept = sum(block.size for block in matcher.get_matching_blocks())
    return len(fixed) > 2 and kept >= 0.75 * len(fixed) and kept >= 0.4 * len(matcher.b)  # type: ignore[attr-defined]


def _agreement(literal: Literal, at: int, source: Literal, index: int) -> int:
    """Count the characters of the equal lines around two places that are thought to be one."""
    total = 0
    for step in (-1, 1):
        written = [line.text for line in literal[at::step][1 : _REACH + 1]]
        built = [line.text for line in source[index::step][1 : _REACH + 1]]
        blocks = difflib.SequenceMatcher(None, written, built, autojunk=False).get_matching_blocks()
        total += sum(len(text) for a, _, size in blocks for text in written[a : a + size])
        # Lines that are alike and in step count for a little, since a template may have no others.
        total += sum(
            len(w) // 2 for w, b in zip(written, built, strict=False) if w != b and _is_like(w, b)
        )
    return total


def matches(literal: Literal, source: Literal, index: int) -> Iterator[Match]:
    """Yield the places in a literal that line `index` of the source may have come from."""
    built = source[index].text
    for at, (written, lineno) in enumerate(literal):
        # A library may wrap a short string in a statement of its own.
        exact = written == built or (written in built and len(written) >= 0.6 * len(built))
        if not exact and not _is_like(written, built):
            continue
        agreement = _agreement(literal, at, source, index)
        alone = len(literal) == 1 and (exact or bool(_HOLE.search(written)) or len(source) == 1)
        if agreement + len(written) * exact >= 2 * _TELLING or (alone and len(written) > 5):
            yield Match(agreement + len(written) * exact, exact, lineno)
