"""Runs programs that were not written for the simulator."""

from simgpu.compat import pyopencl

__all__ = ["pyopencl"]
