"""Wait before you touch an array that a copy uses.

With explicit Memory, queue.copy(target, source) only asks for the copy, and returns an event at
once. Until event.wait() has returned, the host's array belongs to the copy: you may not change a
source, and a target does not have its values yet.
"""

import numpy as np

import simgpu
from simgpu import lab


def round_trip(queue: simgpu.Queue, memory: simgpu.Memory, rows: np.ndarray) -> np.ndarray:
    """Send the doubled rows to the device through one small array, and fetch them all back."""
    staging, result = np.zeros_like(rows[0]), np.zeros_like(rows)
    size = staging.nbytes
    # GAP: Add the waits that are missing.
    # | for n, row in enumerate(rows):
    # |     staging[:] = 2 * row
    # |     queue.copy(memory[n * size : (n + 1) * size], staging)
    # | queue.copy(result, memory)
    for n, row in enumerate(rows):
        staging[:] = 2 * row
        queue.copy(memory[n * size : (n + 1) * size], staging).wait()
    queue.copy(result, memory).wait()
    # END GAP
    return result


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    rows = np.arange(1, 33, dtype=np.int32).reshape(4, 8)
    with ctx.device.alloc(rows.nbytes) as memory:
        expect.equal(
            round_trip(ctx.device.queue, memory, rows),
            2 * rows,
            "the rows come back doubled",
            "Keep the copies as they were.",
            mistakes={
                "The result is returned before its copy is over. Wait for that one too.": 0 * rows
            },
        )


HINTS: dict[str, lab.Hint] = {
    "host-race": "The next turn of the loop overwrites `staging` while its copy may still be"
    " running. Wait in every turn.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
