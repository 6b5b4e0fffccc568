"""A child process's part in a session. It runs as under `simgpu run`, and its parent judges."""

from __future__ import annotations

import atexit
import dataclasses
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from simgpu import config, oversight
from simgpu.compat.pyopencl import importing
from simgpu.errors import Finding, line_text
from simgpu.insight.run import Insights
from simgpu.session import traces
from simgpu.session.children import STAND_IN, Program, Reporter, claim_trace, wishes_of
from simgpu.session.contexts import Contexts, listen, look_inside
from simgpu.session.ledger import Ledger, Sighting

if TYPE_CHECKING:
    from simgpu.core.context import Context


def process_name() -> str:
    return f"{os.environ.get('PYTEST_XDIST_WORKER', '')}/{os.getpid()}"


def current_test() -> str | None:
    """Return the test that pytest is running, in this process or in the one that started it."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0] or None


def _command() -> str:
    words = ["python", *sys.orig_argv[1:]]
    if not sys.orig_argv:  # this Python runs inside a native program
        words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    return " ".join(shlex.join(words).split())


class Child:
    """The overseer of a child process, which passes everything on to the session."""

    collects = takes_driver_findings = True

    def __init__(self, folder: Path) -> None:
        self._reporter = Reporter(folder)
        self._contexts = Contexts(keep=True)
        self._will_close = False
        self._program = Program.of(folder)
        self.wishes = wishes_of(folder)
        self._traced: list[Context] = []

    @property
    def traces(self) -> bool:
        return bool(self._program and self._program.trace)

    def forked(self) -> None:
        """Start anew, since the contexts and the file so far are those of the parent."""
        self.__init__(self._reporter.folder)  # type: ignore[misc]

    def adopt(self, context: Context) -> None:
        listen(context, self.judge, self.launched)
        look_inside(context, self.wishes, self.saw)
        self._contexts.add(context)
        self._traced += [context] * self.traces
        self._reporter.send(Ledger(contexts=1, processes={process_name()}))
        if not self._will_close:
            self._will_close = True
            atexit.register(self._close)
            if util := sys.modules.get("multiprocessing.util"):  # whose children skip `atexit`
                util.Finalize(None, self._close, exitpriority=0)

    def judge(self, finding: Finding) -> bool:
        ledger, test = Ledger(), current_test()
        details = finding.details
        if self._program is None or self._program.parent != os.getppid():
            details += (f"found in a child process: {_command():.87}",)
        finding = dataclasses.replace(finding, source_text=line_text(finding), details=details)
        ledger.note(Sighting(finding, "new", {test} if test else set()))
        self._reporter.send(ledger)
        return True

    def launched(self, kernel: str, ran: bool) -> None:
        ledger = Ledger(processes={process_name()})
        ledger.count_launch(kernel, ran)
        self._reporter.send(ledger)

    def saw(self, insights: Insights) -> None:
        if insights:
            self._reporter.send(Ledger(insights=insights))

    def remark(self, topic: oversight.Topic, text: str) -> None:
        ledger = Ledger()
        ledger.remark(topic, text)
        self._reporter.send(ledger)

    def hear(self, ledger: Ledger) -> None:
        self._reporter.send(ledger)

    def _close(self) -> None:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            self._contexts.abandon()
            return
        for error in self._contexts.close():
            print(f"simgpu: {error}", file=sys.stderr)
        if self._program and self._program.trace:
            path = Path(self._program.trace)
            if not claim_trace(self._reporter.folder):
                path = path.with_stem(f"{path.stem}-process-{os.getpid()}")
            traces.save(self._traced, path)


def start() -> None:
    """Join the session that the environment names, unless it is over or was joined already."""
    folder = config.session()
    if folder is None or oversight.current() is not None or not (folder / "reports").is_dir():
        return
    child = Child(folder)
    oversight.install(child)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=child.forked)
    if (folder / STAND_IN).exists():
        sys.meta_path.insert(0, importing.Hook())
