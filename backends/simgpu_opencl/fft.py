"""FFTs on OpenCL, through pyvkfft."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import pyopencl as cl

from simgpu.backend.fft import Form, Geometry, Norm
from simgpu.backend.operands import Order, Range
from simgpu.errors import BackendError, Error, OutOfMemoryError
from simgpu_opencl.backend import OpenCLBackend, wait_list
from simgpu_opencl.driver import Process, translated
from simgpu_opencl.program import compile_quietly

_INSTALL = (
    "install it with: VKFFT_BACKEND=opencl pip install pyvkfft (that needs a C++ compiler and"
    " OpenCL's headers: sudo apt-get install g++ ocl-icd-opencl-dev)"
)
_SCALE = """
__kernel void scale(__global real *values, real factor, ulong count) {
    if (get_global_id(0) < count) values[get_global_id(0)] *= factor;
}
"""
_GROUP = 256
# VkFFT scales as "backward" does. Another norm multiplies by this power of the number of points
# on the way back, and divides by it on the way there.
_POWERS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _failure(error: RuntimeError, doing: str) -> Error:
    kind = OutOfMemoryError if "FAILED_TO_ALLOCATE" in str(error) else BackendError
    return kind(f"pyvkfft failed to {doing}: {error}")


class VkFFT:
    def __init__(self, backend: OpenCLBackend) -> None:
        try:
            from pyvkfft.opencl import VkFFTApp
        except (ImportError, OSError) as error:
            raise BackendError(f"FFTs on OpenCL need pyvkfft ({error}); {_INSTALL}") from None
        self._make_app = VkFFTApp
        self._context = backend.context
        self._devices = backend.cl_devices
        self._scalers: dict[bool, cl.Kernel] = {}

    def plan(self, device: int, geometry: Geometry) -> VkPlan:
        Process.check()
        target = self._devices[device]
        try:
            queue = cl.CommandQueue(self._context, target)
            # pyvkfft builds for the first device of the queue's context, whichever the queue's is.
            context = SimpleNamespace(int_ptr=self._context.int_ptr, devices=[target])
            app = self._make_app(
                *geometry.signal,
                SimpleNamespace(int_ptr=queue.int_ptr, device=target, context=context),
                inplace=geometry.in_place,
                r2c=geometry.real,
                axes=geometry.axes,
                # Else two real rows share one complex transform, so that a NaN or a large value
                # in one spoils the other.
                forceCallbackVersionRealTransforms=1 if geometry.real else -1,
            )
            queue.finish()
        except cl.Error as error:
            raise translated(error, "plan an FFT") from None
        except RuntimeError as error:
            raise _failure(error, "plan an FFT") from None
        return VkPlan(self, geometry, app, queue)

    def scale(self, queue: cl.CommandQueue, array: Any, double: bool, factor: float) -> cl.Event:
        real = array.dtype.type(factor).real
        if double not in self._scalers:
            enable = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" * double
            options = [f"-Dreal={'double' if double else 'float'}"]
            program = compile_quietly(self._context, enable + _SCALE, options)
            self._scalers[double] = cl.Kernel(program, "scale")
        kernel, count = self._scalers[double], array.size * array.dtype.itemsize // real.itemsize
        for index, value in enumerate((array.data, real, cl.cltypes.ulong(count))):
            kernel.set_arg(index, value)
        group = min(_GROUP, queue.device.max_work_group_size)
        return cl.enqueue_nd_range_kernel(queue, kernel, (-(-count // group) * group,), (group,))


class _Array:
    """What pyvkfft asks of a `pyopencl.array.Array`, which is slow to make."""

    __slots__ = ("data", "dtype", "shape", "size")

    def __init__(self, span: Range, form: Form) -> None:
        self.data = span.memory.part(span.offset, span.nbytes)
        self.shape, self.dtype = form
        self.size = span.nbytes // self.dtype.itemsize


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
        queue = order.queue.queue
        if self._last is not None and self._last.command_queue != queue:
            order = order._replace(after=[*order.after, self._last])
        try:
            after = wait_list(order)
            if order.queue.in_order:
                if after:
                    cl.enqueue_barrier(queue, after)
                event = self._enqueue(queue, dst, src, inverse, norm)
            else:
                # VkFFT's kernels have no events, so only an in-order queue keeps them in order.
                cl.enqueue_barrier(self._own_queue, [cl.enqueue_marker(queue, after)])
                queue.flush()
                done = self._enqueue(self._own_queue, dst, src, inverse, norm)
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
        self, queue: cl.CommandQueue, dst: Range, src: Range, inverse: bool, norm: Norm
    ) -> cl.Event:
        app, geometry = self._app, self._geometry
        source, target = _Array(src, self._forms[inverse]), _Array(dst, self._forms[not inverse])
        app.queue = queue  # it warns of any other
        (app.ifft if inverse else app.fft)(source, target, queue)
        if not (power := _POWERS[norm]):
            return cl.enqueue_marker(queue)
        factor = geometry.points ** (power if inverse else -power)
        return self._owner.scale(queue, target, geometry.double, factor)
