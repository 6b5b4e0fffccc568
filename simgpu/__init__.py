"""Write GPU host code once, test it with no GPU, run it on one by changing a flag.

PYTEST_DONT_REWRITE: this package has a pytest plugin, but no asserts for pytest to explain.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from simgpu.errors import (
    ArgumentError,
    BackendError,
    BuildError,
    Error,
    Finding,
    HazardError,
    HazardWarning,
    OutOfMemoryError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from simgpu import compat as compat
    from simgpu import fft as fft
    from simgpu import interop as interop
    from simgpu import lab as lab
    from simgpu import testing as testing
    from simgpu.core.buffer import Buffer
    from simgpu.core.context import Context
    from simgpu.core.explicit.device import Device
    from simgpu.core.explicit.memory import Memory
    from simgpu.core.explicit.queue import Queue
    from simgpu.core.kernels.arguments import local, out, read, strided
    from simgpu.core.kernels.program import dtype_of
    from simgpu.core.stream.events import Event

__all__ = [
    "ArgumentError",
    "BackendError",
    "Buffer",
    "BuildError",
    "Context",
    "Device",
    "Error",
    "Event",
    "Finding",
    "HazardError",
    "HazardWarning",
    "Memory",
    "OutOfMemoryError",
    "Queue",
    "UnsupportedError",
    "dtype_of",
    "local",
    "out",
    "read",
    "strided",
]

# pytest imports this package in every run, for the plugin, so NumPy is loaded only on first use.
_HOMES = {
    "Buffer": "buffer",
    "Context": "context",
    "Device": "explicit.device",
    "Event": "stream.events",
    "Memory": "explicit.memory",
    "Queue": "explicit.queue",
    "dtype_of": "kernels.program",
    "local": "kernels.arguments",
    "out": "kernels.arguments",
    "read": "kernels.arguments",
    "strided": "kernels.arguments",
}
_MODULES = ("compat", "fft", "interop", "lab", "testing")


def _load(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"simgpu.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'simgpu' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"simgpu.core.{_HOMES[name]}"), name)
    return value


if not TYPE_CHECKING:  # else a type checker would accept every misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
