"""A pytest plugin that writes one line of JSON for each of pyopencl's tests.

Tests that the file already names are left out, so a run goes on after a crash or a stop.
"""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import pytest

from benchmarks.pyopencl_support.selection import DEVICE
from simgpu.compat import pyopencl
from simgpu.session.contexts import finish_driver_contexts
from simgpu.session.session import Session
from simgpu.session.settings import RunSettings

CPU_LIMIT = 120


class TooSlow(BaseException):
    """No `except Exception` in a test may swallow it."""


def read_records(path):
    """Return the last record of each test, by name."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["test"]: record for record in map(json.loads, lines)}


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, required=True)
    parser.addoption("--simulate", action="store_true")


def pytest_configure(config):
    take_findings = list
    if config.getoption("simulate"):
        take_findings = _simulate(config)
    config.pluginmanager.register(Recorder(config.getoption("record"), take_findings))


def _simulate(config):
    """Let tests go on past their findings. Return a function that gives the new ones."""
    pyopencl.install()
    session = Session(RunSettings(), collects=False, stand_in=True)
    stack = contextlib.ExitStack()
    stack.enter_context(session.running())
    config.add_cleanup(stack.close)

    def take():
        finish_driver_contexts()
        new = session.take()
        return new + [each.finding for each in session.hand_over().with_status("pyopencl")]

    return take


def _stop(number, frame):
    raise TooSlow(f"over {CPU_LIMIT} s of CPU")


class Recorder:
    def __init__(self, path, take_findings):
        self.path = path
        self.take_findings = take_findings
        self.findings = []

    @staticmethod
    def name(item):
        return DEVICE.sub("device", f"{item.path.name}::{item.name}")

    def write(self, item, **record):
        with self.path.open("a") as file:
            print(json.dumps({"test": self.name(item), **record}), file=file)

    def pytest_collection_modifyitems(self, items):
        done = read_records(self.path)
        items[:] = [item for item in items if self.name(item) not in done]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        self.write(item, outcome="failed", cause="the process died", cpu=0, findings=[])
        signal.signal(signal.SIGPROF, _stop)
        signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT, 10)
        self.findings = []
        started = time.process_time()
        try:
            try:
                return (yield)
            finally:
                # What the test never waited for is part of its time, and has findings too.
                self.findings = list(map(str, self.take_findings()))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.cpu = time.process_time() - started

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if call.when == "call":
            cause = call.excinfo.exconly()[:600] if call.excinfo else ""
            stopped = call.excinfo and call.excinfo.errisinstance(TooSlow)
            if stopped:
                self.findings = []  # the kernel that was stopped leaves its outputs unwritten
            self.write(
                item, outcome=report.outcome, cause=cause, cpu=self.cpu, findings=self.findings
            )
            if stopped:  # what it left in its queues would count against the next test
                os._exit(1)
        return report
