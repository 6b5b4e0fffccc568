"""The pytest plugin: the `gpu` fixture, its options and its marker.

pytest loads this module in every run on the machine, whatever its version. So it uses only what
every pytest has, and leaves the rest to `hooks`, or on an old pytest to `outdated`.
"""

from __future__ import annotations

import argparse
from typing import Any

import pytest

_IS_RECENT = getattr(pytest, "version_tuple", (0,))[0] not in range(8)

pytest_plugins = [f"{__name__}.{'hooks' if _IS_RECENT else 'outdated'}"]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"takes a number from 1 up, not {text!r}")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("simgpu", "simgpu (give an option several times to test each)").addoption
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add("--simgpu-backend", **repeatable, metavar="NAME", help="sim, opencl, opencl:gpu, check ...")
    add("--simgpu-profile", **repeatable, metavar="NAME", help="a shipped profile or a TOML file")
    add("--simgpu-seed", **repeatable, type=int, metavar="N", help="orders unordered work")
    add("--simgpu-seeds", type=_count, default=0, metavar="N", help="test seeds 0 to N-1")
    add("--simgpu-pyopencl", action="store_true", help="run PyOpenCL code on the simulator")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "simgpu(backend, profile, seed, memory_limit): pin these for a test"
    )
