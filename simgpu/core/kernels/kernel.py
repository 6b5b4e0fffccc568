"""Launching a kernel, by the general path or by replaying the plan that it made."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from simgpu.backend.operands import Argument, Handle, Range
from simgpu.backend.signature import Local, Signature, Sizes
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.explicit.queue import Queue, queue_from
from simgpu.core.handle import record_of
from simgpu.core.kernels.arguments import Promise
from simgpu.core.kernels.binding import Binder, Bound, declaration
from simgpu.core.kernels.paramtypes import Mismatch
from simgpu.core.kernels.sizes import check_sizes, plain_sizes
from simgpu.core.managed.device_access import Enqueue, Placed, Request
from simgpu.core.managed.fast_path import Step, keep_plan, plan_steps
from simgpu.core.managed.storage import Storage
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.events import After, Event, commands_from
from simgpu.errors import ArgumentError

_NOTHING = ()


class LaunchPlan(NamedTuple):
    """What the general path decided for a call. It holds for every call with the same key."""

    steps: Sequence[Step]
    """One for each buffer."""
    converters: Sequence[tuple[int, Callable[[Any], Argument]]]
    """The binder's own, for each value and its position."""


def plan_key(args: tuple[Any, ...], device: int) -> tuple[Hashable, list[Storage]]:
    """Return all that a launch's plan depends on, and the storage of each of its buffers."""
    key: list[object] = [device]
    storages = []
    for arg in args:
        kind = type(arg)
        if kind is Promise:
            key.append(arg[1:])
            arg = arg.target
            kind = type(arg)
        if kind is Buffer:
            view = record_of(arg)
            storages.append(view.storage)
            key.append(view.key)
            key.append(view.storage.validity)
        else:
            key.append(arg if kind is Local else kind)
    if len(set(storages)) < len(storages):
        key.append(tuple(map(storages.index, storages)))
    return tuple(key), storages


class Kernel:
    """A kernel of a `Program`. Calling it enqueues a launch."""

    def __init__(self, level: ExplicitLevel, handle: Handle, signature: Signature) -> None:
        self._level = level
        self._stream = level.stream
        self._fast_path = level.manager.fast_path
        self._signature = signature
        self._binder = Binder(level, signature)
        self._plans: dict[Hashable, LaunchPlan] = {}
        sized = functools.partial(_sized, level, handle, signature)
        self._sized = functools.lru_cache(maxsize=256)(sized)

    def __repr__(self) -> str:
        params = ", ".join(map(declaration, self._signature.params))
        return f"<simgpu.Kernel {self._signature.name}({params})>"

    def __call__(
        self,
        *args: Any,
        global_size: int | Sizes | None = None,
        local_size: int | Sizes | None = None,
        offset: int | Sizes | None = None,
        queue: Queue | None = None,
        after: After = _NOTHING,
    ) -> Event:
        """Enqueue a launch. Sizes are an int or up to three ints, in OpenCL's order."""
        stream = self._stream
        chosen = stream.default_queues[0] if queue is None else queue_from(stream, queue)
        earlier = _NOTHING if after is _NOTHING else commands_from(stream, after)
        if type(global_size) is not int:
            global_size = plain_sizes(global_size, "global_size")
        if local_size is not None and type(local_size) is not int:
            local_size = plain_sizes(local_size, "local_size")
        if offset is not None:
            offset = plain_sizes(offset, "offset")
        launch = self._sized(global_size, local_size, offset, chosen.device)
        command = launch and stream.locked(self._replay, args, chosen, earlier, launch)
        return Event(stream, command or self._run(args, chosen, earlier, launch))

    def _replay(
        self, args: tuple[Any, ...], queue: CommandQueue, after: Sequence[Command], launch: Enqueue
    ) -> Command | None:
        """Launch by an earlier plan, or else return None. This needs the lock."""
        key, storages = plan_key(args, queue.device)
        plan = self._plans.get(key)
        if plan is None:
            return None
        values = list(args)
        try:
            for position, convert in plan.converters:
                values[position] = convert(args[position])
        except Mismatch:
            return None
        return self._fast_path.replay(plan.steps, storages, queue, after, values, launch)

    def _run(
        self,
        args: tuple[Any, ...],
        queue: CommandQueue,
        after: Sequence[Command],
        launch: Enqueue | None,
    ) -> Command:
        """Launch by the general path, and keep a plan if the call can be replayed."""
        stream, manager = self._stream, self._level.manager
        stream.check_open()
        bound = self._binder.bind(args, manager.limits[queue.device])
        if launch is None:
            return stream.locked(stream.nothing, queue, after)
        key: Hashable = None

        def enqueue(queue: CommandQueue, after: Sequence[Command], ranges: list[Range]) -> Command:
            nonlocal key
            key = plan_key(args, queue.device)[0]  # the copies are enqueued by now
            return launch(queue, after, bound.complete(ranges))

        def keep(placed: list[Placed]) -> None:
            if steps := plan_steps(placed, bound.modes):
                keep_plan(self._plans, key, LaunchPlan(steps, [*self._binder.converters.items()]))

        label, uses = f"kernel `{self._signature.name}`", list(bound.uses.values())
        on_placed = keep if _has_only_plain_buffers(args, bound) else None
        work = manager.access.prepare(Request(uses, queue, enqueue, label, after, False, on_placed))
        if not bound.allocations:
            return stream.locked(work)
        command = stream.locked(self._level.submit, queue, after, bound.allocations, label, work)
        stream.findings.deliver()
        return command


def _has_only_plain_buffers(args: tuple[Any, ...], bound: Bound) -> bool:
    """Say whether each memory argument is a buffer that is not empty and not an image."""
    buffers = len(plan_key(args, 0)[1])
    return len(bound.uses) == buffers and not bound.allocations and not bound.formats


def _sized(
    level: ExplicitLevel,
    handle: Handle,
    signature: Signature,
    global_size: int | Sizes | None,
    local_size: int | Sizes | None,
    offset: Sizes | None,
    device: int,
) -> Enqueue | None:
    """Check the sizes, and return what launches the kernel with them, unless they are empty."""
    if global_size is None:
        raise ArgumentError(f"a launch needs its size, as in {signature.name}(..., global_size=n)")
    sizes = check_sizes(signature, level.manager.limits[device], global_size, local_size, offset)
    if 0 in sizes.global_size:
        return None
    return functools.partial(level.stream.launch, handle, signature.name, sizes)
