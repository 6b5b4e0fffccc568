"""Small programs with one known bug each, for the tests of a checked run."""

PRELUDE = '''
import os, sys, numpy as np, pytest, simgpu

SOURCE = """
__kernel void ones(__global int *a, int extra) {
    int i = get_global_id(0);
    a[i] = 1;
    if (extra) a[i + 100] = 2;
}
__kernel void twos(__global int *a) {
    a[get_global_id(0)] = 2;
}
"""

def overrun(ctx, extra=0, size=5):
    ctx.program(SOURCE).ones(ctx.zeros(4, np.int32), extra, global_size=size)

def overrun_twos(ctx):
    ctx.program(SOURCE).twos(ctx.zeros(4, np.int32), global_size=5)
'''

ON_A_DRIVER = """
def on_a_driver(size=5, wait=True):
    import pyopencl as cl
    context = cl.create_some_context(interactive=False)
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)
    cl.Program(context, SOURCE).build().twos(queue, (size,), None, buffer)
    if wait:
        queue.finish()
"""
