"""The first name of `Allocation`, which backends written from the released manual import."""

from simgpu.lanes.allocation import POISON, UNSPECIFIED, UNWRITTEN
from simgpu.lanes.allocation import Allocation as Block

__all__ = ["POISON", "UNSPECIFIED", "UNWRITTEN", "Block"]
