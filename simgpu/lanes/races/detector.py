"""The race detector of a launch: a clock for each address space, and a history for each segment."""

from __future__ import annotations

from simgpu.clc.ir import GLOBAL_FENCE, LOCAL_FENCE
from simgpu.lanes.findings import Findings
from simgpu.lanes.memory.regions import Segment
from simgpu.lanes.races.clock import Clock, StampFormat
from simgpu.lanes.races.history import History
from simgpu.lanes.values.geometry import Chunk, Chunks, Indices


class RaceDetector:
    """Hears of chunks and barriers. Accesses go straight to the history of their segment."""

    def __init__(
        self, findings: Findings, format: StampFormat, chunks: Chunks, fast_paths: bool
    ) -> None:
        self._findings, self._fast_paths = findings, fast_paths
        self._clocks = {
            LOCAL_FENCE: Clock(format, chunks, local=True),
            GLOBAL_FENCE: Clock(format, chunks, local=False),
        }
        self._watched: dict[int, list[Segment]] = {LOCAL_FENCE: [], GLOBAL_FENCE: []}
        self.histories: dict[Segment, History] = {}
        """A segment that has none cannot be raced on."""

    def watch(self, segment: Segment, fence: int) -> None:
        """Start a history for a segment in the space that `fence` orders."""
        clock = self._clocks[fence]
        self.histories[segment] = History(segment, clock, self._findings, self._fast_paths)
        self._watched[fence].append(segment)

    def start_chunk(self, chunk: Chunk) -> None:
        for clock in self._clocks.values():
            clock.start(chunk)

    def fence(self, fence: int, groups: Indices | None) -> None:
        """Order the accesses to one space in some groups of the chunk, or in all."""
        for segment in self._watched[fence]:
            if fence == LOCAL_FENCE and groups is None:
                self.histories[segment].close(last=True)
            else:
                self.histories[segment].settle()
        self._clocks[fence].advance(groups)

    def end_chunk(self, last: bool, finished: bool) -> None:
        """Settle the chunk's accesses, and forget its local memory.

        Unless the chunk has `finished`, it is not known what its work-items would have left.
        """
        for segment in self._watched[LOCAL_FENCE]:
            self.histories.pop(segment).close(True, finished)
        self._watched[LOCAL_FENCE] = []
        for segment in self._watched[GLOBAL_FENCE]:
            self.histories[segment].close(last, finished)
