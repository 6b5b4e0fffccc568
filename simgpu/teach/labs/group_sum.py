"""Make a group wait until its partial sums are ready.

The 64 work-items of a group add up their elements in local memory. In each round, the lower half
adds the upper half's values to its own. A round may start only when the last one is over, and
barrier(CLK_LOCAL_MEM_FENCE) makes each work-item wait until all of its group have come to it.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void group_sum(__global int *sums, __global const int *in) {
    __local int part[64];
    int me = get_local_id(0);
    part[me] = in[get_global_id(0)];
    // GAP: Put a barrier where it is needed.
    //| for (int gap = 32; gap > 0; gap /= 2) {
    //|     if (me < gap) {
    //|         part[me] += part[me + gap];
    //|     }
    //| }
    for (int gap = 32; gap > 0; gap /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < gap) {
            part[me] += part[me + gap];
        }
    }
    // END GAP
    if (me == 0) sums[get_group_id(0)] = part[0];
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    data = np.random.default_rng(0).integers(0, 100, (4, 64), np.int32)
    sums = ctx.zeros(4, np.int32)
    ctx.program(SOURCE).group_sum(sums, ctx.array(data), global_size=256, local_size=64)
    expect.equal(sums, data.sum(axis=1), "each group has its sum", "Keep the rounds as they were.")


HINTS: dict[str, lab.Hint] = {
    "data-race": "A work-item reads what another has written, with no barrier between. Each"
    " round needs one, the first round too, and its flag must be CLK_LOCAL_MEM_FENCE.",
    "barrier-divergence": "The whole group must reach a barrier, so it cannot be inside the `if`.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
