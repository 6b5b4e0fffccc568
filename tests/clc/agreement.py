"""Runs function bodies on the simulator and on a real driver."""

import numpy as np

import simgpu

LANES = 16


def disagreements(top, bodies):
    """Return the bodies of `long f(int i)` whose results differ, for i from 0 to 15."""
    functions = "".join(f"long f{n}(int i) {{\n{body}\n}}\n" for n, body in enumerate(bodies))
    kernels = {
        "sim": [
            f"kernel void k{n}(global long *out) {{ {_store(n)} }}" for n in range(len(bodies))
        ],
        # One kernel for all, because a driver is slow to prepare each.
        "opencl": [
            f"kernel void k0(global long *out) {{ {''.join(map(_store, range(len(bodies))))} }}"
        ],
    }
    results = []
    for backend, sources in kernels.items():
        with simgpu.Context(backend) as ctx:
            program = ctx.program("\n".join([top, functions, *sources]))
            out = ctx.zeros((len(bodies), LANES), np.int64)
            for n in range(len(sources)):
                program[f"k{n}"](out, global_size=LANES)
            results.append(out.numpy().tolist())
    return [row for row in zip(bodies, *results, strict=True) if row[1] != row[2]]


def _store(n):
    return f"out[{n * LANES} + get_global_id(0)] = f{n}(get_global_id(0));"
