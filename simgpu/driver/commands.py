"""The one way by which every command gets into a queue, and the commands that only wait."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from simgpu.backend import foreign
from simgpu.backend.operands import Bytes
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.driver.events import Event, commands_of
from simgpu.driver.memory import Memory
from simgpu.driver.queues import Queue

WaitList = Sequence[Event]
Enqueue = Callable[[CommandQueue, list[Command]], Command]


def submit(
    queue: Queue,
    wait_list: WaitList,
    type: str,
    used: Sequence[Memory],
    enqueue: Enqueue | None,
    *,
    blocking: bool = False,
    source: Bytes | None = None,
) -> Event:
    """Enqueue a `command_type`. With no work, or on freed memory, it only keeps its place.

    `source` is host memory that it must have read before the call returns, if that is foreign.
    """
    context, machine = queue.context, queue.machine
    stream, after = machine.stream, commands_of(context, wait_list)
    for memory in used:
        context.check_owns(memory, "a buffer or an image")

    def work() -> Command:
        admitted = all(memory.admit(type) for memory in used)
        command = (enqueue if admitted and enqueue else stream.nothing)(queue.inner, after)
        if not admitted and stream.observer is not None:
            stream.observer.refused(command, type, [memory.allocation for memory in used])
        for memory in used:
            memory.note_user(command)
        if machine.flushes is not None:
            machine.flushes.enqueued(command, after)
        return command

    command = stream.locked(work)
    if blocking:
        machine.wait([command])
    elif any(map(foreign.is_foreign, (source, *(memory.allocation.host for memory in used)))):
        # Nothing keeps a C program's memory alive, and the program may end with no wait.
        machine.hosting.run_pending()
    return Event(context, queue, command, type)


def marker(queue: Queue, wait_list: WaitList) -> Event:
    return submit(queue, wait_list, "MARKER", (), queue.machine.stream.marker)


def barrier(queue: Queue, wait_list: WaitList) -> Event:
    enqueue = functools.partial(queue.machine.stream.marker, barrier=True)
    return submit(queue, wait_list, "BARRIER", (), enqueue)
