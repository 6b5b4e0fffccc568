"""Touch a lent array only inside a map.

device.use_host(array) lends your array to the device. An integrated GPU works on the array itself,
but a discrete one keeps a copy, and neither side sees what the other writes. A map brings the two
into step:

    with queue.map(memory, mode, np.int32) as array:

The mode is "r" to read, "w" to overwrite everything, or "rw". While a map is open, the memory is
the host's, and no kernel may use it.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = "__kernel void twice(__global int *a) { a[get_global_id(0)] *= 2; }"


def doubled(
    ctx: simgpu.Context, memory: simgpu.Memory, lent: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """`memory` was made from `lent`. Put the values in it, double them, and return a copy."""
    twice, queue = ctx.program(SOURCE).twice, ctx.device.queue
    # GAP: Write and read through maps.
    # | lent[:] = values
    # | twice(memory, global_size=values.size).wait()
    # | return lent.copy()
    with queue.map(memory, "w", np.int32) as array:
        array[:] = values
    twice(memory, global_size=values.size)
    with queue.map(memory, "r", np.int32) as array:
        return array.copy()
    # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    lent, values = np.zeros(64, np.int32), np.arange(1, 65, dtype=np.int32)
    with ctx.device.use_host(lent) as memory:
        result = doubled(ctx, memory, lent, values)
    hint = 'Map with np.int32, and read with the mode "r", since "w" fetches nothing.'
    expect.equal(result, 2 * values, "the values are doubled", hint)
    hint = 'Write with "w", which need not fetch, and read with "r", which need not send back.'
    expect.at_most(ctx.stats.bytes_to_device, values.nbytes, "bytes to the device", hint)


HINTS: dict[str, lab.Hint] = {
    "unmapped-write": "The device does not see a plain write to `lent`. Write inside a map.",
    "unread-result": "The result is still on the device. Read it inside a second map.",
    "mapped-use": "Leave the `with` block before the launch, and open another one after it.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
