"""The part of a run's summary that shows counters, coverage and a watched work-item."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from simgpu.errors import ArgumentError, suggestion
from simgpu.insight.counters import NOT_MODELLED
from simgpu.insight.coverage import Coverage
from simgpu.insight.lines import counted, item_name
from simgpu.insight.run import MOST_WATCHED, Insights, Watch
from simgpu.session.ledger import Ledger

_MOST_NAMES = 8


def _indented(text: str) -> list[str]:
    first, *rest = text.split("\n")
    return [first, *(f"  {line}" for line in rest)]


def counters(ledger: Ledger) -> Iterator[str]:
    tables = ledger.insights.counters.values()
    for each in sorted(tables, key=lambda each: (each.kernel, each.options, each.program)):
        yield from _indented(each.table())
    yield NOT_MODELLED if tables else "no kernel was simulated, so there are no counters"


def watched(ledger: Ledger, watch: Watch, flag: str) -> Iterator[str]:
    runs = ledger.insights.watched
    launches = sum(count for kernel, count in ledger.launches.items() if watch.names(kernel))
    for run in runs:
        yield from _indented(run)
    if len(runs) == MOST_WATCHED < launches:
        yield f"{flag} shows only the first {MOST_WATCHED} of {launches:,} launches"
    elif not launches:
        hint = f"; {suggestion(watch.kernel, ledger.launches)}" if ledger.launches else ""
        yield f"{flag} saw nothing, since no kernel `{watch.kernel}` was simulated{hint}"
    elif not runs:
        lacking = f"no launch of `{watch.kernel}` had {item_name(watch.work_item)}"
        yield f"{flag} saw nothing, since {lacking}"


def save_coverage(insights: Insights, path: Path) -> list[str]:
    """Write the LCOV file, and return the lines that sum it up."""
    # Tools that read LCOV stop at a file that they cannot open.
    kept = Coverage({name: x for name, x in insights.coverage.items() if os.path.isfile(name)})
    try:
        path.write_text(kept.lcov(), encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
    rows = kept.table() if kept else ["it is empty"]
    if gone := len(insights.coverage) - len(kept):
        rows.append(f"left out: the kernels of {counted(gone, 'file')} that the run has deleted")
    if names := [f"`{name}`" for name in sorted(insights.unplaced)]:
        names[_MOST_NAMES:] = ["..."] * (len(names) > _MOST_NAMES)
        rows.append(
            f"left out, since their text was found in no file: {', '.join(names)}"
            " (a native program needs -g for that)"
        )
    return [f"wrote the coverage of kernels to {path.name}:", *(f"  {row}" for row in rows)]
