"""The OpenCL backend of simgpu, on pyopencl.

It maps each call of the contract to the cheapest OpenCL commands, and leaves all ordering to the
core. The core enqueues under its own lock; the backend's lock guards only the lists of running host
copies, which waits trim from any thread. `private` and `vkapp` hold all that relies on the private
parts of pyopencl and of pyvkfft.
"""

from simgpu.backend.contract import Backend, Settings
from simgpu.errors import BackendError


def require_pyopencl() -> None:
    try:
        import pyopencl  # noqa: F401
    except ImportError as error:
        raise BackendError(
            f"the opencl backend needs pyopencl ({error}); install it with: pip install pyopencl"
        ) from None


def open_backend(settings: Settings) -> Backend:
    require_pyopencl()
    from simgpu_opencl.backend import OpenCLBackend
    from simgpu_opencl.devices import context_for

    return OpenCLBackend(context_for(settings.selector), timing=settings.timing)
