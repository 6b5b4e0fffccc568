"""FFTs on OpenCL, through pyvkfft."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from simgpu.backend.fft import Form, Geometry, Norm
from simgpu.backend.operands import Order, Range
from simgpu.backend.signature import Sizes
from simgpu.errors import BackendError, Error, OutOfMemoryError, UnsupportedError
from simgpu_opencl.driver import Process, translated
from simgpu_opencl.handles import wait_list
from simgpu_opencl.private import compile_quietly
from simgpu_opencl.strided import launch_flat

_INSTALL = (
    "install it with: VKFFT_BACKEND=opencl pip install pyvkfft==2025.1.1 (that needs a C++"
    " compiler and OpenCL's headers: sudo apt-get install g++ ocl-icd-opencl-dev)"
)
_ERRORS = {"FAILED_TO_ALLOCATE": OutOfMemoryError, "UNSUPPORTED": UnsupportedError}
# VkFFT scales as "backward" does. Another norm multiplies by this power of the number of points
# on the way back, and divides by it on the way there.
_POWERS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}
_SCALE = """
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
__kernel void scale(__global real *values, real factor, ulong count) {
    if (get_global_id(0) < count) values[get_global_id(0)] *= factor;
}
"""


def _failure(error: RuntimeError, doing: str) -> Error:
    kind = next((kind for word, kind in _ERRORS.items() if word in str(error)), BackendError)
    return kind(f"pyvkfft failed to {doing}: {error}")


class VkFFT:
    def __init__(self, context: cl.Context, devices: list[cl.Device]) -> None:
        try:
            from simgpu_opencl.vkapp import make_app
        except (ImportError, OSError) as error:
            raise BackendError(f"FFTs on OpenCL need pyvkfft ({error}); {_INSTALL}") from None
        self._make_app = make_app
        self._context = context
        self._devices = devices
        self._scalers: dict[int, cl.Kernel] = {}

    def plan(self, device: int, geometry: Geometry) -> VkPlan:
        Process.check()
        try:
            queue = cl.CommandQueue(self._context, self._devices[device])
            return VkPlan(self, geometry, self._make_app(queue, geometry), queue)
        except cl.Error as error:
            raise translated(error, "plan an FFT", allocating=True) from None
        except RuntimeError as error:
            raise _failure(error, "plan an FFT") from None

    def scale(self, queue: cl.CommandQueue, array: _Array, factor: float) -> cl.Event:
        real = array.dtype.type(factor).real
        if real.itemsize not in self._scalers:
            options = [f"-Dreal={'double' if real.itemsize == 8 else 'float'}"]
            program = compile_quietly(self._context, _SCALE, options)
            self._scalers[real.itemsize] = cl.Kernel(program, "scale")
        kernel = self._scalers[real.itemsize]
        count = array.size * array.dtype.itemsize // real.itemsize
        for index, value in enumerate((array.data, real, np.uint64(count))):
            kernel.set_arg(index, value)
        return launch_flat(queue, kernel, count, None)


class _Array(NamedTuple):
    """What pyvkfft asks of a `pyopencl.array.Array`, which is slow to make."""

    data: cl.Buffer
    shape: Sizes
    dtype: np.dtype[Any]
    size: int


def _array(span: Range, form: Form) -> _Array:
    data = span.memory.part(span.offset, span.nbytes)
    return tuple.__new__(_Array, (data, *form, span.nbytes // form[1].itemsize))


class VkPlan:
    def __init__(self, owner: VkFFT, geometry: Geometry, app: Any, queue: cl.CommandQueue) -> None:
        self._owner = owner
        self._geometry = geometry
        self._forms = (geometry.signal, geometry.spectrum)
        self._app = app
        self._own_queue = queue
        self._scratch = int(app.tmp_buffer_nbytes)
        self._last: cl.Event | None = None
        """The last run, if runs share scratch memory and so have to take turns."""
        self.nbytes = self._scratch + geometry.table_bytes

    def run(self, order: Order, dst: Range, src: Range, inverse: bool, norm: Norm) -> cl.Event:
        if self._last is not None:
            order = order._replace(after=[*order.after, self._last])
        try:
            after = wait_list(order)
            queue = order.queue.queue
            target = _array(dst, self._forms[not inverse])
            # In place, pyvkfft wants one buffer object, and not two on the same bytes.
            ends = target, target if self._geometry.in_place else _array(src, self._forms[inverse])
            if order.queue.in_order:
                if after:
                    cl.enqueue_barrier(queue, after)
                event = self._enqueue(queue, *ends, inverse, norm)
            else:
                # VkFFT's kernels have no events, so only an in-order queue keeps them in order.
                cl.enqueue_barrier(self._own_queue, [cl.enqueue_marker(queue, after)])
                queue.flush()
                done = self._enqueue(self._own_queue, *ends, inverse, norm)
                self._own_queue.flush()
                event = cl.enqueue_marker(queue, [done])
        except cl.Error as error:
            raise translated(error, "enqueue an FFT") from None
        except RuntimeError as error:
            raise _failure(error, "enqueue an FFT") from None
        if self._scratch:
            self._last = event
        return event

    def _enqueue(
        self, queue: cl.CommandQueue, target: _Array, source: _Array, inverse: bool, norm: Norm
    ) -> cl.Event:
        app = self._app
        app.queue = queue  # it warns of any other
        (app.ifft if inverse else app.fft)(source, target, queue)
        if not (power := _POWERS[norm]):
            return cl.enqueue_marker(queue)
        factor = self._geometry.points ** (power if inverse else -power)
        return self._owner.scale(queue, target, factor)
