"""Contexts, queues, memory, buffers and kernels, written once for every backend."""
