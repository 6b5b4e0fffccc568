"""A launch is rounded up with no guard, and the surplus lands in the slack of a pool's block."""

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from pyopencl.tools import ImmediateAllocator, MemoryPool

SOURCE = """__kernel void count(__global int *out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = i;
}"""
fixed = "--fixed" in sys.argv

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
out = cl_array.empty(queue, 250, np.int32, allocator=MemoryPool(ImmediateAllocator(queue)))

count = cl.Program(ctx, SOURCE).build().count
count(queue, (252,), (4,), out.data, np.int32(250 if fixed else 252))  # finding
print("right" if (out.get() == np.arange(250)).all() else "wrong")
