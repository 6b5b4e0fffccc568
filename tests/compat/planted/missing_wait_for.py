"""A kernel on one queue reads what another queue uploads. The upload is usually long over."""

import sys
import time

import numpy as np
import pyopencl as cl

SOURCE = "__kernel void twice(__global int *a) { a[get_global_id(0)] *= 2; }"
fixed = "--fixed" in sys.argv

ctx = cl.create_some_context(interactive=False)
upload, compute = cl.CommandQueue(ctx), cl.CommandQueue(ctx)
twice = cl.Program(ctx, SOURCE).build().twice
host, result = np.arange(64, dtype=np.int32), np.empty(64, np.int32)
buf = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, host.nbytes)

copied = cl.enqueue_copy(upload, buf, host, is_blocking=False)  # other party
upload.flush()
time.sleep(0.1)
twice(compute, (64,), None, buf, wait_for=[copied] if fixed else None)  # finding
cl.enqueue_copy(compute, result, buf)
print("right" if (result == 2 * host).all() else "wrong")
