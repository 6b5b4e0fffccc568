"""What a new user installs runs the demo, a lab and a C program, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = (sys.executable, "-m", "pip", "-q")
pytestmark = pytest.mark.network


def output(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    output(*PIP, "wheel", "--no-deps", ROOT, cwd=folder)
    [built] = folder.glob("*.whl")
    return built


def repository(folder):
    """A new one, so that it holds the working tree, and the checkout need not be one."""
    copy = shutil.copytree(ROOT, folder / "copy", ignore=shutil.ignore_patterns(".*", "*.pyc"))
    git = ("git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "all"]):
        output(*git, *command, cwd=copy)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("origin", [wheel, repository])
def test_an_install_works_in_a_clean_environment(tmp_path, origin):
    scripts, package = tmp_path / "env" / "bin", origin(tmp_path)
    output(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    output(*PIP, "--python", scripts / "python", "install", "--no-compile", package, cwd=tmp_path)

    assert "NumPy" in output(scripts / "simgpu", "demo", cwd=tmp_path)
    assert "pip install pyopencl" in output(scripts / "simgpu", "devices", cwd=tmp_path)
    output(scripts / "simgpu", "lab", "first-index", cwd=tmp_path)
    assert (
        "hint" in output(scripts / "python", "lab_first_index.py", cwd=tmp_path, status=1).lower()
    )
    output("cc", ROOT / "examples/use_host_ptr.c", "-lOpenCL", "-o", "app", cwd=tmp_path)
    assert output(scripts / "simgpu", "run", "./app", cwd=tmp_path, status=1) == "1 2 3 4\n"
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    assert all((packages / name / "py.typed").exists() for name in ("simgpu", "simgpu_opencl"))
    assert not any((packages / name).exists() for name in ("backends", "tests", "pyopencl"))
