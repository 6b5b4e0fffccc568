"""Asks the engine for what a context or its checked run wants to see, and hands it out."""

from __future__ import annotations

import collections
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from simgpu import config
from simgpu.backend.contract import DeviceInfo, Settings
from simgpu.backend.operands import Bytes, Range, Window
from simgpu.errors import ArgumentError, Error, Finding, Site, repeat_key
from simgpu.insight.counters import Counters
from simgpu.insight.lines import item_name
from simgpu.insight.overview import Overview
from simgpu.insight.run import MOST_WATCHED, Insights, Wishes
from simgpu.insight.steps import Origin, Step, Steps, Writer, joined
from simgpu.insight.traffic import WarpModel
from simgpu.lanes.launch import Inspect, Launch, Outcome
from simgpu.sim.hostarrays import HostArrays
from simgpu.sim.inspection.recordings import Budget, Recording
from simgpu.sim.inspection.writes import Changes, Write, Writes, candidates
from simgpu.sim.operations import Copy, Fill, Operand, Operation, RunKernel, Unmap
from simgpu.sim.ordering import Command
from simgpu.sim.program import SimKernel, SimProgram
from simgpu.sim.reports import launched_by
from simgpu.sim.scheduler import Scheduler

# Showing variables costs a replay, so only this many findings of a launch do, and as many repeats.
_MOST_EXPLAINED = 8
_MOST_VARIABLE_LINES = 8
_MOST_RUNS = 4


@dataclass
class _Seen:
    """What is kept with a command."""

    site: Site
    """The line that counts as the writer of what the command writes."""
    public: object = None
    ids: list[range] | None = None
    """The global ids along each axis, once a launch has started."""
    recording: Recording | None = None
    counters: Callable[[], Counters] | None = None
    watched: Steps | None = None
    findings: list[Finding] | None = None
    """These are the engine's, once the launch has ended."""


