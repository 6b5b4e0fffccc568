"""A kernel's run on the simulator, which can be repeated with other rounding errors."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from simgpu.backend.operands import Bytes, Window
from simgpu.lanes.launch import NOTHING, Launch
from simgpu.sim.hostarrays import Flags
from simgpu.sim.program import SimKernel

# A nudge and its negative move each inexact result in opposite directions.
_NUDGES = (1, -1, 2, -2, 3, -3)
_Contents = dict[int, tuple[Bytes, Flags]]


class PerturbedReruns:
    """Make this just before the launch, so that it can keep what the kernel is going to change."""

    def __init__(self, kernel: SimKernel, writable: Mapping[int, Window]) -> None:
        self._kernel = kernel
        self._writable = writable
        self._before = self._contents()
        self._reruns: list[_Contents] = []

    def results(self, launch: Launch, index: int) -> list[Bytes]:
        """Return what one argument holds after each of the runs with other rounding errors."""
        if not self._reruns:
            after = self._contents()
            quiet = dataclasses.replace(
                launch, left_to_driver=None, on_progress=None, inspect=NOTHING
            )
            try:
                for nudge in _NUDGES:
                    self._restore(self._before)
                    self._kernel.compiled.run(dataclasses.replace(quiet, nudge=nudge))
                    self._reruns.append(self._contents())
                self._restore(after)
            except BaseException:
                self._restore(after)
                raise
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
