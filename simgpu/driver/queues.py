"""Command queues."""

from __future__ import annotations

from collections.abc import Sequence

from simgpu.core.stream.commands import CommandQueue
from simgpu.driver import constants as cl
from simgpu.driver.contexts import Context
from simgpu.driver.devices import QUEUE_PROPERTIES, Device
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.objects import Counted
from simgpu.driver.queries import Answers

_flags = cl.command_queue_properties


def flags_in(properties: Sequence[tuple[int, int]]) -> int:
    """Return the flags that a list of properties stands for."""
    given = dict(properties)
    flags = given.pop(cl.queue_properties.PROPERTIES, 0)
    if flags & _flags.ON_DEVICE:
        raise Unsupported("device-side enqueue", "enqueue from the host")
    if given or len(properties) > 1:
        raise Refusal("INVALID_VALUE", "a queue on the host has the one property PROPERTIES")
    return flags


class Queue(Counted):
    noun, invalid, queries = "queue", "INVALID_COMMAND_QUEUE", cl.command_queue_info

    def __init__(self, context: Context, device: Device, flags: int, inner: CommandQueue) -> None:
        super().__init__(context.machine, context)
        self.context = context
        self.device = device
        self.flags = flags
        self.inner = inner
        self.properties: list[int] = []
        """The list that it was made from, with its closing zero."""

    @classmethod
    def create(cls, context: Context, device: Device, flags: int, names: Sequence[str]) -> Queue:
        """Findings call the queue by the first of `names` that is free, or else by its number."""
        context.own_device(device)
        if flags & ~QUEUE_PROPERTIES:
            raise Refusal("INVALID_VALUE", "a queue may be out of order or profiled, nothing else")
        taken, stream = context.queue_names, context.machine.stream
        name = next((name for name in names if name not in taken), f"#{len(taken) + 1}")
        taken.add(name)
        out_of_order = bool(flags & _flags.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return cls(context, device, flags, stream.new_queue(device.index, out_of_order, name))

    @property
    def is_profiled(self) -> bool:
        return bool(self.flags & _flags.PROFILING_ENABLE)

    def answers(self) -> Answers:
        return {
            "CONTEXT": self.context,
            "DEVICE": self.device,
            "REFERENCE_COUNT": self.references,
            "PROPERTIES": self.flags,
            "PROPERTIES_ARRAY": self.properties.copy,
            "DEVICE_DEFAULT": None,
        }

    def release(self) -> bool:
        if self.references == 1:
            self.flush()
        return super().release()

    def flush(self) -> None:
        self.machine.flush(self.inner)

    def finish(self) -> None:
        self.machine.finish_queue(self.inner)
