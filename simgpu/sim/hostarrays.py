"""What the simulator remembers about each host array, for as long as the array lives."""

from __future__ import annotations

import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from simgpu.backend import foreign
from simgpu.backend.operands import Bytes, Window
from simgpu.sim.extents import Extent
from simgpu.sim.races import Touches

Flags = int | Bytes
"""Shadow bits: the same for every byte, or an array of the shape of the data."""


def transfer(dst: Bytes, src: Bytes) -> None:
    """Do `dst[...] = src`, with each run of bytes as one element, which is far faster."""
    run = dst.shape[-1]
    if dst.ndim > 1 and src.strides[-1] == 1 and run in (2, 4, 8, 16):
        element = np.dtype(f"u{run}" if run < 16 else "V16")
        dst.view(element)[...] = src.view(element)
    else:
        dst[...] = src


class HostArray:
    """The state of the array that owns some host memory."""

    def __init__(self, owner: weakref.ref[NDArray[Any]], start: int, stop: int) -> None:
        self.owner = owner
        self.start, self.stop = start, stop
        self.touches = Touches()
        self.guards: weakref.WeakSet[Snapshot] = weakref.WeakSet()
        self.is_foreign = False
        """It is a native program's memory, which is there whether or not `owner` is."""
        self.wrapped = False
        """It is the host side of a buffer, though the user made it."""
        self.flags: Bytes | None = None
        """Shadow bits of bytes that came from never-written memory."""
        self.flagged: Bytes | None = None
        """What those bytes held then. Where they differ now, the host has written."""


class HostSpan:
    """A window of host memory by its address, which does not keep the array alive."""

    __slots__ = ("address", "array", "extent", "shape", "strides")

    def __init__(self, array: HostArray, window: Window) -> None:
        base = window.memory.__array_interface__["data"][0]
        self.array = array
        self.address = base + window.offset
        self.shape, self.strides = window.shape, window.strides
        self.extent = Extent.of_window(window, base)

    def view(self) -> Bytes | None:
        """Return the bytes, unless the array is gone."""
        owner = self.array.owner()
        if self.array.is_foreign:
            if not foreign.is_mapped(self.extent.start, self.extent.stop):
                return None
        elif owner is None:
            return None
        interface = {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": "|u1",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def within(self, mirror: Bytes, start: int) -> Bytes:
        """Return the same window on `mirror`, which stands for the memory from `start` on."""
        return np.ndarray(self.shape, np.uint8, mirror, self.address - start, self.strides)

    def set_flags(self, flags: Flags, data: Bytes) -> None:
        array = self.array
        if array.flags is None or array.flagged is None:
            if not np.any(flags):
                return
            array.flags = np.zeros(array.stop - array.start, np.uint8)
            array.flagged = np.zeros(array.stop - array.start, np.uint8)
        self.within(array.flags, array.start)[...] = flags
        if np.any(flags):
            transfer(self.within(array.flagged, array.start), data)

    def get_flags(self, data: Bytes) -> Flags:
        array = self.array
        if array.flags is None or array.flagged is None:
            return 0
        flags = self.within(array.flags, array.start)
        if not flags.any():
            return 0
        changed = data != self.within(array.flagged, array.start)
        # One byte of a new value may equal the poison by chance, so whole words count as written.
        run = self.shape[-1]
        word = 4 if run % 4 == 0 else run if run < 4 else 1
        if word == 1:
            changed = _widened(changed, 3)
        else:
            words = changed.reshape(*self.shape[:-1], run // word, word).any(axis=-1)
            changed = np.repeat(words, word, axis=-1)
        flags[changed] = 0
        return flags.copy()


def _widened(mask: NDArray[np.bool_], reach: int) -> NDArray[np.bool_]:
    wide = mask.copy()
    for shift in range(1, reach + 1):
        wide[..., shift:] |= mask[..., :-shift]
        wide[..., :-shift] |= mask[..., shift:]
    return wide


class Snapshot:
    """What a guarded array held after its last rightful change."""

    def __init__(self, span: HostSpan, array: Bytes, writer: object) -> None:
        self.array = array
        self.start = span.address
        self.seen = array.copy()
        self.writer = writer
        """If set, only copies out of this allocation keep the array and the device in step."""
        span.array.guards.add(self)

    def changes(self, window: Window) -> range | None:
        """Return the first to the last byte of `window` that changed, if any did."""
        differs = window.view(self.array) != window.view(self.seen)
        if not differs.any():
            return None
        where = np.nonzero(differs)
        offsets = window.offset + sum(i * s for i, s in zip(where, window.strides, strict=True))
        return range(int(np.min(offsets)), int(np.max(offsets)) + 1)

    def accept(self, window: Window) -> None:
        transfer(window.view(self.seen), window.view(self.array))

    def landed(self, span: HostSpan, data: Bytes, source: object) -> None:
        inside = self.start <= span.extent.start and span.extent.stop <= self.start + self.seen.size
        if inside and self.writer in (None, source):
            transfer(span.within(self.seen, self.start), data)


class HostArrays:
    def __init__(self) -> None:
        self._states: dict[int, HostArray] = {}
        self._foreign_touches = Touches()
        self._foreign_guards: weakref.WeakSet[Snapshot] = weakref.WeakSet()

    def span(self, window: Window) -> HostSpan:
        owner = window.memory
        while True:
            base = owner.base.obj if isinstance(owner.base, memoryview) else owner.base
            if not isinstance(base, np.ndarray):
                break
            owner = base
        key, states = id(owner), self._states
        if key not in states:
            reference = weakref.ref(owner, lambda _: states.pop(key, None))
            state = HostArray(reference, *byte_bounds(owner))
            if foreign.is_foreign(owner):  # nothing says where one such array ends, so all are one
                state.is_foreign = True
                state.touches, state.guards = self._foreign_touches, self._foreign_guards
            states[key] = state
        return HostSpan(states[key], window)
