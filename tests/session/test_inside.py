"""The flags that look inside the kernels of a whole run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import simgpu
from tests.session.programs import ON_A_DRIVER, PRELUDE

HEADER = """int used(int x) {
    return x < 0 ? -x : x;
}
int unused(int x) {
    return 2 * x;
}
"""
KERNELS = """#include "helpers.h"
__kernel void sign(__global int *a, int n) {
    int i = get_global_id(0);
    if (i < n)
        a[i] = used(i);
    else
        a[i] = -1;
#if EXTRA
    a[i] += 1;
#endif
}
__kernel void idle(__global int *a) {
    a[0] = 0;
}
"""
LAUNCH = """
from pathlib import Path

def sign(n, extra=0):
    with simgpu.Context() as ctx:
        program = ctx.program(Path("kernels.cl"), options=f"-DEXTRA={extra}")
        program.sign(ctx.empty(4, np.int32), n, global_size=4)
"""


def write_kernels():
    Path("helpers.h").write_text(HEADER)
    Path("kernels.cl").write_text(KERNELS)


def lcov(path="cov.info"):
    """Return the lines of each record, by the name of its file."""
    records = [text.split() for text in Path(path).read_text().split("end_of_record")[:-1]]
    return {Path(lines[1].removeprefix("SF:")).name: lines for lines in records}


def test_coverage_shows_an_else_a_side_a_helper_and_a_kernel_that_never_ran(script):
    write_kernels()
    status, report = script(LAUNCH + "sign(4); overrun(simgpu.Context(), size=4)", cov="cov.info")
    files = lcov()
    assert {"DA:5,4", "DA:7,0", "BRDA:4,0,1,0", "FNDA:0,idle", "DA:13,0"} <= {*files["kernels.cl"]}
    assert {"BRDA:2,0,0,0", "BRDA:2,0,1,4", "FNDA:0,unused", "DA:5,0"} <= {*files["helpers.h"]}
    line = PRELUDE.split("\n").index("    a[i] = 1;") + 1
    assert {f"DA:{line},4", "FNDA:0,twos"} <= {*files["script.py"]}
    assert status == 0 and re.search(r"helpers.h +1/2 +1/2 +2 \(never true\), 5\n", report)
    command = ["genhtml", "--branch-coverage", "-o", "html", "cov.info"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "(3 of 6 branches)" in done.stdout


def test_all_three_flags_reach_child_processes_and_pyopencl(script):
    write_kernels()
    Path("child.py").write_text(PRELUDE + ON_A_DRIVER + LAUNCH + "sign(0, 1); on_a_driver(4)")
    code = """
        import multiprocessing, subprocess
        sign(4)
        subprocess.run([sys.executable, "child.py"])
        child = multiprocessing.get_context("fork").Process(target=sign, args=(4,))
        child.start(); child.join()
    """
    flags = {"cov": "cov.info", "counters": True, "watch": "twos:3"}
    status, report = script(code, prelude=PRELUDE + LAUNCH, **flags)
    assert {"DA:5,8", "DA:7,4", "DA:9,4", "FNDA:12,sign"} <= {*lcov()["kernels.cl"]}
    assert "FNDA:4,twos" in lcov()["child.py"]
    assert status == 0 and "write a[3] = 2" in report
    assert (
        "kernel `sign` with -DEXTRA=0, 2 launches: 8 work-items" in report
        and "kernel `twos`: 4 " in report
    )


def test_coverage_is_merged_over_tests_and_workers(suite):
    write_kernels()
    tests = "@pytest.mark.parametrize('n', [0, 4, 4])\ndef test_sign(n): sign(n)"
    result = suite(tests, "-n2", "--simgpu-cov", "cov.info", prelude=PRELUDE + LAUNCH)
    result.assert_outcomes(passed=3)
    assert {"DA:5,8", "DA:7,4", "BRH:2"} <= {*lcov()["kernels.cl"]}
    result.stdout.re_match_lines([r" +kernels.cl +4/5 +2/2 +13$"])


@pytest.mark.parametrize(
    ("watch", "words"),
    [
        ("ones:2", "shows only the first 5 of 7 launches"),
        ("o*:2,0", "work-item 2 of kernel `ones`: 3 steps"),
        ("ones:4", "no launch of `ones` had work-item 4"),
        ("one:0", "did you mean 'ones'?"),
    ],
)
def test_a_watch_says_what_it_saw(script, watch, words):
    status, report = script("for _ in range(7): overrun(simgpu.Context(), size=4)", watch=watch)
    assert status == 0 and words in report


@pytest.mark.parametrize(
    "flags",
    [*({"watch": text} for text in ("k", "k:", ":1", "k:-1", "k:1,2,3,4")), {"cov": "no/cov.info"}],
)
def test_a_bad_flag_is_refused_before_the_program_runs(script, flags):
    with pytest.raises(simgpu.ArgumentError, match=f"--{next(iter(flags))} "):
        script("open('ran', 'w')", **flags)
    assert not Path("ran").exists()


def test_coverage_says_what_it_leaves_out(script):
    code = """
        with simgpu.Context() as ctx:
            Path("gone.cl").write_text(SOURCE)
            ctx.program(Path("gone.cl"))
            os.remove("gone.cl")
            ctx.program(" ".join("kernel,void,made_up(),{,}".split(",")))
    """
    _, report = script(code, prelude=PRELUDE + LAUNCH, cov="cov.info")
    assert not lcov() and "1 file that the run has deleted" in report
    assert "found in no file: `made_up`" in report


def test_the_json_file_has_the_counters(script):
    script("overrun(simgpu.Context(), size=4)", counters=True, json="run.json")
    [entry] = json.loads(Path("run.json").read_text())["counters"]
    assert (entry["kernel"], entry["launches"], entry["bytes_stored"]) == ("ones", 1, 16)


def test_the_marker_asks_for_counters_and_a_record(suite):
    tests = """
        @pytest.mark.simgpu(counters=True, record=True)
        def test_inside(gpu):
            event = gpu.program(SOURCE).twos(gpu.zeros(4, np.int32), global_size=4)
            assert event.counters.bytes_stored == 16 and event.steps(0)
    """
    suite(tests).assert_outcomes(passed=1)


NATIVE = r"""#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
const char *source =
    "kernel void mark(global int *a) {\n"
    "    int i = get_global_id(0);\n"
    "    if (i < 100)\n"
    "        a[16 * i] = i + 40;\n"
    "    else\n"
    "        a[0] = -12345678;\n"
    "}\n";
