"""The import hook that puts the stand-in where PyOpenCL's extension module would be."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from simgpu.errors import UnsupportedError, hide_from_sites

MODULE = "pyopencl._cl"
_OLDEST, _NEWEST = (2024, 3), (2026, 1)


def _check_version(version: Sequence[int], text: str) -> None:
    oldest, newest = (".".join(map(str, bound)) for bound in (_OLDEST, _NEWEST))
    tested = f"the simulator is tested with pyopencl {oldest} to {newest}, and this is {text}"
    remedy = f'pip install "pyopencl=={newest}.*"'
    if tuple(version[:2]) < _OLDEST:
        raise UnsupportedError(f"{tested}; {remedy}")
    if tuple(version[:2]) > _NEWEST:
        warnings.warn(f"simgpu: {tested}; if it fails, {remedy}", stacklevel=2)


class Hook(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Costs nothing until the program imports pyopencl."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        # A program that has asked simgpu for a real device by name must get one.
        if name != MODULE or "simgpu_opencl" in sys.modules:
            return None
        return importlib.machinery.ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        from pyopencl.version import VERSION, VERSION_TEXT

        _check_version(VERSION, VERSION_TEXT)
        from simgpu.compat.pyopencl import exports

        vars(module).update(exports.EXPORTS)
        for name, reason in exports.GL_NAMES.items():
            setattr(sys.modules["pyopencl"], name, exports.refused(name, reason))
        for package in ("pyopencl", "pytools"):
            spec = importlib.util.find_spec(package)
            for folder in (spec and spec.submodule_search_locations) or ():
                hide_from_sites(folder + os.sep)
        for generated in ("<pyopencl invoker", "<generated"):
            hide_from_sites(generated)


def is_loaded() -> bool:
    """Say whether this process has imported pyopencl, and got the stand-in."""
    return isinstance(getattr(sys.modules.get(MODULE), "__loader__", None), Hook)
