"""Reuse memory that another queue may still be using.

Allocating is slow, so libraries keep the blocks that are given back, and hand them out again. But a
block comes back as soon as its last command is enqueued, which is long before that has run. If the
next owner uses another queue, it must come after that command.
"""

import numpy as np

import simgpu
from simgpu import lab


class Cache:
    """Hands out blocks of one size."""

    def __init__(self, device: simgpu.Device, nbytes: int) -> None:
        self.device, self.nbytes = device, nbytes
        self.made: list[simgpu.Memory] = []
        self.idle: list[tuple[simgpu.Memory, simgpu.Event]] = []

    def allocate(self) -> simgpu.Memory:
        self.made.append(self.device.alloc(self.nbytes))
        return self.made[-1]

    def give_back(self, block: simgpu.Memory, last_use: simgpu.Event) -> None:
        self.idle.append((block, last_use))

    def take(self) -> tuple[simgpu.Memory, list[simgpu.Event]]:
        """Return a block, and the events that its first command has to come after."""
        # GAP: Reuse an idle block if there is one, and do not make the host wait.
        # | return self.allocate(), []
        if not self.idle:
            return self.allocate(), []
        block, last_use = self.idle.pop()
        return block, [last_use]
        # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    cache, queues = Cache(ctx.device, 64), [ctx.device.new_queue() for _ in range(3)]
    results = np.zeros((3, 2, 16), np.int32)
    for turn, queue in enumerate(queues):
        taken = [cache.take(), cache.take()]
        for n, (block, after) in enumerate(taken):
            queue.fill(block, np.int32(2 * turn + n), after=after)
        for n, (block, _) in enumerate(taken):
            cache.give_back(block, queue.copy(results[turn, n], block))
    waits = expect.waits
    ctx.finish()
    for block in cache.made:
        block.free()
    hint = "Two owners have one block at the same time. Take it off the idle list."
    expect.equal(results[..., 0].ravel(), np.arange(6), "each owner reads what it wrote", hint)
    expect.at_most(len(cache.made), 2, "blocks allocated", "Look in self.idle before you allocate.")
    expect.at_most(
        waits, 0, "waits by the host", "Return the event, and let the device wait for it."
    )


HINTS: dict[str, lab.Hint] = {
    "queue-race": "The new owner may overwrite the block before the last one has read it. Take the"
    " block off the idle list, and return the event of its last use with it.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
