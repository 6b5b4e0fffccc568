"""Takes back what failed commands did to validity. It runs only once faults are injected."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from simgpu.backend.contract import Faults
from simgpu.core.managed.storage import LOST, Storage, device_bit
from simgpu.core.stream.commands import Event, Stream
from simgpu.region import Region, RegionMap


class _Entry(NamedTuple):
    before: RegionMap
    region: Region
    change: Callable[[int], int]
    events: Sequence[Event]
    """The change holds only if all of these succeed."""


class UndoLog:
    """Keeps each change of validity until its commands are known to have succeeded."""

    def __init__(self, commands: Stream, faults: Faults) -> None:
        self._commands = commands
        self._faults = faults
        self._logs: weakref.WeakKeyDictionary[Storage, deque[_Entry]] = weakref.WeakKeyDictionary()

    def _failed(self, entry: _Entry) -> bool:
        return any(self._faults.failed(event._handle) for event in entry.events)

    def note(
        self,
        storage: Storage,
        region: Region,
        change: Callable[[int], int],
        events: Sequence[Event],
    ) -> None:
        log = self._logs.setdefault(storage, deque())
        while log and not self._commands.unfinished(log[0].events):
            log.popleft()
        log.append(_Entry(storage.validity, region, change, events))

    def repair(self, storages: Sequence[Storage]) -> frozenset[int]:
        """Replay the changes without the failed ones. Return the devices that are lost."""
        lost = self._faults.recover()
        gone = sum(map(device_bit, lost))

        def lose(places: int) -> int:
            return (places & ~gone or LOST) if places & gone else places

        for storage, log in list(self._logs.items()):
            if any(map(self._failed, log)):
                storage.cool()
                storage.validity = log[0].before
                kept: deque[_Entry] = deque()
                self._logs[storage] = kept
                for entry in log:
                    if not self._failed(entry):
                        kept.append(entry._replace(before=storage.validity))
                        storage.validity = storage.validity.updated(entry.region, entry.change)
        for storage in storages if gone else ():
            storage.cool()
            self.note(storage, storage.everything, lose, ())
            storage.validity = storage.validity.updated(storage.everything, lose)
        return lost
