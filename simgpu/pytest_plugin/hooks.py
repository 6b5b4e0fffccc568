"""The plugin's fixtures and hooks, which need pytest 8.

pytest loads this module in every run, so NumPy and the core are imported only when used.
"""

from __future__ import annotations

import ast
import contextlib
import gc
import inspect
import itertools
import os
import shlex
import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from types import TracebackType
from typing import TYPE_CHECKING, Any

import pytest

import simgpu
from simgpu import config as environment
from simgpu.errors import WARNING_KINDS, Error, HazardError
from simgpu.pytest_plugin import comparison

if TYPE_CHECKING:
    from simgpu.core.context import Context
    from simgpu.core.stream.stats import Stats

Settings = dict[str, Any]
"""Arguments of `Context`."""

_DEFAULTS = {axis: environment.DEFAULTS[axis] for axis in ("backend", "profile", "seed")}
"""What an option can sweep. Each has an environment variable too."""
_PINNABLE = (*_DEFAULTS, "memory_limit")
_OUR_FRAMES = (os.path.dirname(simgpu.__file__) + os.sep, contextlib.__file__)


@dataclass
class _Run:
    """One test, from its set-up to its teardown."""

    settings: Settings
    environment: pytest.MonkeyPatch = field(default_factory=pytest.MonkeyPatch)
    context: Context | None = None
    shared: bool = False
    """Whether a fixture or a finaliser may still use the context after the test's body."""
    replay: str = ""
    also_found: HazardError | None = None
    stats: Stats | None = None
    """The counters of the context as it was closed."""


_RUN = pytest.StashKey[_Run]()

# Options


def _values(config: pytest.Config, axis: str) -> list[Any]:
    swept = range(config.getoption("simgpu_seeds")) if axis == "seed" else ()
    return list(dict.fromkeys([*swept, *config.getoption(f"simgpu_{axis}")]))


def _export(patch: pytest.MonkeyPatch, settings: Settings) -> None:
    """Let contexts that the code under test makes by itself follow the options too."""
    for axis in _DEFAULTS.keys() & settings.keys():
        patch.setenv(environment.variable(axis), str(settings[axis]))


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.simgpu_pyopencl:  # a conftest.py may import pyopencl
        _install_stand_in()


def _install_stand_in() -> None:
    from simgpu.compat import pyopencl

    try:
        pyopencl.install()
    except Error as error:
        raise pytest.UsageError(f"--simgpu-pyopencl: {error}") from None
    pyopencl._take_findings()  # from its first call on, findings wait for the end of the test


def pytest_configure(config: pytest.Config) -> None:
    given = {axis: values for axis in _DEFAULTS if (values := _values(config, axis))}
    if config.getoption("simgpu_pyopencl") and given.get("backend", ["sim"]) != ["sim"]:
        raise pytest.UsageError(
            "--simgpu-pyopencl puts the simulator in the driver's place, so it goes only with"
            " the sim backend; leave it out to test on a real device"
        )
    # The devices may be on other machines that pytest-xdist sends the tests to.
    if all("popen" in worker for worker in config.getoption("tx", None) or ()):
        _check_options(given)
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    _export(patch, {axis: values[0] for axis, values in given.items()})
    if config.getoption("simgpu_pyopencl"):
        _install_stand_in()
        config.pluginmanager.register(_SweepEveryTest())


def _check_options(given: dict[str, list[Any]]) -> None:
    """Refuse a mistyped name once, rather than in every test."""
    try:
        for backend in given.get("backend", ()):
            simgpu.Context(backend, profile="discrete", seed=0).close()
        for profile in given.get("profile", ()):
            simgpu.Context("sim", profile=profile, seed=0).close()
    except Error as error:
        raise pytest.UsageError(f"simgpu: {error}") from None


# One test for each combination


def _pins(node: pytest.Item) -> Settings:
    """Merge the markers of a test, its class and its module; the closest one wins."""
    pins: Settings = {}
    for marker in node.iter_markers("simgpu"):
        pins = {name: value for name, value in marker.kwargs.items() if value is not None} | pins
    return pins


def _swept(node: pytest.Item) -> dict[str, list[Any]]:
    options = {axis: _values(node.config, axis) for axis in _DEFAULTS if axis not in _pins(node)}
    return {axis: values for axis, values in options.items() if len(values) > 1}


def _label(settings: Settings) -> str:
    return "-".join(
        f"seed{value}" if axis == "seed" else os.path.basename(value)
        for axis, value in settings.items()
    )


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_simgpu_sweep" not in metafunc.fixturenames:
        return
    if axes := _swept(metafunc.definition):
        runs = [dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values())]
        metafunc.parametrize("_simgpu_sweep", runs, ids=_label, indirect=True)


@pytest.fixture
def _simgpu_sweep(request: pytest.FixtureRequest) -> None:
    """Marks the tests that run once for each backend, profile and seed."""
    request.node.stash[_RUN].replay = _replay(request.node)


class _SweepEveryTest:
    """PyOpenCL tests ask for no fixture of ours."""

    @pytest.fixture(autouse=True)
    def _simgpu_pyopencl(self, _simgpu_sweep: None) -> Iterator[None]:
        from simgpu.compat.pyopencl import _take_findings

        yield
        if findings := _take_findings():  # those of the other fixtures' teardown
            _raise_at_site(HazardError(*findings))


