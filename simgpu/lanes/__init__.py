"""Runs typed IR on NumPy arrays, whole work-groups at a time, with every check of a kernel.

`compile_kernel` turns a kernel into a Python function, and `CompiledKernel.run` takes a `Launch`
and gives an `Outcome`. A bug in the kernel is a finding in the outcome, never an exception.

Compiled code holds no state of a launch, so threads may share it. A launch runs on one thread, and
the caller keeps others away from its allocations. docs/architecture.md has a tour.
"""

from simgpu.lanes.kernel import CompiledKernel, compile_kernel

__all__ = ["CompiledKernel", "compile_kernel"]
