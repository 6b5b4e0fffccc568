"""Data that a kernel left when it was stopped halfway, and what later commands make of it.

A byte is lost if it is marked here and its shadow says that it was never written. So any real write
ends the loss, and the engine needs to know nothing of it. Copies carry lost bytes along in silence.
It is an error only when a kernel computes with them, or when they are about to reach the user.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simgpu.backend.operands import Bytes
from simgpu.errors import IncompleteData
from simgpu.lanes.allocation import UNWRITTEN, Allocation
from simgpu.sim.marks import Marks
from simgpu.sim.operations import Operand
from simgpu.sim.ordering import Command


class Lost(NamedTuple):
    mask: Bytes
    """It is not zero for each lost byte."""
    cause: str


def _error(what: str, cause: str) -> IncompleteData:
    return IncompleteData(
        f"{what} data that is incomplete, since {cause}\n"
        "fix: run that kernel to its end, or write the data anew"
    )


class Losses:
    """Every method needs the scheduler's lock."""

    def __init__(self) -> None:
        self._marks: Marks[str] = Marks(UNWRITTEN)
        self._due: dict[Command, IncompleteData] = {}

    def __bool__(self) -> bool:
        return bool(self._marks)

    def within(self, operand: Operand) -> Lost | None:
        """Return which of an operand's bytes are lost, if any is."""
        marks = self._marks.within(operand)
        return None if marks is None else Lost(marks, self._marks.labels(marks)[0])

    def carry(self, dst: Operand, lost: Lost | None, where: Bytes | None = None) -> None:
        """Take note that `dst` now has the bytes of `lost` and no other lost ones, `where` set."""
        marks = None if lost is None else self._marks.mark_for(lost.cause) * (lost.mask != 0)
        self._marks.put(dst, marks, where)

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
