"""The fast path, which replays what the general path decided for a command.

Given the views, their modes, the device and each storage's validity, `device_access` always decides
alike. So what it decides is kept as a plan, under a key that holds all of those. A replay refuses
nothing: if a guard fails, the general path runs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simgpu.backend.operands import Mode, Range
from simgpu.core.managed.device_access import Enqueue, InFlight, Placed, Request
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import Replica, device_bit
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
    mode: Mode
    """How the view is used, which is "rw" if another argument is the same view and writes it."""
    writes: bool
    fetches: bool
    """Some of the view is stale on the device."""
    region: Region
    validity: RegionMap
    """What the command leaves."""


@dataclass(frozen=True, slots=True)
class _Plan:
    steps: Sequence[_Step]
    sharing: list[int] | None
    """What `_sharing` has to give, unless the plan holds whichever views share a storage."""
    fetches: bool
    purpose: str


def _sharing(views: Sequence[View]) -> list[int]:
    """Return, for each view, the position of the first one with the same storage."""
    storages = [view.storage for view in views]
    return list(map(storages.index, storages))


class _Learner:
    """Makes the plan of one request, and hands it to `keep` with its key."""

    def __init__(
        self,
        request: Request,
        views: Sequence[View],
        modes: Mapping[int, Mode],
        keep: Callable[[list[Hashable], _Plan], None],
    ) -> None:
        self._request = request
        self._views = views
        self._modes = modes
        self._keep = keep
        self._before: list[RegionMap] = []

    def placed(self) -> None:
        self._before = [view.storage.validity for view in self._views]

    def served(self, uses: list[Placed]) -> None:
        views, steps = self._views, []
        for index, (position, mode) in enumerate(self._modes.items()):
            (storage, layout, used_as, _), region, box, replica, packed = uses[index]
            whole = storage.whole_replicas.get(replica.device) is replica
            if packed or not (whole and layout.is_dense):
                return
            writes, bit = used_as != "r", device_bit(replica.device)
            states = (places for _, places in self._before[index].within(region))
            fetches = used_as != "w" and any(places and not places & bit for places in states)
            span = (layout.offset, layout.nbytes, mode)
            step = _Step(
                index, position, span, box, used_as, writes, fetches, region, storage.validity
            )
            steps.append(step)
        # Whole buffers that are read before they are written may be the same, to no other effect.
        sharing = _sharing(views)
        indifferent = sharing == [*range(len(views))] and all(
            step.mode != "w" and step.span[1] == view.storage.nbytes
            for step, view in zip(steps, views, strict=True)
        )
        fetching = any(step.fetches for step in steps)
        key: list[Hashable] = [self._request.queue.device]
        for view, validity in zip(views, self._before, strict=True):
            key += view.key, validity
        self._keep(
            key, _Plan(steps, None if indifferent else sharing, fetching, self._request.purpose)
        )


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
        if not self._manager.fast:
            return request
        keep = functools.partial(self._keep, variant)
        return request._replace(learner=_Learner(request, views, modes, keep))

    def _keep(self, variant: Hashable, key: list[Hashable], plan: _Plan) -> None:
        self._count += 1
        if self._count > _MAX_PLANS:
            self._tree, self._count = {}, 1
        node = self._tree
        for part in (variant, *key[:-1]):
            node = node.setdefault(part, {})
        node[key[-1]] = plan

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
            if storage.guard is not None and step.mode != "w":
                manager.host_sides.check(storage, step.region, views[step.view].layout)
            if replica.history.sole_queue is not queue:
                after = [*after, *replica.history.conflicts(step.box, step.writes, queue)]
            try:
                args[step.position] = replica.allocation.ranges[step.span]
            except KeyError:
                args[step.position] = _new_range(replica, step.span)
        if plan.fetches:
            after = [*after, *self._fetch(plan, views, queue)]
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
            placed = {item.use: item for item in _placed(plan, views, device)}
            request = Request(list(placed), queue, enqueue, plan.purpose)
            manager.access.in_flight = InFlight(request, placed, after, command)
            raise
        return command

    def _fetch(self, plan: _Plan, views: Sequence[View], queue: CommandQueue) -> list[Command]:
        """Have the general path enqueue the copies, and return what to wait for now."""
        served = _placed(plan, views, queue.device)
        for step, item in zip(plan.steps, served, strict=True):
            if step.fetches:
                self._manager.access.fetch(item, queue, plan.purpose)
        return [
            command
            for step, item in zip(plan.steps, served, strict=True)
            for command in item.replica.history.conflicts(step.box, step.writes, queue)
        ]


def _placed(plan: _Plan, views: Sequence[View], device: int) -> list[Placed]:
    """Describe the steps of a replay as the general path would."""
    return [
        Placed(view.use(step.mode), step.region, step.box, view.storage.whole_replicas[device])
        for step, view in zip(plan.steps, views, strict=True)
    ]


def _new_range(replica: Replica, span: _Span) -> Range:
    ranges = replica.allocation.ranges
    if len(ranges) >= _MAX_RANGES:
        ranges.clear()
    made = ranges[span] = Range(replica.allocation.handle, *span)
    return made
