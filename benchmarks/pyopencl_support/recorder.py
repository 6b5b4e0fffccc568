"""A pytest plugin that writes one line of JSON for each of pyopencl's tests.

Tests that the file already names are left out, so a run goes on after a crash or a stop.
"""

import json
import os
import re
import signal
import time
import warnings
from pathlib import Path

import pytest

CPU_LIMIT = 120
_DEVICE = re.compile(r"<context factory for <.*?>>|<pyopencl\.(Platform|Device) .*?>")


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
        from simgpu.compat import pyopencl

        pyopencl.install()
        take_findings = pyopencl._take_findings
        take_findings()  # from now on, a test goes on past its findings
    config.pluginmanager.register(Recorder(config.getoption("record"), take_findings))


def _stop(number, frame):
    raise TooSlow(f"over {CPU_LIMIT} s of CPU")


class Recorder:
    def __init__(self, path, take_findings):
        self.path = path
        self.take_findings = take_findings
        self.findings = []

    @staticmethod
    def name(item):
        return _DEVICE.sub("device", f"{item.path.name}::{item.name}")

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
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                try:
                    return (yield)
                finally:
                    # What the test never waited for is part of its time, and has findings too.
                    found = self.take_findings()
                    found += [w.message for w in warned if w.category.__name__ == "HazardWarning"]
                    self.findings = list(map(str, found))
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
