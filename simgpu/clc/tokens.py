"""Source text to lines of preprocessing tokens."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator

from simgpu.clc import limits
from simgpu.clc.source import Position, Source

# A token's kind is the number of its group in `_TOKEN`.
NAME, NUMBER, _NEWLINE, _COMMENT, _OPEN_COMMENT, PUNCTUATOR, STRING, CHARACTER, STRAY = range(1, 10)
END = 10
PAINTED = 11
"""A macro's name met inside its own expansion, which is never expanded again."""

_TOKEN = re.compile(
    r"""(?:[^\S\n]|\0)*+(?:
      ((?:[^\W\d]|\$)[\w$]*+)
    | (\.?[0-9](?:[eEpP][+-]|[\w.])*+)
    | (\n|\Z)
    | (//[^\n]*+|/\*.*?\*/)
    | (/\*)
    | ([][(){},;?~]|\.\.\.|<<=?|>>=?|\+\+|--|->|&&|\|\||\#\#?|%:%:|<:|:>|<%|%>|%:
       |[-+*/%&|^<>=!]=?|[.:])
    | ("(?:[^"\\\n]|\\[^\n])*+")
    | ('(?:[^'\\\n]|\\[^\n])*+')
    | (["'][^\n]*+|.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_DIGRAPHS = {"<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#", "%:%:": "##"}
_TRIGRAPHS = dict(zip("=/'()!<>-", "#\\^[]|{}~", strict=True))
_SPLICE_OR_TRIGRAPH = re.compile(r"(?:\\|\?\?/)[ \t]*\n|\?\?([=/'()!<>-])")


class Token:
    __slots__ = ("kind", "pos", "spaced", "text")

    def __init__(self, kind: int, text: str, pos: Position, spaced: bool = True) -> None:
        self.kind = kind
        self.text = text
        self.pos = pos
        self.spaced = spaced

    @property
    def end(self) -> Position:
        """Just after the token, or the use of the macro that made it."""
        source, offset = self.pos
        if source.text.startswith(self.text, offset):
            return Position(source, offset + len(self.text))
        return self.pos

    def __str__(self) -> str:
        return "the end of the input" if self.kind == END else f"'{self.text[:60]}'"


def lex_lines(source: Source) -> Iterator[list[Token]]:
    """Yield the tokens of each logical line that has any."""
    text, cuts, shifts = _splice(source.text)
    line: list[Token] = []
    previous_end = -1
    for count, match in enumerate(_TOKEN.finditer(text)):
        kind = match.lastindex or STRAY
        if kind == _NEWLINE:
            if line:
                yield line
                line = []
            continue
        if kind == _COMMENT:
            continue
        start, end = match.span(kind)
        offset = start + shifts[bisect_right(cuts, start)] if cuts else start
        pos = tuple.__new__(Position, (source, offset))
        spelling = text[start:end]
        if kind == PUNCTUATOR:
            spelling = _DIGRAPHS.get(spelling, spelling)
        elif kind == _OPEN_COMMENT:
            raise pos.error("this comment never ends")
        if count > limits.SOURCE_TOKENS:
            raise too_many_tokens(pos)
        line.append(Token(kind, spelling, pos, start != previous_end))
        previous_end = end


def too_many_tokens(pos: Position) -> Exception:
    return pos.unsupported(f"the source passes the limit of {limits.SOURCE_TOKENS:,} tokens")


def kind_of(spelling: str) -> int | None:
    """Return the kind of the one token that `spelling` is, or None if it is not one token."""
    match = _TOKEN.match(spelling)
    if match is None or match.end() < len(spelling):
        return None
    valid = match.lastindex in (NAME, NUMBER, PUNCTUATOR, STRING, CHARACTER)
    return match.lastindex if valid else None


def spell(tokens: list[Token]) -> str:
    """Return the tokens as text, with one space wherever the source had any."""
    return "".join(" " * token.spaced + token.text for token in tokens).lstrip()


def _splice(text: str) -> tuple[str, list[int], list[int]]:
    """Join continued lines and replace trigraphs.

    Also returns the offsets in the new text where it was cut, and how much is gone after each.
    """
    cuts: list[int] = []
    shifts = [0]

    def replace(match: re.Match[str]) -> str:
        replacement = _TRIGRAPHS.get(match[1], "")
        cuts.append(match.start() - shifts[-1] + len(replacement))
        shifts.append(shifts[-1] + len(match[0]) - len(replacement))
        return replacement

    return _SPLICE_OR_TRIGRAPH.sub(replace, text), cuts, shifts
