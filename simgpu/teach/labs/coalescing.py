"""Let neighbouring work-items read neighbouring elements.

A device runs 32 work-items together, as a warp, and fetches memory in sectors of 32 bytes. A load
takes 4 sectors if the warp's floats lie side by side, and 32 if each lies in a sector of its own.

Here 64 work-items share out 2,048 elements, and each adds up 32 of them. The sum is right already.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void partial_sums(__global int *sums, __global const int *in) {
    int me = get_global_id(0);
    int total = 0;
    // GAP: Share out the elements so that, in each turn, neighbours read neighbours.
    //| for (int t = 0; t < 32; t++) total += in[me * 32 + t];
    for (int t = 0; t < 32; t++) total += in[t * 64 + me];
    // END GAP
    sums[me] = total;
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    data = np.random.default_rng(0).integers(0, 1_000_000, 2048, np.int32)
    sums = ctx.zeros(64, np.int32)
    event = ctx.program(SOURCE).partial_sums(sums, ctx.array(data), global_size=64, local_size=64)
    hint = "Some elements are read twice, or never. In one turn, the work-items read 64 elements."
    expect.equal(sums.numpy().sum(), data.sum(), "the partial sums add up to the whole", hint)
    counts = event.counters
    hint = "In each turn, work-items `me` and `me + 1` must read neighbours."
    each = counts.global_load_sectors / counts.global_load_requests
    expect.at_most(each, 4, "sectors for each load", f"{hint}\n\n{counts}")


HINTS: dict[str, lab.Hint] = {
    "out-of-bounds": "The last index is 2,047: that of work-item 63, in turn 31.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS, counters=True, record=True)
