"""The units of one launch, and how they are wired."""

from __future__ import annotations

from collections.abc import Sequence

from simgpu.backend.signature import ImageFormat
from simgpu.lanes.access.loadstore import LoadStore
from simgpu.lanes.exec.progress import Progress
from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.divergence import Branches
from simgpu.lanes.flow.order import SeededOrder
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.flow.watchdog import Watchdog
from simgpu.lanes.intrinsics.atomics import Atomics
from simgpu.lanes.intrinsics.barriers import Barriers
from simgpu.lanes.intrinsics.collectives import Collectives
from simgpu.lanes.intrinsics.copies import Copies
from simgpu.lanes.intrinsics.images.unit import Images
from simgpu.lanes.intrinsics.output import Output
from simgpu.lanes.launch import Launch
from simgpu.lanes.memory.regions import AddressSpace
from simgpu.lanes.races.detector import RaceDetector
from simgpu.lanes.shortcuts.unit import Shortcuts
from simgpu.lanes.sites import CheckSite


class Machine:
    """Builds the units. No unit knows the machine, so a finished launch leaves no cycle behind."""

    def __init__(
        self,
        launch: Launch,
        sites: Sequence[CheckSite],
        findings: Findings,
        space: AddressSpace,
        formats: dict[int, ImageFormat],
        races: RaceDetector,
        progress: Progress,
        fast_paths: bool,
    ) -> None:
        self.findings, self.space, self.races = findings, space, races
        uses = Uses(findings, sites)
        self.order = order = SeededOrder(launch.seed)
        self.branches = Branches(uses)
        self.watchdog = Watchdog(
            findings, order, launch.step_limit, fast_paths, space.checksum, progress.in_loop
        )
        if (model := launch.inspect.counters) is not None:
            self.watchdog.warp_size = model.warp_size
        self.watchdog.repeatable = launch.inspect.repeatable
        self.memory = LoadStore(space, races.histories, findings, uses, fast_paths)
        self.atomics = Atomics(findings, uses, self.memory, races, order, self.watchdog)
        self.barriers = Barriers(findings, uses, races)
        self.collectives = Collectives(findings, uses, self.barriers, launch.track_unspecified)
        self.copies = Copies(findings, self.memory, self.barriers, races)
        self.images = Images(findings, self.memory, space, formats)
        self.shortcuts = Shortcuts(space, races.histories, self.watchdog, order)
        self.output = Output(findings, uses, order)
