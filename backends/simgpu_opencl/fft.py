"""FFTs on OpenCL, through pyvkfft."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from simgpu.backend.fft import Form, Geometry, Norm
from simgpu.backend.operands import Order, Range
from simgpu.backend.signature import Sizes
from simgpu.errors import BackendError, Error, OutOfMemoryError, UnsupportedError
from simgpu_opencl.backend import OpenCLBackend, wait_list
from simgpu_opencl.driver import Process, translated
from simgpu_opencl.fftpasses import Passes

_INSTALL = (
    "install it with: VKFFT_BACKEND=opencl pip install pyvkfft (that needs a C++ compiler and"
    " OpenCL's headers: sudo apt-get install g++ ocl-icd-opencl-dev)"
)
_ERRORS = {"FAILED_TO_ALLOCATE": OutOfMemoryError, "UNSUPPORTED": UnsupportedError}
# VkFFT scales as "backward" does. Another norm multiplies by this power of the number of points
# on the way back, and divides by it on the way there.
_POWERS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}
_RADICES = (2, 3, 5, 7, 11, 13)
_MAX_ELEMENTS = 2**31 - 1
"""In one transform of a batch; pyvkfft counts them in an int."""


def _failure(error: RuntimeError, doing: str) -> Error:
    kind = next((kind for word, kind in _ERRORS.items() if word in str(error)), BackendError)
    return kind(f"pyvkfft failed to {doing}: {error}")


def _crashes_the_planner(geometry: Geometry, device: cl.Device) -> bool:
    """Say whether VkFFT might cut a long last axis into three parts, of which one has length 1.

    That ends the process. It takes Bluestein's algorithm, and as much local memory as a CPU has.
    """
    length = geometry.shape[-1]
    transformed = geometry.axes[-1] == len(geometry.shape) - 1
    smooth = math.prod(_RADICES) ** length.bit_length() % length == 0
    return transformed and length > 1 << 16 and not smooth and device.local_mem_size > 1 << 18


class VkFFT:
    def __init__(self, backend: OpenCLBackend) -> None:
        try:
            from pyvkfft.opencl import VkFFTApp
        except (ImportError, OSError) as error:
            raise BackendError(f"FFTs on OpenCL need pyvkfft ({error}); {_INSTALL}") from None
        self._app_type = VkFFTApp
        self._context = backend.context
        self._devices = backend.cl_devices
        self._passes = [Passes(backend.context, double) for double in (False, True)]

    def plan(self, device: int, geometry: Geometry) -> VkPlan:
        Process.check()
        if math.prod(geometry.shape[geometry.axes[0] :]) > _MAX_ELEMENTS:
            raise UnsupportedError(
                f"pyvkfft cannot transform more than {_MAX_ELEMENTS} elements at once;"
                " transform one axis at a time, in slices"
            )
        inner, full = geometry, None
        try:
            queue = cl.CommandQueue(self._context, self._devices[device])
            if _crashes_the_planner(geometry, queue.device):
                # Any other axis is cut evenly. But only the last can be real, so a real signal
                # takes the way through a complex array of its full length.
                in_place = geometry.in_place or geometry.real
                inner = geometry._replace(shape=(*geometry.shape, 1), real=False, in_place=in_place)
                if geometry.real:
                    nbytes = math.prod(inner.shape) * inner.signal[1].itemsize
                    full = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            app = self._app(queue, inner)
        except cl.Error as error:
            raise translated(error, "plan an FFT") from None
        except RuntimeError as error:
            raise _failure(error, "plan an FFT") from None
        return VkPlan(geometry, app, queue, self._passes[geometry.double], full)

    def _app(self, queue: cl.CommandQueue, geometry: Geometry) -> Any:
        # pyvkfft builds for the first device of the queue's context, whichever the queue's is.
        context = SimpleNamespace(int_ptr=self._context.int_ptr, devices=[queue.device])
        app = self._app_type(
            *geometry.signal,
            SimpleNamespace(int_ptr=queue.int_ptr, device=queue.device, context=context),
            inplace=geometry.in_place,
            r2c=geometry.real,
            axes=geometry.axes,
            # Else two real rows share one complex transform, so that a NaN or a large value in
            # one spoils the other.
            forceCallbackVersionRealTransforms=1 if geometry.real else -1,
        )
        queue.finish()
        return app


class _Array(NamedTuple):
    """What pyvkfft asks of a `pyopencl.array.Array`, which is slow to make."""

    data: cl.Buffer
    shape: Sizes
    dtype: np.dtype[Any]
    size: int


def _array(span: Range, form: Form) -> _Array:
    data = span.memory.part(span.offset, span.nbytes)
    return _Array(data, *form, span.nbytes // form[1].itemsize)


class VkPlan:
    def __init__(
        self,
        geometry: Geometry,
        app: Any,
        queue: cl.CommandQueue,
        passes: Passes,
        full: cl.Buffer | None,
    ) -> None:
        """With `full`, `app` is a complex transform in place on that, and the plan is real."""
        self._geometry = geometry
        self._forms = (geometry.signal, geometry.spectrum)
        self._app = app
        self._own_queue = queue
        self._passes = passes
        self._full = full
        self._scratch = int(app.tmp_buffer_nbytes) + (0 if full is None else full.size)
        self._last: cl.Event | None = None
        """The last run, if runs share scratch memory and so have to take turns."""
        self.nbytes = self._scratch + geometry.table_bytes

    def run(self, order: Order, dst: Range, src: Range, inverse: bool, norm: Norm) -> cl.Event:
        queue = order.queue.queue
        if self._last is not None:
            order = order._replace(after=[*order.after, self._last])
        try:
            after = wait_list(order)
            ends = _array(dst, self._forms[not inverse]), _array(src, self._forms[inverse])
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
        app, geometry, run = self._app, self._geometry, self._passes.run
        app.queue = queue  # it warns of any other
        transform = app.ifft if inverse else app.fft
        if self._full is None:
            transform(source, target, queue)
        else:
            first, last = ("mirror", "narrow") if inverse else ("widen", "halve")
            length, size = np.uint64(geometry.shape[-1]), math.prod(geometry.shape)
            run(queue, first, self._full, source.data, length, size)
            transform(_Array(self._full, geometry.shape, geometry.spectrum[1], size), None, queue)
            run(queue, last, target.data, self._full, length, target.size)
        if not (power := _POWERS[norm]):
            return cl.enqueue_marker(queue)
        factor = target.dtype.type(geometry.points ** (power if inverse else -power)).real
        count = target.size * target.dtype.itemsize // factor.itemsize
        return run(queue, "scale", target.data, target.data, factor, count)
