"""The log of what has written each allocation and host array, and the way back through it."""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simgpu.errors import ArgumentError, Site
from simgpu.insight.steps import Writer
from simgpu.sim.hostarrays import HostArray
from simgpu.sim.inspection.recordings import Budget
from simgpu.sim.memory import SimMemory
from simgpu.sim.operations import Operand
from simgpu.sim.ordering import Command

MOST_WRITES = 1 << 15
"""All logs together have no more entries than this."""

Offsets = NDArray[np.int64]


@dataclass(eq=False)
class Log:
    """It holds no bytes, so it may outlive its memory for the copies that were made from that."""

    first: Write | None
    """This stands for what the memory started with, if that is known."""
    writes: deque[Write] = field(default_factory=deque)
    truncated: bool = False


class Area(NamedTuple):
    """A window. On the host, an offset is an address."""

    log: Log
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def offsets(self, indices: Offsets) -> Offsets:
        return np.asarray(self.offset + np.array(self.strides) @ indices)

    def indices(self, offsets: Offsets) -> Offsets:
        """Return a column of indices for each of the bytes that is in the window."""
        # The axes of a window that is written nest, so each takes what the longer ones leave.
        axes = [axis for axis, extent in enumerate(self.shape) if extent > 1]
        rest = offsets - self.offset
        rest -= sum((self.shape[axis] - 1) * min(self.strides[axis], 0) for axis in axes)
        inside, indices = rest >= 0, np.zeros((len(self.shape), len(offsets)), np.int64)
        for axis in sorted(axes, key=lambda axis: -abs(self.strides[axis])):
            extent, stride = self.shape[axis], self.strides[axis]
            steps, rest = np.divmod(rest, abs(stride))
            inside &= steps < extent
            indices[axis] = steps if stride > 0 else extent - 1 - steps
        return indices[:, inside & (rest == 0)]


class Changes:
    """The bytes of a window that the host has changed in a block."""

    def __init__(self, mask: NDArray[np.bool_], budget: Budget, site: Site) -> None:
        self._shape, self._budget, self._site = mask.shape, budget, site
        self._bits: NDArray[np.uint8] | None = np.packbits(mask, bitorder="little")
        budget.add(self, self._bits.size)

    def drop(self) -> int:
        bits, self._bits = self._bits, None
        return 0 if bits is None else bits.size

    def any_of(self, indices: Offsets) -> bool:
        if (bits := self._bits) is None:
            raise self._budget.refusal(f"the block at {self._site}")
        flat = np.ravel_multi_index(tuple(indices), self._shape)
        return bool((bits[flat >> 3] >> (flat & 7) & 1).any())


class Write(NamedTuple):
    writer: Writer
    site: Site
    command: Command | None = None
    source: Area | None = None
    """A copy has brought the bytes from here, so the real writer is further back."""
    changes: Changes | None = None
    argument: tuple[int, int, bool] | None = None
    """For a kernel: the allocation's serial and skew, and whether the old contents are gone."""
    number: int = 0
    window: tuple[int, tuple[int, ...], tuple[int, ...]] = (0, (), ())


class Writes:
    """`add` and `area` need the scheduler's lock."""

    def __init__(self) -> None:
        self._logs: weakref.WeakKeyDictionary[SimMemory | HostArray, Log]
        self._logs = weakref.WeakKeyDictionary()
        self._order: deque[Log] = deque()
        self._numbers = itertools.count(1)

    def area(self, operand: Operand) -> Area:
        window, span = operand.window, operand.span
        owner = window.memory if span is None else span.array
        if owner not in self._logs:
            memory = window.memory
            first = None if span else Write("host" if memory.lender else "nothing", memory.site)
            self._logs[owner] = Log(first)
        offset = window.offset if span is None else span.address
        return Area(self._logs[owner], offset, window.shape, window.strides)

    def add(self, target: Operand, write: Write) -> None:
        area = self.area(target)
        area.log.writes.append(write._replace(number=next(self._numbers), window=area[1:]))
        self._order.append(area.log)
        if len(self._order) > MOST_WRITES:
            oldest = self._order.popleft()
            oldest.truncated = True
            oldest.writes.popleft()


def candidates(area: Area, unknown: Write) -> Iterator[tuple[Write, Offsets]]:
    """Yield the writes that may have left some bytes of `area`, from the latest back.

    Each comes with those bytes as they lay in its memory. Only a kernel may turn out to have left
    them alone, so the last is surely a writer. `unknown` stands for a host array with no history.
    """
    log, before = area.log, np.inf
    offsets = area.offsets(np.indices(area.shape).reshape(len(area.shape), -1))
    while True:
        for write in reversed(log.writes.copy()):
            if write.number >= before:
                continue
            window = Area(log, *write.window)
            indices = window.indices(offsets)
            if not indices.size or (write.changes and not write.changes.any_of(indices)):
                continue
            if write.source is not None:
                log, before, offsets = write.source.log, write.number, write.source.offsets(indices)
                unknown = Write("host", write.site)
                break
            yield write, window.offsets(indices)
            if write.argument is None:
                return
        else:
            if log.truncated:
                raise ArgumentError(
                    "the record of what wrote this element was dropped, since record=True keeps"
                    f" only the latest {MOST_WRITES:,} writes; ask sooner"
                )
            yield log.first or unknown, offsets
            return
