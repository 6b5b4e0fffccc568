"""A fast path to memory for a lane that runs alone, where the cost is Python's and not NumPy's."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.races.history import History, Trail
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.affine import INTEGER_TYPES, Value
from simgpu.lanes.values.geometry import Lanes

_UINT64 = np.uint64
_LONGEST_TRAIL = (1 << 16) - 1


class Cursor:
    """One access of one lane to the region that it last went to, with its checks worked out."""

    def __init__(
        self, lanes: Lanes, site: AccessSite, region: MemoryRegion, history: History | None
    ) -> None:
        self.region, self.shadow = region, region.segment.shadow
        self.view = region.segment.views[site.dtype]
        self._lanes, self._site, self._history = lanes, site, history
        self._trail = Trail(site, lanes, region)
        self._touched = None if region.touched is None else region.touched[site.writes]
        self._tag, self._scale, self._size = region.tag, site.scale, site.size
        self._shift = site.shift - region.origin
        self._low, self._last = region.low, region.ends[site.writes] - site.nbytes
        self._align, self._phase = site.align, site.phase % site.align
        self._copy = 0 if region.instances is None else lanes.offsets(region.instances).item()

    def seek(self, pointer: Value, index: Value) -> int | None:
        """Note the access and return its first element, if it is sound and in the same region."""
        if type(pointer) is not _UINT64 or type(index) not in INTEGER_TYPES:
            return None
        base = pointer.__index__()
        at: int = base + index.__index__() * self._scale + self._shift
        if not self._low <= at <= self._last or at % self._align != self._phase:
            return None
        if base >> TAG_SHIFT != self._tag:  # the index must not lead here from another region
            return None
        element: int = (at + self._copy) // self._size
        if self._history is not None:
            elements = self._trail.elements
            if not len(elements) & _LONGEST_TRAIL:
                self._history.follow(self._trail)
            elements.add(element)
        if self._touched is not None:
            self._touched.add(self._site, self._lanes, element, None)
        return element