int main(void) {
    cl_context context = clCreateContextFromType(0, CL_DEVICE_TYPE_ALL, 0, 0, 0);
    cl_device_id device;
    clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof device, &device, 0);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, 0, 0);
    cl_program program = clCreateProgramWithSource(context, 1, &source, 0, 0);
    clBuildProgram(program, 0, 0, "", 0, 0);
    cl_kernel kernel = clCreateKernel(program, "mark", 0);
    int *a = clSVMAlloc(context, CL_MEM_READ_WRITE, 4096, 0);
    size_t size = 32;
    clSetKernelArgSVMPointer(kernel, 0, a + 5);
    clEnqueueNDRangeKernel(queue, kernel, 1, 0, &size, &size, 0, 0, 0);
    return clFinish(queue);
}
"""


def test_all_three_flags_reach_a_native_program(tmp_path):
    (tmp_path / "app.c").write_text(NATIVE)
    subprocess.run(["cc", "-g", "app.c", "-o", "app", "-lOpenCL"], cwd=tmp_path, check=True)
    flags = ["--profile", "modern", "--counters", "--cov", "cov.info", "--watch", "mark:2"]
    command = [sys.executable, "-m", "simgpu", "run", *flags, "./app"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"app.c:7 .* write a\[32\] = 42\n", done.stderr)
    assert "work-items are 64 bytes apart" in " ".join(done.stderr.split())
    assert {"DA:7,32", "DA:9,0"} <= {*lcov(tmp_path / "cov.info")["app.c"]}
