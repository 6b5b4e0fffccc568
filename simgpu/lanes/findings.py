"""The findings of one launch. Each check words its own, and this module only collects them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simgpu.clc.source import abridged
from simgpu.errors import Finding
from simgpu.lanes.sites import CheckSite, Location, quote_calls
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes, WorkItem


class Stopped(Exception):
    """The launch will not run to its end. The message says why, and a finding says more."""


class Culprit(NamedTuple):
    """The first of the lanes that made a mistake."""

    position: int
    item: WorkItem


class Findings:
    """Keeps one finding for each kind and line, and counts the repeats."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._found: dict[tuple[str, str, int], Finding] = {}
        self._counts: dict[tuple[str, str, int], int] = {}
        self.deferred: dict[int, Finding] = {}
        """These count only if the host reads what a store left. The key is its site's number."""
        self.callers: list[Location] = []
        """The calls that stayed calls and are under way, the outermost first."""

    @property
    def count(self) -> int:
        return len(self._found)

    def all(self) -> list[Finding]:
        """Return the findings in the order of their discovery."""
        found = self._found.items()
        return [dataclasses.replace(finding, count=self._counts[key]) for key, finding in found]

    def repeats(self, kind: str, site: CheckSite, times: int = 1) -> bool:
        """Count a mistake, and say whether its finding is known. If not, the caller adds it."""
        key = (kind, site.at.pos.file, site.line)
        self._counts[key] = self._counts.get(key, 0) + times
        return key in self._found

    def first(self, kind: str, site: CheckSite, lanes: Lanes, among: Value) -> Culprit | None:
        """Count the lanes where `among` holds, and return the first if the caller is to add it."""
        among = np.broadcast_to(True if among is None else among, lanes.count)
        times = int(np.count_nonzero(among))
        if not times or self.repeats(kind, site, times):
            return None
        position = int(among.argmax())
        return Culprit(position, lanes.work_item(position))

    def add(
        self,
        kind: str,
        site: CheckSite,
        item: WorkItem | None,
        summary: str,
        fix: str,
        details: Sequence[str] = (),
        *,
        cause: str = "",
        variable: str | None = None,
    ) -> None:
        """Add the finding for a mistake that `first` or `repeats` has counted."""
        finding = self.worded(kind, site, item, summary, fix, details)
        finding = dataclasses.replace(finding, cause=cause, variable=variable)
        self._found[kind, site.at.pos.file, site.line] = finding

    def worded(
        self,
        kind: str,
        site: CheckSite,
        item: WorkItem | None,
        summary: str,
        fix: str,
        details: Sequence[str] = (),
    ) -> Finding:
        """Return a finding on the line of `site`, which is quoted unless there are `details`."""
        pos = site.at.pos
        around = pos.origin.surroundings(pos.physical_line) if pos.origin else ()
        # A race is found some time after its accesses, when other calls may be under way.
        callers = () if kind == "data-race" else reversed(self.callers)
        calls = quote_calls([call for at in callers for call in (at.pos, *at.calls)])
        return Finding(
            kind,
            abridged(f"in kernel `{self._kernel}`, {summary}"),
            (*(details or site.quote()), *calls, *around),
            abridged(fix),
            kernel=self._kernel,
            line=site.line,
            source_text=pos.text,
            place=pos.place,
            program=pos.origin.digest if pos.origin else pos.source.name,
            work_item=None if item is None else item.id,
        )
