"""Running the chunks of one launch."""

from __future__ import annotations

from typing import Any

import numpy as np

from simgpu.clc import limits
from simgpu.clc.ir import GLOBAL_FENCE, IMAGE_FENCE, LOCAL_FENCE
from simgpu.errors import UnsupportedError
from simgpu.lanes.access.faults import Overrun
from simgpu.lanes.exec.binding import Binding
from simgpu.lanes.exec.calls import Calls, Routine
from simgpu.lanes.exec.code import Code, ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.exec.progress import Progress
from simgpu.lanes.findings import Findings, Stopped
from simgpu.lanes.launch import Launch, Outcome
from simgpu.lanes.races.clock import StampFormat
from simgpu.lanes.races.detector import RaceDetector
from simgpu.lanes.values.geometry import Chunk, Chunks, Grid, Lanes

# This many lanes hide the cost of a call into NumPy, and their values still stay in the cache.
CHUNK_LANES = 1 << 14
_CHUNK_BYTES = 1 << 25


class Run:
    """One launch of one variant of a kernel."""

    def __init__(self, code: Code, launch: Launch) -> None:
        self._code, self._launch = code, launch
        self._grid = grid = Grid(
            launch.global_size, launch.local_size, launch.offset, launch.sub_group_size
        )
        self._binding = binding = Binding(code, launch)
        self._chunks = Chunks(grid, self._groups_per_chunk(), launch.seed)
        self._findings = findings = Findings(code.name)
        self._progress = Progress(code.name, self._chunks.count, launch.on_progress)
        self._has_copies = "copies" in code.units
        sites = limits.CHECK_SITES - 1 if "calls" in code.units else len(code.sites)
        format = StampFormat(sites, self._has_copies, grid.group_size)
        self._races = RaceDetector(findings, format, self._chunks, code.fast_paths)
        self._machine = Machine(
            launch,
            code.sites,
            findings,
            binding.space,
            binding.formats,
            self._races,
            self._progress,
            code.fast_paths,
        )
        self._probes: dict[str, ProbeUnit] = {}
        self._units = dict(vars(self._machine))
        self._add_probes()

    @property
    def overruns(self) -> list[Overrun]:
        """The accesses out of bounds for which no particular cause was seen."""
        return self._machine.memory.faults.unexplained

    def chunk_with(self, work_item: tuple[int, ...]) -> Chunk:
        return next(chunk for chunk in self._chunks if chunk.lane_of(work_item) is not None)

    def execute(self, only: Chunk | None = None) -> Outcome:
        """Run every chunk, or `only` one, for a rerun that is not about races."""
        outcome, ended = Outcome(), False
        self._units["calls"] = Calls(self._findings, self._link)
        for window in self._binding.windows:
            if (self._grid.count > 1 or self._has_copies) and not (window.segment.frozen or only):
                is_image = all(object.read_write for object, _ in window.members)
                self._races.watch(window.segment, IMAGE_FENCE if is_image else GLOBAL_FENCE)
        try:
            with np.errstate(all="ignore"):
                for ordinal, chunk in enumerate([only] if only else self._chunks, 1):
                    self._run_chunk(chunk, last=ordinal == self._chunks.count)
            ended = True
        except Stopped as stop:
            outcome.stopped = str(stop)
        finally:
            self._units.pop("calls").close()
            for window in self._binding.windows:
                outcome.notes += window.close(self._findings, ended, self._launch.track_unspecified)
        self._binding.report_unreadable(self._findings)
        outcome.findings = self._findings.all()
        outcome.footprints = self._binding.footprints() if self._launch.footprints else {}
        outcome.printed = "".join(self._machine.output.printed)
        for probe in self._probes.values():
            probe.finish(outcome)
        return outcome

    def _add_probes(self) -> None:
        for name, unit in list(self._code.probe_units.items()):
            if name not in self._probes:
                self._units[name] = self._probes[name] = unit(self._launch, self._machine)

    def _link(self, routine: Routine) -> list[Any]:
        self._add_probes()
        self._binding.add_variables(routine.variables)
        return [self._units[name] for name in routine.units]

    def _groups_per_chunk(self) -> int:
        group_size = max(self._grid.group_size, 1)
        nbytes = self._binding.bytes_per_group(group_size)
        if self._grid.count and (group_size > limits.GROUP_SIZE or nbytes > limits.GROUP_BYTES):
            raise UnsupportedError(
                f"a work-group of kernel `{self._code.name}` has {group_size} work-items and "
                f"{nbytes:,} bytes of private and local memory; the simulator's limits are "
                f"{limits.GROUP_SIZE} and {limits.GROUP_BYTES:,}. Use a smaller local size"
            )
        # A chunk seldom reaches most of the functions that stay calls.
        nbytes += self._code.called_bytes * group_size // 8
        return max(1, min(CHUNK_LANES // group_size, _CHUNK_BYTES // max(nbytes, 1)))

    def _run_chunk(self, chunk: Chunk, last: bool) -> None:
        machine = self._machine
        self._races.start_chunk(chunk)
        machine.watchdog.start_chunk()
        for segment in self._binding.start_chunk(chunk):
            if self._grid.group_size > 1 or self._has_copies:
                self._races.watch(segment, LOCAL_FENCE)
        units = [self._units[name] for name in self._code.units]
        lanes = Lanes.all_of(chunk)
        for probe in self._probes.values():
            probe.start_chunk(lanes)
        try:
            self._code.function(lanes, *units, *self._binding.values)
        except Stopped:
            self._races.end_chunk(last=True, finished=False)
            raise
        self._races.end_chunk(last, finished=True)
        machine.copies.end_chunk()
        for probe in self._probes.values():
            probe.end_chunk()
        self._progress.chunk_done()
