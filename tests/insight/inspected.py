"""Running a debug build on the engine alone."""

import copy
import functools

from simgpu.clc import compile_source
from simgpu.lanes import compile_kernel
from simgpu.lanes.launch import Inspect
from tests.lanes.engine import launch


@functools.lru_cache(maxsize=4)
def debug_build(source, name="k.cl"):
    return compile_source(source, name=name, debug=True)


def inspected(program, args, size, local, offset=None, *, optimize=True, **asked):
    """Run the last kernel on copies of `args`, and return the outcome and the copies."""
    args = copy.deepcopy(args)
    kernel = compile_kernel(program, list(program.kernels)[-1], optimize=optimize)
    return kernel.run(launch(args, size, local, offset, inspect=Inspect(**asked))), args
