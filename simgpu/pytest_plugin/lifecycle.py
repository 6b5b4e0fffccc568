"""The session of a pytest run: its start, its news from pytest-xdist's workers, and its summary."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from simgpu.errors import Error
from simgpu.pytest_plugin import comparison, standin, sweeps
from simgpu.session import settings, summary
from simgpu.session.contexts import finish_driver_contexts
from simgpu.session.ledger import Ledger
from simgpu.session.session import Session

_PREFIX = "--simgpu-"
_LEDGER = "simgpu_ledger"
"""A worker's ledger travels under this name, on its reports and in its last words."""
SESSION = pytest.StashKey[Session]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    _start(early_config, early_config.known_args_namespace)  # a conftest.py may import pyopencl
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    if SESSION not in config.stash:  # a conftest.py has loaded the plugin
        _start(config, config.option)
    # The devices may be on other machines that pytest-xdist sends the tests to.
    if all("popen" in worker for worker in config.getoption("tx", None) or ()):
        _try_options(config.option)
    config.pluginmanager.register(_Reporter(config))


def _start(config: pytest.Config, options: Any) -> None:
    given = {axis: next(iter(sweeps.values(options, axis)), None) for axis in sweeps.AXES}
    given |= {"step_limit": options.simgpu_step_limit, "checks": options.simgpu_checks}
    if options.simgpu_pyopencl and sweeps.values(options, "backend") not in ([], ["sim"]):
        raise pytest.UsageError(
            "--simgpu-pyopencl puts the simulator in the driver's place, so it goes only with"
            " the sim backend; leave it out to test on a real device"
        )
    try:
        chosen = settings.load(
            [config.rootpath, config.invocation_params.dir],
            given,
            prefix=_PREFIX,
            allow=options.simgpu_allow,
            baseline=options.simgpu_baseline,
            update_baseline=options.simgpu_update_baseline,
            require_launch=options.simgpu_require_launch,
            cov=options.simgpu_cov,
        )
        session = Session(chosen, collects=False, stand_in=options.simgpu_pyopencl)
    except Error as error:
        raise pytest.UsageError(f"simgpu: {error}") from None
    config.stash[SESSION] = session
    _until_the_end(config, session.running())
    if options.simgpu_pyopencl:
        standin.install(config)


def _until_the_end(config: pytest.Config, scope: contextlib.AbstractContextManager[Any]) -> None:
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(scope)


def _try_options(options: Any) -> None:
    """Refuse a mistyped name once, rather than in every test."""
    try:
        for backend in sweeps.values(options, "backend"):
            _try(backend, "discrete")
        for profile in sweeps.values(options, "profile"):
            _try("sim", profile)
        if options.simgpu_pyopencl:
            settings.checked_environment()
    except Error as error:
        raise pytest.UsageError(f"simgpu: {error}") from None


def _try(backend: str, profile: str) -> None:
    from simgpu.backend.contract import Settings
    from simgpu.backend.loader import open_backend

    open_backend(backend, Settings("", profile, 0, None, lambda finding: True)).close()


class _Reporter:
    """Gathers what is found outside any test or by workers, and has the last word on the run."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session = session = config.stash[SESSION]
        chosen = session.settings
        self._is_gate = bool(
            config.option.simgpu_pyopencl
            or chosen.file
            or chosen.rules
            or chosen.baseline
            or chosen.require_launch
            or chosen.coverage_file
        )
        self._is_worker = hasattr(config, "workerinput")
        self._interrupted = False
        self._verdict: summary.Verdict | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # The children of pytest-xdist's controller are workers, with sessions of their own.
        if self._is_gate and not self._config.pluginmanager.has_plugin("dsession"):
            _until_the_end(self._config, self._session.checking_children())

    def pytest_collection_finish(self) -> None:
        self._gather()

    def _gather(self) -> None:
        if not self._interrupted:
            with contextlib.suppress(Error):
                finish_driver_contexts()
        self._session.enter(self._session.take())
        self._session.end(completed=False)

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True
        self._session.contexts.cancel_kernels()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._is_worker and report.when == "teardown":
            setattr(report, _LEDGER, self._session.hand_over().encoded())
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker:
            self._session.add(Ledger.decoded(getattr(report, _LEDGER, {})))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._session.add(Ledger.decoded(getattr(node, "workeroutput", {}).pop(_LEDGER, {})))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._gather()
        if self._interrupted:
            self._session.contexts.abandon()
        if self._is_worker:
            self._config.workeroutput[_LEDGER] = self._session.hand_over().encoded()  # type: ignore[attr-defined]
        elif not self._config.option.collectonly:
            self._verdict = summary.conclude(self._session, _PREFIX)
            quiet = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
            if self._verdict.failed and session.exitstatus in quiet:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        ledger, verdict = self._session.ledger, self._verdict
        if verdict is not None and (self._is_gate or ledger.launches or ledger.sightings):
            terminalreporter.section("simgpu", red=verdict.failed)
            for sighting in ledger.with_status("new"):
                if not sighting.witnesses:
                    terminalreporter.write_line(f"{sighting.finding}\n(no one test failed of it)\n")
            last = summary.tally(ledger)
            last += "; no context was made, so nothing was checked" * (not ledger.contexts)
            for line in summary.as_text([*verdict.lines, last]):
                terminalreporter.write_line(line)
        comparison.summarize(terminalreporter)
