"""New input is written straight into a USE_HOST_PTR array, of which a GPU holds a copy."""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """__kernel void twice(__global int *out, __global const int *a) {
    out[get_global_id(0)] = 2 * a[get_global_id(0)];
}"""
fixed = "--fixed" in sys.argv

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
host, result = np.zeros(64, np.int32), np.empty(64, np.int32)
flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
buf = cl.Buffer(ctx, flags, hostbuf=host)  # other party
out = cl.Buffer(ctx, cl.mem_flags.WRITE_ONLY, host.nbytes)

if fixed:
    mapped, _ = cl.enqueue_map_buffer(queue, buf, cl.map_flags.WRITE, 0, 64, np.int32)
    with mapped.base:
        mapped[:] = 21
else:
    host[:] = 21
cl.Program(ctx, SOURCE).build().twice(queue, (64,), None, out, buf)  # finding
cl.enqueue_copy(queue, result, out)
print("right" if (result == 42).all() else "wrong")