def _replay(item: pytest.Item) -> str:
    """Return a command that runs this one test again. Its id exists only under the same sweep."""
    config, swept, pins = item.config, _swept(item), _pins(item)
    try:
        file = os.path.relpath(item.path, config.invocation_params.dir)
    except ValueError:  # on Windows, it may be on another drive
        file = str(item.path)
    words = ["pytest", "::".join([file, *item.nodeid.split("::")[1:]])]
    for axis, default in _DEFAULTS.items():
        if axis in pins:
            continue
        values = swept.get(axis) or [environment.text(axis)]
        if axis in swept and values == list(range(len(values))):
            words.append(f"--simgpu-seeds={len(values)}")
        elif axis == "seed" or values != [default]:
            words += [f"--simgpu-{axis}={value}" for value in values]
    return shlex.join(words + ["--simgpu-pyopencl"] * config.getoption("simgpu_pyopencl"))


# A test's life


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("simgpu"):
        if marker.args or marker.kwargs.keys() - set(_PINNABLE):
            names = ", ".join(f"{name}=" for name in _PINNABLE)
            pytest.fail(f"the simgpu marker takes only the keywords {names}", pytrace=False)
    params = getattr(getattr(item, "callspec", None), "params", {})
    run = item.stash[_RUN] = _Run(params.get("_simgpu_sweep", {}) | _pins(item))
    _export(run.environment, run.settings)


@pytest.fixture
def gpu(request: pytest.FixtureRequest, _simgpu_sweep: None) -> Iterator[Context]:
    """A fresh simgpu.Context. Any finding in it fails the test, whether or not it waited."""
    from simgpu.testing import _verdict

    run = request.node.stash[_RUN]
    context = run.context = simgpu.Context(**run.settings)
    test = request.function  # a doctest has none
    run.shared = test is not None and "request" in inspect.signature(test).parameters
    yield context
    run.context = None
    error, run.stats = _verdict(context, close=True), context.stats
    if error:
        _raise_at_site(error)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    value = yield
    run = request.node.stash.get(_RUN, None)
    if run and run.context and fixturedef.argname != "gpu":
        run.shared |= not {"gpu", "request"}.isdisjoint(fixturedef.argnames)
    return value


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    run = item.stash.get(_RUN, None)
    if run is None:  # another plugin runs tests without setting them up
        return (yield)
    with _hazards_of_threads() as in_threads:
        try:
            yield
        except BaseException as raised:
            # A wrong value is often the first sign of a race, so the race is shown beside it.
            if not isinstance(raised, KeyboardInterrupt):
                with contextlib.suppress(Error):
                    run.also_found = _findings(item, run, failed=True)
            raise
    if error := next(iter(in_threads), None) or _findings(item, run, failed=False):
        _raise_at_site(error)


def _findings(item: pytest.Item, run: _Run, *, failed: bool) -> HazardError | None:
    pyopencl = item.config.getoption("simgpu_pyopencl")
    if run.context is None and not pyopencl:
        return None
    from simgpu.testing import _joined, _verdict

    error = None
    if run.context is not None:
        if failed:  # the test had no chance to free or to read anything
            for kind in WARNING_KINDS:
                run.context.allow(kind)
        elif run.shared and run.context.live():
            gc.collect()  # memory that the test dropped in a cycle is the test's own leak
        error = _verdict(run.context, close=not (failed or run.shared))
    if pyopencl:
        from simgpu.compat.pyopencl import _take_findings

        error = _joined(error, _take_findings())
    return error


@contextlib.contextmanager
def _hazards_of_threads() -> Iterator[list[HazardError]]:
    """Catch the findings that end a thread, of which pytest would only warn."""
    errors: list[HazardError] = []
    previous = threading.excepthook

    def hook(args: threading.ExceptHookArgs) -> None:
        if isinstance(args.exc_value, HazardError):
            errors.append(args.exc_value)
        else:
            previous(args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", hook)
        yield errors


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if run := item.stash.get(_RUN, None):
            run.environment.undo()


# What a failure looks like


def _raise_at_site(error: HazardError) -> None:
    """Raise as if from the line at fault, which pytest then shows, though it has long returned."""
    filename, lineno = error.finding.site
    statement = ast.parse("raise error")
    for node in ast.walk(statement):  # or pytest would underline these columns of the user's line
        node.__dict__.update(col_offset=-1, end_col_offset=-1)
    code = compile(statement, filename, "exec").replace(co_firstlineno=lineno, co_name="<finding>")
    exec(code, {"error": error.with_traceback(None)})


def _without_our_frames(error: BaseException) -> BaseException:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_OUR_FRAMES):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return error.with_traceback(entry)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    failure = call.excinfo
    if failure and failure.errisinstance(Error) and not item.config.getoption("fulltrace", False):
        call.excinfo = pytest.ExceptionInfo.from_exception(_without_our_frames(failure.value))
    report = yield
    run = item.stash.get(_RUN, None)
    add_section = getattr(report.longrepr, "addsection", None)
    if run and run.replay and report.failed and add_section:
        error, run.also_found = run.also_found, None
        found = [str(error), *getattr(error, "__notes__", ()), ""] if error else []
        add_section("simgpu", "\n".join([*found, f"replay: {run.replay}"]))
    if run and run.stats:
        comparison.attach(report, run.stats)
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    comparison.summarize(terminalreporter)
