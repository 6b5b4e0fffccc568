"""Command queues, and the one way by which every command gets into them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.context import Context
from simgpu.compat.pyopencl.devices import QUEUE_PROPERTIES, Device
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned
from simgpu.compat.pyopencl.events import Event, inner_events
from simgpu.compat.pyopencl.objects import Addressed, answer
from simgpu.core.stream import commands
from simgpu.errors import caller_site
from simgpu.report.names import assigned_names

if TYPE_CHECKING:
    from simgpu.compat.pyopencl.memory import Storage

WaitList = Iterable[Event] | None
Enqueue = Callable[[commands.CommandQueue, list[commands.Command]], commands.Command]


def _new_name(taken: set[str]) -> str:
    """Call a queue what the program calls it, where its line shows that."""
    line = caller_site().text
    assigned = assigned_names(line) if "CommandQueue(" in line else ()
    name = next((name for name in assigned if name not in taken), f"#{len(taken) + 1}")
    taken.add(name)
    return name


class CommandQueue(Addressed):
    @entry("clCreateCommandQueue")
    def __init__(self, context: Context, device: Device | None = None, properties: Any = 0) -> None:
        self._context = expect(context, Context, "context")
        self._device = context._devices[0] if device is None else context._own_device(device)
        if isinstance(properties, list | tuple) and properties:
            raise Refusal("INVALID_VALUE", "a list of properties needs OpenCL 2; pass flags")
        self._properties = unsigned(properties or 0, "properties")
        if self._properties & ~QUEUE_PROPERTIES:
            raise Refusal("INVALID_VALUE", "a queue may be out of order or profiled, nothing else")
        flags = cl.command_queue_properties
        self._profiling = bool(self._properties & flags.PROFILING_ENABLE)
        self._exited = False
        self._commands = context._session.commands
        self._inner = self._commands.new_queue(
            self._device._index,
            bool(self._properties & flags.OUT_OF_ORDER_EXEC_MODE_ENABLE),
            _new_name(context._session.queue_names),
        )

    @entry("clGetCommandQueueInfo")
    def get_info(self, param: int) -> Any:
        answers = {
            "CONTEXT": self._context,
            "DEVICE": self._device,
            "REFERENCE_COUNT": 1,
            "PROPERTIES": self._properties,
        }
        return answer(cl.command_queue_info, param, answers)

    def _finalize(self) -> None:
        self._exited = True

    def _check_not_exited(self) -> None:
        if self._exited:
            from pyopencl import CommandQueueUsedAfterExit

            message = "Command queue used after exit of context manager."
            warnings.warn_explicit(message, CommandQueueUsedAfterExit, *caller_site())

    def flush(self) -> None:
        """It orders nothing, and every wait runs whatever it needs."""
        self._check_not_exited()

    @entry("clFinish")
    def finish(self) -> None:
        self._check_not_exited()
        self._commands.finish([self._inner])


def submit(
    queue: CommandQueue,
    wait_for: WaitList,
    command: str,
    used: Sequence[Storage],
    enqueue: Enqueue | None,
    kind: type[Event] = Event,
) -> Event:
    """Enqueue a `command_type`. With no work, or on freed memory, it only keeps its place."""
    queue._check_not_exited()
    context, layer = queue._context, queue._commands
    after = inner_events(context, wait_for)
    for storage in used:
        context._check_owns(storage.context, "a buffer or an image")

    def work() -> commands.Command:
        if all(storage.admit(command) for storage in used) and enqueue is not None:
            return enqueue(queue._inner, after)
        return layer.nothing(queue._inner, after)

    return kind(context, queue, layer.locked(work), command)


def checked(queue: object) -> CommandQueue:
    return expect(queue, CommandQueue, "queue")


@entry("clEnqueueMarkerWithWaitList")
def enqueue_marker(queue: CommandQueue, wait_for: WaitList = None) -> Event:
    return submit(queue, wait_for, "MARKER", (), checked(queue)._commands.marker)


@entry("clEnqueueBarrierWithWaitList")
def enqueue_barrier(queue: CommandQueue, wait_for: WaitList = None) -> Event:
    marker = checked(queue)._commands.marker
    return submit(queue, wait_for, "BARRIER", (), lambda on, after: marker(on, after, barrier=True))
