"""Runs a test once for each backend, profile and seed, and says how to run one of them again."""

from __future__ import annotations

import itertools
import os
import shlex
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from simgpu import config as environment

Settings = dict[str, Any]
"""Arguments of `Context`."""

AXES = ("backend", "profile", "seed")
FIXTURE = "_simgpu_sweep"
_CHOSEN = pytest.StashKey[Settings]()


def values(options: Any, axis: str) -> list[Any]:
    """Return what the command line's `options` give for an axis."""
    swept = range(options.simgpu_seeds) if axis == "seed" else ()
    return list(dict.fromkeys([*swept, *getattr(options, f"simgpu_{axis}")]))


def pins(node: pytest.Item) -> Settings:
    """Merge the markers of a test, its class and its module; the closest one wins."""
    merged: Settings = {}
    for marker in node.iter_markers("simgpu"):
        given = marker.kwargs.items()
        merged = {key: value for key, value in given if value is not None} | merged
    merged.pop("allow", None)
    return merged


def _swept(node: pytest.Item) -> dict[str, list[Any]]:
    options = {axis: values(node.config.option, axis) for axis in AXES if axis not in pins(node)}
    return {axis: given for axis, given in options.items() if len(given) > 1}


def _runs(node: pytest.Item) -> list[Settings]:
    axes = _swept(node)
    runs = (dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values()))
    return list(runs) if axes else []


def _label(settings: Settings) -> str:
    return "-".join(
        f"seed{value}" if axis == "seed" else os.path.basename(value)
        for axis, value in settings.items()
    )


def chosen(item: pytest.Item) -> Settings:
    """Return the combination that this run of a test stands for."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    return item.stash.get(_CHOSEN, None) or params.get(FIXTURE, {})


def unswept_id(item: pytest.Item) -> str:
    """Return the id that a test has with no sweep."""
    label = _label(chosen(item))
    head, found, tail = item.nodeid.rpartition(f"{label}]") if label else (item.nodeid, "", "")
    if not found:
        return item.nodeid
    return (head[:-1] if head.endswith("[") else f"{head[:-1]}]") + tail


@pytest.fixture
def _simgpu_sweep() -> None:
    """Marks the tests that run once for each backend, profile and seed."""


class _SweepEveryTest:
    """PyOpenCL tests ask for no fixture of ours."""

    @pytest.fixture(autouse=True)
    def _simgpu_sweep(self) -> None:
        pass


def pytest_configure(config: pytest.Config) -> None:
    if config.option.simgpu_pyopencl:
        config.pluginmanager.register(_SweepEveryTest())


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if FIXTURE in metafunc.fixturenames and (runs := _runs(metafunc.definition)):
        metafunc.parametrize(FIXTURE, runs, ids=_label, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    case = getattr(sys.modules.get("unittest"), "TestCase", ())
    if isinstance(collector, pytest.Class) and report.passed and issubclass(collector.obj, case):
        report.result = [run for test in report.result for run in _copies(collector, test)]
    return report


def _copies(case: pytest.Class, test: Any) -> Iterator[Any]:
    """Sweep a method of a `unittest.TestCase`, which pytest does not parametrize.

    unittest finds a test by its name, so the class gets the method under each new name too.
    """
    if test.name.endswith(tuple(f"[{_label(run)}]" for run in _runs(test))):
        return  # such a name, which the class has inherited
    runs = _runs(test) if FIXTURE in getattr(test, "fixturenames", ()) else []
    for run in runs:
        name = f"{test.name}[{_label(run)}]"
        setattr(case.obj, name, getattr(case.obj, test.name))
        copy = type(test).from_parent(case, name=name)
        copy.stash[_CHOSEN] = run
        yield copy
    if not runs:
        yield test


def pytest_itemcollected(item: pytest.Item) -> None:
    # Hypothesis goes by this marker to learn that one method may run on several instances.
    if run := chosen(item):
        item.add_marker(pytest.mark.parametrize(FIXTURE, [run], indirect=True))


def replay(item: pytest.Item) -> str:
    """Return a command that runs this one test again. Its id exists only under the same sweep."""
    options, swept, pinned = item.config.option, _swept(item) if chosen(item) else {}, pins(item)
    try:
        file = os.path.relpath(item.path, item.config.invocation_params.dir)
    except ValueError:  # on Windows, it may be on another drive
        file = str(item.path)
    words = ["pytest", "::".join([file, *item.nodeid.split("::")[1:]])]
    for setting, default in environment.DEFAULTS.items():
        if setting in pinned:
            continue
        given = swept.get(setting) or [environment.text(setting)]
        if setting in swept and given == list(range(len(given))):
            words.append(f"--simgpu-seeds={len(given)}")
        elif setting == "seed" or given != [default]:
            words += [f"--simgpu-{setting.replace('_', '-')}={value}" for value in given]
    words += [f"--simgpu-allow={rule}" for rule in options.simgpu_allow]
    words += [f"--simgpu-baseline={options.simgpu_baseline}"] * bool(options.simgpu_baseline)
    return shlex.join(words + ["--simgpu-pyopencl"] * options.simgpu_pyopencl)
