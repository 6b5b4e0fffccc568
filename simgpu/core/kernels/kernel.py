"""Launching a kernel, by the general path or by replaying the plan that it made."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from simgpu.backend.operands import Handle, Range
from simgpu.backend.signature import Local, Signature, Sizes
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.explicit.queue import Queue, queue_from
from simgpu.core.kernels.binding import Binder, declaration
from simgpu.core.kernels.paramtypes import Mismatch
from simgpu.core.kernels.sizes import check_sizes, plain_sizes
from simgpu.core.managed.device_access import Enqueue, Request
from simgpu.core.managed.plans import ReplayPlans
from simgpu.core.managed.view import View
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.events import After, Event, commands_from
from simgpu.errors import ArgumentError

_NOTHING = ()
_MEMORY_KINDS = ("global", "constant", "image")


class Kernel:
    """A kernel of a `Program`. Calling it enqueues a launch."""

    def __init__(self, level: ExplicitLevel, handle: Handle, signature: Signature) -> None:
        self._level = level
        self._stream = level.stream
        self._signature = signature
        self._binder = Binder(level, signature)
        self._plans = ReplayPlans(level.manager)
        kinds = [param.kind for param in signature.params]
        self._converters = list(self._binder.converters.items())
        self._memories = [n for n, kind in enumerate(kinds) if kind in _MEMORY_KINDS]
        self._locals = [position for position, kind in enumerate(kinds) if kind == "local"]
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
        values, views = [*args], []
        try:
            for position, convert in self._converters:
                values[position] = convert(args[position])
            for position in self._memories:
                views.append(args[position]._record)  # noqa: SLF001 - `record_of`, with no call
            variant = self._variant(args) if self._locals else len(args)
        except (AttributeError, IndexError, Mismatch):  # the binder is going to say what is wrong
            return Event(stream, self._run(args, chosen, earlier, launch, None, ()))
        replay = self._plans.replay
        command = launch and stream.locked(replay, variant, views, chosen, earlier, values, launch)
        return Event(stream, command or self._run(args, chosen, earlier, launch, variant, views))

    def _variant(self, args: tuple[Any, ...]) -> Hashable:
        """Return what the binder's verdict depends on, besides the values and the views."""
        sizes = [args[position] for position in self._locals]
        return len(args), *(size.nbytes if type(size) is Local else None for size in sizes)

    def _run(
        self,
        args: tuple[Any, ...],
        queue: CommandQueue,
        after: Sequence[Command],
        launch: Enqueue | None,
        variant: Hashable,
        views: Sequence[View],
    ) -> Command:
        """Launch by the general path, which leaves a plan if all memory arguments are `views`."""
        stream, manager = self._stream, self._level.manager
        stream.check_open()
        bound = self._binder.bind(args, manager.limits[queue.device])
        if launch is None:
            return stream.locked(stream.nothing, queue, after)

        def enqueue(queue: CommandQueue, after: Sequence[Command], ranges: list[Range]) -> Command:
            return launch(queue, after, bound.complete(ranges))

        label = f"kernel `{self._signature.name}`"
        request = Request(list(bound.uses.values()), queue, enqueue, label, after)
        if views and len(bound.uses) == len(views) and not bound.formats:
            request = self._plans.learning(request, variant, views, bound.modes)
        work = manager.access.prepare(request)
        if not bound.allocations:
            return stream.locked(work)
        command = stream.locked(self._level.submit, queue, after, bound.allocations, label, work)
        stream.findings.deliver()
        return command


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
    return level.stream.launcher(handle, signature.name, sizes, signature.params)
