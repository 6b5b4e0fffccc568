"""Data that a kernel left when it was stopped halfway, and what later commands make of it.

A byte is lost if it is marked here and its shadow says that it was never written. So any real write
ends the loss, and the engine needs to know nothing of it. Copies carry lost bytes along in silence.
It is an error only when a kernel computes with them, or when they are about to reach the user.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np

from simgpu.backend.operands import Bytes
from simgpu.errors import BackendError
from simgpu.lanes.allocation import UNWRITTEN, Allocation
from simgpu.sim.hostarrays import HostArray
from simgpu.sim.memory import SimMemory
from simgpu.sim.operations import Operand
from simgpu.sim.ordering import Command


class Lost(NamedTuple):
    mask: Bytes
    """It is not zero for each lost byte."""
    cause: str


def _error(what: str, cause: str) -> BackendError:
    return BackendError(
        f"{what} data that is incomplete, since {cause}\n"
        "fix: run that kernel again, or write the data anew"
    )


class Losses:
    """Every method needs the scheduler's lock."""

    def __init__(self) -> None:
        self._marks: weakref.WeakKeyDictionary[SimMemory | HostArray, Lost]
        self._marks = weakref.WeakKeyDictionary()
        self._due: dict[Command, BackendError] = {}

    def __bool__(self) -> bool:
        return bool(self._marks)

    def _marks_of(self, operand: Operand, cause: str | None = None) -> Lost | None:
        """Return the operand's part of the marks. A `cause` makes sure that there are some."""
        span = operand.span
        owner = operand.window.memory if span is None else span.array
        marks = self._marks.get(owner)
        if cause is not None:
            size = (
                operand.window.memory.nbytes if span is None else span.array.stop - span.array.start
            )
            marks = Lost(np.zeros(size, np.uint8) if marks is None else marks.mask, cause)
            self._marks[owner] = marks
        if marks is None:
            return None
        if span is None:
            return marks._replace(mask=operand.window.view(marks.mask))
        return marks._replace(mask=span.within(marks.mask, span.array.start))

    def within(self, operand: Operand) -> Lost | None:
        """Return which of an operand's bytes are lost, if any is."""
        marks = self._marks_of(operand) if self._marks else None
        if marks is None:
            return None
        window = operand.window
        if operand.span is None:
            flags = window.memory.read(window)[1]
        else:
            flags = operand.span.get_flags(window.view(window.memory))
        mask = marks.mask * (flags & UNWRITTEN != 0)
        return Lost(mask, marks.cause) if mask.any() else None

    def carry(self, dst: Operand, lost: Lost | None, where: Bytes | None = None) -> None:
        """Take note that `dst` now has the bytes of `lost` and no other lost ones, `where` set."""
        if lost is not None or self._marks:
            marks = self._marks_of(dst, lost and lost.cause)
            if marks is not None:
                new = 0 if lost is None else lost.mask
                marks.mask[...] = new if where is None else np.where(where, new, marks.mask)

    def spoil(self, dst: Operand, cause: str) -> None:
        """Give up all of an allocation's window."""
        window = dst.window
        self.carry(dst, Lost(np.ones((), np.uint8), cause))
        window.memory.write(
            window, Allocation.fresh(window.nbytes).data.reshape(window.shape), UNWRITTEN
        )

    def refuse(self, command: Command, lost: Lost) -> None:
        """Have the first wait that covers a command raise, since the command used lost data."""
        command.incomplete = lost.cause
        site = command.site
        self._due[command] = _error(f"the {command.label} at {site} uses", lost.cause)

    def raise_due(self) -> None:
        covered = [command for command in self._due if command.known]
        errors = [self._due.pop(command) for command in covered]
        if errors:
            raise errors[0]

    @staticmethod
    def check_result(command: Command) -> None:
        if command.incomplete:
            raise _error("this command left", command.incomplete)

    def check_host(self, operand: Operand) -> None:
        if (lost := self.within(operand)) is not None:
            raise _error("the buffer holds", lost.cause)
