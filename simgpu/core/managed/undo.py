"""The undo log, which takes back what failed commands did to validity."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from simgpu.backend.contract import Faults
from simgpu.core.managed.storage import Storage
from simgpu.core.stream.commands import Command
from simgpu.core.stream.stream import Stream
from simgpu.region import Region, RegionMap


class _Entry(NamedTuple):
    before: RegionMap
    region: Region
    change: Callable[[int], int]
    commands: Sequence[Command]
    """The change holds only if all of these succeed."""


class UndoLog:
    """Keeps each change of validity until its commands are known to have succeeded."""

    def __init__(self, stream: Stream, faults: Faults) -> None:
        self._stream = stream
        self._faults = faults
        self._logs: weakref.WeakKeyDictionary[Storage, deque[_Entry]] = weakref.WeakKeyDictionary()

    def _failed(self, entry: _Entry) -> bool:
        return any(self._faults.failed(command.handle) for command in entry.commands)

    def note(
        self,
        storage: Storage,
        region: Region,
        change: Callable[[int], int],
        commands: Sequence[Command],
    ) -> None:
        """Log a change that is about to be made."""
        log = self._logs.setdefault(storage, deque())
        while log and not self._stream.unfinished(log[0].commands):
            log.popleft()
        log.append(_Entry(storage.validity, region, change, commands))

    def undo(self, restore: Callable[[Storage, RegionMap], None]) -> None:
        """Give `restore` each storage's validity as it would be without the failed commands."""
        for storage, log in list(self._logs.items()):
            if any(map(self._failed, log)):
                validity = log[0].before
                kept: deque[_Entry] = deque()
                for entry in log:
                    if not self._failed(entry):
                        kept.append(entry._replace(before=validity))
                        validity = validity.updated(entry.region, entry.change)
                restore(storage, validity)
                self._logs[storage] = kept
