"""Vast and long launches."""

import tracemalloc

import numpy as np
import pytest

from simgpu.lanes.access import faults
from simgpu.lanes.exec import progress
from tests.lanes.engine import found, run


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("a[get_global_id(0)] = 1;", (2**40,)),
        ("a[get_global_id(0) * get_global_id(1)] = 1;", (2**24, 2**24)),
    ],
)
def test_a_vast_launch_that_overruns_stops_soon_and_takes_little_memory(body, size, monkeypatch):
    monkeypatch.setattr(faults, "_MOST_OVERRUNS", 1 << 18)
    source, local = f"kernel void k(global int *a) {{ {body} }}", (16,) * len(size)
    tracemalloc.start()
    outcome = run(source, np.zeros(64, np.int32), size=size, local=local)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found(outcome) == [("out-of-bounds", 1)] and outcome.stopped
    assert peak < 1 << 24


def test_a_counted_loop_that_keeps_overrunning_is_stopped_with_no_other_finding(monkeypatch):
    monkeypatch.setattr(faults, "_MOST_OVERRUNS", 1 << 18)
    source = "kernel void k(global int *a, uint n) { for (uint j = 0; j < n - 1; j++) a[j] = 1; }"
    outcome = run(source, np.zeros(4, np.int32), np.uint32(0), size=1)
    assert found(outcome) == [("out-of-bounds", 1)] and outcome.stopped
    assert run(source, np.zeros(4, np.int32), np.uint32(9), size=1).stopped is None


def test_a_long_launch_says_how_far_it_is(monkeypatch):
    source = """kernel void k(global int *a) {
        for (int j = 0; j < 600; j++) a[get_global_id(0)] += j;
    }"""
    lines = []
    launch = {"size": 1 << 15, "local": 64, "on_progress": lines.append}
    run(source, np.zeros(1 << 15, np.int32), **launch)
    assert not lines
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(progress, "_INTERVAL", 0)
    run(source, np.zeros(1 << 15, np.int32), **launch)
    assert lines[-1].startswith("kernel `k` has run for ") and "100.0% of its" in lines[-1]
    assert any("50.0%" in line and "loop on line 2 is in turn 256" in line for line in lines)
