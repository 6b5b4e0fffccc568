"""The result is read straight from a USE_HOST_PTR array, which only a CPU driver keeps current."""

import sys

import numpy as np
import pyopencl as cl

SOURCE = "__kernel void twice(__global int *a) { a[get_global_id(0)] *= 2; }"
fixed = "--fixed" in sys.argv

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
host = np.arange(64, dtype=np.int32)
flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
buf = cl.Buffer(ctx, flags, hostbuf=host)  # other party

cl.Program(ctx, SOURCE).build().twice(queue, (64,), None, buf)  # finding
queue.finish()
if fixed:
    host, _ = cl.enqueue_map_buffer(queue, buf, cl.map_flags.READ, 0, 64, np.int32)
print("right" if (host == 2 * np.arange(64)).all() else "wrong")
