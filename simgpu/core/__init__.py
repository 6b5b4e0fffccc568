"""Contexts, queues, memory, buffers and kernels, written once for every backend.

The public classes are handles on internal records. The explicit level (`explicit`) and the
managed level (`managed`) both take device memory from `alloc` and enqueue on one `stream`, whose
lock guards all of their state. docs/architecture.md follows a launch and a read through them.
"""
