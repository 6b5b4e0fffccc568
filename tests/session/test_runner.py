"""`simgpu run`. A program that does not import pyopencl can be run in this process."""

import json
import os
import sys
import textwrap

import pytest

import simgpu
from simgpu.session import runner
from tests.compat.processes import simgpu_run

PRELUDE = """
import sys, numpy as np, simgpu
SOURCE = "__kernel void ones(__global int *a) { a[get_global_id(0)] = 1; }"
def overrun(ctx):
    ctx.program(SOURCE).ones(ctx.zeros(4, np.int32), global_size=5)
"""
OVERRUN = "with simgpu.Context() as ctx:\n    overrun(ctx)\n"
DEFAULTS = dict.fromkeys(("backend", "profile", "seed", "trace", "json"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(code, *args, target="script.py", module=False, allow=(), **options):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(code))
        return runner.run(
            target, list(args), module=module, allow=list(allow), **DEFAULTS | options
        )

    return run


def test_the_script_goes_on_and_each_finding_is_printed_once(run, capsys):
    assert run(OVERRUN * 3 + "print('the end')") == 1
    out, err = capsys.readouterr()
    assert out == "the end\n"
    assert err.count("out-of-bounds: ") == 1
    assert "(3 times)" in err
    assert err.endswith("simgpu: 1 finding in script.py (1 out-of-bounds)\n")


def test_a_context_that_is_left_open_is_finished_and_closed(run, capsys):
    assert run("ctx = simgpu.Context(); held = ctx.device.alloc(8); overrun(ctx)") == 1
    assert "2 findings in script.py (1 out-of-bounds, 1 leak)" in capsys.readouterr().err


def test_threads_are_waited_for_but_not_idle_executors(run):
    code = """
        import concurrent.futures, threading
        pool = concurrent.futures.ThreadPoolExecutor()
        pool.submit(print)
        threading.Timer(0.05, lambda: overrun(simgpu.Context())).start()
    """
    assert run(code) == 1


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("", 0),
        ("sys.exit()", 0),
        ("sys.exit(7)", 7),
        ("sys.exit('a message')", 1),
        ("raise KeyboardInterrupt", 130),
        (OVERRUN + "sys.exit(7)", 1),
        (OVERRUN + "sys.exit(0)", 1),
    ],
)
def test_the_status_is_the_scripts_unless_it_has_findings(run, code, status):
    assert run(code) == status


@pytest.mark.parametrize(("code", "error"), [("1 / 0", "ZeroDivisionError"), ("(", "SyntaxError")])
def test_a_traceback_starts_in_the_script(run, capsys, code, error):
    assert run(code) == 1
    err = capsys.readouterr().err
    assert error in err
    assert err.count('File "') == 1


@pytest.mark.parametrize(
    ("allow", "status"),
    [("out-of-bounds", 0), ("out-of-bounds:ones", 0), ("out-of-bounds:other", 1), ("leak", 1)],
)
def test_allow_silences_a_kind_or_a_kernel(run, allow, status):
    assert run(OVERRUN, allow=[allow]) == status


def test_the_script_sees_the_options_and_the_caller_does_not(run, capsys):
    before = dict(os.environ), sys.argv[:], sys.path[:], sys.modules["__main__"], sys.meta_path[:]
    code = "print(__name__, sys.argv, len(simgpu.Context().devices))\n" + OVERRUN
    run(code, "-x", "1", profile="quad", seed=5)
    out, err = capsys.readouterr()
    assert out == "__main__ ['script.py', '-x', '1'] 4\n"
    assert "SIMGPU_SEED=5" in err
    assert before == (dict(os.environ), sys.argv, sys.path, sys.modules["__main__"], sys.meta_path)


