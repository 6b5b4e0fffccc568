"""Every example runs on every backend. Each checks its own results."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import simgpu

FOLDER = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, backend):
        monkeypatch.setenv("SIMGPU_BACKEND", backend)
        monkeypatch.setattr(sys, "argv", [name, "1" if backend == "check" else "3"])
        runpy.run_path(str(FOLDER / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.py")))
def test_an_example_runs(run, name, backend):
    assert run(name, backend)


def test_the_ring_names_the_missing_permission(run):
    assert run("peer_ring.py", "sim").startswith("peer-access")


def test_the_ring_goes_round_four_devices_of_a_driver():
    with simgpu.Context("opencl") as ctx:
        if not ctx.device.limits.unified_memory:
            pytest.skip("the driver is a GPU's, whose devices cannot be multiplied")
    env = os.environ | {"SIMGPU_BACKEND": "opencl", "POCL_DEVICES": "pthread " * 4}
    output = subprocess.check_output([sys.executable, FOLDER / "peer_ring.py"], env=env, text=True)
    assert output.startswith("peer-access")
    assert "160 bytes went device to device" in output


def test_use_host_is_stale_only_on_a_discrete_device(run):
    discrete, integrated = run("use_host.py", "sim").split("integrated")
    assert "computed 2, the host sees 0" in discrete
    assert "computed 42, the host sees 42" in integrated
    assert all("unmapped-write, unread-result" in part for part in (discrete, integrated))


def test_double_buffering_overlaps_in_virtual_time(run):
    assert float(re.search(r"([\d.]+) times", run("double_buffer.py", "sim"))[1]) > 1.5
