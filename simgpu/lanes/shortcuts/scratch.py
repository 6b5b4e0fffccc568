"""A copy of a private variable for each turn, so that turns which reuse it do not meet there."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from simgpu.lanes.memory.regions import MemoryRegion, Segment
from simgpu.lanes.memory.shadow import FRESH, Shadow
from simgpu.lanes.values.geometry import Indices, Lanes


class Leftovers(NamedTuple):
    """For some bytes of the variable, what the last turn that changed each has left there."""

    parents: Indices
    offsets: Indices
    data: Any
    bits: Any


class Scratch:
    """Each copy starts as never written, so a turn that needs an earlier turn's value declines."""

    def __init__(self, variable: MemoryRegion, turns: int) -> None:
        self.distance = distance = -(-variable.size // 8) * 8
        data = np.zeros(turns * distance, np.uint8)
        shadow = Shadow(data.size, FRESH, copies=(variable.size, distance))
        self.region = MemoryRegion(
            variable.object, Segment(data, shadow, distance), variable.tag, 0, variable.size
        )
        self.declared = np.zeros(turns, np.bool_)
        """These turns have declared the variable anew."""

    def forget(self, lanes: Lanes) -> None:
        self.declared[lanes.ids] = True
        self.region.segment.shadow.forget(lanes)

    def leftovers(self, counts: Indices) -> Leftovers:
        """Return what each parent is left with, if it has so many of the turns."""
        segment, parents = self.region.segment, counts.nonzero()[0]
        data, bits = (
            each.reshape(-1, self.distance)[:, : self.region.size]
            for each in (segment.data, segment.shadow.bytes())
        )
        ends = counts.cumsum()[parents]
        last = np.broadcast_to(ends[:, None], (len(ends), self.region.size))
        if not (self.declared[ends - 1].all() or not bits[ends - 1].any()):
            changed = (bits != FRESH) | self.declared[:, None]
            numbers = np.arange(1, len(bits) + 1, dtype=np.int32)[:, None]
            last = np.maximum.reduceat(changed * numbers, ends - counts[parents])
        rows, offsets = last.nonzero()
        turns = last[rows, offsets] - 1
        return Leftovers(parents[rows], offsets, data[turns, offsets], bits[turns, offsets])
