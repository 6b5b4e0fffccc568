"""Which bytes of an argument a launch really touched, for the host's check of queue races."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from simgpu.lanes.memory.indexing import ONES, Spread, Views, scatter
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.geometry import Lanes, Strides
from simgpu.lanes.values.taint import WORDS


class TouchedBytes:
    """The bytes from `low` to `high` of a segment that were read, or those that were written."""

    def __init__(self, low: int, high: int, wanted: bool = True) -> None:
        """Unless the bytes are `wanted`, it only notes the first access."""
        self.first: AccessSite | None = None
        self._low, self._high = low, high
        self._everything = not wanted
        self._mask: Views | None = None

    def add(self, site: AccessSite, lanes: Lanes, first: int, spread: Spread) -> None:
        self.first = self.first or site
        if self._everything:
            return
        apart = type(spread) is Strides and spread.gap >= site.count
        if apart and lanes.count * site.nbytes == self._high - self._low:
            self._everything = True
            return
        if self._mask is None:
            self._mask = Views(np.zeros(self._high, np.uint8))
        for component in range(site.count):
            scatter(self._mask[WORDS[site.size]], lanes, first + component, spread, ONES[site.size])

    def result(self) -> bool | NDArray[np.bool_]:
        """Return True for all of the bytes, False for none, and else a mask."""
        if self._everything or self._mask is None:
            return self._everything
        mask = self._mask.data[self._low :].view(np.bool_)
        return True if mask.all() else mask
