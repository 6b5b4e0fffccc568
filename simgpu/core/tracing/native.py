"""Finds what a C, C++ or Rust program calls a new object, from the text around the call.

It only knows the usual ways to write a statement. Where it is unsure it gives no name, since a
wrong one would mislead.
"""

from __future__ import annotations

import linecache
import re

from simgpu.errors import Site

_LINES_BEFORE, _LINES_AFTER = 12, 60
_MOST_CHARACTERS = 400
_LEFT_OUT = re.compile(
    r"//.*|/\*(?s:.*?)\*/"  # comments
    r"""|"(?:\\.|[^"\\\n])*"|'\\?.'"""  # literals
    r"|^[ \t]*#.*|\bfor ?\((?:[^()]|\([^()]*\))*\)",  # directives, and the heads of loops
    re.MULTILINE,
)
_PLACE = r"(?P<name>\b\w+(?:(?:\.|->)\w+|\[[^\]]*\])*)"
_NAMING = tuple(
    map(
        re.compile,
        (
            r"^let (?:mut )?(?P<name>\w+)\b",
            rf"^[^=(]*?{_PLACE} ?=(?!=)[^=]*$",
            rf"^{_PLACE}(?:\.|->)(?:push_back|emplace_back|push) ?\(",
            r"^(?:const )?(?!else\b)[\w:]+(?:<.*>)? (?P<name>\w+) ?\(",
        ),
    )
)
_STATUS = re.compile(r"(err|error|status|ret|result|rc)(_?code|_?num)?", re.I)


def assigned_name(site: Site) -> str | None:
    """Return the variable that gets the value of the call at a site, through any helpers."""
    for place in (site.resolved(), *site.callers()):
        if place.filename.endswith(".py") or (found := _statement_at(place)) is None:
            return None
        statement, rest = found
        if re.match(r"return\b", statement):
            continue
        match = next(filter(None, (pattern.search(statement) for pattern in _NAMING)), None)
        if match is None or _STATUS.fullmatch(name := match["name"]):
            return None
        if not re.search(rf"\breturn {re.escape(name)} ?;", rest):
            return re.sub(r"(\[[^\]]*[^\d\]][^\]]*\])+$", "", name)  # `blocks[i]` is many
    return None


def _statement_at(site: Site) -> tuple[str, str] | None:
    """Return the one statement on a line that makes a call, and the rest of its function."""
    first = max(site.lineno - _LINES_BEFORE, 1)
    lines = linecache.getlines(site.filename)[first - 1 : site.lineno + _LINES_AFTER]
    text = "".join(line[:_MOST_CHARACTERS].rstrip() + "\n" for line in lines)
    text = _LEFT_OUT.sub(lambda match: "\n" * match[0].count("\n"), text)
    found = []
    for match in re.finditer(r"[^;{}\s][^;{}]*;", text):
        start, end = (first + text.count("\n", 0, at) for at in match.span())
        if start <= site.lineno <= end and "(" in match[0]:
            rest = text[match.end() :].partition("\n}")[0]
            found.append((" ".join(match[0].split()), " ".join(rest.split())))
    return found[0] if len(found) == 1 else None
