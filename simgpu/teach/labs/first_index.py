"""Give each work-item an element of its own.

A kernel has no loop over the data. The launch starts one work-item for each element, and all of
them run the same code. They come in groups, and each can ask where it stands: get_global_id(0)
counts through the whole launch, and get_local_id(0) through its own group.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void twice(__global int *out, __global const int *in) {
    // GAP: Make i the index of this work-item's element.
    //| int i = 0;
    int i = get_global_id(0);
    // END GAP
    out[i] = 2 * in[i];
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    data = np.arange(1, 257, dtype=np.int32)
    out = ctx.zeros(256, np.int32)
    ctx.program(SOURCE).twice(out, ctx.array(data), global_size=256, local_size=64)
    expect.equal(
        out,
        2 * data,
        "every element is doubled",
        "Each index from 0 to 255 needs a work-item.",
        mistakes={
            "All work-items take element 0. Let each ask where it stands.": 2 * data * (data == 1),
            "The local id starts again in each group of 64. Which id does not?": 2
            * data
            * (data <= 64),
        },
    )


HINTS: dict[str, lab.Hint] = {
    "out-of-bounds": "Ids start at 0, as indices do, so nothing needs to be added to them.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
