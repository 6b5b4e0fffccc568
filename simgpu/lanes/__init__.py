"""Runs typed IR on NumPy arrays, whole work-groups at a time, with every check of a kernel."""

from simgpu.lanes.kernel import CompiledKernel, compile_kernel

__all__ = ["CompiledKernel", "compile_kernel"]
