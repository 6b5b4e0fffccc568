"""The session, which decides what each finding of a run means."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from simgpu import config, oversight
from simgpu.compat.icd import shim
from simgpu.config import exported
from simgpu.errors import Finding, UnsupportedError, line_text
from simgpu.insight.run import Insights, Wishes
from simgpu.session.baseline import Baseline
from simgpu.session.child import Child, current_test, process_name
from simgpu.session.children import Program, Spool
from simgpu.session.contexts import Contexts, listen, look_inside, stream_of
from simgpu.session.ledger import Ledger, Sighting, Status
from simgpu.session.rules import AllowRule
from simgpu.session.settings import RunSettings

if TYPE_CHECKING:
    from simgpu.core.context import Context
    from simgpu.core.stream.findings import Findings

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


class Subject(NamedTuple):
    """The test or the program that is running."""

    witness: str = ""
    """What a baseline calls it; see `Session.witness`."""
    test: str | None = None
    rules: Sequence[AllowRule] = ()


class Session:
    """With `collects` it takes all findings, as `simgpu run` does.

    Else it takes those of child processes and, with `stand_in`, of PyOpenCL programs. Any other
    context goes on raising its own, apart from those that a rule or the baseline silences.

    A session inside another, such as pytest's under `simgpu run`, passes on what it does not
    silence.
    """

    def __init__(
        self, settings: RunSettings, *, collects: bool, stand_in: bool, traces: bool = False
    ) -> None:
        self.settings = settings
        self.baseline = None if settings.baseline is None else Baseline(settings.baseline)
        self.ledger = Ledger(rules={*map(str, settings.rules)})
        self.subject = Subject()
        self.contexts = Contexts(keep=collects)
        self.traced: list[Context] = []
        self.no_native_driver = ""
        """Why native code gets the real drivers, if it does though PyOpenCL does not."""
        self._collects, self._stand_in, self._traces = collects, stand_in, traces
        self._running = False
        self._outer = oversight.current()
        self._fresh = Ledger()
        self._unraised: list[Sighting] = []
        self._spool: Spool | None = None
        self._as_child: Child | None = None
        self._lock = threading.RLock()

    @property
    def collects(self) -> bool:
        return self._collects or bool(self._as_child or (self._outer and self._outer.collects))

    @property
    def traces(self) -> bool:
        return self._traces or bool(self._outer and self._outer.traces)

    @property
    def wishes(self) -> Wishes:
        """What child processes are to show, for this session and for those around it."""
        outer = self._outer.wishes if isinstance(self._outer, Session | Child) else Wishes()
        return self.settings.wishes.with_those_of(outer)

    @property
    def takes_driver_findings(self) -> bool:
        return self._running and (self._stand_in or self.collects)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Set the variables, and adopt the contexts that are made in the block."""
        self._running = True
        try:
            with exported(self.settings.variables), oversight.overseen_by(self), self._as_driver():
                yield
        finally:
            self._running = False

    @contextlib.contextmanager
    def _as_driver(self) -> Iterator[None]:
        """Have native code find the simulated platform, if PyOpenCL does and the system can."""
        with contextlib.ExitStack() as stack:
            try:
                if self._stand_in:
                    stack.enter_context(exported(stack.enter_context(shim.variables())))
            except UnsupportedError as error:
                self.no_native_driver = str(error)
            yield

    @contextlib.contextmanager
    def checking_children(self, program: Program | None = None) -> Iterator[Spool]:
        """Check the processes that are started in the block. One may be the `program` itself."""
        spool = self._spool = Spool(stand_in=self._stand_in, program=program, wishes=self.wishes)
        try:
            with exported(spool.variables()):
                yield spool
        finally:
            self._spool = None
            spool.remove()

    def forked(self) -> None:
        """In a forked child, the session's part is only to report to its own self in the parent."""
        self._lock = threading.RLock()
        if self._spool is not None:
            self._as_child, self._spool = Child(self._spool.folder), None
        elif isinstance(self._outer, Session):
            self._outer.forked()

    def witness(self, name: str) -> str:
        """Name a test or a program together with the settings that are not the defaults."""
        settings = sorted(config.DEFAULTS, key=lambda setting: setting == "seed")
        values = {name: os.path.basename(config.text(name)).strip(",") for name in settings}
        chosen = (
            f" @{key}={value}" for key, value in values.items() if value != config.DEFAULTS[key]
        )
        return _ADDRESS.sub("0x", name) + "".join(chosen)

    # What contexts and children say

    def adopt(self, context: Context) -> None:
        if self._as_child is not None:
            self._as_child.adopt(context)
            return
        listen(context, functools.partial(self._judge, stream_of(context).findings), self._launched)
        look_inside(context, self.settings.wishes, self._saw)
        with self._lock:
            self.contexts.add(context)
            self.traced += [context] * self._traces
            self.ledger.contexts += 1
            self.ledger.processes.add(process_name())
        if self._outer is not None:
            self._outer.adopt(context)

    def remark(self, topic: oversight.Topic, text: str) -> None:
        if self._as_child is not None:
            self._as_child.remark(topic, text)
        elif self._outer is not None:
            self._outer.remark(topic, text)
        with self._lock:
            self.ledger.remark(topic, text)

    def _launched(self, kernel: str, ran: bool) -> None:
        if self._as_child is not None:
            self._as_child.launched(kernel, ran)
        with self._lock:
            self.ledger.count_launch(kernel, ran)

    def _saw(self, insights: Insights) -> None:
        if self._as_child is not None:
            self._as_child.saw(insights)
        with self._lock:
            self.ledger.insights.add(insights)

    def _judge(self, findings: Findings, finding: Finding) -> bool:
        if self._as_child is not None:
            return self._as_child.judge(finding)
        taken = self._collects or (findings.behind_driver and self._stand_in)
        if not taken and findings.collect and not findings.behind_driver and not self.collects:
            return True  # the program collects them to look at them itself
        return self._weigh(finding, self.subject.test or current_test(), taken=taken)

    def _weigh(self, finding: Finding, test: str | None, *, taken: bool) -> bool:
        """Enter a finding in the ledger, and say whether it counts.

        A new one that is not `taken` is raised in the program, which may have been expecting it.
        """
        finding = dataclasses.replace(finding, source_text=line_text(finding))
        with self._lock:
            witnesses = {self.subject.witness} - {""}
            sighting = Sighting(finding, self._status(finding, test), witnesses)
            if sighting.status == "new" and taken:
                self._fresh.note(sighting)
            elif sighting.status == "known" and self.settings.update_baseline and not taken:
                self._unraised.append(sighting)
            elif sighting.status != "new":
                self.ledger.note(sighting)
        return sighting.status == "new"

    def _status(self, finding: Finding, test: str | None) -> Status:
        rules = (*self.settings.rules, *self.subject.rules)
        if matching := [str(rule) for rule in rules if rule.matches(finding, test)]:
            self.ledger.matched_rules.update(matching)
            return "allowed"
        if finding.upstream:
            return "pyopencl"
        if self.baseline and (self.settings.update_baseline or self.baseline.claim(finding)):
            return "known"
        return "new"

    def hear(self, ledger: Ledger) -> None:
        """Take the report of a child, whose findings nobody has judged yet."""
        sightings, ledger.sightings = ledger.sightings, {}
        with self._lock:
            self.ledger.add(ledger)
        for sighting in sightings.values():
            test = self.subject.test or min(sighting.witnesses, default=None)
            if self._weigh(sighting.finding, test, taken=True):
                ledger.note(sighting)
        if isinstance(self._outer, Session | Child):
            self._outer.hear(ledger)

    # Verdicts

    def take(self) -> list[Finding]:
        """Return the new findings that the session has taken since the last call."""
        for ledger in self._spool.read() if self._spool else ():
            self.hear(ledger)
        with self._lock:
            fresh, self._fresh = self._fresh, Ledger()
        return [sighting.finding for sighting in fresh.sightings.values()]

    def enter(self, findings: Sequence[Finding]) -> None:
        """Enter the new findings that have failed the subject."""
        with self._lock:
            for finding in findings:
                finding = dataclasses.replace(finding, source_text=line_text(finding))
                self.ledger.note(Sighting(finding, "new", {self.subject.witness} - {""}))

    def begin(self, subject: Subject) -> None:
        self.subject = subject
        self.ledger.rules.update(map(str, subject.rules))

    def discard_unraised(self) -> bool:
        """Leave out what an update has kept contexts from raising. Say whether there was any."""
        with self._lock:
            discarded, self._unraised = self._unraised, []
        return bool(discarded)

    def end(self, *, completed: bool) -> None:
        """Take note that the subject is over, and whether it ran to its end."""
        with self._lock:
            while self._unraised:
                self.ledger.note(self._unraised.pop(0))
            if completed and self.baseline is not None:
                self.ledger.completed.add(self.subject.witness)
        self.subject = Subject()

    def hand_over(self) -> Ledger:
        """Return the ledger so far, and start another. A worker of pytest-xdist sends it on."""
        with self._lock:
            ledger, self.ledger = self.ledger, Ledger()
        return ledger

    def add(self, ledger: Ledger) -> None:
        """Take a worker's ledger. Workers that each stay within a count may pass it together."""
        if self.baseline and not self.settings.update_baseline:
            for sighting in ledger.with_status("known"):
                if not self.baseline.claim(sighting.finding):
                    sighting.status, sighting.witnesses = "new", set()
        with self._lock:
            self.ledger.add(ledger)


def _after_fork() -> None:
    if isinstance(session := oversight.current(), Session):
        session.forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
