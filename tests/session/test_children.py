"""The findings of child processes reach the run that started them."""

import json
import multiprocessing
import textwrap

import pytest

from tests.compat.processes import simgpu_run
from tests.session.programs import ON_A_DRIVER, PRELUDE

LIBRARY = PRELUDE.replace(" pytest,", "") + ON_A_DRIVER


@pytest.fixture
def run(tmp_path):
    def run(code, *options):
        (tmp_path / "work.py").write_text(LIBRARY)
        main = textwrap.indent(textwrap.dedent(code), "    ")
        head = "import multiprocessing, subprocess, sys, work\nif __name__ == '__main__':\n"
        (tmp_path / "main.py").write_text(head + main)
        result = simgpu_run("--json", "out.json", *options, "main.py", cwd=tmp_path)
        return result, json.loads((tmp_path / "out.json").read_text())

    return run


def child(code, *flags, **keywords):
    words = [*flags, "-c", f"import sys; sys.path.insert(0, ''); from work import *; {code}"]
    extra = "".join(f", {key}={value}" for key, value in keywords.items())
    return f"subprocess.run([sys.executable, *{words!r}]{extra})\n"


@pytest.mark.parametrize(
    "code",
    [
        child("on_a_driver(wait=False)"),
        child("on_a_driver(); os.kill(os.getpid(), 9)"),
        child("on_a_driver()", "-I"),
        child("overrun_twos(simgpu.Context())", env="{**work.os.environ, 'PYTHONPATH': ''}"),
        child(f"import subprocess; exec({child('on_a_driver()')!r})"),
        "if work.os.fork() == 0:\n    work.on_a_driver(); work.os._exit(0)\nwork.os.wait()",
    ],
    ids=["never waits", "killed", "isolated", "own path", "grandchild", "bare fork"],
)
def test_a_childs_finding_is_in_the_summary_the_json_and_the_status(run, code):
    result, report = run(code)
    assert result.returncode == 1
    assert result.stderr.count("out-of-bounds: in kernel `twos`") == 1
    assert "found in a child process" in result.stderr
    assert [(each["kind"], each["kernel"]) for each in report["findings"]] == [
        ("out-of-bounds", "twos")
    ]
    assert (report["launches"], report["processes"], report["program_status"]) == (1, 1, 0)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_each_start_method_is_checked_even_if_nobody_joins(run, method):
    result, report = run(f"""
        work.overrun(work.simgpu.Context(), size=4)
        context = multiprocessing.get_context({method!r})
        with context.Pool(1) as pool:
            pool.apply(work.on_a_driver)
        context.Process(target=work.on_a_driver, args=(5, False)).start()
    """)
    assert result.returncode == 1
    assert [each["count"] for each in report["findings"]] == [2]
    assert "checked 3 launches of 2 kernels in 3 processes" in result.stderr


def test_a_correct_or_allowed_child_is_silent(run):
    code = child("on_a_driver(4)") + child("overrun(simgpu.Context())")
    result, report = run(code, "--allow", "out-of-bounds:ones", "--require-launch")
    assert (result.returncode, report["findings"], report["processes"]) == (0, [], 2)


def test_the_launch_of_a_child_that_died_before_waiting_is_said_to_be_unchecked(run):
    result, _ = run(child("on_a_driver(wait=False); os._exit(0)"))
    assert "1 more launch never ran to the end" in result.stderr


def test_a_sitecustomize_of_the_users_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    (tmp_path / "main.py").write_text(
        "import subprocess, sys; subprocess.run([sys.executable, '-c', ''])"
    )
    assert simgpu_run("main.py", cwd=tmp_path, PYTHONPATH=str(tmp_path)).stdout == "mine\n" * 2


def test_the_workers_of_xdist_report_to_simgpu_run(tmp_path):
    tests = "def test_bad(): on_a_driver()\ndef test_good(): on_a_driver(4)"
    (tmp_path / "test_user.py").write_text(LIBRARY + tests)
    result = simgpu_run("--json", "out.json", "-m", "pytest", "-n2", cwd=tmp_path)
    report = json.loads((tmp_path / "out.json").read_text())
    assert result.returncode == 1
    assert (len(report["findings"]), report["launches"], report["processes"]) == (1, 2, 2)


@pytest.mark.parametrize("options", [(), ("-n2",)])
def test_a_childs_finding_fails_the_test_that_started_it(suite, pytester, options):
    pytester.makepyfile(work=LIBRARY)
    source = f"""
        import multiprocessing, subprocess
        def test_subprocess(): {child("on_a_driver(); os.abort()")}
        def test_correct(): {child("on_a_driver(4)")}
        def test_fork():
            process = multiprocessing.get_context("fork").Process(target=on_a_driver)
            process.start()
            process.join()
        @pytest.mark.simgpu(allow=["out-of-bounds"])
        def test_allowed(): {child("on_a_driver()")}
    """
    result = suite(source, "--simgpu-pyopencl", *options)
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines_random(["FAILED*test_subprocess*", "FAILED*test_fork*"])
    result.stdout.no_fnmatch_line("*pluggy/*")


def test_a_suite_that_asks_for_no_gate_leaves_its_children_alone(suite):
    suite("def test_it(gpu): assert 'SIMGPU_SESSION' not in os.environ").assert_outcomes(passed=1)
