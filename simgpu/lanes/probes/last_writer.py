"""Finding the work-item, and the line, that is the last of a launch to write some bytes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simgpu.lanes.access.addressing import Part
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import Access, Body, Call, Opcode, Step, method
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.intrinsics.atomics import REPLACING, result_of
from simgpu.lanes.intrinsics.copies import shares
from simgpu.lanes.intrinsics.images.unit import ImageSite
from simgpu.lanes.launch import LastStore, Launch, Outcome, pointer_in
from simgpu.lanes.memory.indexing import indices
from simgpu.lanes.probes.source_lines import source_line
from simgpu.lanes.sites import AccessKind, AccessSite, CopySite
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import plain

_UNIT = "last_writer"


@dataclass(frozen=True)
class LastWriter(Probe):
    """Leaves `Outcome.last_store`. An atomic counts as a write only if it changes the value."""

    per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        points_to = PointsTo(kernel)

        def rule(step: Step) -> Body | None:
            if isinstance(step, Access) and step.site.atomic and step.site.writes:
                callee = method(_UNIT, _Unit.updated, step.site)
                args = (step.args[0], *step.targets, *step.args[1:])
            elif isinstance(step, Access) and step.site.kind is AccessKind.WRITE:
                objects = points_to.of(step.args[0])
                if objects and all(object.space != "global" for object in objects):
                    return None
                callee, args = method(_UNIT, _Unit.stored, step.site, 0), step.args[:1]
            elif isinstance(step, Call) and step.opcode is Opcode.COPY:
                callee, args = method(_UNIT, _Unit.copied, step.callee.site), step.args[:4]
            elif isinstance(step, Call) and step.opcode is Opcode.IMAGE_WRITE:
                callee, args = method(_UNIT, _Unit.drawn, step.callee.site), step.args
            else:
                return None
            return [step, Call(step.at, (), args, Opcode.PROBE, callee)]

        steps.replace_steps(kernel.body, rule)
        kernel.units[_UNIT] = _Unit


class _Unit(ProbeUnit):
    def __init__(self, launch: Launch, machine: Machine) -> None:
        super().__init__(launch, machine)
        assert launch.inspect.written is not None
        serial, self._bytes = launch.inspect.written
        self._objects = {
            number
            for number, argument in enumerate(launch.args, 1)
            if (pointer := pointer_in(argument)) and pointer.allocation.serial == serial
        }
        self._last: tuple[AccessSite, Part, int] | None = None

    def _hits(
        self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value
    ) -> Iterator[tuple[Part, Indices]]:
        """Yield the parts of an access, each with its positions that touch the bytes."""
        for part in self.machine.memory.peek(lanes, site, pointer, index):
            region, first, spread = part.place
            if region.object.number in self._objects:
                starts = indices(part.lanes, first, spread) * site.size + region.start
                hits = (starts < self._bytes.stop) & (starts + site.nbytes > self._bytes.start)
                if hits.any():
                    yield part, hits.nonzero()[0]

    def stored(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> None:
        for part, positions in self._hits(lanes, site, pointer, index):
            self._last = site, part, int(positions[-1])

    def updated(self, lanes: Lanes, site: AccessSite, pointer: Value, *values: Value) -> None:
        assert site.atomic is not None
        for part, positions in self._hits(lanes, site, pointer, 0):
            columns = [np.broadcast_to(plain(x), part.lanes.count) for x in part.of(values)]
            order = self.machine.order.of_lanes(part.lanes)[positions].argsort()
            for position in positions[order[::-1]].tolist():
                old, *operands = (column[position] for column in columns)
                if site.atomic in REPLACING or result_of(site.atomic, old, *operands) != old:
                    self._last = site, part, position
                    break

    def copied(self, lanes: Lanes, site: CopySite, *operands: Value) -> None:
        for share in shares(lanes, site, *operands):
            self.stored(share.lanes, site.write, *share.target)

    def drawn(self, lanes: Lanes, site: ImageSite, image: Value, *args: Value) -> None:
        access, index = self.machine.images.written_texel(lanes, site, image, args)
        self.stored(lanes, access, image, index)

    def finish(self, outcome: Outcome) -> None:
        if self._last is not None:
            site, (_, lanes, (region, first, spread)), position = self._last
            start = int(indices(lanes, first, spread)[position]) * site.size - region.low
            outcome.last_store = LastStore(
                lanes.work_item(position).id,
                source_line(site.check.at.pos),
                (region.object.name, start // (region.object.unit or site.size)),
            )
