"""A kernel's run on the simulator, which can be repeated with other rounding errors."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from simgpu.backend.operands import Bytes, Window
from simgpu.check.program import CheckedKernel
from simgpu.lanes.launch import Launch, Outcome
from simgpu.sim.hostarrays import Flags

# A nudge and its negative move each inexact result in opposite directions.
_NUDGES = (1, -1, 2, -2, 3, -3)
_Contents = dict[int, tuple[Bytes, Flags]]


class PerturbedReruns:
    """Stands in for a kernel while the simulator launches it, to learn how that went."""

    def __init__(self, kernel: CheckedKernel, writable: Mapping[int, Window]) -> None:
        self.compiled = self
        self.faulty = False
        self._kernel = kernel
        self._writable = writable
        self._reruns: list[_Contents] = []

    def run(self, launch: Launch) -> Outcome:
        self._launch, self._before = launch, self._contents()
        outcome = self._kernel.compiled.run(launch)
        self.faulty = bool(outcome.findings)
        return outcome

    def reruns(self, index: int) -> list[Bytes]:
        """Return what one argument holds after each of the runs with other rounding errors."""
        if not self._reruns:
            after = self._contents()
            try:
                for nudge in _NUDGES:
                    self._restore(self._before)
                    self._kernel.compiled.run(dataclasses.replace(self._launch, nudge=nudge))
                    self._reruns.append(self._contents())
            finally:
                self._restore(after)
        return [contents[index][0] for contents in self._reruns]

    def _contents(self) -> _Contents:
        contents = {}
        for index, window in self._writable.items():
            data, flags = window.memory.read(window)
            contents[index] = data.copy(), flags if isinstance(flags, int) else np.array(flags)
        return contents

    def _restore(self, contents: _Contents) -> None:
        for index, window in self._writable.items():
            window.memory.write(window, *contents[index])
