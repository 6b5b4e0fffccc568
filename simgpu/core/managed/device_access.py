"""The general path of a command on views: allocate, fetch, pack, enqueue and take note."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from simgpu.backend.operands import Mode, Range, Window
from simgpu.core.alloc.device import Allocation, Allocator
from simgpu.core.layout import Layout, region_of, region_span
from simgpu.core.managed.coherence import Coherence
from simgpu.core.managed.host_side import HostSides
from simgpu.core.managed.residency import Residency
from simgpu.core.managed.storage import LOST, Replica, Storage, device_bit
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.stream import Stream
from simgpu.errors import Error, OutOfMemoryError, caller_site
from simgpu.region import Box, Region, hull

T = TypeVar("T")
Packing = Literal["dense", "strided", "in place"]
Enqueue = Callable[[CommandQueue, Sequence[Command], list[Any]], Command]
"""Enqueues the command, given its queue, what it waits for, and a `Range` for each use."""


class Use(NamedTuple):
    """How a command uses a view that is not empty.

    A "dense" use gets the elements side by side in C order and a "strided" one with the view's
    strides, both at an aligned offset. One "in place" is never packed.
    """

    storage: Storage
    layout: Layout
    mode: Mode
    packing: Packing = "dense"


class Placed(NamedTuple):
    """A use, and the device memory that serves it."""

    use: Use
    region: Region
    box: Box
    replica: Replica
    packed: Allocation | None = None

    def windows(self) -> tuple[Window, Window]:
        """Return the view in its storage, and where the command sees it."""
        home = self.use.layout.window(self.replica.allocation.handle, self.replica.start)
        if self.packed is None:
            return home, home
        return home, _packed_layout(self.use).window(self.packed.handle)

    def range(self) -> Range:
        _, layout, mode, packing = self.use
        if packing == "dense" or layout.is_dense:
            if self.packed is not None:
                return Range(self.packed.handle, 0, layout.nbytes, mode)
            offset = layout.offset - self.replica.start
            return Range(self.replica.allocation.handle, offset, layout.nbytes, mode)
        seen = self.windows()[1]
        start, stop = layout.span
        return Range(seen.memory, seen.offset + start - layout.offset, stop - start, mode, seen)


def _packed_layout(use: Use) -> Layout:
    layout = use.layout
    if use.packing == "dense":
        return Layout.dense(layout.shape, layout.itemsize)
    return layout._replace(offset=0)


class Learner(Protocol):
    """Follows a request through the general path."""

    def placed(self) -> None:
        """The command has all its memory, and nothing is fetched yet."""

    def served(self, uses: list[Placed]) -> None:
        """The command is enqueued and noted."""


class Request(NamedTuple):
    """A command on views. Written uses share no byte with other uses, unless they are equal."""

    uses: Sequence[Use]
    queue: CommandQueue
    enqueue: Enqueue
    purpose: str
    """What a trace calls the command where it explains a copy."""
    after: Sequence[Command] = ()
    repeatable: bool = False
    """Running the command twice gives what running it once does."""
    learner: Learner | None = None


@dataclass(slots=True)
class InFlight:
    """A command from just before it is enqueued until all that it changes is noted."""

    request: Request
    placed: dict[Use, Placed]
    after: Sequence[Command]
    command: Command | None = None

    def enqueue(self) -> Command:
        ranges = [self.placed[use].range() for use in self.request.uses]
        return self.request.enqueue(self.request.queue, self.after, ranges)


def change_in_doubt(
    states: Collection[int], bit: int, *, packed: bool
) -> Callable[[int], int] | None:
    """Decide what becomes of a command's outputs if nobody knows whether it was enqueued.

    `states` are the places of what it writes in place on the device `bit`. With `packed` it also
    writes a packed view. The user must see all of its effect or none. Where no change of validity
    gives that, the answer is None.
    """
    if bit not in states:  # all the old data is somewhere else too
        return lambda places: places & ~bit
    if not packed and all(places & bit or not places for places in states):
        return lambda _: bit
    return None


class DeviceAccess:
    """Runs requests. Every method needs the lock."""

    def __init__(
        self,
        stream: Stream,
        allocator: Allocator,
        host_sides: HostSides,
        coherence: Coherence,
        residency: Residency,
    ) -> None:
        self.in_flight: InFlight | None = None
        """Between calls, this is set only if an interruption has left it for `recover`."""
        self._stream = stream
        self._allocator = allocator
        self._host_sides = host_sides
        self._coherence = coherence
        self._residency = residency
        self._alignments = [device.limits.alignment for device in stream.backend.devices]

    def prepare(self, request: Request) -> Callable[[], Command]:
        """Return the work of a request, for `Stream.locked`."""
        return self._squeezing(functools.partial(self._run, request))

    def prepare_upload(
        self, storage: Storage, layout: Layout, queue: CommandQueue
    ) -> Callable[[], None]:
        """Return the work of making a view current on the queue's device."""
        return self._squeezing(functools.partial(self._upload, storage, layout, queue))

    def _squeezing(self, work: Callable[[bool], T]) -> Callable[[], T]:
        """Return work that is tried again with exact allocations if it is over the budget."""
        exact = False

        def attempt() -> T:
            nonlocal exact
            try:
                return work(exact)
            except OutOfMemoryError:
                if exact or not self._allocator.over_budget:
                    raise
            # It may still fit if nothing is rounded up and no storage is allocated whole.
            exact = True
            return work(exact)

        return attempt

    def _upload(self, storage: Storage, layout: Layout, queue: CommandQueue, exact: bool) -> None:
        region = region_of(layout, storage.grid)[0]
        if not region:
            return
        storage.check_blocks(region, False, on_host=False)
        keep: list[Replica] = []
        spans = [region_span(region, storage.grid)]
        self._residency.provide(storage, spans, queue, keep, exact=exact)
        self._host_sides.check(storage, region, layout)
        self._coherence.to_device(storage, region, keep[0], queue, "to() asked for it")
        self._coherence.defragment(storage, keep[0], queue)
        self._residency.touch(keep[0])

    def _run(self, request: Request, exact: bool) -> Command:
        scratch: list[Allocation] = []
        try:
            placed = self._place(list(dict.fromkeys(request.uses)), request.queue, scratch, exact)
            if request.learner is not None:
                request.learner.placed()
            for item in placed.values():
                self.fetch(item, request.queue, request.purpose)
            after = [*request.after]
            for item in placed.values():
                after += self._pack(item, request)
            flight = self.in_flight = InFlight(request, placed, after)
            try:
                flight.command = flight.enqueue()
            except Error:
                self.in_flight = None
                raise
            last = self._note_all(flight, flight.command)
        finally:
            if self.in_flight is None:  # else its recovery still needs them
                for allocation in scratch:
                    self._allocator.release(allocation, allocation.pending)
        if request.learner is not None:
            request.learner.served([placed[use] for use in request.uses])
        for item in placed.values():
            item.use.storage.publish()
            self._coherence.defragment(item.use.storage, item.replica, request.queue)
        return last

    def _place(
        self, uses: list[Use], queue: CommandQueue, scratch: list[Allocation], exact: bool
    ) -> dict[Use, Placed]:
        """Get all the memory first, since this is the only step that may stall or run out."""
        device, residency = queue.device, self._residency
        regions = [region_of(use.layout, use.storage.grid)[0] for use in uses]
        spans: dict[Storage, list[tuple[int, int]]] = {}
        for (storage, _, mode, _), region in zip(uses, regions, strict=True):
            storage.refresh()
            storage.check_blocks(region, mode != "r", on_host=False)
            spans.setdefault(storage, []).append(region_span(region, storage.grid))
        # What is there already is kept from the start, so that making room cannot evict it.
        keep = [
            replica
            for storage, wanted in spans.items()
            for start, _ in wanted
            if not exact and (replica := storage.replica_at(device, start))
        ]
        for storage, wanted in spans.items():
            residency.provide(storage, wanted, queue, keep, exact=exact)
        placed = {}
        for use, region in zip(uses, regions, strict=True):
            storage, layout, _, packing = use
            replica = storage.replica_at(device, layout.offset)
            assert replica is not None
            aligned = (layout.offset - replica.start) % self._alignments[device] == 0
            fits = aligned and (packing == "strided" or layout.is_dense)
            packed = None
            if not fits and packing != "in place":
                nbytes = _packed_layout(use).span[1]
                packed = residency.obtain(device, nbytes, caller_site(), queue, keep, exact=exact)
                scratch.append(packed)
            placed[use] = Placed(use, region, hull(region), replica, packed)
        return placed

    def fetch(self, item: Placed, queue: CommandQueue, purpose: str) -> None:
        """Start to make current what a use needs."""
        storage, layout, mode, _ = item.use
        if mode != "w":
            self._host_sides.check(storage, item.region, layout)
            why = f"{purpose} needs data that is stale on device {queue.device}"
        elif not region_of(layout, storage.grid)[1]:
            why = f"{purpose} writes a view with gaps, which have to be current too"
        else:
            return
        self._coherence.to_device(storage, item.region, item.replica, queue, why)

    def _pack(self, item: Placed, request: Request) -> Sequence[Command]:
        """Return what the command must wait for on account of one use."""
        history, mode, queue = item.replica.history, item.use.mode, request.queue
        if item.packed is None:
            return history.conflicts(item.box, mode != "r", queue)
        if mode != "w":
            home, seen = item.windows()
            after = [*history.conflicts(item.box, False, queue), *item.packed.pending]
            why = f"the view is strided or unaligned, so it is packed for {request.purpose}"
            item.packed.pending = (self._move(queue, after, seen, home, why),)
            history.record(item.box, False, item.packed.pending[0])
        return item.packed.pending

    def _move(
        self, queue: CommandQueue, after: Sequence[Command], dst: Window, src: Window, why: str
    ) -> Command:
        command = self._stream.copy(queue, after, dst, src, (queue.device, queue.device), why)
        self._stream.counters.bytes_packed += dst.nbytes
        return command

    def _note_all(self, flight: InFlight, command: Command) -> Command:
        """Record an enqueued command. Return the one after which its writes are in their views."""
        queue, items = flight.request.queue, flight.placed.values()
        for item in items:
            self._residency.touch(item.replica)
            if item.packed is not None:
                item.packed.pending = (command,)
        # A write's record replaces those within its box, so it comes after all that it waits for.
        ordered = sorted(items, key=lambda item: (item.use.mode != "r", item.packed is not None))
        try:
            ends = [self._note(item, flight.request, command) for item in ordered]
        except Error:
            self._lose_outputs(flight)
            self.in_flight = None
            raise
        self.in_flight = None
        unpacks = [end for end in ends if end is not command]
        if not unpacks:
            return command
        last = unpacks[-1] if queue.in_order else self._stream.marker(queue, unpacks)
        last.principal = command.handle
        return last

    def _note(self, item: Placed, request: Request, command: Command) -> Command:
        history, writes, queue = item.replica.history, item.use.mode != "r", request.queue
        if item.packed is not None:
            if not writes:
                return command
            after = [command, *history.conflicts(item.box, True, queue)]
            why = f"what {request.purpose} wrote goes back into the strided or unaligned view"
            command = self._move(queue, after, *item.windows(), why)
            item.packed.pending = (command,)
        history.record(item.box, writes, command)
        if writes:
            bit = device_bit(queue.device)
            self._coherence.written(item.use.storage, item.region, bit, (command,))
        return command

    # After an interruption

    def recover(self, fence: Command | None) -> None:
        """See the command in flight through. `fence` stands for whatever it had enqueued."""
        flight = self.in_flight
        if flight is None:
            return
        flight.after = [*flight.after, *filter(None, (fence, flight.command))]
        try:
            if flight.command is None and flight.request.repeatable:
                self._note_all(flight, flight.enqueue())
            elif flight.command is None:
                self._resolve_doubt(flight)
            else:
                self._note_all(flight, self._stream.nothing(flight.request.queue, flight.after))
        except Error:
            self._lose_outputs(flight)
        self.in_flight = None

    def _resolve_doubt(self, flight: InFlight) -> None:
        """The wait that is owed for the fence orders the command, so only validity is at stake."""
        outputs = [item for item in flight.placed.values() if item.use.mode != "r"]
        in_place = [item for item in outputs if item.packed is None]
        states = {places for use, *_ in in_place for places in use.storage.states(use.layout)}
        bit = device_bit(flight.request.queue.device)
        change = change_in_doubt(states, bit, packed=len(in_place) < len(outputs))
        if change is None:
            self._lose_outputs(flight)
            return
        for item in in_place:
            self._coherence.update(item.use.storage, item.region, change, cause="revert")

    def _lose_outputs(self, flight: InFlight) -> None:
        for use, region, *_ in flight.placed.values():
            if use.mode != "r":
                self._coherence.update(use.storage, region, lambda _: LOST, cause="revert")
