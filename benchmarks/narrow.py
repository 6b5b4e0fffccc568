"""Launches of one to eight work-items, with every check on, against Oclgrind and PoCL."""

from __future__ import annotations

import shutil
import statistics

from benchmarks import narrow_kernels as kernels
from benchmarks.simulator import CHECKING, apart, check, measure
from benchmarks.timing import table

GROUPS = {
    "independent turns or a reduction": (kernels.INDEPENDENT, 20),
    "true chains": (kernels.CHAINS, 2),
}
CASES = kernels.INDEPENDENT | kernels.CHAINS


def time_in_oclgrind(name: str) -> float:
    """A launch that Oclgrind gives up on would seem fast, so its result is checked."""
    case = CASES[name](kernels.TURNS)
    seconds, result = measure(case, "opencl:oclgrind", repeats=2)
    check(name, result, measure(case, "sim", repeats=1)[1])
    return seconds


def compare(name: str) -> tuple[float, list[str]]:
    """Return the ratio of Oclgrind's time to ours, and the row for the table."""
    case = CASES[name](kernels.TURNS)
    driver, reference = measure(case, "opencl:cpu", repeats=3)
    first, result = measure(case, "sim", repeats=1)
    ours = measure(case, "sim", repeats=5)[0]
    check(name, result, reference)
    theirs = apart(time_in_oclgrind, name, CHECKING)
    times = [f"{seconds * 1e3:,.1f}" for seconds in (first, ours, theirs, driver)]
    return theirs / ours, [name, str(case.global_size[0]), *times, f"{theirs / ours:,.1f}"]


def main() -> None:
    if not shutil.which("oclgrind"):
        print("Oclgrind is not installed, so there is nothing to compare the simulator with.")
        return
    summary = []
    for group, (cases, target) in GROUPS.items():
        ratios, rows = zip(*map(compare, cases), strict=True)
        times = ["first launch, ms", "simgpu, ms", "Oclgrind, ms", "PoCL, ms"]
        table([group, "work-items", *times, "Oclgrind / simgpu"], rows)
        figures = (min(ratios), statistics.geometric_mean(ratios), max(ratios))
        summary.append([group, *(f"{each:,.1f}" for each in figures), f"at least {target} each"])
    table(["Oclgrind / simgpu", "worst", "geometric mean", "best", "target"], summary)


if __name__ == "__main__":
    main()
