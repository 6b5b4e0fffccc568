"""Runs unchanged PyOpenCL programs on the simulator, by standing in for `pyopencl._cl`."""

from __future__ import annotations

import importlib
import importlib.util
import sys

from simgpu.compat.pyopencl import importing
from simgpu.errors import ArgumentError, BackendError

__all__ = ["install"]


def install() -> None:
    """Make `import pyopencl` give the simulator, for the rest of the process.

    A finding is raised as a `simgpu.HazardError` by the first wait that covers its command.
    """
    if importing.is_loaded():
        return
    if importing.MODULE in sys.modules:
        raise ArgumentError(
            "pyopencl is already imported, with its real drivers;"
            " call install() before anything imports it, or use `simgpu run`"
        )
    if importlib.util.find_spec("pyopencl") is None:
        raise BackendError("PyOpenCL programs need pyopencl, but no driver: pip install pyopencl")
    hook = importing.Hook()
    sys.meta_path.insert(0, hook)
    try:
        importlib.import_module("pyopencl")
    finally:
        sys.meta_path.remove(hook)
    if not importing.is_loaded():
        raise ArgumentError(
            "the opencl backend is already imported, so pyopencl has its real drivers;"
            " call install() first"
        )