def test_json_is_written_where_the_command_was_given(run, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    run("import os; os.chdir('elsewhere')\n" + OVERRUN + "sys.exit(3)", json="out.json", seed=2)
    report = json.loads((tmp_path / "out.json").read_text())
    (finding,) = report.pop("findings")
    assert report == {
        "version": 1,
        "program": "script.py",
        "backend": "sim",
        "profile": "discrete",
        "seed": 2,
        "contexts": 1,
        "processes": 1,
        "launches": 1,
        "kernels": 1,
        "known": [],
        "pyopencl": [],
        "program_status": 3,
        "failed": [],
        "held": [],
        "refused": [],
        "counters": [],
    }
    assert finding["site"] == {"filename": str(tmp_path / "script.py"), "lineno": 5}
    keys = ("kind", "kernel", "line", "work_item", "count")
    assert [finding[key] for key in keys] == ["out-of-bounds", "ones", 1, [4], 1]


def test_each_busy_context_gets_a_trace(run, tmp_path):
    run("simgpu.Context()\n" + OVERRUN * 2, trace="t.json")
    traces = sorted(tmp_path.glob("t*.json"))
    assert [path.name for path in traces] == ["t-2.json", "t.json"]
    assert all(json.loads(path.read_text())["traceEvents"] for path in traces)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "nothing.py"}, "cannot read the script"),
        ({"target": "."}, "has no __main__.py"),
        ({"target": "no.such.module", "module": True}, "there is no module"),
        ({"backend": "opncl"}, "did you mean 'opencl'"),
        ({"profile": "quads"}, "did you mean 'quad'"),
        ({"allow": ["data-rase"]}, "did you mean 'data-race'"),
        ({"trace": "t.txt"}, "ends in .html or .json"),
        ({"json": "nowhere/out.json"}, "a folder that exists"),
    ],
)
def test_a_bad_option_is_refused_before_the_script_runs(run, capsys, options, message):
    with pytest.raises(simgpu.ArgumentError, match=message):
        run("print('ran')", **options)
    assert not capsys.readouterr().out


def test_a_package_runs_as_a_module_with_no_pyopencl(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "work.py").write_text(PRELUDE + OVERRUN)
    (tmp_path / "app" / "__main__.py").write_text("from . import work; print(work.sys.argv[1:])")
    (tmp_path / "pyopencl.py").write_text("raise ImportError('not installed')")
    result = simgpu_run("-m", "app", "--seed", "x", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "['--seed', 'x']\n")
    assert "work.py:5" in result.stderr


PLATFORM = "import pyopencl as cl; print(cl.get_platforms()[0].name == 'simgpu')\n"
REAL = "import simgpu; simgpu.Context('opencl')\n"


@pytest.mark.parametrize(
    ("options", "code", "stand_in", "note"),
    [
        ([], PLATFORM, True, "it made no context"),
        (["--backend", "opencl"], PLATFORM, False, "PyOpenCL ran on a real driver"),
        (["--backend", "check"], PLATFORM, False, "PyOpenCL ran on a real driver"),
        ([], REAL + PLATFORM, False, "no findings"),
        ([], PLATFORM + REAL, True, "add --backend opencl"),
    ],
)
def test_a_real_backend_gets_the_real_pyopencl(tmp_path, options, code, stand_in, note):
    (tmp_path / "script.py").write_text(code)
    result = simgpu_run(*options, "script.py", cwd=tmp_path)
    assert result.stdout == f"{stand_in}\n"
    assert note in result.stderr


def test_a_pyopencl_program_is_traced(tmp_path):
    script = "tests/compat/planted/missing_wait_for.py"
    simgpu_run("--trace", tmp_path / "t.json", script)
    stored = json.loads((tmp_path / "t.json").read_text())["simgpu"]
    assert [queue["name"] for queue in stored["queues"]] == ["upload", "compute"]
    assert stored["findings"][0]["kind"] == "queue-race"


@pytest.mark.parametrize("ending", ["", "raise KeyError"])
@pytest.mark.parametrize(
    "loss", ["sys.stdout.close()", "r, w = os.pipe(); os.close(r); os.dup2(w, 1); print('unread')"]
)
def test_findings_are_reported_when_nobody_reads_the_output(tmp_path, loss, ending):
    script, report = tmp_path / "script.py", tmp_path / "report.json"
    script.write_text(f"{PRELUDE}{OVERRUN}import os\n{loss}\n{ending}")
    result = simgpu_run("--json", report, script, PYTHONUNBUFFERED="")
    assert result.returncode == 1 and "out-of-bounds" in result.stderr
    assert len(json.loads(report.read_text())["findings"]) == 1


def test_a_file_does_not_replace_the_shipped_profile_of_its_name(run, tmp_path):
    (tmp_path / "quad").write_text("no profile")
    assert run("assert len(simgpu.Context().devices) == 4", profile="quad") == 0
