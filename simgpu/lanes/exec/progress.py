"""Telling the caller how far a long launch is."""

from __future__ import annotations

import time
from collections.abc import Callable

from simgpu.lanes.sites import LoopSite

# A launch stays quiet for this many seconds, and then reports at this interval.
_PATIENCE, _INTERVAL = 3.0, 0.5


class Progress:
    """Hears of each chunk and of each review of a loop, and now and then words a line."""

    def __init__(self, kernel: str, chunks: int, show: Callable[[str], None] | None) -> None:
        self._kernel, self._chunks, self._show = kernel, chunks, show
        self._began = time.monotonic()
        self._due = self._began + _PATIENCE
        self._done = 0
        self._loop: tuple[LoopSite, int] | None = None
        """Of the loops that were reviewed since the last line, this is the outermost."""

    def chunk_done(self) -> None:
        self._done, self._loop = self._done + 1, None
        self._report_if_due()

    def in_loop(self, site: LoopSite, turns: int) -> None:
        if self._loop is None or site.check.number <= self._loop[0].check.number:
            self._loop = site, turns
        self._report_if_due()

    def _report_if_due(self) -> None:
        if self._show is None or (now := time.monotonic()) < self._due:
            return
        parts = [f"kernel `{self._kernel}` has run for {now - self._began:.0f} s"]
        if self._chunks > 1:
            parts.append(f"{self._done / self._chunks:.1%} of its work-items are done")
        if self._loop is not None:
            parts.append(
                f"the loop on line {self._loop[0].check.line} is in turn {self._loop[1]:,}"
            )
        self._due, self._loop = now + _INTERVAL, None
        self._show("; ".join(parts))
