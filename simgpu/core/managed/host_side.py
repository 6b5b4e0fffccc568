"""A storage's host array, and the watch for writes that go behind the library's back."""

from __future__ import annotations

import weakref

from simgpu.backend.operands import Bytes, Window
from simgpu.core.alloc.host import HostMemory, own_view
from simgpu.core.layout import Layout, box_window
from simgpu.core.managed.dependencies import History
from simgpu.core.managed.storage import KeptArray, Storage
from simgpu.core.stream.stream import Stream
from simgpu.errors import Site, caller_site
from simgpu.region import Box, Region, intersection, whole

_MAX_KEPT = 16


class HostSides:
    """Every method needs the lock."""

    def __init__(self, stream: Stream, memory: HostMemory) -> None:
        self._stream = stream
        self._memory = memory
        self._audit = stream.backend.audit
        self._integrity = stream.backend.integrity

    def array(self, storage: Storage) -> Bytes:
        """Return the host array, which is made at first use."""
        if storage.host is None:
            host, storage.pinned = self._memory.for_storage(storage.nbytes)
            storage.host = host
        return storage.host

    def history(self, storage: Storage) -> History:
        if storage.host_history is None:
            storage.host_history = History(self._stream, whole(storage.grid))
        return storage.host_history

    def window(self, storage: Storage, box: Box) -> Window:
        return box_window(box, storage.grid, self.array(storage), 0, storage.pinned)

    def is_being_written(self, storage: Storage) -> bool:
        """Say whether a copy into the host array may still be running."""
        writers = self.history(storage).conflicts(whole(storage.grid), False, None)
        return bool(self._stream.unfinished(writers))

    def adopt(self, storage: Storage, array: Bytes) -> None:
        """Make the user's own array the host side."""
        storage.host, storage.wrapped = array, True
        if self._audit is not None and array.size:
            storage.guard = self._audit.guard(array)

    def lend(self, storage: Storage) -> Bytes:
        """Return the host array for a writable block, in a form that `watch_kept` can follow."""
        array = self.array(storage)
        return array if self._integrity is None else own_view(array)

    def watch_kept(self, storage: Storage, lent: Bytes, region: Region, site: Site) -> None:
        """Look out for writes through the array of a block that has ended."""
        if self._audit is None or self._integrity is None or storage.wrapped:
            return
        if storage.guard is None:
            storage.guard = self._audit.guard(self.array(storage))
        for box in region:
            storage.guard.accept(self.window(storage, box))
        storage.kept = (*storage.kept[1 - _MAX_KEPT :], KeptArray(weakref.ref(lent), region, site))

    def accept(self, storage: Storage, window: Window) -> None:
        """Take note that the library itself has changed the host array."""
        if storage.guard is not None:
            storage.guard.accept(window)

    def check(self, storage: Storage, region: Region, layout: Layout | None = None) -> None:
        """Report a stray write to what a command is about to use: a view, or else a region."""
        if storage.guard is None:
            return
        if not storage.wrapped:
            self.check_kept(storage, region)
        elif layout is not None:
            storage.guard.check(layout.window(storage.host), caller_site())
        else:
            for box in region:
                storage.guard.check(self.window(storage, box), caller_site())

    def check_kept(self, storage: Storage, region: Region) -> None:
        """Report a write through a kept array. One that has died gets a last, whole check."""
        if not storage.kept or any(block.writes for block in storage.blocks):
            return
        assert self._integrity is not None and storage.guard is not None
        alive = tuple(kept for kept in storage.kept if kept.array() is not None)
        for kept in reversed(storage.kept):
            last = all(kept is not other for other in alive)
            for box in kept.region if last else intersection(kept.region, region):
                self._integrity.check_kept(storage.guard, self.window(storage, box), kept.site)
        storage.kept = alive
