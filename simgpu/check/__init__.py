"""The check backend: a real device follows the simulator, and their results are compared."""

from simgpu.backend import loader
from simgpu.backend.contract import Backend, Settings
from simgpu.check.backend import CheckBackend


def open_backend(settings: Settings) -> Backend:
    return CheckBackend(loader.open_backend(f"opencl:{settings.selector}", settings), settings)
