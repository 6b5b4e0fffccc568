"""Order three queues without stopping the host.

A queue runs its own commands in order, but different queues run at the same time. Every command
returns an event, and a command that is given after=[event] does not start before that one is over.
The device sees to that, so the host can go on.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = "__kernel void twice(__global int *a) { a[get_global_id(0)] *= 2; }"


def start(
    ctx: simgpu.Context, memory: simgpu.Memory, data: np.ndarray, result: np.ndarray
) -> simgpu.Event:
    """Start to upload, double and download the data. Return the download's event."""
    twice = ctx.program(SOURCE).twice
    up = ctx.device.new_queue()
    compute = ctx.device.new_queue()
    down = ctx.device.new_queue()
    # GAP: Order the three commands by their events.
    # | up.copy(memory, data)
    # | twice(memory, global_size=data.size, queue=compute)
    # | return down.copy(result, memory)
    uploaded = up.copy(memory, data)
    doubled = twice(memory, global_size=data.size, queue=compute, after=[uploaded])
    return down.copy(result, memory, after=[doubled])
    # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    data, result = np.arange(256, dtype=np.int32), np.zeros(256, np.int32)
    with ctx.device.alloc(data.nbytes) as memory:
        event = start(ctx, memory, data, result)
        waits = expect.waits
        event.wait()
        expect.equal(result, 2 * data, "the result is doubled", "Return the download's event.")
    expect.at_most(waits, 0, "waits by the host", "wait() and finish() stop the host. Use after=.")


def race(finding: simgpu.Finding) -> str:
    if any('"up"' in line for line in finding.details):
        return "The upload must be over before anything else uses the memory. Pass its event on."
    return "The download must come after the kernel, and so needs the kernel's event."


HINTS: dict[str, lab.Hint] = {
    "queue-race": race,
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
