"""A temporary is dropped while one queue still reads it, and another queue gets its block."""

import sys
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from pyopencl.tools import ImmediateAllocator, MemoryPool

fixed = "--fixed" in sys.argv

ctx = cl.create_some_context(interactive=False)
first, second = cl.CommandQueue(ctx), cl.CommandQueue(ctx)
pool = MemoryPool(ImmediateAllocator(first))
other_pool = MemoryPool(ImmediateAllocator(second)) if fixed else pool

temporary = cl_array.to_device(first, np.arange(64, dtype=np.int32), allocator=pool)
kept = temporary.copy()  # other party
first.flush()
del temporary
time.sleep(0.1)
zeros = cl_array.zeros(second, 64, np.int32, allocator=other_pool)  # finding
print("right" if (kept.get() == np.arange(64)).all() and not zeros.get().any() else "wrong")
