"""Makes pyvkfft's plans, in a way that avoids its crashes and its silent errors.

Every use that simgpu makes of pyvkfft's private parts is here.
"""

from __future__ import annotations

import ctypes
import math
from types import SimpleNamespace
from typing import Any

import pyopencl as cl
from pyvkfft.opencl import VkFFTApp, vkfft_max_fft_dimensions
from pyvkfft.version import __version__

from simgpu.backend.fft import Geometry
from simgpu.errors import UnsupportedError

_MAX_ELEMENTS = 2**31 - 1
"""In one transform of a batch; pyvkfft counts them in an int."""
_CPU_LOCAL_MEMORY = 1 << 16
_RELEASE = "2025.1.1"
"""The one release whose configuration is known to lie as below; pyproject.toml pins it."""
_MARK = 0x5157_7A31


def _unsafe() -> UnsupportedError:
    return UnsupportedError(
        f"this build of pyvkfft {__version__} is not known to be safe on a CPU;"
        f" pip install pyvkfft=={_RELEASE}"
    )


class _CappedApp(VkFFTApp):  # type: ignore[misc]
    """Uses no more local memory than a GPU has.

    With the megabytes that a CPU offers, long transforms end the process: the planner cuts an
    axis into a part of length 1 and divides by zero, or a work-group overflows its thread's stack.
    """

    def _make_config(self) -> int:
        # pyvkfft cannot set `sharedMemorySize`, which lies two words before `warpSize`. That one
        # it can set, which confirms the place. Eleven arrays come first, with a word for each axis.
        self.warpSize = _MARK
        config: int = super()._make_config()
        position = 90 + 11 * vkfft_max_fft_dimensions()
        words = (ctypes.c_uint64 * (position + 1)).from_address(config)
        if words[position - 2 :] != [0, 0, _MARK]:
            raise _unsafe()
        words[position - 2], words[position] = _CPU_LOCAL_MEMORY, 0
        return config


def make_app(queue: cl.CommandQueue, geometry: Geometry) -> Any:
    """Plan for the queue's device, with that queue for what planning has to run."""
    if math.prod(geometry.shape[geometry.axes[0] :]) > _MAX_ELEMENTS:
        raise UnsupportedError(
            f"pyvkfft cannot transform more than {_MAX_ELEMENTS} elements at once;"
            " transform one axis at a time, in slices"
        )
    device = queue.device
    roomy = device.type & cl.device_type.CPU and device.local_mem_size > _CPU_LOCAL_MEMORY
    if roomy and (__version__ != _RELEASE or ctypes.sizeof(ctypes.c_void_p) != 8):
        raise _unsafe()
    # pyvkfft builds for the first device of the queue's context, whichever the queue's is.
    context = SimpleNamespace(int_ptr=queue.context.int_ptr, devices=[device])
    app = (_CappedApp if roomy else VkFFTApp)(
        *geometry.signal,
        SimpleNamespace(int_ptr=queue.int_ptr, device=device, context=context),
        inplace=geometry.in_place,
        r2c=geometry.real,
        axes=geometry.axes,
        # Else two real rows share one complex transform, so that a NaN or a large value in one
        # spoils the other.
        forceCallbackVersionRealTransforms=1 if geometry.real else -1,
    )
    queue.finish()
    return app
