"""Send the work-items of a warp down the same branch.

The 32 work-items of a warp run in step. Where they disagree at an `if`, the warp runs both sides,
one after the other. Here even and odd elements need different work, so every warp does both.

Any work-item may take any element, as long as each element is taken once. The price of your answer
will be loads that are further apart, which is worth paying where the branches are long.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void collatz(__global int *data, int n) {
    int me = get_global_id(0);
    // GAP: Give the first half of the work-items the even elements, and the rest the odd.
    //| int i = me;
    int i = me < n / 2 ? 2 * me : 2 * (me - n / 2) + 1;
    // END GAP
    if (i % 2 == 0) {
        data[i] = data[i] / 2;
    } else {
        data[i] = 3 * data[i] + 1;
    }
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    values = np.arange(2, 258, dtype=np.int32)
    data = ctx.array(values)
    event = ctx.program(SOURCE).collatz(data, 256, global_size=256, local_size=64)
    wanted = np.where(values % 2, 3 * values + 1, values // 2)
    expect.equal(data, wanted, "each element has had its step", "Take each i below n once.")
    hint = "All the work-items of a warp need an even i, or all an odd one."
    counts = event.counters
    expect.at_most(counts.divergent_branches, 0, "branches that diverge", f"{hint}\n\n{counts}")


HINTS: dict[str, lab.Hint] = {
    "out-of-bounds": "The second half starts again at the front: work-item n / 2 takes element 1.",
    "data-race": "Two work-items take the same element. The second half takes the odd ones.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS, counters=True, record=True)
