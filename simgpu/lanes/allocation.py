"""Simulated global memory: its bytes, and what is known about each of them between launches."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

# This pattern is a quiet NaN as a float and as a double, and a huge number as any wide integer.
POISON = np.uint32(0x7FFADEAD)

UNWRITTEN = 1
"""This shadow bit says that nothing was stored here, or only a value that was never written."""
UNSPECIFIED = 2
"""This shadow bit says that a device may hold another value. Only a launch that asks sets it."""
PADDING = 4
"""This shadow bit says that the byte is the padding of a 3-vector, which a store may overwrite."""
NOTED = 8
"""This shadow bit says that it is a finding if the host reads the byte. A `Note` words it."""

_serials = itertools.count()


def new_serial() -> int:
    """Return a number that nothing else in this process has, from which an address is made."""
    return next(_serials)


class Allocation:
    """The bytes of one allocation, with a byte of shadow bits for each.

    While all bytes have the same bits, `shadow` is a plain int. So memory that is wholly written,
    or wholly fresh, costs nothing extra.
    """

    __slots__ = ("data", "serial", "shadow")

    def __init__(self, data: Bytes, shadow: int | Bytes = 0) -> None:
        self.data = data
        self.shadow = shadow
        self.serial = new_serial()

    @classmethod
    def fresh(cls, nbytes: int) -> Allocation:
        """Return never-written memory, full of poison."""
        return cls(np.full(-(-nbytes // 4), POISON).view(np.uint8)[:nbytes], UNWRITTEN)

    def clone(self) -> Allocation:
        """Return a copy that has the same address, for a rerun that must leave no trace."""
        shadow = self.shadow
        clone = Allocation(self.data.copy(), shadow if isinstance(shadow, int) else shadow.copy())
        clone.serial = self.serial
        return clone

    def shadow_bytes(self) -> Bytes:
        """Return the shadow as an array that may be changed in place."""
        if isinstance(self.shadow, int):
            self.shadow = np.full(self.data.size, self.shadow, np.uint8)
        return self.shadow

    def simplify(self) -> None:
        """Go back to a plain int if no byte has a bit left."""
        shadow = self.shadow
        # Memory is mostly filled from one end, so a look at both usually saves the scan.
        if not isinstance(shadow, int) and not (
            shadow.size and (shadow[0] or shadow[-1] or shadow.max())
        ):
            self.shadow = 0
