"""Replays what the general path decided for a command that needed no copy.

Given the views, their modes, the device and each storage's validity, `device_access` always decides
alike. So its caller keeps the decisions as `Step`s, under a key that holds all of those, and this
module carries them out again. It refuses nothing: if a guard fails, the general path runs.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from simgpu.backend.operands import Mode, Range
from simgpu.core.layout import Layout
from simgpu.core.managed.coherence import MAX_FRAGMENTS, Coherence
from simgpu.core.managed.device_access import DeviceAccess, Enqueue, InFlight, Placed, Request, Use
from simgpu.core.managed.host_side import HostSides
from simgpu.core.managed.residency import Residency
from simgpu.core.managed.storage import Replica, Storage
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.errors import Error
from simgpu.region import Box, Region, RegionMap

T = TypeVar("T")

_MAX_PLANS = 1024
_MAX_RANGES = 1024


class Step(NamedTuple):
    """How one argument is served, in place, by a replica that holds all of its storage."""

    position: int
    span: tuple[int, int, Mode]
    """The offset, size and mode of its `Range`."""
    box: Box
    writes: bool
    validity: RegionMap
    """What the command leaves."""
    layout: Layout
    region: Region


def plan_steps(served: Sequence[Placed], modes: Mapping[int, Mode]) -> list[Step] | None:
    """Return the steps for uses that were just served, unless one cannot be served alike again.

    `modes` has, for each use in turn, its position among the arguments and its range's mode.
    """
    steps = []
    written: dict[Storage, Region] = {}
    for placed, (position, mode) in zip(served, modes.items(), strict=True):
        (storage, layout, used_as, _), region, box, replica, packed = placed
        whole = (replica.start, replica.stop) == (0, storage.nbytes)
        if packed or not whole or not layout.is_dense or storage.validity.fragments > MAX_FRAGMENTS:
            return None
        span, writes = (layout.offset, layout.nbytes, mode), used_as != "r"
        if writes and written.setdefault(storage, region) != region:
            return None  # the validity that it leaves would be the work of two steps
        steps.append(Step(position, span, box, writes, storage.validity, layout, region))
    return steps


def keep_plan(plans: dict[Hashable, T], key: Hashable, plan: T) -> None:
    if len(plans) >= _MAX_PLANS:
        plans.clear()
    plans[key] = plan


class FastPath:
    def __init__(
        self,
        host_sides: HostSides,
        coherence: Coherence,
        residency: Residency,
        general: DeviceAccess,
    ) -> None:
        self.enabled = True
        """The tests switch it off, to compare the two paths."""
        self._host_sides = host_sides
        self._coherence = coherence
        self._residency = residency
        self._general = general

    def replay(
        self,
        steps: Sequence[Step],
        storages: Sequence[Storage],
        queue: CommandQueue,
        after: Sequence[Command],
        args: list[Any],
        enqueue: Enqueue,
    ) -> Command | None:
        """Put each step's range in `args`, and enqueue. This needs the lock.

        Return None, having enqueued nothing, if a storage is not as the steps need it.
        """
        if not self.enabled:
            return None
        device = queue.device
        served: list[tuple[Step, Storage, Replica]] = []
        for index, step in enumerate(steps):
            storage = storages[index]
            if storage.blocks or storage.external:
                return None
            replica: Replica | None
            if not storage.replicas:
                replica = self._residency.from_cache(storage, queue)
            elif (replica := storage.replicas[0]).device != device:
                replica = storage.replica_at(device, 0)
            if replica is None or replica.allocation.nbytes != storage.nbytes:
                return None
            if storage.guard is not None and step.span[2] != "w":
                self._host_sides.check(storage, step.region, step.layout)
            if replica.history.sole_queue is not queue:
                after = [*after, *replica.history.conflicts(step.box, step.writes, queue)]
            try:
                args[step.position] = replica.allocation.ranges[step.span]
            except KeyError:
                args[step.position] = _new_range(replica, step.span)
            served.append((step, storage, replica))
        command, by_age = None, self._residency.by_age[device]
        try:
            command = enqueue(queue, after, args)
            for step, storage, replica in served:
                by_age.move_to_end(replica)
                replica.history.record(step.box, step.writes, command)
                if step.writes and storage.validity is not step.validity:
                    self._coherence.rewritten(storage, step.region, step.validity, command)
        except Error:
            raise
        except BaseException:
            self._general.in_flight = _in_flight(served, queue, after, enqueue, command)
            raise
        return command


def _new_range(replica: Replica, span: tuple[int, int, Mode]) -> Range:
    ranges = replica.allocation.ranges
    if len(ranges) >= _MAX_RANGES:
        ranges.clear()
    made = ranges[span] = Range(replica.allocation.handle, *span)
    return made


def _in_flight(
    served: list[tuple[Step, Storage, Replica]],
    queue: CommandQueue,
    after: Sequence[Command],
    enqueue: Enqueue,
    command: Command | None,
) -> InFlight:
    """Describe an interrupted replay as the general path would, for that path's recovery."""
    placed = {}
    for step, storage, replica in served:
        use = Use(storage, step.layout, "rw" if step.writes else "r")
        placed[use] = Placed(use, step.region, step.box, replica)
    return InFlight(Request(list(placed), queue, enqueue, "a launch"), placed, after, command)
