"""One launch as an HTML page: its source with the counts, a warp's accesses, and some steps."""

from __future__ import annotations

import textwrap

from simgpu.insight.counters import NOT_MODELLED, Column, LineCounters, total_lines
from simgpu.insight.lines import SourceLine, counted, item_name
from simgpu.insight.overview import Overview
from simgpu.insight.steps import Step, Steps, shown_value
from simgpu.insight.traffic import BANK_BYTES, Traffic, advice
from simgpu.report.document import Json, Table, document, framed

ASSETS = ("kernel.css", "warp.js", "kernel.js")
NO_COUNTS = "for the counts of each line, use Context(counters=True) or simgpu run --counters"
_NO_STEPS = "for a work-item's steps, use Context(record=True) or simgpu run --watch KERNEL:ID"
_FIRST_STEPS, _LAST_STEPS, _STEPS_TO_A_FINDING = 400, 100, 100
_LINE_WIDTH = 2000
_MOST_EFFECTS = 24

_Key = tuple[str, int, str]


def _traffic(traffic: Traffic) -> Json:
    request, model = traffic.worst, traffic.worst.model
    is_global = request.space == "global"
    unit, units = ("sector", "sectors") if is_global else ("pass", "passes")
    title = (
        f"{'store to' if request.writes else 'load from'} {request.name}:"
        f" {counted(request.cost, unit, units)}"
        + (f", where {request.ideal} would do" if request.cost > request.ideal else "")
    )
    return {
        "title": title,
        "requests": traffic.requests,
        "global": is_global,
        "bytes": request.nbytes,
        "unit": model.sector_bytes if is_global else BANK_BYTES,
        "banks": model.local_banks,
        "items": [item_name(item).partition(" ")[2] for item in request.work_items],
        "elements": request.elements,
        "offsets": request.offsets,
    }


def _wasteful(counts: LineCounters) -> set[str]:
    """Return the fields that count the requests or branches that the line's advice is about."""
    worst = (each.worst for each in counts.traffic if advice(each))
    fields = {f"{each.space}_{'store' if each.writes else 'load'}_requests" for each in worst}
    return fields | ({"branches"} if counts.mostly_diverges else set())


def _line(at: SourceLine, text: str, counts: LineCounters | None, columns: list[Column]) -> Json:
    wasteful = _wasteful(counts) if counts else set()
    return {
        "file": at.shown[0],
        "number": at.shown[1],
        "text": text,
        "cells": [(column.cell(counts), column.below in wasteful) for column in columns],
        "advice": counts.advice if counts else (),
        "traffic": list(map(_traffic, counts.traffic)) if counts else (),
    }


def _step(step: Step, rows: dict[_Key, int], values: Table[tuple[str, str, str]]) -> Json:
    effects = [
        *(("read", str(each)) for each in step.reads),
        *(("test", shown_value(each)) for each in step.conditions),
        *(("write", str(each)) for each in step.writes),
    ]
    if len(effects) > _MOST_EFFECTS:
        effects[_MOST_EFFECTS:] = [("and", f"{len(effects) - _MOST_EFFECTS} more")]
    return {
        "row": rows[step.at.key],
        "number": step.number,
        "function": step.function,
        "effects": effects,
        "variables": [
            values[name, step.types[name], shown_value(value)]
            for name, value in sorted(step.variables.items(), key=lambda x: x[0] in step.shared)
        ],
    }


def _kept(steps: Steps, at_finding: int | None) -> list[Step]:
    """Return the first steps, the last, and those that lead to a finding."""
    leading = range(0) if at_finding is None else range(at_finding + 1)[-_STEPS_TO_A_FINDING:]
    return [
        step
        for position, step in enumerate(steps)
        if not _FIRST_STEPS <= position < len(steps) - _LAST_STEPS or step.number in leading
    ]


def kernel_data(launch: Overview, *, steps_first: bool = False) -> Json:
    """Return what `assets/kernel.js` draws."""
    counters = launch.counters
    columns = counters.columns if counters else []
    listed = {at.key: at for at in counters.listing} if counters else {}
    kept = [_kept(run, None if n else launch.at_finding) for n, run in enumerate(launch.runs)]
    visited = {step.at.key: step.at for steps in kept for step in steps}
    listed |= {key: visited[key] for key in sorted(visited.keys() - listed.keys())}
    rows = {key: row for row, key in enumerate(listed)}
    counts = {line.at.key: line for line in counters.lines} if counters else {}
    texts = textwrap.dedent("\n".join(at.text[:_LINE_WIDTH] for at in listed.values())).split("\n")
    values = Table[tuple[str, str, str]]()
    about = [f"launched at {launch.site}"]
    if counters:
        warps = f"{counted(counters.warps, 'warp')} of {counters.model.warp_size}"
        about.insert(0, f"{counted(counters.work_items, 'work-item')} in {warps}")
    return {
        "kernel": launch.kernel,
        "about": ", ".join(about),
        "columns": [(column.upper, column.lower) for column in columns],
        "lines": [
            _line(at, text, counts.get(key), columns)
            for (key, at), text in zip(listed.items(), texts, strict=False)
        ],
        "totals": [*total_lines(counters), NOT_MODELLED] if counters else [],
        "runs": [
            {
                "name": item_name(run.work_item),
                "count": len(run) + run.omitted,
                "stopped": run.stopped,
                "steps": [_step(step, rows, values) for step in steps],
            }
            for run, steps in zip(launch.runs, kept, strict=True)
        ],
        "atFinding": launch.at_finding if launch.findings else None,
        "stepsFirst": steps_first or counters is None,
        "values": list(values),
        "findings": [str(finding) for finding in launch.findings],
        "noCounts": "" if counters else NO_COUNTS,
        "noSteps": launch.no_steps or ("" if launch.runs else _NO_STEPS),
    }


def to_notebook(launch: Overview, *, steps_first: bool) -> str:
    title, body = f"kernel {launch.kernel}", '<div id="kernel"></div>'
    data = kernel_data(launch, steps_first=steps_first)
    return framed(document(title, body, (*ASSETS, "alone.js"), data), title, 600)
