"""The race detector of a launch: a clock for each address space, and a history for each segment."""

from __future__ import annotations

import numpy as np

from simgpu.clc.ir import GLOBAL_FENCE, IMAGE_FENCE, LOCAL_FENCE
from simgpu.lanes.findings import Findings
from simgpu.lanes.memory.regions import Segment
from simgpu.lanes.races.clock import Clock, StampFormat
from simgpu.lanes.races.happens_before import HappensBefore, Numbering
from simgpu.lanes.races.history import History
from simgpu.lanes.races.ordered_history import OrderedHistory
from simgpu.lanes.sites import MemoryScope
from simgpu.lanes.values.geometry import Chunk, Chunks, Indices


class RaceDetector:
    """Hears of chunks and barriers. Accesses go straight to the history of their segment."""

    def __init__(
        self, findings: Findings, format: StampFormat, chunks: Chunks, fast_paths: bool
    ) -> None:
        self._findings, self._fast_paths = findings, fast_paths
        self._format, self._chunks = format, chunks
        self._clocks = {
            LOCAL_FENCE: Clock(format, chunks, local=True),
            GLOBAL_FENCE: Clock(format, chunks, local=False),
        }
        self.fences: dict[int, list[Segment]] = {LOCAL_FENCE: [], GLOBAL_FENCE: []}
        """This has the segments that each flag of a barrier orders."""
        self.histories: dict[Segment, History] = {}
        """A segment that has none cannot be raced on."""
        self._numbering: Numbering | None = None
        self._orders: dict[int, HappensBefore] = {}

    def follow_order(self, fences: int, scopes: frozenset[MemoryScope]) -> dict[int, HappensBefore]:
        """Hear, before anything is watched, that the kernel has memory orders or scopes.

        In the spaces that `fences` names, more than the barriers of groups may order accesses.
        Return the happens-before of each, which the caller is to tell of those events.
        """
        self._numbering = numbering = Numbering(self._chunks.grid, self._format.has_copies)
        followed = (each for each in (LOCAL_FENCE, GLOBAL_FENCE, IMAGE_FENCE) if each & fences)
        self._orders = {each: HappensBefore(numbering, scopes) for each in followed}
        return self._orders

    def watch(self, segment: Segment, fence: int) -> None:
        """Start a history for a segment in the space that `fence` orders."""
        if fence not in self._clocks:  # that of images, which few kernels need
            self._clocks[fence] = Clock(self._format, self._chunks, local=False)
        clock, findings = self._clocks[fence], self._findings
        if order := self._orders.get(fence):
            history: History = OrderedHistory(segment, clock, findings, self._fast_paths, order)
        else:
            history = History(segment, clock, findings, self._fast_paths)
        history.has_orders = self._numbering is not None
        self.histories[segment] = history
        self.fences.setdefault(fence, []).append(segment)

    def start_chunk(self, chunk: Chunk) -> None:
        for clock in self._clocks.values():
            clock.start(chunk)
        if self._numbering is not None:
            self._numbering.start(chunk)
        if order := self._orders.get(LOCAL_FENCE):
            order.reset()

    def fence(self, fence: int, groups: Indices | None) -> None:
        """Order the accesses to one space in some groups of the chunk, or in all."""
        forgets, clock = fence == LOCAL_FENCE and groups is None, self._clocks[fence]
        for segment in self.fences[fence]:
            if forgets:
                self.histories[segment].close(last=True)
            else:
                self.histories[segment].settle()
        clock.advance(groups)
        if (order := self._orders.get(fence)) and forgets:
            order.reset()
        elif order:
            count = clock.now.chunk.shape.group_count
            passing = np.arange(count) if groups is None else np.unique(groups)
            order.barrier(MemoryScope.GROUP, passing + order.numbering.first)

    def end_chunk(self, last: bool, finished: bool) -> None:
        """Settle the chunk's accesses, and forget its local memory.

        Unless the chunk has `finished`, it is not known what its work-items would have left.
        """
        for segment in self.fences[LOCAL_FENCE]:
            self.histories.pop(segment).close(True, finished)
        self.fences[LOCAL_FENCE] = []
        for history in self.histories.values():
            history.close(last, finished)
