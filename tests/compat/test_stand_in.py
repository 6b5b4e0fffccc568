"""The stand-in as a whole: the checks in inside/, its constants, and how it is installed."""

import importlib.metadata
import inspect
from pathlib import Path

import pyopencl._cl
import pytest

from simgpu.compat.pyopencl import exports
from simgpu.driver import constants
from tests.compat.processes import python, simgpu_run

CHECKS = sorted(Path(__file__).with_name("inside").glob("check_*.py"))
ONLY_IN_C = {
    *("ICD_SUFFIX_KHR", "INVALID_PROPERTY", "INTEROP_USER_SYNC", "SIZE", "DEVICE_DEFAULT"),
    *("LATEST_CONFORMANCE_VERSION_PASSED", "SUB_GROUP_SIZES_INTEL"),
    *("SVM_PTRS", "SVM_FINE_GRAIN_SYSTEM", "COMPILE_SUB_GROUP_SIZE_INTEL"),
    "INTEGER_DOT_PRODUCT_CAPABILITIES_KHR",
    *(f"{type}_FP_ATOMIC_CAPABILITIES_EXT" for type in ("HALF", "SINGLE", "DOUBLE")),
}
INSTALL = "import simgpu; simgpu.compat.pyopencl.install()\n"
PRELUDE = f"""{INSTALL}
import numpy as np, pyopencl as cl, pyopencl.array
ctx = cl.create_some_context()
queue = cl.CommandQueue(ctx)
"""


@pytest.mark.parametrize("side", [["--simulate"], []], ids=["stand-in", "driver"])
def test_the_checks_pass(side):
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-p", "tests.compat.inside.plugin"]
    result = python("-m", "pytest", *options, *side, *CHECKS)
    assert result.returncode == 0, result.stdout + result.stderr


def test_constants_are_those_of_the_extension_module():
    groups = {n: g for n, g in vars(constants).items() if isinstance(g, constants.Group)}
    assert len(groups) > 50
    for name, group in groups.items():
        real = vars(getattr(pyopencl._cl, name, object))
        ours = {key: value for key, value in vars(group).items() if key[0].isupper()}
        assert all(real[key] == ours[key] for key in ours.keys() & real.keys())
        assert ours.keys() - real.keys() <= ONLY_IN_C


def test_every_name_of_the_extension_module_is_there():
    real = {n for n, v in vars(pyopencl._cl).items() if callable(v) or inspect.isclass(v)}
    missing = {name for name in real - exports.EXPORTS.keys() if "gl" not in name.lower()}
    assert not missing


def test_it_needs_no_driver(tmp_path):
    code = INSTALL * 2 + "import pyopencl as cl; print([p.name for p in cl.get_platforms()])"
    assert python("-c", code, OCL_ICD_VENDORS=str(tmp_path)).stdout == "['simgpu']\n"


def test_installing_too_late_says_so():
    result = python("-c", "import pyopencl\n" + INSTALL)
    assert "ArgumentError: pyopencl is already imported" in result.stderr


def test_installing_after_the_opencl_backend_says_so():
    result = python("-c", "import simgpu_opencl\n" + INSTALL)
    assert "ArgumentError: the opencl backend" in result.stderr


def test_a_missing_pyopencl_says_how_to_get_it():
    result = python("-c", "import sys; sys.modules['pyopencl'] = None\n" + INSTALL)
    assert "pip install pyopencl" in result.stderr


@pytest.mark.parametrize(("release", "status"), [("2022.3", 1), ("2099.1", 0)])
def test_an_untested_release_is_named(tmp_path, release, status):
    info = tmp_path / f"pyopencl-{release}.dist-info"
    info.mkdir()
    metadata = importlib.metadata.distribution("pyopencl").read_text("METADATA")
    (info / "METADATA").write_text(
        metadata.replace(f"Version: {pyopencl.VERSION_TEXT}", f"Version: {release}")
    )
    result = python("-c", INSTALL, cwd=tmp_path)
    assert result.returncode == status
    assert f"and this is {release}" in result.stderr
    assert "pip install" in result.stderr


def test_what_nothing_waited_for_is_printed_at_exit():
    code = PRELUDE + "unset = cl.UserEvent(ctx); x = cl.array.empty(queue, 4, 'f'); x += 1"
    assert "uninitialized-read" in python("-c", code).stderr


def test_the_race_in_pyopencls_own_scan_only_warns():
    result = python(
        "-c", PRELUDE + "print(cl.array.cumsum(cl.array.arange(queue, 99, dtype='i')).get()[-1])"
    )
    assert (result.returncode, result.stdout) == (0, f"{sum(range(99))}\n")
    assert "HazardWarning: data-race" in result.stderr
    assert "none in your program" in result.stderr


def test_code_that_lends_a_buffer_runs_under_check(tmp_path):
    (tmp_path / "lend.py").write_text(
        "import numpy as np, simgpu, simgpu.interop, pyopencl.array\n"
        "with simgpu.Context('check') as ctx:\n"
        "    x = ctx.array(np.arange(4, dtype=np.int32))\n"
        "    with simgpu.interop.as_pyopencl(x, 'rw') as array:\n"
        "        array *= 3\n"
        "    print(x.numpy())\n"
    )
    result = simgpu_run("--require-launch", tmp_path / "lend.py")
    assert (result.returncode, result.stdout) == (0, "[0 3 6 9]\n"), result.stderr
