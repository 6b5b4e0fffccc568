"""Simulated global memory: bytes, and what is known about each of them."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

# A quiet NaN as float and as double, and a huge number as any wide integer.
POISON = np.uint32(0x7FFADEAD)

UNWRITTEN = 1
"""Shadow bit: nothing was ever stored here, or what was stored had never been written."""
UNSPECIFIED = 2
"""Shadow bit: a conforming device may hold another value. Set only when a launch asks."""


class Block:
    """One allocation.

    `shadow` holds a byte of flags for each byte of `data`. While all bytes have the same flags
    it is a plain int, so memory that is wholly written, or wholly fresh, costs nothing extra.
    """

    __slots__ = ("data", "shadow")

    def __init__(self, data: Bytes, shadow: int | Bytes = 0) -> None:
        self.data = data
        self.shadow = shadow

    @classmethod
    def fresh(cls, nbytes: int) -> Block:
        """Return never-written memory, full of poison."""
        return cls(np.full(-(-nbytes // 4), POISON).view(np.uint8)[:nbytes], UNWRITTEN)

    def shadow_bytes(self) -> Bytes:
        """Return the flags as an array that may be changed in place."""
        if isinstance(self.shadow, int):
            self.shadow = np.full(self.data.size, self.shadow, np.uint8)
        return self.shadow

    def simplify(self) -> None:
        """Go back to a plain int if no byte has a flag left."""
        shadow = self.shadow
        # Segment is mostly filled from one end, so a look at both usually saves the scan.
        if not isinstance(shadow, int) and not (
            shadow.size and (shadow[0] or shadow[-1] or shadow.max())
        ):
            self.shadow = 0
