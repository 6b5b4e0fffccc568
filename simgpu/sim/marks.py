"""Labels on bytes of allocations and host arrays, which say why a shadow bit is set there."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

import numpy as np

from simgpu.backend.operands import Bytes
from simgpu.sim.hostarrays import HostArray
from simgpu.sim.memory import SimMemory
from simgpu.sim.operations import Operand

T = TypeVar("T")
# A mark is one byte, and 0 is none. Past this many labels, a new one takes the oldest's number.
_MOST_LABELS = 255


class Marks(Generic[T]):
    """A mark counts only while its byte has the shadow bit, so any real write ends it.

    Every method needs the scheduler's lock.
    """

    def __init__(self, bit: int) -> None:
        self._bit = bit
        self._labels: dict[int, T] = {}
        self._newest = 0
        self._marks: weakref.WeakKeyDictionary[SimMemory | HostArray, Bytes]
        self._marks = weakref.WeakKeyDictionary()

    def __bool__(self) -> bool:
        return bool(self._marks)

    def mark_for(self, label: T) -> Bytes:
        """Return the mark that stands for a label, as an array with no axes."""
        number = next((n for n, known in self._labels.items() if known == label), None)
        if number is None:
            number = self._newest = self._newest % _MOST_LABELS + 1
            self._labels[number] = label
        return np.array(number, np.uint8)

    def labels(self, marks: Bytes) -> list[T]:
        return [self._labels[number] for number in np.unique(marks).tolist() if number]

    def within(self, operand: Operand) -> Bytes | None:
        """Return the marks that count in an operand, if any does."""
        marks = self._part(operand, create=False) if self._marks else None
        if marks is None:
            return None
        window = operand.window
        if operand.span is None:
            flags = window.memory.read(window)[1]
        else:
            flags = operand.span.get_flags(window.view(window.memory))
        marks = marks * (flags & self._bit != 0)
        return marks if marks.any() else None

    def put(self, dst: Operand, marks: Bytes | None, where: Bytes | None = None) -> None:
        """Give `dst` these marks or none, in all its bytes or `where` a mask is set."""
        part = self._part(dst, create=marks is not None) if marks is not None or self else None
        if part is not None:
            new = 0 if marks is None else marks
            part[...] = new if where is None else np.where(where, new, part)

    def _part(self, operand: Operand, create: bool) -> Bytes | None:
        window, span = operand.window, operand.span
        owner = window.memory if span is None else span.array
        if owner not in self._marks:
            if not create:
                return None
            size = window.memory.nbytes if span is None else span.array.stop - span.array.start
            self._marks[owner] = np.zeros(size, np.uint8)
        marks = self._marks[owner]
        return window.view(marks) if span is None else span.within(marks, span.array.start)
