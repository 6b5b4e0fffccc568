"""What a new user installs runs the demo, outside the checkout and without pyopencl."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.network


def output(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_runs_the_demo_in_a_clean_environment(tmp_path):
    pip, scripts = (sys.executable, "-m", "pip", "-q"), tmp_path / "env" / "bin"
    output(*pip, "wheel", "--no-deps", ROOT, cwd=tmp_path)
    output(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    output(*pip, "--python", scripts / "python", "install", "--no-compile", wheel, cwd=tmp_path)

    assert "NumPy" in output(scripts / "simgpu", "demo", cwd=tmp_path)
    assert "pip install pyopencl" in output(scripts / "simgpu", "devices", cwd=tmp_path)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    assert all((packages / name / "py.typed").exists() for name in ("simgpu", "simgpu_opencl"))
    assert not any((packages / name).exists() for name in ("backends", "tests", "pyopencl"))
