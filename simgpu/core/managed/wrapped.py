"""The user's own arrays that back buffers, and the results that are owed to them."""

from __future__ import annotations

import contextlib
import functools
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Bytes
from simgpu.core.layout import box_window
from simgpu.core.managed.coherence import Coherence
from simgpu.core.managed.host_side import HostSides
from simgpu.core.managed.residency import Residency
from simgpu.core.managed.storage import HOST, Storage
from simgpu.core.stream.stream import Stream
from simgpu.errors import BackendError
from simgpu.region import Region


class Lease:
    """Every view of a wrapped storage holds one and the same, so it dies with the last view."""

    __slots__ = ("__weakref__",)


class _Wrapping:
    """One wrapped array. Once no view is left it is an orphan, which holds a result or nothing."""

    def __init__(self, storage: Storage, array: Bytes) -> None:
        self.storage = storage
        self.place: tuple[int, int] = (array.ctypes.data, array.size)
        self.checksum: int | None = None
        """For an orphan, that of the array's stale bytes at the moment that it became one."""
        self.owner: Callable[[], NDArray[Any] | None] | None = None
        """For an orphan that has let go of its array, what owns that array's memory."""

    def stale(self) -> Region:
        pieces = self.storage.validity.within(self.storage.everything)
        return tuple(box for box, places in pieces if not places & HOST)

    def sum_of(self, array: Bytes) -> int:
        total = 0
        for box in self.stale():
            window = box_window(box, self.storage.grid, array, 0)
            total = zlib.crc32(np.ascontiguousarray(window.view(array)).data, total)
        return total

    def array(self) -> Bytes | None:
        if self.owner is None:
            return self.storage.host
        if (owner := self.owner()) is None:
            return None
        start = self.place[0] - owner.ctypes.data
        return np.asarray(owner).ravel("K").view(np.uint8)[start : start + self.storage.nbytes]


class WrappedArrays:
    """Every method needs the lock.

    Closing the context writes results back. That includes those of a buffer that the user has
    dropped, unless they have dropped, changed or wrapped its array again since.
    """

    def __init__(
        self, stream: Stream, host_sides: HostSides, coherence: Coherence, residency: Residency
    ) -> None:
        self._stream = stream
        self._host_sides = host_sides
        self._coherence = coherence
        self._live: dict[_Wrapping, weakref.ref[Lease]] = {}
        self._orphans: dict[tuple[int, int], tuple[_Wrapping, object]] = {}
        """Each by its array's address and size, with the weak reference that watches the array."""
        stream.drainers[_Wrapping] = self._review
        residency.reclaimers.append(self._reclaim)

    def adopt(self, storage: Storage, array: Bytes) -> Lease:
        self._host_sides.adopt(storage, array)
        lease, wrapping = Lease(), _Wrapping(storage, array)
        self._orphans.pop(wrapping.place, None)
        self._live[wrapping] = weakref.ref(lease, functools.partial(self._orphaned, wrapping))
        return lease

    def _orphaned(self, wrapping: _Wrapping, _: object) -> None:
        """This finaliser sums the array up at once, since the user may now reuse it."""
        assert wrapping.storage.host is not None
        wrapping.checksum = wrapping.sum_of(wrapping.storage.host)
        self._stream.deferred.append(wrapping)

    def _review(self, wrapping: _Wrapping) -> None:
        """Keep an orphan for as long as it has a result, and an array to write that to."""
        storage, array = wrapping.storage, wrapping.array()
        if wrapping in self._live and array is not None and wrapping.stale():
            if self._host_sides.is_being_written(storage):  # by our own download
                wrapping.checksum = None
            owner, watch = array, None
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            if owner.flags.owndata:
                watch = weakref.ref(owner, lambda _: self._stream.deferred.append(wrapping))
                wrapping.owner, storage.host, storage.guard = weakref.ref(owner), None, None
            self._orphans[wrapping.place] = wrapping, watch
        elif self._orphans.get(wrapping.place, (None,))[0] is wrapping:
            del self._orphans[wrapping.place]
        self._live.pop(wrapping, None)

    def _reclaim(self, device: int) -> bool:
        """Give up the device memory of one orphan, whose result goes to its array first."""
        for wrapping, _ in self._orphans.values():
            if wrapping.storage.replicas_within(device, 0, wrapping.storage.nbytes):
                why = "device memory is given back"
                with contextlib.suppress(BackendError):  # its data is lost already
                    self._write_back(wrapping, why)
                self._stream.require(wrapping.storage.host_commands(), why)
                del self._orphans[wrapping.place]
                return True
        return False

    def _write_back(self, wrapping: _Wrapping, why: str) -> bool:
        """Start to bring the result to the array. Say whether the array is there to take one."""
        storage, array = wrapping.storage, wrapping.array()
        if array is None or wrapping.checksum not in (None, wrapping.sum_of(array)):
            return False
        storage.host, wrapping.checksum = array, None
        self._coherence.to_host(storage, wrapping.stale(), why)
        return True

    def write_back(self) -> Callable[[], None]:
        """Start to bring every result to its array. Return what to call once that is over."""
        written, errors = [], []
        for wrapping in (*(orphan for orphan, _ in self._orphans.values()), *self._live):
            try:
                stale = wrapping.stale()
                if stale and self._write_back(wrapping, "the context is closing"):
                    written += [self._host_sides.window(wrapping.storage, box) for box in stale]
            except BackendError as error:  # its data is lost, but the others' need not be
                errors.append(error)

        def check() -> None:
            if errors:
                raise errors[0]
            if (integrity := self._stream.backend.integrity) is not None:
                for window in written:
                    integrity.check_host(window)

        return check

    def clear(self) -> None:
        self._live.clear()
        self._orphans.clear()
