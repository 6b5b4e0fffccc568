"""What a run says at its end, to people and to CI."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simgpu.errors import FIXES, ArgumentError, Error, Finding, Site
from simgpu.insight.counters import totals
from simgpu.session import insights
from simgpu.session.ledger import Ledger, Sighting, Status
from simgpu.session.session import Session

FORMAT_VERSION = 1
"""It goes up when a field is removed or changes its meaning; docs/pyopencl.md has the format."""
_MAX_LISTED = 20
_REMARKS = {
    "refused": "calls that the driver refused, which do not fail the run:",
    "failed": "calls that the simulator could not carry out:",
    "held": "objects still held at exit, which do not fail the run:",
}


@dataclass
class Verdict:
    failed: bool
    lines: list[str] = field(default_factory=list)
    """What was checked, and all else that is worth saying, apart from the new findings."""


def _some(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def _by_kind(sightings: Sequence[Sighting]) -> str:
    kinds = Counter(sighting.finding.kind for sighting in sightings)
    return f" ({', '.join(f'{n:,} {kind}' for kind, n in kinds.items())})" if kinds else ""


def _listed(heading: str, items: Sequence[object]) -> list[str]:
    lines = [f"  {item}" for item in items[:_MAX_LISTED]]
    lines += [f"  and {len(items) - len(lines):,} more"] * (len(items) > len(lines))
    return [heading, *lines] if items else []


def tally(ledger: Ledger, where: str = "") -> str:
    """Count the findings by kind, as in "1 new finding (1 leak); 2 known (2 data-race)"."""
    new, known = ledger.with_status("new"), ledger.with_status("known")
    noun = "new finding" if known else "finding"
    parts = [f"{_some(len(new), noun) if new else f'no {noun}s'}{where}{_by_kind(new)}"]
    for word, sightings in (("known", known), ("allowed", ledger.with_status("allowed"))):
        parts += [f"{len(sightings):,} {word}{_by_kind(sightings)}"] * bool(sightings)
    return "; ".join(parts)


def conclude(session: Session, prefix: str) -> Verdict:
    """Write the baseline if that was asked for, and sum the run up. `prefix` starts its flags."""
    ledger, settings = session.ledger, session.settings
    verdict = Verdict(failed=bool(ledger.with_status("new")))
    lines = verdict.lines
    _conclude_insights(session, prefix, verdict)
    own = {
        f"{s.finding.kind} in `{s.finding.kernel}`: {s.finding.upstream}"
        for s in ledger.with_status("pyopencl")
    }
    lines += _listed("known faults of PyOpenCL itself, which do not fail the run:", sorted(own))
    lines += _listed(
        "allow rules that matched nothing:", sorted(ledger.rules - ledger.matched_rules)
    )
    lines += _listed("child processes used a real driver, unchecked:", sorted(ledger.unchecked))
    for topic, heading in _REMARKS.items():
        lines += _listed(heading, [text.replace("\n", "\n    ") for text in ledger.remarked(topic)])
    verdict.failed |= bool(ledger.remarked("failed"))
    if session.no_native_driver and _has_loaded_opencl():
        lines.append(f"native code may have used a real driver: {session.no_native_driver}")
    if session.baseline is not None:
        _conclude_baseline(session, prefix, verdict)
    launches = ledger.launches.total()
    if ledger.contexts:
        lines.append(
            f"checked {_some(launches, 'launch', 'es')} of {_some(len(ledger.launches), 'kernel')}"
            f" in {_some(len(ledger.processes), 'process', 'es')}"
        )
    if (lost := ledger.enqueued - launches) > 0:
        lines.append(f"{_some(lost, 'more launch', 'es')} never ran to the end, and went unchecked")
    if settings.require_launch and not launches:
        verdict.failed = True
        lines.append(f"no kernel was simulated, and {prefix}require-launch asks for one")
    return verdict


def _conclude_insights(session: Session, prefix: str, verdict: Verdict) -> None:
    ledger, settings = session.ledger, session.settings
    if settings.wishes.watch is not None:
        verdict.lines += insights.watched(ledger, settings.wishes.watch, f"{prefix}watch")
    if settings.wishes.counters:
        verdict.lines += insights.counters(ledger)
    if settings.coverage_file is not None:
        try:
            verdict.lines += insights.save_coverage(ledger.insights, settings.coverage_file)
        except Error as error:
            verdict.failed = True
            verdict.lines.append(str(error))


def _has_loaded_opencl() -> bool:
    try:
        return b"libOpenCL" in Path("/proc/self/maps").read_bytes()
    except OSError:
        return False


def _conclude_baseline(session: Session, prefix: str, verdict: Verdict) -> None:
    baseline, lines = session.baseline, verdict.lines
    assert baseline is not None
    name, update = os.path.basename(baseline.path), f"{prefix}update-baseline"
    if session.settings.update_baseline:
        try:
            added, gone = baseline.update(session.ledger)
        except Error as error:
            verdict.failed = True
            lines.append(str(error))
        else:
            entries = len(baseline.entries)
            lines.append(
                f"wrote {name}: {entries:,} entr{'y' if entries == 1 else 'ies'},"
                f" {added:,} added and {gone:,} removed"
            )
    elif not baseline.exists:
        lines.append(f"there is no {name} yet; {update} writes it")
    else:
        heading = f"in {name}, each of these looks fixed; {update} removes it:"
        lines += _listed(heading, baseline.looks_fixed(session.ledger))


def as_text(lines: Sequence[str]) -> list[str]:
    return [line if line.startswith(" ") else f"simgpu: {line}" for line in lines]


def _place(site: Site | None) -> dict[str, Any] | None:
    return None if site is None else site._asdict()


def _record(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "summary": finding.summary,
        "details": finding.details,
        "fix": finding.fix or FIXES[finding.kind],
        "count": finding.count,
        "site": _place(finding.site),
        "other_site": _place(finding.other_site),
        "kernel": finding.kernel,
        "line": finding.line,
        "work_item": finding.work_item,
        "source": finding.source_text,
        "place": _place(finding.place),
        "text": str(finding),
    }


def save_json(path: Path, ledger: Ledger, run: Mapping[str, Any]) -> None:
    """`run` has the keys that say what was run, and how."""

    def records(status: Status) -> list[dict[str, Any]]:
        return [_record(sighting.finding) for sighting in ledger.with_status(status)]

    document = {
        "version": FORMAT_VERSION,
        **run,
        "contexts": ledger.contexts,
        "processes": len(ledger.processes),
        "launches": ledger.launches.total(),
        "kernels": len(ledger.launches),
        "findings": records("new"),
        "known": records("known"),
        "pyopencl": records("pyopencl"),
        **{topic: ledger.remarked(topic) for topic in _REMARKS},
        "counters": [
            {"kernel": each.kernel, "options": each.options, "launches": each.launches}
            | totals([each])
            for each in ledger.insights.counters.values()
        ],
    }
    try:
        path.write_text(json.dumps(document, indent=2, default=int) + "\n", encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
