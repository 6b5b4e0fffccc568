"""What a checked run wants to see of all its launches, and what it has gathered so far."""

from __future__ import annotations

import fnmatch
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simgpu.errors import ArgumentError, shown
from simgpu.insight.counters import Counters
from simgpu.insight.coverage import Coverage

MOST_WATCHED = 5
"""A work-item is watched in this many launches, since a program may make thousands."""


class Watch(NamedTuple):
    """A work-item of the kernels whose names match a shell pattern."""

    kernel: str
    work_item: tuple[int, ...]

    @classmethod
    def parse(cls, text: str, flag: str) -> Watch:
        match = re.fullmatch(r"([^:\s]+):\s*(\d{1,19}(?:\s*,\s*\d{1,19}){0,2})\s*", text, re.ASCII)
        if match is None:
            raise ArgumentError(
                f"{flag} takes a kernel and a global id, as in {flag} blur:12,40, not {shown(text)}"
            )
        return cls(match[1], tuple(map(int, match[2].split(","))))

    def names(self, kernel: str) -> bool:
        return fnmatch.fnmatchcase(kernel, self.kernel)

    def __str__(self) -> str:
        return f"{self.kernel}:{','.join(map(str, self.work_item))}"


class Wishes(NamedTuple):
    counters: bool = False
    coverage: bool = False
    watch: Watch | None = None

    def with_those_of(self, other: Wishes) -> Wishes:
        return Wishes(
            self.counters or other.counters,
            self.coverage or other.coverage,
            self.watch or other.watch,
        )

    @classmethod
    def decoded(cls, data: list[Any]) -> Wishes:
        counters, coverage, watch = data
        return cls(counters, coverage, watch and Watch(watch[0], tuple(watch[1])))


@dataclass
class Insights:
    """It can be added up, and sent between processes."""

    counters: dict[object, Counters] = field(default_factory=dict)
    """The launches of one build of a kernel share an entry."""
    coverage: Coverage = field(default_factory=Coverage)
    unplaced: set[str] = field(default_factory=set)
    """These kernels have no coverage, since their text was found in no file."""
    watched: list[str] = field(default_factory=list)
    """The printed steps of the watched work-item, for each launch."""

    def __bool__(self) -> bool:
        return bool(self.counters or self.coverage or self.unplaced or self.watched)

    def count(self, counters: Counters) -> None:
        key = (counters.kernel, counters.program, counters.options, counters.model)
        self.counters[key] = self.counters[key].plus(counters) if key in self.counters else counters

    def add(self, other: Insights) -> None:
        for counters in other.counters.values():
            self.count(counters)
        self.coverage.add(other.coverage)
        self.unplaced |= other.unplaced
        self.watched += other.watched[: MOST_WATCHED - len(self.watched)]

    def encoded(self) -> dict[str, Any]:
        """Return plain values, without those that are empty."""
        values = {
            "counters": [counters.encoded() for counters in self.counters.values()],
            "coverage": self.coverage.encoded(),
            "unplaced": sorted(self.unplaced),
            "watched": self.watched,
        }
        return {name: value for name, value in values.items() if value}

    @classmethod
    def decoded(cls, data: dict[str, Any]) -> Insights:
        coverage = Coverage.decoded(data.get("coverage", {}))
        insights = cls({}, coverage, {*data.get("unplaced", ())}, data.get("watched", []))
        for counters in data.get("counters", ()):
            insights.count(Counters.decoded(counters))
        return insights
