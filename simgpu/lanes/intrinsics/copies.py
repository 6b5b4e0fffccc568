"""Asynchronous copies. The bytes move at once, but for races a copy lasts until its wait."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import plain


class Copies:
    """The copies of a chunk that nothing has waited for."""

    def __init__(self) -> None:
        self.pending: dict[int, list[Callable[[], None]]] = {}
        """For each event, what logs the accesses of its copies again."""
        self.started = 0
        self.current = 0

    def note(self, log_again: Callable[[], None]) -> None:
        self.pending.setdefault(self.current, []).append(log_again)

    def outlast_barrier(self) -> None:
        for accesses in self.pending.values():
            for log_again in accesses:
                log_again()


def start_copy(lanes: Lanes, event: Value) -> Value:
    """Return the event of the accesses that follow: the one given, or a new one for 0."""
    copies = lanes.run.copies
    copies.started += 1
    copies.current = int(plain(event).max()) or copies.started
    return np.uint64(copies.current)


def finish_copies(lanes: Lanes, event: Value) -> None:
    for number in set(plain(event).reshape(-1).tolist()):
        lanes.run.copies.pending.pop(number, None)
