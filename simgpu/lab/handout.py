"""Turns a teacher's script, which has the solution, into the student's.

A gap runs from a `GAP: task` comment to an `END GAP` comment, in Python or in a kernel. Within it,
the comments that start with a bar are what the student gets in place of the other lines.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from simgpu.errors import ArgumentError

_GAP = re.compile(
    r"^(?P<indent>[ \t]*)(?P<comment>#|//) GAP: (?P<task>.*)\n"
    r"(?P<body>(?:(?![ \t]*(?:#|//) GAP: ).*\n)*?)"
    r"[ \t]*(?P=comment) END GAP[ \t]*$",
    re.MULTILINE,
)
_MARK = re.compile(r"^[ \t]*(#|//) (GAP:|END GAP)", re.MULTILINE)
_STARTER = re.compile(r"^([ \t]*)(?:#|//) ?\| ?(.*\n)", re.MULTILINE)


def handout(script: str, *, solved: bool = False) -> str:
    """Return the script with the starting lines in each gap, or with `solved` the solution."""
    gaps = list(_GAP.finditer(script))
    for mark in _MARK.finditer(script):
        if not any(gap.start() <= mark.start() < gap.end() for gap in gaps):
            line = script.count("\n", 0, mark.start()) + 1
            raise ArgumentError(f"line {line} has `{mark[2]}`, but the gap's other end is missing")
    if not gaps:
        raise ArgumentError("a lab needs a gap, from a `# GAP: task` line to a `# END GAP` line")
    if solved:
        return filled(script, [_STARTER.sub("", gap["body"]) for gap in gaps])
    return filled(script, ["".join(map("".join, _STARTER.findall(gap["body"]))) for gap in gaps])


def filled(script: str, answers: Sequence[str]) -> str:
    """Return the script with these lines in its gaps."""
    bodies = iter(answers)

    def fill(gap: re.Match[str]) -> str:
        comment = gap["indent"] + gap["comment"]
        return f"{comment} YOUR CODE: {gap['task']}\n{next(bodies)}{comment} END OF YOUR CODE"

    return _GAP.sub(fill, script)
