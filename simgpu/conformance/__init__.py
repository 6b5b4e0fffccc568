"""The rules of the backend contract, as a suite that any backend has to pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from simgpu.conformance import capabilities, kernels, memory, ordering
from simgpu.conformance.bench import Absent, Bench, Broken, Rule
from simgpu.errors import Error

__all__ = ["main"]

_GROUPS = (memory.RULES, kernels.RULES, ordering.RULES, capabilities.RULES)
_Status = Literal["passed", "FAILED", "absent"]
_STYLES: dict[_Status, str] = {"passed": "green", "FAILED": "bold red", "absent": "yellow"}


class _Result(NamedTuple):
    topic: str
    rule: str
    status: _Status
    detail: str = ""


def _judge(bench: Bench, rule: Rule) -> tuple[_Status, str]:
    try:
        with bench.trial():
            rule(bench)
    except Absent as reason:
        return "absent", str(reason)
    except (Broken, Error) as error:
        return "FAILED", str(error)
    except Exception as error:
        return "FAILED", f"raised {type(error).__name__}, which is no simgpu.Error: {error}"
    return "passed", ""


def _results(bench: Bench) -> Iterator[_Result]:
    for group in _GROUPS:
        for text, rule in group.rules.items():
            yield _Result(group.topic, text, *_judge(bench, rule))
    try:
        bench.backend.close()
    except Exception as error:
        yield _Result("closing", "the backend closes", "FAILED", str(error))


def main(backend: str) -> int:
    """Print how a backend fares under each rule. Return 1 if it breaks any, else 0."""
    bench = Bench(backend)
    names = ", ".join(dict.fromkeys(device.name for device in bench.backend.devices))
    results = list(_results(bench))
    table = Table("topic", "rule", "result", box=None, pad_edge=False)
    for topic, rule, status, _ in results:
        table.add_row(topic, rule, Text(status, _STYLES[status]))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{backend}: {names}\n", soft_wrap=True)
    console.print(table)
    for _, rule, status, detail in results:
        if detail:
            console.print(Text(f"\n{status}: {rule}", _STYLES[status]), soft_wrap=True)
            console.print("  " + detail.replace("\n", "\n  "), soft_wrap=True)
    counts = Counter(result.status for result in results)
    console.print("\n" + ", ".join(f"{counts[status]} {status.lower()}" for status in _STYLES))
    return int(counts["FAILED"] > 0)
