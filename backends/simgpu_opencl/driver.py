"""The driver's errors in our words, and the one thing it cannot survive: a fork."""

from __future__ import annotations

import os

import pyopencl as cl

from simgpu.errors import BackendError, Error, OutOfMemoryError

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


def translated(error: cl.Error, doing: str, *, allocating: bool = False) -> Error:
    """Go by the code, since pyopencl's error classes mislead."""
    try:
        code = error.code
    except AttributeError:
        code = None
    # Elsewhere OUT_OF_RESOURCES can mean anything, down to a kernel's stray write.
    full = code in _OUT_OF_MEMORY or (allocating and code == cl.status_code.OUT_OF_RESOURCES)
    kind = OutOfMemoryError if full else BackendError
    return kind(f"the OpenCL driver failed to {doing}: {error}")


class Process:
    """A driver's threads do not survive a fork, so in the child any call would hang."""

    started = False
    forked = False

    @classmethod
    def check(cls) -> None:
        if cls.forked:
            raise BackendError(
                "OpenCL was in use when this process was forked, and cannot work here;"
                ' start workers with multiprocessing.get_context("spawn")'
            )

    @classmethod
    def _after_fork(cls) -> None:
        cls.forked = cls.started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Process._after_fork)
