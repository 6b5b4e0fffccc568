"""Our own backends pass the suite, and so does the one that the manual shows."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import simgpu
from simgpu import conformance

ROOT = Path(__file__).parents[2]


def summary(output):
    return tuple(map(int, re.search(r"(\d+) passed, (\d+) failed, (\d+) absent", output).groups()))


def test_a_backend_of_ours_passes(backend, capsys):
    status = conformance.main(backend)
    output = capsys.readouterr().out
    passed, failed, absent = summary(output)
    assert (status, failed) == (0, 0), output
    assert passed >= 30 and absent <= 2, output
    assert "absent: FFT" not in output


def test_an_unknown_backend_is_an_error():
    with pytest.raises(simgpu.ArgumentError, match="did you mean 'opencl'"):
        conformance.main("opnecl")


def test_the_backend_of_the_manual_is_found_by_its_entry_point_and_passes(tmp_path):
    page = (ROOT / "docs" / "backends.md").read_text("utf-8").split("## Writing a backend")[1]
    code, project = re.findall(r"^```(?:python|toml)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    ((group, points),) = tomllib.loads(project)["project"]["entry-points"].items()
    (tmp_path / "simgpu_tiny.py").write_text(code)
    # What an installer would leave beside the module.
    info = tmp_path / "simgpu_tiny-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: simgpu-tiny\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\ntiny = {points['tiny']}\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def run(*args):
        env = os.environ | {"PYTHONPATH": path, "SIMGPU_BACKEND": "tiny"}
        done = subprocess.run([sys.executable, *args], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    output = run("-m", "simgpu", "conformance", "--backend", "tiny")
    assert output.startswith("tiny: NumPy") and "the tiny backend has no FFT" in output
    assert summary(output)[0] >= 28
    assert "matches NumPy" in run(ROOT / "examples" / "heat.py")
