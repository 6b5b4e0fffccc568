"""Find a pixel from its column and its row.

A launch may have two axes. Here get_global_id(0) is the column x, and get_global_id(1) is the row
y. The kernel still sees the image as one flat array, in which the rows follow one another.

Mirror the image, so that left and right change places.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void mirror(__global int *out, __global const int *in, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    // GAP: Copy the mirrored pixel of `in` to column x and row y of `out`.
    //| out[x] = in[x];
    out[y * width + x] = in[y * width + width - 1 - x];
    // END GAP
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    image = np.arange(6 * 10, dtype=np.int32).reshape(6, 10)
    out = ctx.zeros((6, 10), np.int32)
    ctx.program(SOURCE).mirror(out, ctx.array(image), 10, 6, global_size=(10, 6))
    expect.equal(
        out,
        image[:, ::-1],
        "the image is mirrored",
        "Row y starts at element y * width.",
        mistakes={
            "That is a plain copy. Read from the opposite column.": image,
            "That turns it upside down. Keep the row, and change the column.": image[::-1],
        },
    )


HINTS: dict[str, lab.Hint] = {
    "data-race": "Two pixels get the same index. Row y starts at element y * width.",
    "out-of-bounds": "A row has `width` elements, and its columns run from 0 to width - 1.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
