"""Random programs on both machines, and the race detector against the rule."""

import contextlib
from collections import defaultdict

import numpy as np

from benchmarks.modern import intel
from benchmarks.timing import table
from tests.lanes.builtins.machines import LATEST, DriverProcess, Simulated
from tests.lanes.random_programs import orders
from tests.lanes.random_programs.compare import run
from tests.lanes.random_programs.modern import PRELUDE, generate


def _on_intel(seed, options):
    program = generate(seed)
    return run(intel.machine(PRELUDE + program.source, options), program).arrays


def _verdict(seed, driver):
    program = generate(seed)
    ours = run(Simulated(PRELUDE + program.source, options=[LATEST]), program, seed=seed)
    if ours.findings:
        return "a finding"
    answered = False
    for options, verdict in (
        (LATEST, "equal"),
        (f"{LATEST} -cl-opt-disable", "equal with -cl-opt-disable"),
    ):
        theirs = driver.call(intel.quietly, _on_intel, seed, options)
        if theirs is not None and all(map(np.array_equal, ours.arrays, theirs)):
            return verdict
        answered |= theirs is not None
    return "different" if answered else "Intel crashes, hangs or refuses"


def main(options):
    seeds = defaultdict(list)
    with contextlib.closing(DriverProcess()) as driver:
        for seed in range(options.count):
            seeds[_verdict(seed, driver)].append(seed)
    rows = [[x, len(each), "" if x == "equal" else each[:20]] for x, each in sorted(seeds.items())]
    table(["random programs", "count", "first seeds"], rows)


def races(options):
    problems, verdicts = zip(*map(orders.problem, range(5 * options.count)), strict=True)
    wrong = list(filter(None, problems))
    table(
        ["programs", "with a race", "verdicts that differ"],
        [[len(problems), sum(verdicts), len(wrong)]],
    )
    print(*wrong[:3], sep="\n")
