"""Exchange the border rows of two devices.

A heat simulation is split between two devices. Each has half of the rows, and also one row of the
other half, the halo, because a new value depends on the rows above and below:

    upper, on device 0:  its own rows 0 to ROWS - 1,  then the halo
    lower, on device 1:  the halo,  then its own rows 1 to ROWS

After each step, both halos are out of date. A Memory is sliced in bytes, and a queue may touch
another device's memory only after a.enable_peer_access(b), which works in one direction.
"""

import numpy as np

import simgpu
from simgpu import lab

ROWS, WIDTH = 16, 64
ROW = 4 * WIDTH  # bytes


def connect(first: simgpu.Device, second: simgpu.Device) -> None:
    """This is called once, before the first step."""
    # GAP: Give the permission that your copies need.
    # | pass
    first.enable_peer_access(second)
    # END GAP


def exchange(queue: simgpu.Queue, upper: simgpu.Memory, lower: simgpu.Memory) -> None:
    """This is called between steps, with a queue of the first device. The caller waits."""
    # GAP: Bring both halos up to date, with queue.copy(target, source).
    # | pass
    queue.copy(upper[ROWS * ROW :], lower[ROW : 2 * ROW])
    queue.copy(lower[:ROW], upper[(ROWS - 1) * ROW : ROWS * ROW])
    # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    first, second = ctx.devices[:2]
    plate = np.random.default_rng(0).random((2 * ROWS, WIDTH), np.float32)
    wanted = np.stack([plate[: ROWS + 1], plate[ROWS - 1 :]])
    halves = wanted.copy()
    halves[0, -1] = halves[1, 0] = -1  # a step has just made the halos stale
    stale = halves.copy()
    connect(first, second)
    with first.alloc(halves[0].nbytes) as upper, second.alloc(halves[1].nbytes) as lower:
        first.queue.copy(upper, halves[0]).wait()
        second.queue.copy(lower, halves[1]).wait()
        before = ctx.stats
        exchange(first.queue, upper, lower)
        moved = ctx.stats - before
        ctx.finish()
        first.queue.copy(halves[0], upper).wait()
        second.queue.copy(halves[1], lower).wait()
    expect.equal(
        halves,
        wanted,
        "both halos are up to date, and no other row has changed",
        "A halo gets the other half's nearest row of its own, which lies next to that half's halo.",
        mistakes={
            "Both halos are still stale. Each needs a copy of one row, which is ROW bytes.": stale,
            "One halo is right, but the lower half's is still stale.": [wanted[0], stale[1]],
            "One halo is right, but the upper half's is still stale.": [stale[0], wanted[1]],
        },
    )
    hint = "The rows go through the host. With peer access, copy from one Memory to the other."
    expect.at_most(moved.bytes_to_host, 0, "bytes to the host", hint)
    hint = "Each halo is a single row."
    expect.at_most(moved.bytes_between_devices, 2 * ROW, "bytes between the devices", hint)


HINTS: dict[str, lab.Hint] = {
    "peer-access": "The queue is the first device's, so that device needs access to the second.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS, profile="quad")
