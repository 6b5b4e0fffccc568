"""Say which way each argument's data flows.

A pointer that is not `const` may be read and written, so simgpu uploads its buffer before the
launch, and downloads it when the host next looks. If you know better, you can promise:
simgpu.out(buf) says that the kernel writes all of it and needs nothing of what it held, and
simgpu.read(buf) says that the kernel does not change it. The simulator checks both.
"""

import numpy as np

import simgpu
from simgpu import lab

# This kernel comes from a library whose author left out `const`. You cannot change it.
SOURCE = """
__kernel void invert(__global uchar *target, __global uchar *source) {
    target[get_global_id(0)] = 255 - source[get_global_id(0)];
}
"""


def invert(ctx: simgpu.Context, target: simgpu.Buffer, source: simgpu.Buffer) -> None:
    kernel = ctx.program(SOURCE).invert
    # GAP: Make a promise about each argument.
    # | kernel(target, source, global_size=source.size)
    kernel(simgpu.out(target), simgpu.read(source), global_size=source.size)
    # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
    source, target = ctx.array(pixels), ctx.array(np.ones(4096, np.uint8))
    invert(ctx, target, source)
    expect.equal(target, 255 - pixels, "the target is inverted", "Keep the launch as it was.")
    expect.equal(source, pixels, "the source is unchanged")
    moved = ctx.stats
    hint = "The target's old contents go to the device, only to be overwritten."
    expect.at_most(moved.bytes_to_device, 4096, "bytes to the device", hint)
    hint = "The source comes back, because the kernel might have changed it."
    expect.at_most(moved.bytes_to_host, 4096, "bytes to the host", hint)


HINTS: dict[str, lab.Hint] = {
    "const-write": "The kernel writes the target, so that cannot be simgpu.read.",
    "uninitialized-read": "The kernel needs what the source holds, so that cannot be simgpu.out.",
    "incomplete-output": "The kernel does not write the source, so that cannot be simgpu.out.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
