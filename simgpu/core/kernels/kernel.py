"""Launching a kernel."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.backend.operands import Handle, Mode, NDRange, Range
from simgpu.backend.signature import Local, Param, Signature, Sizes
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.memory import Explicit
from simgpu.core.explicit.queue import After, Queue, submit
from simgpu.core.kernels.arguments import Promise
from simgpu.core.kernels.binding import bind, declaration
from simgpu.core.kernels.paramtypes import Mismatch, value_bytes
from simgpu.core.kernels.sizes import check_sizes
from simgpu.core.kernels.unused import result_is_unused
from simgpu.core.managed import device_access, hot
from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.errors import ArgumentError

_MAX_REMEMBERED_SIZES = 256
_NOTHING = ()
_NO_EVENTS: list[Event] = []


class _Slot:
    """What is known to be right for one parameter, from the launches so far."""

    __slots__ = ("dtype", "index", "local", "mode", "pack", "param")

    def __init__(self, index: int, param: Param) -> None:
        self.index = index
        self.param = param
        self.mode: Mode = "r" if param.const else "rw"
        self.dtype: np.dtype[Any] | None = None
        """A dtype that passed the checks, for a pointer where the shape cannot matter."""
        self.local: Local | None = None
        self.pack: Callable[[Any], bytes] | None = None
        dtype = param.dtype
        if param.kind == "value" and dtype is not None and dtype.kind in "iuf":
            self.pack = struct.Struct("=" + {"l": "q", "L": "Q"}.get(dtype.char, dtype.char)).pack


class Kernel:
    """A kernel of a `Program`. Calling it enqueues a launch."""

    def __init__(self, explicit: Explicit, handle: Handle, signature: Signature) -> None:
        self._explicit = explicit
        self._runtime = explicit.runtime
        self._commands = explicit.runtime.commands
        self._handle = handle
        self._signature = signature
        self._name = signature.name
        self._slots = [_Slot(*entry) for entry in enumerate(signature.params)]
        self._checked_on: int | None = None
        """The device whose limits the slots were checked against."""
        self._sizes: dict[object, NDRange] = {}

    def __repr__(self) -> str:
        params = ", ".join(map(declaration, self._signature.params))
        return f"<simgpu.Kernel {self._name}({params})>"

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
        runtime, commands = self._runtime, self._commands
        chosen = runtime.queues[0] if queue is None else runtime.queue_from(queue)
        events = _NO_EVENTS if after is _NOTHING else commands.events_from(after)
        timed = not result_is_unused()
        try:
            sizes = self._sizes[global_size, local_size, offset, chosen.device]
        except (KeyError, TypeError):
            sizes = self._check_sizes(global_size, local_size, offset, chosen.device)
            if 0 in sizes.global_size:
                return self._launch(args, None, chosen, events, timed)
        if chosen.device == self._checked_on and runtime.shortcuts:
            with commands.lock:
                event = self._launch_hot(args, sizes, chosen, events, timed)
                if commands.deferred:
                    commands.drain()
            if event is not None:
                return event
        return self._launch(args, sizes, chosen, events, timed)

    def _check_sizes(self, global_size: Any, local_size: Any, offset: Any, device: int) -> NDRange:
        if global_size is None:
            raise ArgumentError(f"a launch needs its size, as in {self._name}(..., global_size=n)")
        limits = self._runtime.limits[device]
        sizes = check_sizes(self._signature, limits, global_size, local_size, offset)
        given = (global_size, local_size, offset)
        if 0 not in sizes.global_size and not any(isinstance(v, list | np.ndarray) for v in given):
            if len(self._sizes) >= _MAX_REMEMBERED_SIZES:
                self._sizes.clear()
            self._sizes[*given, device] = sizes
        return sizes

    def _launch_hot(
        self,
        args: tuple[Any, ...],
        sizes: NDRange,
        queue: CommandQueue,
        after: list[Event],
        timed: bool,
    ) -> Event | None:
        """Launch if every argument is like one that was checked, and no buffer needs a wait.

        Whatever this does not know is left to `_launch`. Needs the lock.
        """
        if len(args) != len(self._slots) or self._commands.closed:
            return None
        values: list[Any] = list(args)
        uses: list[hot.WholeUse] = []
        views: tuple[hot.ViewUse, ...] = ()
        promised = False
        for slot in self._slots:
            arg = args[slot.index]
            if type(arg) is Buffer and arg._whole and arg._dtype is slot.dtype:
                uses.append((slot.index, arg._storage, slot.mode))
                continue
            kind, mode = type(arg), slot.mode
            if kind is Promise:
                if arg.mode == "w" and mode == "r":
                    return None
                arg, mode, promised = arg.target, arg.mode or mode, True
                kind = type(arg)
            if kind is Buffer:
                if arg._dtype is not slot.dtype:
                    return None
                if arg._whole:
                    uses.append((slot.index, arg._storage, mode))
                elif arg._storage.runtime is self._runtime:
                    views += ((slot.index, arg._storage, mode, arg._layout),)
                else:
                    return None
            elif slot.param.kind == "value":
                try:
                    if slot.pack is not None and (kind is int or kind is float):
                        values[slot.index] = slot.pack(arg)
                    else:
                        values[slot.index] = value_bytes(slot.param, arg)
                except (struct.error, OverflowError, Mismatch):
                    return None
            elif kind is not Local or arg != slot.local:
                return None
        if views or promised:
            storages = [use[1] for use in (*uses, *views)]
            if len(set(storages)) < len(storages):  # two arguments may overlap
                return None
        accesses = hot.place_views(views, queue, values) if views else ()
        if accesses is None or not hot.place(self._runtime, uses, queue, values):
            return None
        event = self._commands.launch(queue, after, self._handle, self._name, values, sizes, timed)
        hot.note(uses, event)
        for replica, box, writes in accesses:
            replica.history.record(box, writes, event)
            replica.used = event._serial
        return event

    def _launch(
        self,
        args: tuple[Any, ...],
        sizes: NDRange | None,
        queue: CommandQueue,
        after: list[Event],
        timed: bool,
    ) -> Event:
        runtime, commands, name = self._runtime, self._commands, self._name
        commands.check_open()
        bound = bind(self._explicit, self._signature, runtime.limits[queue.device], args)
        if sizes is None:
            return commands.locked(commands.nothing, queue, after)

        def enqueue(ranges: list[Range], waits: list[Event]) -> Event:
            self._remember(args, queue.device)
            values = bound.complete(ranges)
            return commands.launch(queue, after + waits, self._handle, name, values, sizes, timed)

        attempt = device_access.prepare(
            runtime, list(bound.uses.values()), queue, enqueue, f"kernel `{name}`"
        )
        if not bound.memories:
            return commands.locked(attempt)
        event = commands.locked(
            submit, self._explicit, queue, after, bound.memories, f"kernel `{name}`", attempt
        )
        commands.findings.deliver()
        return event

    def _remember(self, args: tuple[Any, ...], device: int) -> None:
        """Note arguments that passed every check. Needs the lock."""
        self._checked_on = device
        for arg, slot in zip(args, self._slots, strict=True):
            target = arg.target if isinstance(arg, Promise) else arg
            plain = slot.param.kind == "global" and slot.param.width != 3
            slot.dtype = target.dtype if plain and isinstance(target, Buffer) else None
            slot.local = arg if isinstance(arg, Local) else None
