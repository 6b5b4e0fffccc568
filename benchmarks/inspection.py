"""What counters, coverage and recording cost, over a plain launch on the simulator."""

import contextlib
import statistics
import time

import numpy as np

import simgpu
from benchmarks import simulator_kernels as kernels
from benchmarks.corpus.sources import missing_packages
from benchmarks.timing import duration, table
from simgpu.insight.run import Wishes
from simgpu.session.session import Session
from simgpu.session.settings import RunSettings

TARGETS = {"counters": 5, "coverage": 1.5, "record": 1.5}
ROUNDS = 9


def lone_transpose(n=128):
    source = """
    __kernel void transpose(__global float *out, __global const float *in, int n) {
        for (int y = 0; y < n; y++)
            for (int x = 0; x < n; x++) out[x * n + y] = in[y * n + x];
    }"""
    matrix = np.arange(n * n, dtype=np.float32).reshape(n, n)
    args = (np.zeros_like(matrix), matrix, np.int32(n))
    return kernels.Case(source, "transpose", args, (1,), (1,), 0, matrix.T)


def context(mode):
    """Coverage belongs to a checked run, so that context is made in one."""
    settings = RunSettings(wishes=Wishes(coverage=mode == "coverage"))
    with Session(settings, collects=False, stand_in=False).running():
        return simgpu.Context("sim", counters=mode == "counters", record=mode == "record")


def seconds(ctx, kernel, case, mode):
    """Return the CPU time of one launch, whose data is already on the device."""
    args = [simgpu.local(value) if type(value) is int else value for value in case.args]
    args = [ctx.array(x).to(ctx.device) if isinstance(x, np.ndarray) else x for x in args]
    ctx.finish()
    start = time.process_time()
    event = kernel(*args, global_size=case.global_size, local_size=case.local_size)
    event.wait()
    assert mode != "counters" or event.counters.lines
    return time.process_time() - start


def compare(case):
    """Return the median time of a plain launch, and the ratio of each mode's to that."""
    with contextlib.ExitStack() as stack:
        runs = []
        for mode in ("plain", *TARGETS):
            ctx = stack.enter_context(context(mode))
            kernel = ctx.program(case.source, options=" ".join(case.options))[case.kernel]
            runs.append((ctx, kernel, case, mode))
        times = [[seconds(*run) for run in runs] for _ in range(ROUNDS + 1)]
    plain, *others = np.median(times[1:], axis=0)
    return plain, [each / plain for each in others]


def main():
    wide = kernels.THE_SET | ({} if missing_packages() else kernels.PUBLISHED)
    # A loop takes no shortcut while it is counted, so the loop that gains most loses most here.
    narrow = kernels.BAD_CASES | {"one work-item's transpose, 128 x 128": lone_transpose}
    results = {name: compare(make()) for name, make in (wide | narrow).items()}

    def row(name, time, ratios):
        return [name, time, *(f"{ratio:.2f}" for ratio in ratios)]

    columns = list(zip(*(results[name][1] for name in wide), strict=True))
    rows = [row(name, duration(plain), ratios) for name, (plain, ratios) in results.items()]
    rows[len(wide) : len(wide)] = [
        row("**geometric mean**", "", map(statistics.geometric_mean, columns)),
        row("**worst**", "", map(max, columns)),
        ["target", "", *(f"≤ {target}" for target in TARGETS.values())],
    ]
    table(["kernel", "plain launch", *TARGETS], rows)


if __name__ == "__main__":
    main()
