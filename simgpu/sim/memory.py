"""A simulated allocation."""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np

from simgpu.backend.operands import Bytes, MemoryKind, Mode, Window
from simgpu.errors import Site
from simgpu.lanes.allocation import UNWRITTEN, Allocation
from simgpu.sim.contents import Contents
from simgpu.sim.extents import Extent
from simgpu.sim.hostarrays import Flags, Snapshot, transfer
from simgpu.sim.ordering import Command
from simgpu.sim.races import Touch, Touches

_MAX_USERS = 64


class OpenMap(NamedTuple):
    command: Command
    window: Window
    mode: Mode
    array: Bytes
    delivered: list[int]
    """For a map to read, once it has run: the checksum of what the host was given."""


class SimMemory:
    """It takes host memory only once a command runs on it."""

    __slots__ = (
        "__weakref__",
        "_allocation",
        "_kept",
        "_written",
        "device",
        "is_svm",
        "kind",
        "lender",
        "maps",
        "nbytes",
        "owes_results",
        "parts",
        "site",
        "skew",
        "touches",
        "unread",
        "users",
        "version",
    )

    def __init__(
        self, device: int, nbytes: int, kind: MemoryKind, site: Site, touches: Touches | None = None
    ) -> None:
        self.device = device
        self.nbytes = nbytes
        self.kind = kind
        self.site = site
        self.touches = Touches() if touches is None else touches
        self.parts: Touches | None = None
        """Once a sub-buffer is used: the touches as if each were of its whole memory object."""
        self.maps: tuple[OpenMap, ...] = ()
        self.lender: Snapshot | None = None
        """For `use_host`: the array, of which the allocation is the device's cached copy."""
        self.unread: list[Touch] = []
        """For `use_host`: writes that nothing has read yet."""
        self.is_svm = False
        self.owes_results = True
        """The host means to read what devices write. SVM that it never maps may be only scratch."""
        self.users: tuple[tuple[Command, Window], ...] = ()
        """For `use_host`: the latest commands that no wait covered, with windows on the array."""
        self.skew = 0
        """For `use_host`: how far the array is off alignment. The allocation is longer by that."""
        self.version = object()
        """It is replaced whenever the bytes may change."""
        self._allocation: Allocation | None = None
        self._kept: weakref.WeakValueDictionary[tuple[int, int], Contents] | None = None
        self._written = 0

    @property
    def place(self) -> int | None:
        return None if self.kind == "host" else self.device

    @property
    def allocation(self) -> Allocation:
        if self._allocation is None:
            self._allocation = Allocation.fresh(self.skew + self.nbytes)
        return self._allocation

    def held_by(self, window: Window) -> Extent:
        """Return the bytes of the buffer or the sub-buffer through which a window is used."""
        holder = window.holder or range(self.nbytes)
        return Extent(holder.start, holder.stop)

    def maps_over(self, window: Window) -> tuple[OpenMap, ...]:
        """Return the open maps that hold a window. One of a sub-buffer leaves its siblings free."""
        if window.holder is None:
            return self.maps
        if self.parts is None:
            self.parts = Touches()
        held = self.held_by(window)
        return tuple(each for each in self.maps if held.shared(self.held_by(each.window)))

    def note_user(self, command: Command, window: Window) -> None:
        if self.lender is not None:
            pending = [user for user in self.users[1 - _MAX_USERS :] if not user[0].known]
            self.users = (*pending, (command, window._replace(memory=self.lender.array)))

    def contents(self, offset: int, nbytes: int) -> Contents:
        """Return some bytes of the allocation as they are now. All who ask share one copy."""
        if self._kept is None:
            self._kept = weakref.WeakValueDictionary()
        contents = self._kept.get((offset, nbytes))
        if contents is None:
            contents = self._kept[offset, nbytes] = Contents(self.allocation, offset, nbytes)
        return contents

    def changed(self) -> None:
        """Call this before the bytes change."""
        self.version = object()
        if self._kept is not None:
            for contents in list(self._kept.values()):
                contents.detach()
            self._kept = None

    def _skewed(self, window: Window) -> Window:
        return window._replace(offset=window.offset + self.skew) if self.skew else window

    def read(self, window: Window) -> tuple[Bytes, Flags]:
        data, shadow, window = self.allocation.data, self.allocation.shadow, self._skewed(window)
        return window.view(data), shadow if isinstance(shadow, int) else window.view(shadow)

    def write(self, window: Window, data: Bytes, flags: Flags) -> None:
        self.changed()
        window = self._skewed(window)
        uniform, whole = isinstance(flags, int), window.nbytes == self.nbytes
        if whole and self._allocation is None:
            self._allocation = Allocation(np.empty(self.skew + self.nbytes, np.uint8), UNWRITTEN)
        allocation = self.allocation
        transfer(window.view(allocation.data), data)
        if uniform and (
            whole or (isinstance(allocation.shadow, int) and allocation.shadow == flags)
        ):
            allocation.shadow = flags
            return
        window.view(allocation.shadow_bytes())[...] = flags
        # Looking over all the flags pays only once as many bytes were written.
        self._written += window.nbytes
        if self._written >= self.nbytes:
            self._written = 0
            allocation.simplify()
