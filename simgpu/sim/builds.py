"""The builds that all simulated contexts of a process share, with their compiled kernels.

A build holds no state of a context or of a launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from simgpu import clc, lanes
from simgpu.backend.builds import BuildCache
from simgpu.clc.preprocess.files import Files
from simgpu.sim.places.origin import Origin


class Build:
    """A program, and those of its kernels that have been launched."""

    def __init__(self, source: str, options: Sequence[str], name: str, **dialect: Any) -> None:
        self.options = tuple(options)
        self.files = Files()
        self.origin = Origin(source, options) if name.startswith("<") else None
        self.program = clc.compile_source(
            source, options=options, name=name, origin=self.origin, files=self.files, **dialect
        )
        self._kernels: dict[str, lanes.CompiledKernel] = {}

    def compiled(self, name: str) -> lanes.CompiledKernel:
        # Two threads may both compile a kernel, and either result will do.
        if name not in self._kernels:
            self._kernels[name] = lanes.compile_kernel(self.program, name)
        return self._kernels[name]


_latest = BuildCache[Build]()


def build_once(source: str, options: Sequence[str], name: str, **dialect: Any) -> Build:
    """Return an earlier build if its files are unchanged. `dialect` goes to `compile_source`."""
    key = (source, tuple(options), name, *sorted(dialect.items()))
    build = _latest.get(key)
    if build is None or not build.files.unchanged():
        build = Build(source, options, name, **dialect)
        _latest.put(key, build, len(source) + build.files.nbytes)
    elif build.origin is not None:
        build.origin.built_again()
    return build
