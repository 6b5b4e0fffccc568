"""Command queues."""

from __future__ import annotations

import warnings
from typing import Any

from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.contexts import Context, Device
from simgpu.compat.pyopencl.errors import expect, unsigned
from simgpu.compat.pyopencl.objects import Wrapper, inner
from simgpu.driver import queues
from simgpu.errors import caller_site
from simgpu.report.names import assigned_names


def pairs_in(flat: Any) -> list[tuple[int, int]]:
    """Return the names and values of a list of properties, which may end with a zero."""
    numbers = [unsigned(item, "each property") for item in flat]
    return list(zip(numbers[::2], numbers[1::2], strict=False))


class CommandQueue(Wrapper[queues.Queue], wraps=queues.Queue, query="clGetCommandQueueInfo"):
    _exited = False

    @entry("clCreateCommandQueue")
    def __init__(self, context: Context, device: Device | None = None, properties: Any = 0) -> None:
        owner = inner(context, Context, "context")
        chosen = owner.devices[0] if device is None else inner(device, Device, "device")
        if isinstance(properties, list | tuple) and properties:
            properties = queues.flags_in(pairs_in(properties))
        line = caller_site().text
        names = assigned_names(line) if "CommandQueue(" in line else ()
        self._own(
            queues.Queue.create(owner, chosen, unsigned(properties or 0, "properties"), names)
        )

    def _finalize(self) -> None:
        self._exited = True

    @entry("clFlush")
    def flush(self) -> None:
        usable(self).flush()

    @entry("clFinish")
    def finish(self) -> None:
        usable(self).finish()


def usable(queue: object) -> queues.Queue:
    wrapper = expect(queue, CommandQueue, "queue")
    if wrapper._exited:
        from pyopencl import CommandQueueUsedAfterExit

        message = "Command queue used after exit of context manager."
        warnings.warn_explicit(message, CommandQueueUsedAfterExit, *caller_site())
    return wrapper._inner
