"""Which lines, branches and functions of kernels have run, and how that is written as LCOV."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Branch(NamedTuple):
    """One way in which a condition or a `switch` can go."""

    line: int
    column: int
    nth: int
    """A macro puts all its conditions in one column, and this tells them apart."""
    side: int
    name: str
    """Such as "true", "false", "case 3" or "default"."""


@dataclass
class FileCoverage:
    """Each count is of work-items. What could have run and did not has the count 0."""

    lines: dict[int, int] = field(default_factory=dict)
    branches: dict[Branch, int] = field(default_factory=dict)
    functions: dict[tuple[int, str], int] = field(default_factory=dict)
    """The key is the line and the name."""

    def add(self, other: FileCoverage) -> None:
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            for key, count in theirs.items():
                ours[key] = ours.get(key, 0) + count

    def missed(self) -> list[str]:
        """Return the ranges of lines that never ran, and the untaken sides on lines that did."""
        found: list[tuple[int, str]] = []
        for ran, group in itertools.groupby(sorted(self.lines), lambda line: self.lines[line] > 0):
            first, *others = group
            if not ran:
                found.append((first, f"{first}-{others[-1]}" if others else str(first)))
        untaken = sorted(
            b for b, count in self.branches.items() if not count and self.lines[b.line]
        )
        for line, sides in itertools.groupby(untaken, lambda branch: branch.line):
            names = dict.fromkeys(branch.name for branch in sides)
            found.append((line, f"{line} (never {' or '.join(names)})"))
        return [text for _, text in sorted(found)]


class Coverage(dict[str, FileCoverage]):
    """The key is the path of the file that holds the text."""

    def of(self, path: str) -> FileCoverage:
        return self.setdefault(path, FileCoverage())

    def add(self, other: Coverage) -> None:
        for path, file in other.items():
            self.of(path).add(file)

    def encoded(self) -> dict[str, Any]:
        """Return a form that JSON can hold."""
        return {
            path: [list(table.items()) for table in (file.lines, file.branches, file.functions)]
            for path, file in self.items()
        }

    @classmethod
    def decoded(cls, data: dict[str, Any]) -> Coverage:
        coverage = cls()
        for path, (lines, branches, functions) in data.items():
            coverage[path] = FileCoverage(
                dict(lines),
                {Branch(*branch): count for branch, count in branches},
                {(line, name): count for (line, name), count in functions},
            )
        return coverage

    def lcov(self) -> str:
        return "".join(f"{line}\n" for path in sorted(self) for line in _record(path, self[path]))

    def table(self, most_missed: int = 12) -> list[str]:
        """Return a row for each file, with what it missed."""
        rows = [("kernels in", "lines", "branches", "missed")]
        for path, file in sorted(self.items()):
            missed = file.missed()
            if len(missed) > most_missed:
                missed[most_missed:] = [f"and {len(missed) - most_missed} more"]
            shares = _share(file.lines.values()), _share(file.branches.values())
            rows.append((_near(path), *shares, ", ".join(missed)))
        name, lines, branches = (max(len(row[column]) for row in rows) for column in range(3))
        return [f"{a:{name}}  {b:>{lines}}  {c:>{branches}}  {d}".rstrip() for a, b, c, d in rows]


def _share(counts: Iterable[int]) -> str:
    counts = list(counts)
    return f"{sum(map(bool, counts))}/{len(counts)}"


def _near(path: str) -> str:
    """Return a path from the working directory, if it is inside that."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _record(path: str, file: FileCoverage) -> Iterator[str]:
    yield from ("TN:", f"SF:{path}")
    # LCOV knows a function by its name alone, and a Python file may hold several kernels `k`.
    names = [name for _, name in file.functions]
    functions = [
        (line, name if names.count(name) == 1 else f"{name}@{line}", count)
        for (line, name), count in sorted(file.functions.items())
    ]
    yield from (f"FN:{line},{name}" for line, name, _ in functions)
    yield from (f"FNDA:{count},{name}" for _, name, count in functions)
    yield from _sums("FN", file.functions.values())
    for line, on_line in itertools.groupby(sorted(file.branches), lambda branch: branch.line):
        conditions = itertools.groupby(on_line, lambda branch: (branch.column, branch.nth))
        for block, (_, sides) in enumerate(conditions):
            counts = [file.branches[side] for side in sides]
            for side, count in enumerate(counts):
                yield f"BRDA:{line},{block},{side},{count if any(counts) else '-'}"
    yield from _sums("BR", file.branches.values())
    yield from (f"DA:{line},{count}" for line, count in sorted(file.lines.items()))
    yield from _sums("L", file.lines.values())
    yield "end_of_record"


def _sums(prefix: str, counts: Iterable[int]) -> tuple[str, str]:
    counts = list(counts)
    return f"{prefix}F:{len(counts)}", f"{prefix}H:{sum(map(bool, counts))}"
