"""Our verdict and Oclgrind's on each planted bug, its twin, and tricky correct kernels."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyopencl as cl

from tests.lanes.builtins.machines import Driven, driver_queue
from tests.lanes.planted.catalogue import BUGS, CORRECT, VALUE_BUGS

# Oclgrind cannot build an assertion, and has no checks on request.
PLANTED = BUGS + [case for case in VALUE_BUGS if case.kind == "undefined-result"]
CASES = {case.name: case for case in PLANTED + CORRECT}
OCLGRIND = ["oclgrind", "--data-races", "--uninitialized", "--build-options", "-cl-opt-disable"]
# The first line of each of Oclgrind's reports. Any of them counts as finding the bug.
REPORT = re.compile(r"^(\S.*)\n\t(?:Kernel|Entity|Work-group):", re.MULTILINE)
HANG_SECONDS = 10
SLOW_SECONDS = 300


def run_on_driver(case, fixed):
    """Run one kernel, giving the host's promises as the buffer flags that say the same."""
    context, flags = driver_queue().context, cl.mem_flags
    zeros = np.zeros(case.items, np.int32)
    if case.promise == "write_only":
        out = cl.Buffer(context, flags.READ_WRITE, zeros.nbytes)
    else:
        access = flags.READ_ONLY if case.promise else flags.READ_WRITE
        out = cl.Buffer(context, access | flags.COPY_HOST_PTR, hostbuf=zeros)
    args = case.arguments(out, cl.Buffer(context, flags.READ_WRITE, zeros.nbytes))
    args[1] = cl.Buffer(context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=args[1])
    group = None if case.left_to_driver else case.group
    Driven(case.source(fixed), " ".join(case.options)).run("k", args, case.items, group)


def oclgrinds_verdict(case, fixed):
    """Return whether Oclgrind reports anything, and in a few words what it does."""
    try:
        done = subprocess.run(
            [*OCLGRIND, sys.executable, "-m", "benchmarks.verdicts", case.name, str(int(fixed))],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "PYOPENCL_CTX": "0", "PYOPENCL_NO_CACHE": "1"},
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS if case.kind == "no-progress" and not fixed else SLOW_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False, "hangs"
    if done.returncode or "FATAL ERROR" in done.stderr:
        return False, "fails to run"
    if report := REPORT.search(done.stderr):
        return True, re.sub(r" (of size|at|address 0x|-|\().*", "", report[1])
    return False, "silent"


def our_verdict(case, fixed):
    kinds = sorted({finding.kind for finding in case.findings(fixed)})
    return bool(kinds) if fixed else case.kind in kinds, ", ".join(kinds) or "silent"


def main():
    if not shutil.which("oclgrind"):
        print("Oclgrind is not installed, so there are no verdicts to compare.")
        return
    judges, reports = (our_verdict, oclgrinds_verdict), Counter()
    print("| kernel | simgpu | Oclgrind | simgpu, corrected | Oclgrind, corrected |")
    print("|---|---|---|---|---|")
    for case in CASES.values():
        cells = [] if case.kind else ["", ""]
        for fixed in (False, True) if case.kind else (True,):
            for judge in judges:
                reported, text = judge(case, fixed)
                reports["correct" if fixed else case.kind, judge] += reported
                cells.append(text)
        print(f"| {case.name.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)

    print("\n| kernels | count | reported by simgpu | reported by Oclgrind |\n|---|---|---|---|")
    counts = Counter(case.kind for case in PLANTED) + Counter(correct=len(CASES))
    for kind, count in counts.items():
        print(f"| {kind} | {count} | {' | '.join(str(reports[kind, judge]) for judge in judges)} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        run_on_driver(CASES[sys.argv[1]], fixed=sys.argv[2] == "1")
    else:
        main()
