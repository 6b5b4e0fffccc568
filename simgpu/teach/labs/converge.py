"""Test for convergence without fetching the data.

An iterative solver stops once no value changes by much. To find that out on the host, it would
have to download everything in every step. A reduction works it out on the device, and only one
number comes back. This one gives the sum of the squares:

    total = ctx.reduction("const float *x", "x[i] * x[i]", "a + b", "0", np.float32)
    float(total(buf))

Its arguments are the parameters, the value for each i, how to combine two values a and b, the value
to start from, and the type of the result.
"""

import numpy as np

import simgpu
from simgpu import lab


def largest_change(ctx: simgpu.Context, new: simgpu.Buffer, old: simgpu.Buffer) -> float:
    # GAP: Return the same number by a reduction. OpenCL C has fabs and fmax.
    # | return float(np.abs(new.numpy() - old.numpy()).max())
    largest = ctx.reduction(
        "const float *x, const float *y", "fabs(x[i] - y[i])", "fmax(a, b)", "0", np.float32
    )
    return float(largest(new, old))
    # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    before = np.linspace(0, 1, 5000, dtype=np.float32)
    old, new = ctx.array(before), ctx.empty(5000)
    step = ctx.elementwise("float *to, const float *from", "to[i] = from[i] / 2 + 0.125f")
    step(new, old)
    change = 0.125 - before / 2
    expect.equal(
        largest_change(ctx, new, old),
        np.abs(change).max(),
        "the largest change is found",
        "Take the size of each difference, and keep the larger of a and b.",
        mistakes={
            "A value that falls has changed too. Use fabs.": change.max(),
            "That is the sum of the changes. Combine a and b with fmax.": np.abs(change).sum(),
        },
    )
    hint = "numpy() fetches a whole buffer. Read only the reduction's result."
    expect.at_most(ctx.stats.bytes_to_host, 4, "bytes to the host", hint)
    hint = "A value that rises has changed too. Use fabs."
    expect.equal(
        largest_change(ctx, old, new), np.abs(change).max(), "and in the other direction", hint
    )


HINTS: dict[str, lab.Hint] = {
    "BuildError": "The value for each i uses the parameters. The way to combine uses only a and b.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
