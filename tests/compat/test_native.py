"""Programs in C, and native libraries inside Python, under `simgpu run`."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import simgpu
from simgpu.compat.icd import shim
from tests.compat.processes import ROOT, python, simgpu_run

FOLDER = Path(__file__).with_name("native")
CASES = re.findall(r"^CASE\((\w+)\) \{( // unsafe)?", (FOLDER / "planted.c").read_text(), re.M)
PLANTED = [name for name, _ in CASES]
STRICT = ("--profile", "modern", "--checks", "all")
CORRECT = """rounding_mode_is_the_hosts_own sleeping_until_called_back user_event_holds_a_copy_back
    binary_round_trip codes_of_refused_calls siblings_of_a_mapped_sub_buffer svm_through_a_buffer
    child_that_only_exits""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")

    def built(source, *flags):
        target = folder / "".join([Path(source).stem, *flags])
        if not target.exists():
            command = ["cc", "-rdynamic", "-pthread", *(flags or ["-g"]), "-o", target]
            subprocess.run([*command, FOLDER / source, "-lOpenCL", "-ldl", "-lm"], check=True)
        return target

    return built


def on_a_driver(*command, **environment):
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=200
    )
    return result.stdout


def right(names):
    return "".join(f"{name} right\n" for name in names)


def line_with(path, text):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)


@pytest.mark.parametrize("optimization", ["-O0", "-O2"])
def test_each_mistake_is_named_at_its_line(build, tmp_path, optimization):
    source, report = FOLDER / "planted.c", tmp_path / "report.json"
    program = build(source, "-g", optimization, "-fno-optimize-sibling-calls", "-fno-crossjumping")
    result = simgpu_run(*STRICT, "--json", report, program, "bug", *PLANTED)
    assert result.returncode == 1
    marks = (re.search(r"; // ([a-z-]+)$", line) for line in source.read_text().splitlines())
    planted = {(mark[1], str(source), number) for number, mark in enumerate(marks, 1) if mark}
    assert len(planted) == len(PLANTED)
    findings = json.loads(report.read_text())["findings"]
    assert {(each["kind"], *each["site"].values()) for each in findings} == planted
    assert not any(re.search(r"after=|wait_for|buf\.", each["fix"]) for each in findings)


def test_the_twins_are_silent(build):
    result = simgpu_run(*STRICT, build("planted.c"), "twin", *PLANTED)
    assert (result.returncode, result.stdout) == (0, right(PLANTED)), result.stderr
    assert "refused" not in result.stderr


def test_a_driver_agrees_with_the_twins_and_hides_the_mistakes(build):
    assert on_a_driver(build("planted.c"), "twin", *PLANTED) == right(PLANTED)
    safe = [name for name, unsafe in CASES if not unsafe]
    runs = (on_a_driver(build("planted.c"), "bug", *safe, DOZE="1") for _ in range(5))
    assert right(safe) in runs  # some are races, which a busy machine may lose


def test_correct_programs_do_as_on_a_driver(build):
    program = build("manners.c")
    assert on_a_driver(program, "twin", *CORRECT) == right(CORRECT)
    result = simgpu_run("--profile", "modern", program, "twin", *CORRECT, "out_of_memory")
    assert (result.returncode, result.stdout) == (0, right([*CORRECT, "out_of_memory"]))
    hog = line_with(FOLDER / "manners.c", "while (!code)")
    assert re.search(rf"bytes are held by \d+ made at \S*manners.c:{hog}\b", result.stderr)
    made = line_with(FOLDER / "scene.h", "clCreateContext")
    assert re.search(
        rf"still held at exit(.|\n)* 1 context made at \S*scene.h:{made}\n", result.stderr
    )


def test_the_example_is_right_on_a_driver_and_wrong_here(build):
    source = ROOT / "examples/use_host_ptr.c"
    program = build(source)
    assert on_a_driver(program) == "2 4 6 8\n"
    result = simgpu_run(program)
    assert (result.returncode, result.stdout) == (1, "1 2 3 4\n")
    assert f"use_host_ptr.c:{line_with(source, 'clEnqueueNDRange')} " in result.stderr
    assert "1 unread-result" in result.stderr
    result = simgpu_run(program, "--fixed")
    assert (result.returncode, result.stdout) == (0, "2 4 6 8\n")
    assert len(result.stderr.splitlines()) == 2


def test_with_no_debug_information_a_finding_names_the_function(build):
    result = simgpu_run(build("planted.c", "-O0"), "bug", "released_twice")
    assert "released at released_twice in planted-O0" in result.stderr


@pytest.mark.parametrize(
    ("case", "status"),
    [
        ("crash_after_a_finding", -signal.SIGSEGV),
        ("status_after_a_finding", 7),
        ("end_with_no_wait", 1),
    ],
)
def test_a_finding_outlives_the_program(build, tmp_path, case, status):
    result = simgpu_run(build("manners.c"), "bug", case, cwd=tmp_path)
    assert result.returncode == status
    assert "(1 out-of-bounds)" in result.stderr
    # The kernel is shown where its string is.
    assert f"scene.h:{line_with(FOLDER / 'scene.h', 'void twice')} " in result.stderr


