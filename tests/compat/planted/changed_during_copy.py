"""A staging array is refilled before anything has waited for its upload."""

import sys
import time

import numpy as np
import pyopencl as cl

fixed = "--fixed" in sys.argv

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
staging, result = np.ones(64, np.int32), np.empty(64, np.int32)
buf = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, staging.nbytes)

copied = cl.enqueue_copy(queue, buf, staging, is_blocking=False)  # finding
queue.flush()
time.sleep(0.1)
if fixed:
    copied.wait()
staging[:] = 2
cl.enqueue_copy(queue, result, buf)  # other party
print("right" if (result == 1).all() else "wrong")
