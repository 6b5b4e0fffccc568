"""Makes regions current where they are needed, moving only what is stale."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from simgpu.backend.operands import Window
from simgpu.core.layout import region_span
from simgpu.core.managed.host_side import HostSides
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
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.stream import Stream
from simgpu.errors import BackendError
from simgpu.interrupts import uninterrupted
from simgpu.region import Box, Region, RegionMap, hull, intersection, whole

MAX_FRAGMENTS = 1024


class StorageObserver(Protocol):
    """Hears of every storage and change of validity, under the lock."""

    def changed(self, storage: Storage, region: Region | None = None, cause: str = "") -> None:
        """The storage is new, or its validity is: within `region`, and by `cause`, if given."""


class Checkpoint(NamedTuple):
    pieces: list[tuple[Box, int]]
    replicas: list[Replica]


def _without(places: int, gone: int) -> int:
    """Return where data is current once some places have lost it."""
    return (places & ~gone or LOST) if places & gone else places


def _first_of(preferred: Sequence[int], places: int) -> int:
    for place in preferred:
        if places & place:
            return place
    return 0


def plan_fetch(
    validity: RegionMap, wanted: Region, target: int, preferred: Sequence[int]
) -> dict[int, list[Box]]:
    """Group the stale boxes of `wanted` by the first of the `preferred` places that has them.

    Places are bits. What was never written comes under 0.
    """
    plan: dict[int, list[Box]] = {}
    for box, places in validity.within(wanted):
        if not places & target:
            source = _first_of(preferred, places)
            plan.setdefault(source, []).append(box)
    return plan


class Coherence:
    """Enqueues the copies, and is the only writer of validity. Every method needs the lock.

    A copy goes only to a place that is stale, and counts only once it is enqueued. So one that is
    cut short has done no harm.
    """

    def __init__(self, stream: Stream, host_sides: HostSides) -> None:
        self.undo_log: UndoLog | None = None
        """There is one from the moment that a command can fail."""
        self.observer: StorageObserver | None = None
        self.lost_devices: frozenset[int] = frozenset()
        self._stream = stream
        self._host_sides = host_sides
        devices = stream.backend.devices
        self._device_of = {device_bit(index): index for index in range(len(devices))}
        self._peers = [[device_bit(peer) for peer in sorted(info.peers)] for info in devices]

    # Changing validity

    def update(
        self,
        storage: Storage,
        region: Region,
        change: Callable[[int], int],
        commands: Sequence[Command] = (),
        cause: str = "",
    ) -> None:
        """Change validity on the strength of commands that are only enqueued so far."""
        validity = storage.validity.updated(region, change)
        if validity is not storage.validity:
            if self.undo_log is not None:
                self.undo_log.note(storage, region, change, commands)
            storage.validity = validity
            if self.observer is not None:
                self.observer.changed(storage, region, cause)

    def rewritten(
        self, storage: Storage, region: Region, validity: RegionMap, command: Command
    ) -> None:
        """Do as `written` for a command on a device, given the validity that this leads to."""
        if self.undo_log is None and self.observer is None:
            storage.validity = validity
        else:
            self.written(storage, region, device_bit(command.queue.device), (command,))

    def written(
        self, storage: Storage, region: Region, place: int, commands: Sequence[Command] = ()
    ) -> None:
        self.update(storage, region, lambda _: place, commands)

    def checkpoint(self, storage: Storage, region: Region) -> Checkpoint:
        """Remember where a region is current, before a promise to overwrite it."""
        return Checkpoint(storage.validity.within(region), self._replicas_of(storage, region))

    def _replicas_of(self, storage: Storage, region: Region) -> list[Replica]:
        if not region:
            return []
        span, devices = region_span(region, storage.grid), self._device_of.values()
        return [each for device in devices for each in storage.replicas_within(device, *span)]

    def unwrite(self, storage: Storage, before: Checkpoint, place: int) -> None:
        """A promise to overwrite was not kept, so what `place` lacked is stale there again."""
        now = self._replicas_of(storage, tuple(box for box, _ in before.pieces))
        evicted = sum({device_bit(each.device) for each in before.replicas if each not in now})
        for box, places in before.pieces:
            if not places & place:
                self.written(storage, (box,), _without(places, evicted))

    def repair(self, storages: Sequence[Storage]) -> None:
        """Take back what failed commands did, and mark what was only on a lost device."""
        faults = self._stream.backend.faults
        if self.undo_log is None or faults is None:
            return
        self.lost_devices = faults.recover()
        self.undo_log.undo(self._restore)
        gone = sum(map(device_bit, self.lost_devices))
        lose = functools.partial(_without, gone=gone)
        for storage in storages if gone else ():
            self.update(storage, storage.everything, lose, cause="revert")

    def _restore(self, storage: Storage, validity: RegionMap) -> None:
        storage.validity = validity
        storage.host_version += 1
        if self.observer is not None:
            self.observer.changed(storage, cause="revert")

    # Moving data

    def _plan(
        self, storage: Storage, region: Region, target: int, preferred: Sequence[int]
    ) -> dict[int, list[Box]]:
        plan = plan_fetch(storage.validity, region, target, (*preferred, LOST))
        if LOST in plan:
            cause = "a launch or a block that writes it was cut short"
            if self.lost_devices:
                cause = "it was only on a device that is lost"
            raise BackendError(
                f"data of the buffer made at {storage.site} is gone, since {cause}; write it anew"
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
        for source, boxes in plan.items():
            if source & ANY_DEVICE:
                self._download(storage, self._device_of[source], boxes, queue, why)
            elif source == PATTERN:
                uninterrupted(self._fill_host, storage, boxes)
            elif self._stream.backend.audit is not None:
                uninterrupted(self._poison_host, storage, boxes)

    def _fill_host(self, storage: Storage, boxes: list[Box]) -> None:
        for box in boxes:
            window = self._host_sides.window(storage, box)
            _repeat(window, storage.pattern_in(box))
            if self._stream.write_log is not None:
                self._stream.write_log.host_wrote(window, "fill", storage.site)
            self._host_sides.accept(storage, window)
        self.update(storage, tuple(boxes), lambda places: places | HOST)

    def _poison_host(self, storage: Storage, boxes: list[Box]) -> None:
        audit = self._stream.backend.audit
        assert audit is not None
        for box in boxes:
            window = self._host_sides.window(storage, box)
            audit.poison(window)
            if self._stream.write_log is not None:
                self._stream.write_log.host_wrote(window, "nothing", storage.site)
            self._host_sides.accept(storage, window)

    def _download(
        self, storage: Storage, device: int, boxes: list[Box], asked: CommandQueue | None, why: str
    ) -> None:
        self._host_sides.check(storage, tuple(boxes))
        storage.host_version += 1
        for source, part in _holders(storage, device, boxes):
            queue = asked
            if queue is None or queue.device != device:
                # The writer's queue has no unrelated work to wait behind.
                queue = source.history.last_writer(hull(part))
            if queue is None or queue.device != device:
                queue = self._stream.default_queues[device]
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
                    origin = self._device_of[source]
                    detour = (
                        f"{why}; device {origin} has it, but is no peer of device {queue.device},"
                        " so it goes through the host"
                    )
                    self._download(storage, origin, boxes, None, detour)
                self._transfer(storage, tuple(boxes), None, target, queue, why)

    def _fill(self, storage: Storage, part: Region, target: Replica, queue: CommandQueue) -> None:
        around = hull(part)
        after = target.history.conflicts(around, True, queue)
        why = f"first use of a buffer from zeros() or full() on device {queue.device}"
        for box in part:
            window, pattern = target.window(box, storage.grid), storage.pattern_in(box)
            command = self._stream.fill(queue, after, window, pattern, why)
            if self._stream.write_log is not None:
                self._stream.write_log.attribute(command.handle, storage.site)
            after = [] if queue.in_order else [command]
            target.history.record(around, True, command)
        bit = device_bit(queue.device)
        self.update(storage, part, lambda places: places | bit, (command,))

    def _transfer(
        self,
        storage: Storage,
        part: Region,
        source: Replica | None,
        target: Replica | None,
        queue: CommandQueue,
        why: str,
    ) -> None:
        """Copy between two memories of a storage, where None is the host's."""
        sides, grid = self._host_sides, storage.grid
        reads = source.history if source else sides.history(storage)
        writes = target.history if target else sides.history(storage)
        route = source.device if source else None, target.device if target else None
        around = hull(part)
        # A driver may migrate all of an allocation to serve a peer, so nothing may write it then.
        read = whole(grid) if source and target else around
        after = reads.conflicts(read, False, queue) + writes.conflicts(around, True, queue)
        for box in part:
            dst = target.window(box, grid) if target else sides.window(storage, box)
            src = source.window(box, grid) if source else sides.window(storage, box)
            command = self._stream.copy(queue, after, dst, src, route, why)
            # The copies are chained, so that the last stands for all the boxes.
            after = [] if queue.in_order else [command]
            reads.record(read, False, command)
            writes.record(around, True, command)
        bit = device_bit(target.device) if target else HOST
        self.update(storage, part, lambda places: places | bit, (command,))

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
        if queue is None or target is None or target.allocation.nbytes < storage.nbytes:
            target = None
        bit = HOST if target is None else device_bit(target.device)
        own = [box for box, places in pieces if places & bit] or storage.everything
        why = f"the buffer was in more than {MAX_FRAGMENTS} fragments"
        for box in (hull(own), *storage.everything):
            if target is None or queue is None:
                self.to_host(storage, (box,), why)
                history = self._host_sides.history(storage)
            else:
                self.to_device(storage, (box,), target, queue, why)
                history = target.history
            if storage.validity.fragments > MAX_FRAGMENTS // 2:
                self.written(storage, (box,), bit, history.conflicts(box, False, None))
            if storage.validity.fragments <= MAX_FRAGMENTS // 2:
                return


def _holders(storage: Storage, device: int, boxes: list[Box]) -> Iterable[tuple[Replica, Region]]:
    """Split `boxes` among the storage's replicas on one device."""
    if device in storage.whole_replicas:
        return [(storage.whole_replicas[device], tuple(boxes))]
    parts: dict[Replica, Region] = {}
    for box in boxes:
        for replica in storage.replicas_within(device, *region_span((box,), storage.grid)):
            part: Region = (box,)
            if replica.allocation.nbytes < storage.nbytes:
                part = intersection(part, replica.region(storage.grid))
            if part:
                parts[replica] = parts.get(replica, ()) + part
    return parts.items()


def _repeat(window: Window, pattern: bytes) -> None:
    view = window.view(window.memory)
    if len(set(pattern)) == 1:
        view.fill(pattern[0])
    else:  # whole elements are many times faster to repeat than their bytes
        element = np.dtype((np.void, len(pattern)))
        view.view(element)[...] = np.frombuffer(pattern, element)
