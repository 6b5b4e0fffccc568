"""A short way to memory for a lane that runs alone, where the cost is Python's and not NumPy's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from simgpu.lanes.memory.segments import MemoryRegion
from simgpu.lanes.values.affine import INTEGER_TYPES, Value
from simgpu.lanes.values.geometry import Lanes

if TYPE_CHECKING:
    from simgpu.lanes.access.loadstore import Access

_UINT64 = np.uint64
_TRAIL_MASK = (1 << 16) - 1


class Cursor:
    """One access of one lane to the region that it last went to, with its checks worked out."""

    def __init__(self, access: Access, lanes: Lanes, region: MemoryRegion) -> None:
        self.access, self.lanes, self.region = access, lanes, region
        self.memory, self.history = region.memory, region.memory.history
        self.view = region.memory.views[access.dtype]
        self.touched = None if region.touched is None else region.touched[access.writes]
        self.trail: set[int] = set()
        """The elements that the history has yet to hear of."""
        self._scale, self._shift, self._size = (
            access.scale,
            access.shift - region.origin,
            access.size,
        )
        self._low, self._last = region.low, region.ends[access.writes] - access.nbytes
        self._align, self._phase = access.align, access.phase % access.align
        self._copy = 0 if region.instances is None else lanes.offsets(region.instances).item()

    def seek(self, pointer: Value, index: Value) -> int | None:
        """Note the access and return its first element, if it is sound and in the same region."""
        if type(pointer) is not _UINT64 or type(index) not in INTEGER_TYPES:
            return None
        at: int = pointer.__index__() + index.__index__() * self._scale + self._shift
        if not self._low <= at <= self._last or at % self._align != self._phase:
            return None
        element: int = (at + self._copy) // self._size
        if self.history is not None:
            if not len(self.trail) & _TRAIL_MASK:
                self.history.follow(self)
            self.trail.add(element)
        if self.touched is not None:
            self.touched.add(self._size, self.access.count, self.lanes, element, None)
        return element
