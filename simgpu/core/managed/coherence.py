"""Makes regions current where they are needed, moving only what is stale."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from simgpu.core.managed.dependencies import History
from simgpu.core.managed.storage import (
    ANY_DEVICE,
    HOST,
    LOST,
    PATTERN,
    Replica,
    Storage,
    device_bit,
)
from simgpu.core.managed.undo import UndoLog
from simgpu.core.stream.commands import CommandQueue, Event, Place, Stream
from simgpu.errors import BackendError, caller_site
from simgpu.region import Box, Region, RegionMap, hull, intersection, whole

MAX_FRAGMENTS = 1024


def plan_fetch(
    validity: RegionMap, wanted: Region, target: int, preferred: Sequence[int]
) -> dict[int, list[Box]]:
    """Group the stale boxes of `wanted` by the first of the `preferred` places that has them.

    Places are bits. What was never written comes under 0.
    """
    plan: dict[int, list[Box]] = {}
    for box, places in validity.within(wanted):
        if not places & target:
            source = next((place for place in preferred if places & place), 0)
            plan.setdefault(source, []).append(box)
    return plan


class Coherence:
    """Enqueues the copies and keeps validity true. Every method needs the lock."""

    def __init__(self, commands: Stream, default_queues: Sequence[CommandQueue]) -> None:
        self.undo_log: UndoLog | None = None
        self._commands = commands
        self._default_queues = default_queues
        devices = commands.backend.devices
        self._device_of = {device_bit(index): index for index in range(len(devices))}
        self._peers = [[device_bit(peer) for peer in sorted(info.peers)] for info in devices]

    def update(
        self,
        storage: Storage,
        region: Region,
        change: Callable[[int], int],
        events: Sequence[Event] = (),
        cause: str = "",
    ) -> None:
        """Change validity on the strength of commands that are only enqueued so far."""
        validity = storage.validity.updated(region, change)
        if validity != storage.validity:
            if self.undo_log is not None:
                self.undo_log.note(storage, region, change, events)
            storage.validity = validity
            if self._commands.recorder is not None:
                self._commands.recorder.changed(storage, region, cause)

    def written(
        self, storage: Storage, region: Region, place: int, events: Sequence[Event] = ()
    ) -> None:
        self.update(storage, region, lambda _: place, events)

    def unwrite(self, storage: Storage, before: Iterable[tuple[Box, int]], place: int) -> None:
        """A promise to overwrite was not kept, so what `place` lacked is stale there again."""
        for box, places in before:
            if not places & place:
                self.written(storage, (box,), places)

    def _plan(
        self, storage: Storage, region: Region, target: int, preferred: Sequence[int]
    ) -> dict[int, list[Box]]:
        plan = plan_fetch(storage.validity, region, target, (*preferred, LOST))
        if LOST in plan:
            raise BackendError(
                f"data of the buffer made at {storage.site} was only on a device that is lost;"
                " write it anew"
            )
        return plan

    def to_host(
        self, storage: Storage, region: Region, why: str, queue: CommandQueue | None = None
    ) -> None:
        """Start to make `region` current on the host, on `queue` where its device has the data."""
        root = storage.validity.root
        if isinstance(root, int) and root & HOST:
            return
        first = () if queue is None else (device_bit(queue.device),)
        plan = self._plan(storage, region, HOST, (PATTERN, *first, *self._device_of))
        audit = self._commands.backend.audit
        for source, boxes in plan.items():
            if source & ANY_DEVICE:
                self._download(storage, self._device_of[source], boxes, queue, why)
            elif source == PATTERN:
                for box in boxes:
                    _fill_host(storage, box)
                self.update(storage, tuple(boxes), lambda places: places | HOST)
            elif audit is not None:
                for box in boxes:
                    audit.poison(storage.host_window(box))

    def _download(
        self,
        storage: Storage,
        device: int,
        boxes: list[Box],
        asked: CommandQueue | None,
        why: str,
    ) -> None:
        if storage.guard is not None:
            for box in boxes:
                storage.guard.check(storage.host_window(box), caller_site())
        for source, part in _holders(storage, device, boxes):
            if asked is not None and asked.device == device:
                queue = asked
            else:  # the writer's queue has no unrelated work to wait behind
                queue = source.history.last_writer(hull(part)) or self._default_queues[device]
            self._transfer(storage, part, source, None, queue, why)

    def to_device(
        self, storage: Storage, region: Region, target: Replica, queue: CommandQueue, why: str
    ) -> None:
        """Start to make `region` current in `target`, which lies on the device of `queue`."""
        bit = device_bit(queue.device)
        root = storage.validity.root
        if isinstance(root, int) and (root & bit or not root):
            return
        peers = self._peers[queue.device]
        plan = self._plan(storage, region, bit, (PATTERN, *peers, HOST, *self._device_of))
        plan.pop(0, None)
        for source, boxes in plan.items():
            if source in peers:
                for holder, part in _holders(storage, self._device_of[source], boxes):
                    self._transfer(storage, part, holder, target, queue, why)
            elif source == PATTERN:
                self._fill(storage, tuple(boxes), target, queue)
            else:
                if source != HOST:
                    detour = f"{why}; the devices are no peers, so it goes through the host"
                    self._download(storage, self._device_of[source], boxes, None, detour)
                self._transfer(storage, tuple(boxes), None, target, queue, why)

    def _fill(self, storage: Storage, part: Region, target: Replica, queue: CommandQueue) -> None:
        around = hull(part)
        after = target.history.conflicts(around, True, queue)
        for box in part:
            pattern = storage.pattern[slice(*box[-1])]
            why = "first use of a buffer from zeros() or full() on this device"
            event = self._commands.fill(
                queue, after, target.window(box, storage.grid), pattern, why
            )
            after = [] if queue.in_order else [event]
        target.history.record(around, True, event)
        bit = device_bit(queue.device)
        self.update(storage, part, lambda places: places | bit, (event,))

    def _transfer(
        self,
        storage: Storage,
        part: Region,
        source: Replica | None,
        target: Replica | None,
        queue: CommandQueue,
        why: str,
    ) -> None:
        """Copy between two memories of a storage; None is the host's."""

        def side(replica: Replica | None) -> tuple[Place, History]:
            if replica is None:
                return None, storage.host_side()[1]
            return replica.block.device, replica.history

        (origin, reads), (goal, writes) = side(source), side(target)
        around = hull(part)
        # A driver may migrate all of an allocation to serve a peer, so nothing may write it then.
        read = whole(storage.grid) if source and target else around
        after = reads.conflicts(read, False, queue) + writes.conflicts(around, True, queue)
        for box in part:
            dst, src = (
                storage.host_window(box) if end is None else end.window(box, storage.grid)
                for end in (target, source)
            )
            event = self._commands.copy(queue, after, dst, src, (origin, goal), why)
            # Chained, so that the last event stands for all the boxes.
            after = [] if queue.in_order else [event]
        reads.record(read, False, event)
        writes.record(around, True, event)
        bit = HOST if goal is None else device_bit(goal)
        self.update(storage, part, lambda places: places | bit, (event,))

    def defragment(
        self, storage: Storage, target: Replica | None = None, queue: CommandQueue | None = None
    ) -> None:
        """Past the limit on fragments, give up exactness for a bounded cost of each access.

        The pieces that `target` holds are joined there if it covers the storage, else on the host.
        """
        if storage.validity.fragments <= MAX_FRAGMENTS or storage.blocks:
            return
        pieces = storage.validity.within(storage.everything)
        if any(places & LOST for _, places in pieces):
            return
        if queue is None or target is None or target.block.nbytes < storage.nbytes:
            target = None
        bit = HOST if target is None else device_bit(target.block.device)
        own = [box for box, places in pieces if places & bit] or storage.everything
        why = f"the buffer was in more than {MAX_FRAGMENTS} fragments"
        for box in (hull(own), *storage.everything):
            if target is None or queue is None:
                self.to_host(storage, (box,), why)
                history = storage.host_side()[1]
            else:
                self.to_device(storage, (box,), target, queue, why)
                history = target.history
            if storage.validity.fragments > MAX_FRAGMENTS // 2:
                self.written(storage, (box,), bit, history.conflicts(box, False, None))
            if storage.validity.fragments <= MAX_FRAGMENTS // 2:
                return


def _holders(storage: Storage, device: int, boxes: list[Box]) -> Iterable[tuple[Replica, Region]]:
    """Split `boxes` among the storage's allocations on one device."""
    for replica in storage.replicas:
        if replica.block.device == device:
            part = tuple(boxes)
            if replica.block.nbytes < storage.nbytes:
                part = intersection(part, replica.region(storage.grid))
            if part:
                yield replica, part


def _fill_host(storage: Storage, box: Box) -> None:
    window = storage.host_window(box)
    view = window.view(window.memory)
    pattern = storage.pattern[slice(*box[-1])]
    if len(set(pattern)) == 1:
        view.fill(pattern[0])
    else:  # whole elements are many times faster to repeat than their bytes
        element = np.dtype((np.void, len(pattern)))
        view.view(element)[...] = np.frombuffer(pattern, element)
