"""The simulator, with every check on, against Oclgrind and PoCL on the same launches."""

from __future__ import annotations

import importlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import simgpu
from benchmarks import simulator_kernels as kernels
from benchmarks.corpus.sources import missing_packages
from benchmarks.simulator_kernels import Case

CHECKING = ("oclgrind", "--data-races", "--uninitialized")
CASES = kernels.THE_SET | kernels.PUBLISHED | kernels.BAD_CASES
SWAPS = "compare-and-swap into 16 bins"
COLD_KERNEL = (
    "__kernel void mix(__global float *a, int n) {\n"
    "    int i = get_global_id(0);\n"
    "    float x = a[i], y = 1.0f;\n"
    + "".join(
        f"    y = fma(x, {k}.5f, y) * 0.5f;\n"
        f"    if (y > {k}.0f) x = sqrt(fabs(y - x));\n"
        f"    for (int j = 0; j < n; j++) x += a[i] / (j + {k + 1});\n"
        for k in range(15)
    )
    + "    a[i] = x + y;\n}\n"
)


def stopwatch() -> Callable[[], float]:
    """Read the wall clock or the CPU time, whichever is less.

    So a peer gains from its threads, and does not lose to other jobs on the machine.
    """
    wall, cpu = time.perf_counter(), time.process_time()
    return lambda: min(time.perf_counter() - wall, time.process_time() - cpu)


def measure(case: Case, backend: str, repeats: int) -> tuple[float, Any]:
    """Return the best time from launch to finish, with the data already there, and the result."""
    best = float("inf")
    with simgpu.Context(backend) as ctx:
        kernel = ctx.program(case.source, options=" ".join(case.options))[case.kernel]
        for _ in range(repeats):
            args = [_argument(ctx, value) for value in case.args]
            ctx.finish()
            elapsed = stopwatch()
            kernel(*args, global_size=case.global_size, local_size=case.local_size)
            ctx.finish()
            best = min(best, elapsed())
        return best, args[case.output].numpy()


def _argument(ctx: simgpu.Context, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctx.array(value).to(ctx.device)
    return simgpu.local(value) if type(value) is int else value


def check(name: str, result: Any, expected: Any) -> None:
    scale = np.abs(expected).max() if result.dtype.kind == "f" else 0
    np.testing.assert_allclose(result.ravel(), np.ravel(expected), 0, 1e-4 * scale, err_msg=name)


def time_in_oclgrind(name: str) -> float:
    case = CASES[name]()
    seconds, result = measure(
        case, "opencl:oclgrind", repeats=3 if name in kernels.BAD_CASES else 1
    )
    if case.expected is not None:
        check(name, result, case.expected)
    return seconds


def time_cold_start(backend: str) -> float:
    ours = ("simgpu.sim", "simgpu.clc.program")
    for module in ("simgpu.core.context", *(ours if backend == "sim" else ["simgpu_opencl"])):
        importlib.import_module(module)  # each of these is imported on first use
    elapsed = stopwatch()
    with simgpu.Context(backend) as ctx:
        data = ctx.array(np.ones(64, np.float32))
        ctx.program(COLD_KERNEL).mix(data, 3, global_size=64)
        data.numpy()
        return elapsed()


def peak_over_buffers(count: int) -> float:
    """Return the peak memory of this process, interpreter included, over that of saxpy's data."""
    case = kernels.saxpy(1)
    with simgpu.Context("sim") as ctx:
        x, y = ctx.full(count, 1), ctx.full(count, 3)
        ctx.program(case.source).saxpy(y, x, 2.0, count, global_size=count)
        with y.host("r") as result:
            assert result.min() == result.max() == 5
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / (x.nbytes + y.nbytes)


def apart(function: Any, argument: Any, wrapper: tuple[str, ...] = (), **variables: str) -> float:
    """Call a function of a benchmark in a new process."""
    module = sys.modules[function.__module__].__spec__.name
    call = f"import sys, json, {module} as m; print(m.{function.__name__}(json.loads(sys.argv[1])))"
    command = [*wrapper, sys.executable, "-c", call, json.dumps(argument)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{function.__name__}({argument!r}) failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def compare(name: str) -> tuple[float, float, float]:
    """Print a row, and return our time, Oclgrind's over ours, and ours over PoCL's."""
    case = CASES[name]()
    driver, reference = measure(case, "opencl:cpu", repeats=5)
    ours, result = measure(case, "sim", repeats=5)
    check(name, result, reference)
    if case.expected is not None:
        check(name, result, case.expected)
    theirs = apart(time_in_oclgrind, name, CHECKING)
    times = " | ".join(f"{seconds * 1e3:,.1f}" for seconds in (ours, theirs, driver))
    items = np.prod(case.global_size)
    print(f"| {name} | {items:,} | {times} | {theirs / ours:,.1f} |", flush=True)
    return ours, theirs / ours, ours / driver


def growth(make: Any, count: int) -> float:
    """Return the ratio of the median times. The sizes take turns, so that drift hits both alike."""
    cases = (make(count), make(10 * count))
    rounds = [[measure(case, "sim", repeats=2)[0] for case in cases] for _ in range(9)]
    small, large = np.median(rounds, axis=0)
    return float(large / small)


def main() -> None:
    if not shutil.which("oclgrind"):
        print("Oclgrind is not installed, so there is nothing to compare the simulator with.")
        return
    names = list(kernels.THE_SET)
    if missing := missing_packages():
        print(f"The published kernels are left out: pip install --no-deps {' '.join(missing)}\n")
    else:
        names += kernels.PUBLISHED
    print("| kernel | work-items | simgpu, ms | Oclgrind, ms | PoCL, ms | Oclgrind / simgpu |")
    print("|---|---|---|---|---|---|")
    _, ratios, over_pocl = zip(*map(compare, names), strict=True)
    bad = {name: compare(name) for name in kernels.BAD_CASES}

    unchecked = apart(time_in_oclgrind, SWAPS, ("oclgrind",))
    cold = []
    for backend in ("opencl:cpu", "sim") * 3:
        with tempfile.TemporaryDirectory() as cache:
            cold.append(apart(time_cold_start, backend, POCL_CACHE_DIR=cache, XDG_CACHE_HOME=cache))
    scalable = (kernels.saxpy, kernels.reduction, kernels.scan, kernels.histogram)
    rows = [
        (
            "Oclgrind / simgpu, geometric mean of the set",
            statistics.geometric_mean(ratios),
            "≥ 300",
        ),
        ("Oclgrind / simgpu, worst of the set", min(ratios), "≥ 8"),
        (
            "simgpu / PoCL, geometric mean of the set",
            statistics.geometric_mean(over_pocl),
            "near 3",
        ),
        ("simgpu / PoCL, worst of the set", max(over_pocl), ""),
        *((f"Oclgrind / simgpu, {name}", bad[name][1], "≥ 1") for name in bad if name != SWAPS),
        (f"simgpu / Oclgrind with no checks, {SWAPS}", bad[SWAPS][0] / unchecked, "≤ 5"),
        ("PoCL / simgpu, cold start", min(cold[::2]) / min(cold[1::2]), "≥ 5"),
        (
            "time for ten times the work-items, worst of four kernels",
            max(growth(make, 1 << 17) for make in scalable),
            "≤ 12",
        ),
        ("peak memory / buffers, saxpy on 2^26 floats", apart(peak_over_buffers, 1 << 26), "≤ 4"),
    ]
    print("\n| ratio | measured | target |\n|---|---|---|")
    for label, ratio, target in rows:
        print(f"| {label} | {ratio:,.1f} | {target} |")


if __name__ == "__main__":
    main()
