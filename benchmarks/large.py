"""A generated program of 100,000 lines, on the simulator and on a driver; and building twice.

PoCL 3.1 inlines every call, and does not finish a call graph 30 deep, even one of 800 lines. So
Oclgrind judges that one, and PoCL one of the same size that is 4 deep.
"""

from __future__ import annotations

import random
import tempfile
import time
from pathlib import Path

import numpy as np

import simgpu
from benchmarks.simulator import apart
from benchmarks.timing import duration, table

WORK_ITEMS = 8

_COMMON = """\
#ifndef COMMON_H
#define COMMON_H
#define ROTATED(x, n) ((x) << (n) | (x) >> (32 - (n)))
#define SLOTS 4
typedef struct { uint hash; uint calls; float weight; } State;
__constant uint PRIMES[8] = {2, 3, 5, 7, 11, 13, 17, 19};
#endif
"""
_FUNCTION = """\
/* Function {number} of layer {layer}. */
__attribute__((noinline)) uint f{layer}_{number}(State *state, global const uint *table, uint x)
{{
    uint slots[SLOTS];
    uint y = x * {0}u + table[(x >> {1}) & 255];
    for (int k = 0; k < SLOTS; k++) {{
        slots[k] = ROTATED(y, {2}) ^ PRIMES[(k + {1}) & 7];
        y += slots[k] >> 3;
    }}
    if (y & {3}u) {{
        state->weight += (float)(y & 15) * 0.25f;
    }} else {{
        y ^= slots[x & 3];
    }}
    state->hash = state->hash * 31u + y;
    state->calls++;
    uint result;
    if (y >> 7 & 1)
        result = {4};
    else
        result = {5};
    return min(result, {6}u) + slots[y & 3];
}}

"""
_KERNEL = """\
kernel void walk(global uint *out, global const uint *table)
{{
    uint i = get_global_id(0), result = 0;
    State state = {{i, 0, 0.0f}};
    switch (i * 17 % {width}) {{
{cases}
    }}
    out[i] = result + state.hash + state.calls + (uint)state.weight;
}}
"""


def generate(folder: Path, lines: int = 100_000, depth: int = 30) -> Path:
    """Write a header for each layer of calls, which includes all before it, and the main file."""
    chance = random.Random(0)
    width = -(-lines // (depth * _FUNCTION.count("\n")))
    (folder / "common.h").write_text(_COMMON)
    includes = '#include "common.h"\n'
    for layer in range(depth):
        functions = []
        for number in range(width):
            calls = [
                f"f{layer - 1}_{chance.randrange(width)}(state, table, y + {side})"
                if layer
                else "y"
                for side in range(2)
            ]
            numbers = [chance.randrange(1, top) for top in (1 << 20, 24, 32, 256)]
            most = chance.randrange(1 << 31, 1 << 32)
            functions.append(_FUNCTION.format(*numbers, *calls, most, layer=layer, number=number))
        guard = f"LAYER_{layer}_H"
        text = f"#ifndef {guard}\n#define {guard}\n{includes}{''.join(functions)}#endif\n"
        (folder / f"layer{layer}.h").write_text(text)
        includes += f'#include "layer{layer}.h"\n'
    cases = "\n".join(
        f"    case {number}: result = f{depth - 1}_{number}(&state, table, i); break;"
        for number in range(width)
    )
    (folder / "main.cl").write_text(includes + _KERNEL.format(width=width, cases=cases))
    return folder / "main.cl"


def run(backend: str, path: Path, options: str = "") -> tuple[list[float], np.ndarray]:
    """Return the CPU seconds of a build, of two launches and of a second build, and the result."""
    times = [time.process_time()]
    with simgpu.Context(backend) as ctx:
        words = ctx.array(np.random.default_rng(0).integers(0, 1 << 32, 256, np.uint32))
        out = ctx.empty(WORK_ITEMS, np.uint32)
        program = ctx.program(path, options=options)
        times.append(time.process_time())
        for _ in range(2):
            program.walk(out, words, global_size=WORK_ITEMS, local_size=WORK_ITEMS).wait()
            times.append(time.process_time())
        ctx.program(path, options=options)
        times.append(time.process_time())
        return np.diff(times).tolist(), out.numpy()


def time_driver(job: list) -> float:
    """Check a driver's result, and return the seconds of its build and its first launch."""
    backend, path, ours = job
    times, theirs = run(backend, Path(path), "-cl-opt-disable")
    np.testing.assert_array_equal(ours, theirs)
    return sum(times[:2])


def main() -> None:
    rows = []
    for depth, backend, wrapper in ((30, "oclgrind", ("oclgrind",)), (4, "cpu", ())):
        with tempfile.TemporaryDirectory() as folder:
            path = generate(Path(folder), depth=depth)
            lines = sum(each.read_text().count("\n") for each in Path(folder).iterdir())
            ours, result = run("sim", path)
            job = [f"opencl:{backend}", str(path), result.tolist()]
            theirs = apart(time_driver, job, wrapper, POCL_CACHE_DIR=f"{folder}/cache")
        judge = f"{'Oclgrind' if wrapper else 'PoCL'}, {duration(theirs)}"
        rows.append([f"{lines:,}", depth, *map(duration, ours), judge])
    work = ("build", "first launch", "second launch", "build again", "judge's build and launch")
    table(["lines", "depth of calls", *work], rows)


if __name__ == "__main__":
    main()
