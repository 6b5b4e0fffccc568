"""Running a kernel on the engine alone, with NumPy arrays for its buffers."""

import functools

import numpy as np

from simgpu.backend.signature import Local
from simgpu.clc import compile_source
from simgpu.lanes import compile_kernel
from simgpu.lanes.allocation import Allocation
from simgpu.lanes.launch import Launch, Pointer


@functools.cache
def compiled(source, optimize=True, name=None, options=(), without=()):
    program = compile_source(source, options=options, name="k.cl")
    return compile_kernel(
        program, name or list(program.kernels)[-1], optimize=optimize, without=without
    )


def whole(allocation, **promises):
    return Pointer(allocation, 0, allocation.data.size, **promises)


def allocation_of(array):
    """Return an allocation that shares its bytes with `array`."""
    return Allocation(array.reshape(-1).view(np.uint8))


def argument(value):
    if isinstance(value, np.ndarray):
        return whole(allocation_of(value))
    if isinstance(value, Allocation):
        return whole(value)
    if isinstance(value, np.generic):
        return value.tobytes()
    return Local(value) if isinstance(value, int) else value


def launch(args, size, local=None, offset=None, **options):
    size = (size,) if isinstance(size, int) else size
    local = (local,) if isinstance(local, int) else local or size
    return Launch(tuple(map(argument, args)), size, local, offset or (0,) * len(size), **options)


def run(source, *args, size, local=None, optimize=True, without=(), **options):
    """Run the last kernel of `source`. An int among `args` is a size of local memory."""
    return compiled(source, optimize, without=without).run(launch(args, size, local, **options))


def found(outcome):
    return [(finding.kind, finding.line) for finding in outcome.findings]
