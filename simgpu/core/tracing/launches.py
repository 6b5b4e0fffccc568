"""Chooses the launches of a trace that get a kernel's page.

A page takes replays to make and kilobytes to hold, and a program may launch one kernel a million
times. So the first launch with each finding has one, and then the first few from each line.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable

from simgpu.backend.operands import Handle
from simgpu.core.stream.commands import Command
from simgpu.errors import Finding, Site, repeat_key

MOST_PAGES = 24
_MOST_FROM_A_LINE = 4
# A launch's finding comes some time after it was enqueued, so the latest are kept just in case.
_MOST_RECENT = 1024


class Launches:
    """`heard` may be called under any lock. The other methods need the context's."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, Site], list[int]] = {}
        self._guilty: dict[Hashable, int] = {}
        """Both of these hold the serial numbers of commands."""
        self._recent: collections.deque[int] = collections.deque()
        self._handles: dict[int, Handle] = {}

    def add(self, command: Command, kernel: str, site: Site) -> None:
        if len(self._first) < MOST_PAGES:
            serials = self._first.setdefault((kernel, site), [])
            serials += [command.serial] * (len(serials) < _MOST_FROM_A_LINE)
        self._handles[command.serial] = command.handle
        self._recent.append(command.serial)
        if len(self._recent) > _MOST_RECENT:
            oldest = self._recent.popleft()
            if oldest not in self._wanted():
                del self._handles[oldest]

    def heard(self, finding: Finding) -> None:
        if finding.line is not None and finding.commands and len(self._guilty) < MOST_PAGES:
            self._guilty.setdefault(repeat_key(finding), finding.commands[0])

    def _wanted(self) -> list[int]:
        in_turn = itertools.chain(*itertools.zip_longest(*self._first.values()))
        return [*self._guilty.values(), *filter(None, in_turn)]

    def chosen(self) -> dict[int, Handle]:
        """Return the backend's events by their serial numbers."""
        kept = dict.fromkeys(serial for serial in self._wanted() if serial in self._handles)
        return {serial: self._handles[serial] for serial in list(kept)[:MOST_PAGES]}
