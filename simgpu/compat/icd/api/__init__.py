"""The functions of the C API, under their own names. `abi` says how their annotations are read."""

from simgpu.compat.icd.api import absent, contexts, events, images, memory, programs, svm

__all__ = ["absent", "contexts", "events", "images", "memory", "programs", "svm"]
