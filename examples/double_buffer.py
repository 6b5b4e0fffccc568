"""Streams chunks through a kernel. On three queues, copies and compute overlap."""

import json
import tempfile
from pathlib import Path

import numpy as np

import simgpu

SOURCE = "__kernel void square(__global float *p) { p[get_global_id(0)] *= p[get_global_id(0)]; }"
CHUNKS = np.random.default_rng(0).random((8, 1 << 16), np.float32)


def stream(overlap):
    results = np.zeros_like(CHUNKS)
    with simgpu.Context(trace=True) as ctx:
        device, square = ctx.device, ctx.program(SOURCE).square
        up, compute, down = (device.new_queue() if overlap else device.queue for _ in range(3))
        with device.alloc(CHUNKS[0].nbytes) as even, device.alloc(CHUNKS[0].nbytes) as odd:
            downloads = []
            for index, chunk in enumerate(CHUNKS):
                memory = odd if index % 2 else even
                # This buffer is free again once the chunk before last has come back.
                uploaded = up.copy(memory, chunk, after=downloads[-2:-1])
                squared = square(memory, global_size=chunk.size, queue=compute, after=[uploaded])
                downloads.append(down.copy(results[index], memory, after=[squared]))
            ctx.finish()
    assert (results == CHUNKS**2).all()
    return ctx.trace


def microseconds(trace):
    """Return the time from the first command's start to the last one's end."""
    with tempfile.TemporaryDirectory() as folder:
        trace.save(Path(folder, "trace.json"))
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    return max(span["ts"] + span["dur"] for span in spans) - min(span["ts"] for span in spans)


serial, overlapped = microseconds(stream(overlap=False)), microseconds(stream(overlap=True))
print(f"one queue: {serial:.0f} us; three queues: {overlapped:.0f} us")
print(f"overlap makes it {serial / overlapped:.2f} times as fast")