def test_the_programs_streams_and_signals_are_its_own(build):
    command = [
        sys.executable,
        "-m",
        "simgpu",
        "run",
        build("manners.c"),
        "twin",
        "streams",
        "sleeps",
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        print("typed", file=process.stdin, flush=True)
        lines = [process.stdout.readline() for _ in range(4)]
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert lines == ["typed\n", "from the kernel\n", "streams right\n", "asleep\n"]


def test_a_baseline_and_a_trace_apply(build, tmp_path):
    command = (build("planted.c"), "bug", "launch_while_mapped")
    baseline = ("--baseline", tmp_path / "known.json")
    simgpu_run(*baseline, "--update-baseline", "--trace", tmp_path / "trace.json", *command)
    assert "twice" in (tmp_path / "trace.json").read_text()
    assert simgpu_run(*baseline, *command).returncode == 0
    result = simgpu_run(*baseline, *command, "released_twice")
    assert (result.returncode, "double-free" in result.stderr) == (1, True)


@pytest.mark.parametrize("profile", ["quad", "modern"])
def test_clinfo_runs_to_its_end_and_sees_one_platform(profile):
    result = simgpu_run("--profile", profile, "clinfo")
    assert result.returncode == 0
    assert re.search(r"Number of platforms +1\n", result.stdout)
    assert "NULL platform behavior" in result.stdout
    assert not re.search(r"<.*(error|size mismatch).*>", result.stdout)


def test_pyvkfft_works_on_the_stand_ins_arrays(tmp_path):
    (tmp_path / "transform.py").write_text(
        "import numpy as np, pyopencl as cl, pyopencl.array, pyvkfft.fft\n"
        "queue = cl.CommandQueue(cl.create_some_context())\n"
        "x = np.random.default_rng(0).random((6, 20)).astype(np.complex64)\n"
        "y = pyvkfft.fft.fftn(cl.array.to_device(queue, x)).get()\n"
        "print(np.allclose(y, np.fft.fftn(x), atol=1e-4))\n"
    )
    result = simgpu_run("--require-launch", tmp_path / "transform.py")
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr


@pytest.mark.parametrize("lock", ["with_a_mutex", "with_a_spin_lock"])
def test_a_thread_that_waits_with_the_gil_for_a_librarys_lock_does_not_hang(build, tmp_path, lock):
    (tmp_path / "threads.py").write_text(
        "import ctypes, sys\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        f"call = ctypes.PyDLL(sys.argv[1]).{lock}\n"
        "print(list(ThreadPoolExecutor(3).map(call, range(3))))\n"
    )
    result = simgpu_run(tmp_path / "threads.py", build("library.c", "-shared", "-fPIC"))
    assert (result.returncode, result.stdout) == (0, "[0, 2, 4]\n"), result.stderr


def test_the_table_is_in_the_order_of_the_header():
    code = "from simgpu.compat.icd import dispatch; print(*dispatch.NAMES)"
    ours = python("-c", code).stdout.split()
    header = subprocess.run(
        ["cc", "-E", "-P", "-DCL_TARGET_OPENCL_VERSION=300", "-x", "c", "-"],
        input="#include <CL/cl_icd.h>",
        capture_output=True,
        text=True,
    ).stdout
    members = re.search(r"struct _cl_icd_dispatch *\{(.*?)\}", header, re.S)[1]
    theirs = re.findall(r"(\w+)\s*;", members)
    assert ours == ["None" if re.search("D3D|DX9", name) else name for name in theirs]


def test_runs_that_start_together_share_one_build(tmp_path):
    def listing(_):
        return simgpu_run("clinfo", "--list", XDG_CACHE_HOME=str(tmp_path)).stdout

    with ThreadPoolExecutor(3) as threads:
        assert all("simgpu" in text for text in threads.map(listing, range(3)))
    assert len(list(tmp_path.rglob("*.so"))) == 1


def test_with_no_compiler_only_native_programs_are_refused(build, tmp_path):
    bare = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    result = simgpu_run(build("manners.c"), "twin", **bare)
    assert (result.returncode, "needs a C compiler" in result.stderr) == (2, True)
    script = ROOT / "tests/compat/planted/pool_slack.py"
    assert simgpu_run(script, "--fixed", **bare).stdout == "right\n"


def test_a_missing_libpython_and_another_system_are_named(monkeypatch):
    monkeypatch.setattr(sysconfig, "get_config_var", lambda key: None)
    with pytest.raises(simgpu.UnsupportedError, match="no shared libpython"):
        shim.libpython()
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(simgpu.UnsupportedError, match="needs Linux"), shim.variables():
        pass
