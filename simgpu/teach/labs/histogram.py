"""Let many work-items add to one counter.

`counts[bin] += 1` reads the counter, adds, and writes it back. If two work-items do that at once,
one of the two additions is lost. An atomic function, such as atomic_inc(pointer), does all three
as one step.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void histogram(__global int *counts, __global const uchar *pixels) {
    int bin = pixels[get_global_id(0)] / 16;
    // GAP: Count this pixel in its bin.
    //| counts[bin] += 1;
    atomic_inc(&counts[bin]);
    // END GAP
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
    counts, wanted = ctx.zeros(16, np.int32), np.bincount(pixels // 16)
    ctx.program(SOURCE).histogram(counts, ctx.array(pixels), global_size=4096, local_size=64)
    expect.equal(
        counts,
        wanted,
        "each bin has its count",
        "Each pixel adds exactly 1 to counts[bin].",
        mistakes={
            "You add the bin's number, where each pixel should add 1.": wanted * np.arange(16)
        },
    )


HINTS: dict[str, lab.Hint] = {
    "data-race": "Every access to a counter must be atomic. A barrier is no help: it holds back"
    " only one group, and does not make its work-items take turns.",
    "BuildError": "An atomic function takes the address of the counter, as in &counts[bin].",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
