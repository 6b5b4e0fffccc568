"""The OpenCL backend of simgpu, on pyopencl."""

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

    return OpenCLBackend(context_for(settings.selector))
