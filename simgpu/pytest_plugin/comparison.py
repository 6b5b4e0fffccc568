"""The line of pytest's summary that says how much the `check` backend did not compare."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from simgpu.core.stream.stats import Stats

# An attribute of a report also travels from the workers of pytest-xdist.
_COUNTS = "simgpu_bytes"


def attach(report: pytest.TestReport, stats: Stats) -> None:
    """Let a test's report carry the counts of its context, if that compared anything."""
    if total := stats.bytes_compared + stats.bytes_not_compared:
        setattr(report, _COUNTS, (stats.bytes_not_compared, total))


def summarize(terminal: pytest.TerminalReporter) -> None:
    reports = (report for outcome in terminal.stats.values() for report in outcome)
    counts = {each.nodeid: getattr(each, _COUNTS) for each in reports if hasattr(each, _COUNTS)}
    if not counts:
        return
    skipped, total = map(sum, zip(*counts.values(), strict=True))
    line = f"simgpu: check left {_share(skipped, total)} of {total:,} bytes uncompared"
    if skipped:
        worst = max(counts, key=lambda test: counts[test][0] / counts[test][1])
        line += f"; the largest share is {_share(*counts[worst])}, in {worst}"
    terminal.write_line(line)


def _share(part: int, whole: int) -> str:
    return "under 0.1%" if 0 < 1000 * part < whole else f"{part / whole:.1%}"
