"""Random programs on both machines, and the race detector against the rule."""

import contextlib
import re
from collections import defaultdict

import numpy as np
import pyopencl as cl

from benchmarks.modern import intel
from benchmarks.timing import table
from tests.lanes.builtins.machines import LATEST, DriverProcess, Simulated
from tests.lanes.random_programs import orders
from tests.lanes.random_programs.compare import run
from tests.lanes.random_programs.modern import PRELUDE, generate


def _on_intel(seed, options):
    program = generate(seed)
    try:
        return run(intel.machine(PRELUDE + program.source, options), program).arrays
    except cl.Error as error:
        missing = re.search(r"Symbols not found: \[ _Z\w*?\d+([a-z]+_[a-z_]+)", str(error))
        return f"its library lacks {missing[1]}" if missing else "another error"


def _equal(ours, theirs):
    return isinstance(theirs, list) and all(map(np.array_equal, ours, theirs))


def _verdict(seed, driver):
    program = generate(seed)
    ours = run(Simulated(PRELUDE + program.source, options=[LATEST]), program, seed=seed)
    if ours.findings or program.wrong_call(ours.arrays):
        return "simgpu is wrong", ""
    theirs = driver.call(intel.quietly, _on_intel, seed, LATEST)
    if _equal(ours.arrays, theirs):
        return "equal", ""
    if isinstance(theirs, str):
        return "Intel fails to build", theirs
    if theirs is None:
        return "Intel crashes or hangs", ""
    if call := program.wrong_call(theirs):
        return "Intel's own log shows a wrong collective", re.search(r"\w+", call)[0]
    unoptimised = driver.call(intel.quietly, _on_intel, seed, f"{LATEST} -cl-opt-disable")
    return "equal with -cl-opt-disable" if _equal(ours.arrays, unoptimised) else "different", ""


def main(options):
    seeds = defaultdict(list)
    with contextlib.closing(DriverProcess()) as driver:
        for seed in range(options.count):
            seeds[_verdict(seed, driver)].append(seed)
    rows = [[*verdict, len(each), each[:12]] for verdict, each in sorted(seeds.items())]
    table(["random programs", "", "count", "first seeds"], rows)


def races(options):
    problems, verdicts = zip(*map(orders.problem, range(5 * options.count)), strict=True)
    wrong = list(filter(None, problems))
    table(
        ["programs", "with a race", "verdicts that differ"],
        [[len(problems), sum(verdicts), len(wrong)]],
    )
    print(*wrong[:3], sep="\n")
