"""The parts of the managed level in one context, and what takes all of them together."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from simgpu.core.alloc.device import Allocation, Allocator
from simgpu.core.alloc.host import HostMemory
from simgpu.core.layout import Layout
from simgpu.core.managed.coherence import Coherence
from simgpu.core.managed.device_access import DeviceAccess
from simgpu.core.managed.host_side import HostSides
from simgpu.core.managed.residency import Residency
from simgpu.core.managed.storage import Storage
from simgpu.core.managed.undo import UndoLog
from simgpu.core.managed.wrapped import WrappedArrays
from simgpu.core.stream.loans import Loans
from simgpu.core.stream.stream import Stream
from simgpu.core.validate import check_shape, plain_dtype
from simgpu.errors import UnsupportedError
from simgpu.region import RegionMap, Shape, uniform

T = TypeVar("T")


class Blueprint(NamedTuple):
    """All that new storages of one shape and dtype have in common."""

    layout: Layout
    dtype: np.dtype[Any]
    key: object
    nbytes: int
    validity: RegionMap


class MemoryManager:
    """Every view of a context holds its manager, and reaches the rest through it."""

    def __init__(self, stream: Stream, allocator: Allocator) -> None:
        self.stream = stream
        self.allocator = allocator
        self.limits = [device.limits for device in stream.backend.devices]
        self.loans = Loans(stream)
        self.host_memory = HostMemory(stream.backend)
        self.host_sides = sides = HostSides(stream, self.host_memory)
        self.coherence = coherence = Coherence(stream, sides)
        self.residency = residency = Residency(stream, allocator, coherence)
        self.access = DeviceAccess(stream, allocator, sides, coherence, residency)
        self.fast = True
        """Whether commands leave plans behind. The tests compare both ways."""
        self.wrapped = WrappedArrays(stream, sides, coherence, residency)
        self._extensions: dict[object, object] = {}
        self.view_key = functools.lru_cache(maxsize=4096)(_new_key)
        """Returns a token for a layout and a dtype, which no other context has."""
        self.blueprint = functools.lru_cache(maxsize=1024, typed=True)(self._blueprint)

    def _blueprint(self, shape: Shape, dtype: DTypeLike | None, places: int) -> Blueprint:
        """Check the user's shape and dtype. All of the storage starts as current in `places`."""
        given = plain_dtype(np.float32 if dtype is None else dtype)
        element, extents = given.base, shape + given.shape
        check_shape(extents, element.itemsize)
        layout = Layout.dense(extents, element.itemsize)
        validity = uniform((*extents, element.itemsize), places)
        return Blueprint(layout, element, self.view_key(layout, element), layout.nbytes, validity)

    def extension(self, make: Callable[[MemoryManager], T]) -> T:
        """Return what a layer above keeps for this context, such as its FFT plans."""
        if make not in self._extensions:
            self.stream.locked_at_once(self._extend, make)
        return typing.cast(T, self._extensions[make])

    def _extend(self, make: Callable[[MemoryManager], object]) -> None:
        if make not in self._extensions:
            self._extensions[make] = make(self)

    def inject(self, what: str, nth: int, times: int) -> None:
        """Have the backend fail a command or an allocation. This needs the lock."""
        backend = self.stream.backend
        if backend.faults is None:
            raise UnsupportedError(
                f"the {backend.name} backend cannot inject faults; use Context('sim')"
            )
        if self.coherence.undo_log is None and what != "alloc":
            self.coherence.undo_log = UndoLog(self.stream, backend.faults)
        backend.faults.inject(what, nth, times)

    def repair(self) -> None:
        """Take back what failed commands did. This needs the lock."""
        if self.coherence.undo_log is not None:
            self.coherence.repair(self.residency.storages())

    def recover(self, held_by_users: Iterable[Allocation]) -> None:
        """Put things in order after an interruption. This needs the lock."""
        self.repair()
        if self.allocator.allocations or self.access.in_flight is not None:
            self.access.recover(self.stream.fence())
        self.allocator.sweep({*self.residency.sweep(), *held_by_users})

    def release_all(self) -> None:
        why = "release_all() writes device-only data back"
        storages: dict[Storage, None] = {}

        def evict_all() -> None:
            self.residency.empty_caches()
            for device in range(len(self.limits)):
                while (replica := self.residency.least_recently_used(device)) is not None:
                    if (storage := replica()) is not None:
                        storages[storage] = None
                    self.residency.evict(replica, why)
            self.allocator.trim()
            self.stream.require([each for one in storages for each in one.host_commands()], why)

        self.stream.locked(evict_all)
        self.host_memory.trim()

    def close(self) -> None:
        """Free all memory, whatever it holds. This needs the lock."""
        for storage in self.residency.storages():
            storage.whole_replicas, storage.replicas = {}, []
        for replica in self.residency.replicas():
            self.residency.discard(replica)
        self.wrapped.clear()
        self.residency.empty_caches()
        self.host_memory.trim()


def _new_key(layout: Layout, dtype: np.dtype[Any]) -> object:
    return object()