class Inspector:
    """Implements the contract's `Inspection`."""

    def __init__(
        self,
        settings: Settings,
        devices: Sequence[DeviceInfo],
        scheduler: Scheduler,
        arrays: HostArrays,
    ) -> None:
        self.records, self._counts = settings.record, settings.counters
        self.on = self.records or self._counts
        """If this is false, nothing else is called, and a program need not be a debug build."""
        self._devices, self._lock, self._arrays = devices, scheduler.lock, arrays
        self._listeners: list[tuple[Wishes, Callable[[Insights], None]]] = []
        self._watched = 0
        self._budget = Budget(config.record_mib() << 20 if self.records else 0)
        self._writes = Writes()
        self._explained: collections.Counter[object] = collections.Counter()

    def report_to(self, wishes: Wishes, listener: Callable[[Insights], None]) -> None:
        with self._lock:
            if (wishes, listener) not in self._listeners:  # two contexts may share one simulator
                self._listeners = [*self._listeners, (wishes, listener)]
            self.on = True

    def _seen(self, command: Command) -> _Seen:
        with self._lock:
            seen: _Seen = command.inspected or _Seen(command.site)
            command.inspected = seen
            return seen

    # What the simulator calls

    def build(self, source: str, options: Sequence[str], name: str) -> SimProgram:
        """Report all of a new program as missed, so that it counts even if it never runs."""
        limits = [device.limits for device in self._devices]
        listeners = [listener for wishes, listener in self._listeners if wishes.coverage]
        program = SimProgram(source, options, name, limits, debug=self.on, covered=bool(listeners))
        if program.coverage is not None:
            for listener in listeners:
                listener(Insights({}, program.coverage.all_missed(), {*program.coverage.unplaced}))
        return program

    def request(self, kernel: SimKernel, launch: Launch, device: int) -> Launch:
        """Return the launch with what is to be seen of it."""
        wishes = [each for each, _ in self._listeners]
        limits, watched = self._devices[device].limits, None
        model = WarpModel(limits.warp_size, limits.sector_bytes, limits.local_banks)
        for watch in filter(None, (each.watch for each in wishes)):
            if watch.names(kernel.signature.name) and self._watched < MOST_WATCHED:
                padding = (0,) * (len(launch.global_size) - len(watch.work_item))
                watched = _within(_ids_of(launch), watch.work_item + padding)
                self._watched += watched is not None
        inspect = Inspect(
            counters=model if self._counts or any(each.counters for each in wishes) else None,
            coverage=any(each.coverage for each in wishes),
            work_item=watched,
            repeatable=self.records,
        )
        return dataclasses.replace(launch, inspect=inspect)

    def launching(
        self, operation: RunKernel, launch: Launch, command: Command, outputs: Iterable[Range]
    ) -> None:
        """Hear that a launch is about to run, which may write `outputs`."""
        seen = self._seen(command)
        seen.ids = _ids_of(launch)
        if not self.records:
            return
        kernel, memories = operation.kernel.compiled, operation.operands.values()
        what = f"{command.label}, launched at {command.site},"
        with self._lock:
            seen.recording = Recording(
                kernel, launch, (each.window.memory for each in memories), self._budget, what
            )
            for span in outputs:
                argument = (span.memory.allocation.serial, span.memory.skew, span.mode == "w")
                write = Write("kernel", command.site, command, argument=argument)
                self._writes.add(Operand(span.window), write)

    def launched(
        self, kernel: SimKernel, launch: Launch, outcome: Outcome, command: Command
    ) -> None:
        """Keep and report what a launch showed, and add the variables to its findings."""
        seen = self._seen(command)
        seen.counters = outcome.counters and functools.cache(outcome.counters)
        seen.watched, seen.findings = outcome.steps, outcome.findings
        for wishes, listener in self._listeners:
            insights = Insights()
            if wishes.counters and seen.counters:
                program = zlib.crc32(kernel.function.pos.source.text.encode(errors="replace"))
                options = " ".join(word for word in kernel.options if word.startswith("-D"))
                insights.count(
                    dataclasses.replace(seen.counters(), options=options, program=program)
                )
            if wishes.coverage and kernel.coverage:
                insights.coverage = kernel.coverage.coverage(outcome.covered)
            if wishes.watch and outcome.steps is not None:
                number = command.launch[0] if command.launch else 1
                heading = f"launch {number} of {command.label}, at {command.site}"
                insights.watched.append(f"{heading}\n{outcome.steps}")
            listener(insights)
        if seen.recording is not None:
            seen.recording.ended(launch, outcome)
            for position, finding in enumerate(outcome.findings[:_MOST_EXPLAINED]):
                key = (repeat_key(finding), command.site)
                self._explained[key] += 1
                if self._explained[key] <= _MOST_EXPLAINED:
                    details = (*finding.details, *_variables_at(finding, seen.recording))
                    outcome.findings[position] = dataclasses.replace(finding, details=details)

    def performed(self, operation: Operation, command: Command) -> None:
        """Log a copy, a fill or an unmap. This needs the lock, like `transformed`."""
        site = self._seen(command).site
        match operation:
            case Copy(dst, src):
                self._writes.add(dst, Write("host", site, source=self._writes.area(src)))
            case Fill(dst):
                self._writes.add(dst, Write("fill", site))
            case Unmap(dst, content) if content is not None:
                self._writes.add(dst, Write("host", site))

    def transformed(self, dst: Operand, command: Command) -> None:
        self._writes.add(dst, Write("FFT", command.site))

    # What the core calls

    def _operand(self, window: Window) -> Operand:
        return Operand(window, self._arrays.span(window) if window.on_host else None)

    def host_wrote(
        self, window: Window, writer: Writer, site: Site, before: Bytes | None = None
    ) -> None:
        with self._lock:
            changes = None
            if before is not None:
                changes = Changes(window.view(window.memory) != before, self._budget, site)
            self._writes.add(self._operand(window), Write(writer, site, changes=changes))

    def host_copied(self, dst: Window, src: Window, site: Site) -> None:
        with self._lock:
            source = self._writes.area(self._operand(src))
            self._writes.add(self._operand(dst), Write("host", site, source=source))

    def attribute(self, event: Command, site: Site) -> None:
        self._seen(event).site = site

    def name(self, event: Command, public: object) -> None:
        self._seen(event).public = public

    def counters(self, event: Command) -> Counters:
        counters = self._launch(event, "counters").counters if self.on else None
        if counters is None:
            raise ArgumentError("nothing was counted; make the context with Context(counters=True)")
        return counters()

    def steps(self, event: Command, work_item: tuple[int, ...]) -> Steps:
        self._check_records()
        seen = self._launch(event, "steps")
        assert seen.ids is not None and seen.recording is not None
        if (item := _within(seen.ids, work_item)) is None:
            first, last = ([axis[end] for axis in seen.ids] for end in (0, -1))
            raise ArgumentError(
                f"this launch of {event.label} has no {item_name(work_item)}; its global ids run"
                f" from {item_name(first).split(' ', 1)[1]} to {item_name(last).split(' ', 1)[1]}"
            )
        steps = seen.recording.replay(Inspect(work_item=item)).steps
        assert steps is not None
        return steps

    def overview(self, event: Command, run: Steps | None = None) -> Overview | None:
        seen: _Seen | None = event.inspected
        if seen is None or seen.ids is None or seen.findings is None or event.kernel is None:
            return None
        findings = tuple(launched_by(event, finding) for finding in seen.findings)
        runs = tuple(each for each in (run, seen.watched) if each is not None)[:1]
        counters = seen.counters and seen.counters()
        overview = Overview(event.kernel, event.site, counters, runs, findings)
        if runs or seen.recording is None:
            return overview
        try:
            return _with_runs(overview, seen.recording, seen.ids)
        except Error as error:
            return dataclasses.replace(overview, no_steps=str(error))

    def _check_records(self) -> None:
        if not self.records:
            raise ArgumentError("nothing was recorded; make the context with Context(record=True)")

    def _launch(self, event: Command, what: str) -> _Seen:
        if event.kernel is None:
            done = "ran no work-item" if event.label == "listed" else f"is a {event.label}"
            raise ArgumentError(f"only a launch has {what}, and the command at {event.site} {done}")
        if (seen := self._seen(event)).ids is None:
            raise ArgumentError(f"{event.label}, launched at {event.site}, never ran")
        return seen

    def origin(self, window: Window, value: Any, site: Site) -> Origin:
        self._check_records()
        with self._lock:
            area = self._writes.area(self._operand(window))
        for write, offsets in candidates(area, Write("host", site)):
            if write.argument is None or (command := write.command) is None:
                break
            serial, skew, discards = write.argument
            written = range(skew + int(offsets.min()), skew + int(offsets.max()) + 1)
            seen = self._seen(command)
            assert seen.recording is not None
            if store := seen.recording.replay(Inspect(written=(serial, written))).last_store:
                replay = functools.partial(self.steps, command, store.work_item)
                launch = (command.kernel, store.work_item, store.at, store.target, seen.public)
                return Origin(value, "kernel", write.site, *launch, replay)
            if discards:
                return Origin(value, "nothing", site)
        return Origin(value, write.writer, write.site)


