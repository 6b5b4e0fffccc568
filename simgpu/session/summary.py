"""What `simgpu run` says at the end, to people and to CI."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from simgpu.errors import FIXES, ArgumentError, Finding, Site

FORMAT_VERSION = 1
"""Raised when a field is removed or changes its meaning; docs/pyopencl.md has the format."""


class Result(NamedTuple):
    target: str
    settings: dict[str, str]
    status: int
    """The program's own."""
    contexts: int
    findings: list[Finding]


def as_text(result: Result, *, real_pyopencl: bool) -> str:
    count = len(result.findings)
    kinds = Counter(finding.kind for finding in result.findings)
    verdict = f"{count or 'no'} finding{'s' * (count != 1)} in {result.target}"
    if kinds:
        verdict += f" ({', '.join(f'{n} {kind}' for kind, n in kinds.items())})"
    elif real_pyopencl and not result.contexts:
        verdict += "; PyOpenCL ran on a real driver, so nothing was checked"
    elif not result.contexts:
        verdict += "; it made no context, so nothing was checked"
    if result.status:
        verdict += f"; the program itself ended with status {result.status}"
    return (
        "".join(f"\n{finding}\n" for finding in result.findings)
        + "\n" * bool(count)
        + f"simgpu: {verdict}"
    )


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
        "text": str(finding),
    }


def save_json(result: Result, path: Path) -> None:
    document = {
        "version": FORMAT_VERSION,
        "program": result.target,
        "backend": result.settings["SIMGPU_BACKEND"],
        "profile": result.settings["SIMGPU_PROFILE"],
        "seed": int(result.settings["SIMGPU_SEED"]),
        "contexts": result.contexts,
        "program_status": result.status,
        "findings": [_record(finding) for finding in result.findings],
    }
    try:
        path.write_text(json.dumps(document, indent=2, default=int) + "\n", encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
