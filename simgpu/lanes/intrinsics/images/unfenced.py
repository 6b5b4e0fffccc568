"""The writes to `read_write` images that their own work-item may not see yet.

Devices read images through a cache that writes pass by, so even one work-item needs a fence between
its write and its read. What other work-items wrote is for the race detector to judge.
"""

from __future__ import annotations

import numpy as np

from simgpu.lanes.races.clock import ITEM_BITS
from simgpu.lanes.sites import MemoryObject
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Chunk, Indices, Lanes


class Unfenced:
    """A texel has the stamp of its last write: the time, and below that the lane."""

    def __init__(self) -> None:
        self._stamps: dict[MemoryObject, Indices] = {}
        self._time = 0
        self._chunk: Chunk | None = None

    def _fences(self, chunk: Chunk) -> Indices:
        """Return the time of each lane's last fence. The start of a chunk counts as one."""
        if chunk is not self._chunk:
            self._chunk, self._fenced = chunk, np.full(chunk.shape.count, self._time)
        return self._fenced

    def fence(self, lanes: Lanes, among: Value) -> None:
        self._fences(lanes.chunk)[lanes.ids[np.broadcast_to(among, lanes.count)]] = self._time

    def write(self, lanes: Lanes, image: MemoryObject, texels: int, index: Value) -> None:
        self._fences(lanes.chunk)
        self._time += 1
        if image not in self._stamps:
            self._stamps[image] = np.zeros(texels, np.int64)
        stamps = self._time << ITEM_BITS | lanes.ids
        self._stamps[image][np.broadcast_to(index, lanes.count)] = stamps

    def holds(self, lanes: Lanes, image: MemoryObject, index: Value) -> Value:
        """Say which lanes have written the texel at `index` since their last fence."""
        if image not in self._stamps:
            return np.False_
        times, writers = np.divmod(self._stamps[image][index], 1 << ITEM_BITS)
        own = (writers == lanes.ids) & (times > self._fences(lanes.chunk)[lanes.ids])
        return own if lanes.count > 1 else own[0]