def _ids_of(launch: Launch) -> list[range]:
    return [range(a, a + n) for a, n in zip(launch.offset, launch.global_size, strict=True)]


def _within(ids: list[range], work_item: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return a global id with as many axes as the launch has, if the launch has it."""
    item, rest = work_item[: len(ids)], work_item[len(ids) :]
    inside = len(item) == len(ids) and all(map(range.__contains__, ids, item))
    return item if inside and not any(rest) else None


def _with_runs(overview: Overview, recording: Recording, ids: list[range]) -> Overview:
    """Add the steps of the work-items that have findings, and of the first and the last."""
    blamed = [(x, _within(ids, x.work_item)) for x in overview.findings if x.work_item]
    ends = [tuple(axis[end] for axis in ids) for end in (0, -1)]
    items = list(dict.fromkeys([item for _, item in blamed if item] + ends))[:_MOST_RUNS]
    outcomes = [recording.replay(Inspect(work_item=item)) for item in items]
    step = _step_of(blamed[0][0], outcomes[0])[0] if blamed else None
    runs = tuple(outcome.steps for outcome in outcomes if outcome.steps is not None)
    return dataclasses.replace(overview, runs=runs, at_finding=step.number if step else None)


def _step_of(finding: Finding, outcome: Outcome) -> tuple[Step | None, bool]:
    """Return the step of a replay that a finding is about, and whether it was made right there."""
    step = outcome.steps_at_findings.get((finding.kind, finding.line))
    # A race is noticed some time after the access.
    if step is None or (finding.kind == "data-race" and step.line != finding.line):
        return next((x for x in outcome.steps or () if x.line == finding.line), step), False
    return step, True


def _variables_at(finding: Finding, recording: Recording) -> list[str]:
    """Return the lines of a finding that show the variables of its work-item."""
    if finding.work_item is None:
        return []
    try:
        outcome = recording.replay(Inspect(work_item=finding.work_item))
    except Error as error:
        return [f"its variables are not known: {error}"]
    step, exact = _step_of(finding, outcome)
    when = "after" if exact else "when it had first run"
    if step is None:
        return []
    lines = joined(step.listed_variables(), 90)
    lines[_MOST_VARIABLE_LINES:] = ["..."] * (len(lines) > _MOST_VARIABLE_LINES)
    heading = "variables of {} {} {}:{}:".format(item_name(finding.work_item), when, *step.at.shown)
    return [heading, *(f"  {line}" for line in lines)] if lines else []
