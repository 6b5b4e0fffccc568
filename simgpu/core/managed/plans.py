"""The fast path, which replays what the general path decided for a command.

Given the views, their modes, the device and each storage's validity, `device_access` always decides
alike. So what it decides is kept as a plan, under a key that holds all of those. The key is taken
once any copies are enqueued, which is why no plan has one. A replay refuses nothing: if a guard
fails, the general path runs.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simgpu.backend.operands import Mode, Range
from simgpu.core.managed.coherence import MAX_FRAGMENTS
from simgpu.core.managed.device_access import Enqueue, InFlight, Placed, Request
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import Replica, Storage
from simgpu.core.managed.view import View
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.errors import Error
from simgpu.region import Box, Region, RegionMap

_MAX_PLANS = 1024
_MAX_RANGES = 1024

_Span = tuple[int, int, Mode]


@dataclass(frozen=True, slots=True)
class _Step:
    """How a view is served, in place, by a replica that holds all of its storage."""

    view: int
    position: int
    """Its place among the command's arguments."""
    span: _Span
    """The offset, size and mode of its `Range`."""
    box: Box
    writes: bool
    region: Region
    validity: RegionMap
    """What the command leaves."""


@dataclass(frozen=True, slots=True)
class _Plan:
    steps: Sequence[_Step]
    sharing: list[int] | None
    """What `_sharing` has to give, unless the plan holds whichever views share a storage."""


def _sharing(views: Sequence[View]) -> list[int]:
    """Return, for each view, the position of the first one with the same storage."""
    storages = [view.storage for view in views]
    return list(map(storages.index, storages))


def _plan_of(
    views: Sequence[View], served: list[Placed], modes: Mapping[int, Mode]
) -> _Plan | None:
    """Return the plan of a command that was just enqueued, unless it cannot be replayed."""
    steps: list[_Step] = []
    written: dict[Storage, Region] = {}
    for placed, (position, mode) in zip(served, modes.items(), strict=True):
        (storage, layout, used_as, _), region, box, replica, packed = placed
        whole = storage.whole_replicas.get(replica.device) is replica
        if packed or not whole or not layout.is_dense or storage.validity.fragments > MAX_FRAGMENTS:
            return None
        if used_as != "r" and written.setdefault(storage, region) != region:
            return None  # the validity that it leaves would be the work of two steps
        span = (layout.offset, layout.nbytes, mode)
        writes, validity = used_as != "r", storage.validity
        steps.append(_Step(len(steps), position, span, box, writes, region, validity))
    # Whole buffers that are read before they are written may be the same one, to no other effect.
    sharing = _sharing(views)
    plain = sharing == [*range(len(views))] and "w" not in modes.values()
    whole = all(view.layout.nbytes == view.storage.nbytes for view in views)
    return _Plan(steps, None if plain and whole else sharing)


class ReplayPlans:
    """The plans of one kind of command, such as the launches of a kernel.

    `variant` stands for whatever else the caller's own checks depend on. The plans are read and
    written only under the lock.
    """

    def __init__(self, manager: MemoryManager) -> None:
        self._manager = manager
        self._tree: dict[Hashable, Any] = {}
        """It has a level for each part of a key, and is faster to walk than a key is to make."""
        self._count = 0

    def learning(
        self, request: Request, variant: Hashable, views: Sequence[View], modes: Mapping[int, Mode]
    ) -> Request:
        """Return a request for the general path that leaves a plan behind.

        `modes` has, for each of its uses in turn, the argument's position and its range's mode.
        """
        key: list[Hashable] = []

        def enqueue(queue: CommandQueue, after: Sequence[Command], ranges: list[Any]) -> Command:
            key[:] = variant, queue.device
            for view in views:
                key.extend((view.key, view.storage.validity))
            return request.enqueue(queue, after, ranges)

        def keep(served: list[Placed]) -> None:
            if (plan := _plan_of(views, served, modes)) is not None:
                self._count += 1
                if self._count > _MAX_PLANS:
                    self._tree, self._count = {}, 1
                node = self._tree
                for part in key[:-1]:
                    node = node.setdefault(part, {})
                node[key[-1]] = plan

        return request._replace(enqueue=enqueue, on_placed=keep) if self._manager.fast else request

    def replay(
        self,
        variant: Hashable,
        views: Sequence[View],
        queue: CommandQueue,
        after: Sequence[Command],
        args: list[Any],
        enqueue: Enqueue,
    ) -> Command | None:
        """Put each view's range in `args`, and enqueue. Return None if no plan holds."""
        device = queue.device
        try:
            plan = self._tree[variant][device]
            for view in views:
                plan = plan[view.key][view.storage.validity]
        except (KeyError, AttributeError):  # what is not a view has no key
            return None
        if plan.sharing is not None and plan.sharing != _sharing(views):
            return None
        manager = self._manager
        for step in plan.steps:
            storage = views[step.view].storage
            if storage.blocks:
                return None
            replica: Replica | None
            if device in storage.whole_replicas:
                replica = storage.whole_replicas[device]
            elif (replica := manager.residency.from_cache(storage, queue)) is None:
                return None
            if storage.guard is not None and step.span[2] != "w":
                manager.host_sides.check(storage, step.region, views[step.view].layout)
            if replica.history.sole_queue is not queue:
                after = [*after, *replica.history.conflicts(step.box, step.writes, queue)]
            try:
                args[step.position] = replica.allocation.ranges[step.span]
            except KeyError:
                args[step.position] = _new_range(replica, step.span)
        command, by_age = None, manager.residency.by_age[device]
        try:
            command = enqueue(queue, after, args)
            for step in plan.steps:
                storage = views[step.view].storage
                replica = storage.whole_replicas[device]
                by_age.move_to_end(replica)
                replica.history.record(step.box, step.writes, command)
                if step.writes and storage.validity is not step.validity:
                    manager.coherence.rewritten(storage, step.region, step.validity, command)
        except Error:
            raise
        except BaseException:
            manager.access.in_flight = _in_flight(views, plan, queue, after, enqueue, command)
            raise
        return command


def _new_range(replica: Replica, span: _Span) -> Range:
    ranges = replica.allocation.ranges
    if len(ranges) >= _MAX_RANGES:
        ranges.clear()
    made = ranges[span] = Range(replica.allocation.handle, *span)
    return made


def _in_flight(
    views: Sequence[View],
    plan: _Plan,
    queue: CommandQueue,
    after: Sequence[Command],
    enqueue: Enqueue,
    command: Command | None,
) -> InFlight:
    """Describe an interrupted replay as the general path would, for that path's recovery."""
    placed = {}
    for view, step in zip(views, plan.steps, strict=True):
        use = view.use("rw" if step.writes else "r")
        placed[use] = Placed(use, step.region, step.box, view.storage.whole_replicas[queue.device])
    return InFlight(Request(list(placed), queue, enqueue, "a launch"), placed, after, command)
