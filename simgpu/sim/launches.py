"""The count of a context's kernel launches, and who is told of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from simgpu.sim.ordering import Command
from simgpu.sim.places import frames


class Launches:
    def __init__(self) -> None:
        self.listeners: list[Callable[[str, bool], None]] = []
        self.cancelled_through = 0
        """A kernel whose command has this number or a lower one is not to start."""
        self._counts: Counter[str] = Counter()

    def enqueued(self, command: Command, kernel: str) -> None:
        self._counts[kernel] += 1
        command.kernel, command.launch = (
            kernel,
            (self._counts[kernel], frames.callers(command.site)),
        )
        for listener in self.listeners:
            listener(kernel, False)

    def ran(self, kernel: str) -> None:
        for listener in self.listeners:
            listener(kernel, True)
