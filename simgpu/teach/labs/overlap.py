"""Copy one chunk while the device computes another.

A GPU can upload, compute and download at the same time, but only for commands on different queues.
So give each stage a queue, and let the chunks take turns in two memories. Order with events only
what has to be ordered: the stages of one chunk, and a chunk with the one that had its memory
before it.

To see the overlap, run `simgpu run --trace trace.html` on this file, and choose "By time".
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = "__kernel void square(__global float *p) { p[get_global_id(0)] *= p[get_global_id(0)]; }"


def stream(
    ctx: simgpu.Context, memories: list[simgpu.Memory], chunks: np.ndarray, results: np.ndarray
) -> None:
    square = ctx.program(SOURCE).square
    # GAP: Use three queues, from ctx.device.new_queue(), and both memories.
    # | queue, memory = ctx.device.queue, memories[0]
    # | for n, chunk in enumerate(chunks):
    # |     queue.copy(memory, chunk)
    # |     square(memory, global_size=chunk.size, queue=queue)
    # |     queue.copy(results[n], memory)
    up, compute, down = (ctx.device.new_queue() for _ in range(3))
    downloads: list[simgpu.Event] = []
    for n, chunk in enumerate(chunks):
        memory = memories[n % 2]
        uploaded = up.copy(memory, chunk, after=downloads[-2:-1])
        squared = square(memory, global_size=chunk.size, queue=compute, after=[uploaded])
        downloads.append(down.copy(results[n], memory, after=[squared]))
    # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    chunks = np.random.default_rng(0).random((8, 1 << 16), np.float32)
    results, queue = np.zeros_like(chunks), ctx.device.queue
    with ctx.device.alloc(chunks[0].nbytes) as even, ctx.device.alloc(chunks[0].nbytes) as odd:
        queue.copy(even, chunks[0])
        ctx.program(SOURCE).square(even, global_size=chunks[0].size)
        queue.copy(np.zeros_like(chunks[0]), even)
        one_chunk = expect.seconds
        stream(ctx, [even, odd], chunks, results)
        waits, share = expect.waits, (expect.seconds - one_chunk) / (len(chunks) * one_chunk)
    expect.equal(results, chunks**2, "every chunk is squared", "Download chunk n to results[n].")
    hint = "An upload can overlap the chunk before only on another queue, and in the other memory."
    if waits:
        hint = "While the host waits, it enqueues nothing that could overlap. Use after= instead."
    expect.at_most(100 * share, 70, "time, in percent of one queue's", hint)


HINTS: dict[str, lab.Hint] = {
    "queue-race": "Each stage needs the event of the stage before. And an upload overwrites"
    " the memory of the chunk before last, so it needs that chunk's download.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
