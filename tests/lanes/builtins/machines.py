"""Run one kernel on the lanes engine and on a real driver, from the same arguments.

An argument is an ndarray (a buffer, which is copied), a NumPy scalar, a `Local`, a `Sampler`, a
`Picture`, or an `Argument` of the engine. The driver is reached through pyopencl alone, so that
no code of ours stands on both sides of a comparison.
"""

import functools
import multiprocessing
import os
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from simgpu import clc, lanes
from simgpu.backend.signature import ImageFormat, Local, Sampler
from simgpu.clc.dialect import MODERN
from simgpu.lanes.allocation import Allocation
from simgpu.lanes.launch import Image, Launch, Pointer

LATEST = "-cl-std=CL3.0"
"""With this option, a program is built for a device that has every feature."""
AGAIN = object()
"""As an argument, this stands for the very same object as the argument before it."""


class Picture(NamedTuple):
    """An image argument."""

    pixels: np.ndarray
    format: ImageFormat
    layered: bool = False


class Result(NamedTuple):
    arrays: list
    """What each ndarray or `Picture` holds after the run; None for other arguments."""
    findings: list
    printed: str = ""
    notes: tuple = ()


def _sizes(size):
    return size if isinstance(size, tuple) else (size,)


def _copy_of(arg):
    array = arg.pixels if isinstance(arg, Picture) else arg
    return array.copy() if isinstance(array, np.ndarray) else None


def _passed(args, arrays, make):
    """Return what `make` makes of each argument."""
    made = []
    for arg, array in zip(args, arrays, strict=True):
        made.append(made[-1] if arg is AGAIN else make(arg, array))
    return made


_compile = functools.lru_cache(maxsize=1)(clc.compile_source)


class Simulated:
    def __init__(self, source, optimize=True, options=()):
        target = MODERN if LATEST in options else None
        self.program = _compile(source, options=tuple(options), target=target)
        self.kernel = functools.cache(
            lambda name: lanes.compile_kernel(self.program, name, optimize=optimize)
        )

    def run(self, name, args, global_size, local_size, offset=None, **options):
        arrays = [_copy_of(arg) for arg in args]
        global_size = _sizes(global_size)
        initial = (np.frombuffer(x.data, np.uint8) for x in self.program.kernels[name].globals)
        variables = [self._argument(None, data.copy()) for data in initial]
        options.setdefault("sub_group_size", self.program.signatures[name].sub_group_size or 32)
        launch = Launch(
            (*_passed(args, arrays, self._argument), *variables),
            global_size,
            _sizes(local_size),
            _sizes(offset) if offset else (0,) * len(global_size),
            **options,
        )
        outcome = self.kernel(name).run(launch)
        return Result(arrays, outcome.findings, outcome.printed, outcome.notes)

    @staticmethod
    def _argument(arg, array):
        if array is None:
            return arg.tobytes() if isinstance(arg, np.generic) else arg
        pointer = Pointer(Allocation(array.reshape(-1).view(np.uint8)), 0, array.nbytes)
        return Image(pointer, arg.format) if isinstance(arg, Picture) else pointer


def is_pocl(platform):
    return "Portable" in platform.name


@functools.cache
def driver_queue():
    """Return a queue on the device that PYOPENCL_CTX names, else on PoCL, else on any device."""
    if "PYOPENCL_CTX" in os.environ:
        return cl.CommandQueue(cl.create_some_context(interactive=False))
    platform = max(cl.get_platforms(), key=is_pocl)
    return cl.CommandQueue(cl.Context(platform.get_devices()[:1]))


def driver_is_pocl():
    return is_pocl(driver_queue().device.platform)


def driver_format(image):
    return cl.ImageFormat(
        getattr(cl.channel_order, image.order), getattr(cl.channel_type, image.channel_type)
    )


class Driven:
    def __init__(self, source, options="", queue=None):
        self.queue = queue or driver_queue()
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(self.queue.context, source).build(f"-w {options}", cache_dir=False)
        self.kernel = functools.cache(lambda name: cl.Kernel(program, name))

    def run(self, name, args, global_size, local_size, offset=None):
        arrays = [_copy_of(arg) for arg in args]
        handles = _passed(args, arrays, self._argument)
        offset = _sizes(offset) if offset else None
        sizes = _sizes(global_size), _sizes(local_size) if local_size else None
        self.kernel(name)(self.queue, *sizes, *handles, global_offset=offset)
        for arg, array, handle in zip(args, arrays, handles, strict=True):
            if isinstance(arg, Picture):
                size = arg.format.size
                # enqueue_copy refuses images of one dimension.
                cl._cl._enqueue_read_image(self.queue, handle, (0,) * len(size), size, array)
            elif array is not None:
                cl.enqueue_copy(self.queue, array, handle)
        self.queue.finish()
        return Result(arrays, [])

    def _argument(self, arg, array):
        context, flags = self.queue.context, cl.mem_flags.COPY_HOST_PTR | cl.mem_flags.READ_WRITE
        if isinstance(arg, Local):
            return cl.LocalMemory(arg.nbytes)
        if isinstance(arg, Sampler):
            addressing = getattr(cl.addressing_mode, arg.addressing)
            return cl.Sampler(
                context, arg.normalized, addressing, getattr(cl.filter_mode, arg.filter)
            )
        if isinstance(arg, Picture):
            format, size = driver_format(arg.format), arg.format.size
            return cl.create_image(
                context, flags, format, size, hostbuf=array, is_array=arg.layered
            )
        return arg if array is None else cl.Buffer(context, flags, hostbuf=array)


class DriverProcess:
    """A process for calls that may crash the driver. It starts again after a crash."""

    def __init__(self):
        self._start()

    def _start(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def close(self):
        self._pool.shutdown()

    def call(self, function, *args):
        """Return the function's result, or None if the process dies."""
        try:
            return self._pool.submit(function, *args).result()
        except BrokenExecutor:
            self.close()
            self._start()
            return None


def on_both(source, name, args, global_size, local_size):
    """Return the arrays from the simulator, which must be silent, and those from the driver."""
    simulated = Simulated(source).run(name, args, global_size, local_size)
    assert not simulated.findings, simulated.findings[0]
    return simulated.arrays, Driven(source).run(name, args, global_size, local_size).arrays
