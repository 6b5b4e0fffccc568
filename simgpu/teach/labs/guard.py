"""Keep the surplus work-items away from the data.

The size of a launch must be a multiple of the group size, so for 1,000 elements and groups of 64
the host rounds it up to 1,024. The last 24 work-items have no element. On a GPU they would quietly
overwrite whatever comes next in memory.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void add_one(__global int *data, int n) {
    int i = get_global_id(0);
    // GAP: Add 1 to each of the n elements, and touch nothing else.
    //| data[i] += 1;
    if (i < n) data[i] += 1;
    // END GAP
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    add_one = ctx.program(SOURCE).add_one
    for n in (1000, 70):
        data = ctx.zeros(n, np.int32)
        add_one(data, n, global_size=(n + 63) // 64 * 64, local_size=64)
        expect.equal(
            data,
            np.ones(n, int),
            f"all {n} elements are raised",
            "Compare i with the argument n, which is different in each launch.",
            mistakes={"The last element is left out. Its index is n - 1.": np.arange(n) < n - 1},
        )


def overrun(finding: simgpu.Finding) -> str:
    if finding.count <= 2:  # one read and one write
        return "Just one work-item goes too far. With n elements, the last index is n - 1."
    return "Work-items from n on have no element. Let them skip the addition."


HINTS: dict[str, lab.Hint] = {
    "out-of-bounds": overrun,
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
