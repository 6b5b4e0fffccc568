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
    from simgpu.core.arguments import local, out, read, strided
    from simgpu.core.buffer import Buffer
    from simgpu.core.commands import Event
    from simgpu.core.context import Context
    from simgpu.core.device import Device
    from simgpu.core.memory import Memory
    from simgpu.core.program import dtype_of
    from simgpu.core.queue import Queue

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
    "Device": "device",
    "Event": "commands",
    "Memory": "memory",
    "Queue": "queue",
    "dtype_of": "program",
    "local": "arguments",
    "out": "arguments",
    "read": "arguments",
    "strided": "arguments",
}
_MODULES = ("compat", "fft", "interop", "testing")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"simgpu.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'simgpu' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"simgpu.core.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
