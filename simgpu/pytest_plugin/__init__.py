"""The pytest plugin: the `gpu` fixture, its options and its marker.

pytest loads this module in every run on the machine, whatever its version. So it uses only what
every pytest has, and leaves the rest to its parts, or on an old pytest to `outdated`. They import
NumPy and the core only when a test or an option needs them.
"""

from __future__ import annotations

import argparse
from typing import Any

import pytest

_IS_RECENT = getattr(pytest, "version_tuple", (0,))[0] not in range(8)

_PARTS = ("lifecycle", "sweeps", "hooks") if _IS_RECENT else ("outdated",)

pytest_plugins = [f"{__name__}.{part}" for part in _PARTS]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"takes a number from 1 up, not {text!r}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("simgpu", "simgpu (repeat a backend, profile or seed to test each)")
    add = group.addoption
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add("--simgpu-backend", **repeatable, metavar="NAME", help="sim, opencl, opencl:gpu, check ...")
    add("--simgpu-profile", **repeatable, metavar="NAME", help="a shipped profile or a TOML file")
    add("--simgpu-seed", **repeatable, type=int, metavar="N", help="orders unordered work")
    add("--simgpu-seeds", type=_count, default=0, metavar="N", help="test seeds 0 to N-1")
    add("--simgpu-pyopencl", action="store_true", help="run PyOpenCL code on the simulator")
    add("--simgpu-step-limit", type=_count, metavar="N", help="stop longer loops")
    add("--simgpu-checks", metavar="A,B", help="optional checks by name, or all")
    add("--simgpu-allow", **repeatable, metavar="KIND[:KERNEL]", help="silence findings")
    add("--simgpu-baseline", metavar="FILE", help="fail only on findings that it lacks")
    add("--simgpu-update-baseline", action="store_true", help="write that file")
    add("--simgpu-require-launch", action="store_true", help="fail if no kernel was simulated")
    add("--simgpu-cov", metavar="FILE", help="save the coverage of kernels, as LCOV")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "simgpu(backend, profile, seed, memory_limit, step_limit, checks, counters, record,"
        " allow): pin these for a test",
    )
