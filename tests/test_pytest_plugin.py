import os
import re
import shlex
import sys
import textwrap
from types import SimpleNamespace

import pytest

import simgpu

PRELUDE = """
import os, threading
import numpy as np, pytest, simgpu
from simgpu.testing import expect_finding

def race(gpu, memory):
    upload = gpu.device.new_queue()
    upload.copy(memory, np.ones(4, np.float32))
    gpu.device.queue.fill(memory, np.float32(2))
"""


@pytest.fixture(scope="module", autouse=True)
def imported_already():
    """pytester forgets the modules that a test imports, and extensions cannot be loaded twice."""
    for backend in ("sim", "opencl"):
        with simgpu.Context(backend) as ctx:
            simgpu.testing.assert_transfers(ctx, to_host=0)


@pytest.fixture
def run(pytester):
    def run(source, *options, isolated=False):
        pytester.makepyfile(test_user=PRELUDE + textwrap.dedent(source))
        runner = pytester.runpytest_subprocess if isolated else pytester.runpytest_inprocess
        return runner("-v", "-p", "no:hypothesispytest", *options)

    return run


def outcomes(result):
    """Return each test's name with its outcomes, an error in teardown included."""
    found = {}
    for name, word in re.findall(r"^test_user.py::(\S+) ([A-Z]+)", result.stdout.str(), re.M):
        found[name] = f"{found.get(name, '')} {word}".strip()
    return found


def test_a_run_that_does_not_use_the_plugin_imports_nothing_heavy(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # other plugins may import NumPy
    pytester.makepyfile("""
        import sys

        def test_first():
            pass

        def test_then():
            assert "simgpu.pytest_plugin" in sys.modules
            assert not {"numpy", "rich", "pyopencl", "simgpu.core"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess("-p", "simgpu").assert_outcomes(passed=2)


def test_a_finding_fails_the_test_itself_and_no_other(run):
    result = run("""
        KEPT = []

        def test_never_waits(gpu):
            with gpu.device.alloc(16) as memory:
                race(gpu, memory)

        def test_waits(gpu):
            with gpu.device.alloc(16) as memory:
                race(gpu, memory)
                gpu.finish()

        def test_drops_memory(gpu):
            gpu.device.alloc(16)
            gpu.finish()

        def test_keeps_memory(gpu):
            KEPT.append(gpu.device.alloc(16))

        def test_never_reads(gpu):
            with gpu.device.use_host(np.zeros(4, np.float32)) as memory:
                gpu.device.queue.fill(memory, np.float32(1))

        def test_in_a_thread(gpu):
            memory = gpu.device.alloc(16)
            memory.free()
            thread = threading.Thread(target=memory.free)
            thread.start()
            thread.join()

        def test_asks_late(request):
            request.getfixturevalue("gpu").device.alloc(16)

        def test_clean(gpu):
            assert gpu.findings == [] and gpu.stats.allocations == 0
    """)
    seen = outcomes(result)
    assert seen.pop("test_clean") == "PASSED"
    assert list(seen.values()) == ["FAILED"] * 7


def test_a_finding_that_the_test_answers_for_passes(run):
    run("""
        def test_raises(gpu):
            with gpu.device.alloc(16) as memory, pytest.raises(simgpu.HazardError):
                race(gpu, memory)
                gpu.finish()

        def test_expects(gpu):
            with expect_finding(gpu, "leak"):
                gpu.device.alloc(16)

        def test_allows(gpu):
            gpu.allow("leak")
            gpu.device.alloc(16)

        def test_closes(gpu):
            gpu.close()
    """).assert_outcomes(passed=4, warnings=0)


def test_fixtures_may_use_the_context_in_their_teardown(run):
    result = run("""
        @pytest.fixture
        def memory(gpu):
            with gpu.device.alloc(16) as memory:
                yield memory
                gpu.device.queue.fill(memory, np.float32(0)).wait()

        @pytest.fixture
        def never_freed(gpu):
            return gpu.device.alloc(16)

        def test_clean(memory):
            pass

        def test_finaliser(gpu, request):
            request.addfinalizer(gpu.device.alloc(16).free)

        def test_races(gpu, memory):
            race(gpu, memory)

        def test_leaks_in_a_cycle(gpu, memory):
            cycle = [gpu.device.alloc(16)]
            cycle.append(cycle)

        def test_fixture_leaks(never_freed):
            pass
    """)
    assert outcomes(result) == {
        "test_clean": "PASSED",
        "test_finaliser": "PASSED",
        "test_races": "FAILED",
        "test_leaks_in_a_cycle": "FAILED",
        "test_fixture_leaks": "PASSED ERROR",
    }


@pytest.mark.parametrize("wait", ["gpu.finish()", "pass"])
def test_a_failure_shows_the_users_lines_and_none_of_ours(run, wait):
    source = f"""
        def test_it(gpu):
            with gpu.device.alloc(16) as memory:
                race(gpu, memory)
                {wait}
    """
    ours = re.compile(r"(simgpu|pluggy|_pytest)/\S+\.py|contextlib")
    shown = run(source).stdout
    shown.fnmatch_lines([">*gpu.*", "E*queue-race*", "E*upload.copy(memory*", "E*queue.fill(*"])
    assert not ours.search(shown.str())
    assert "simgpu/" in run(source, "--full-trace").stdout.str()


def test_a_failed_assertion_is_shown_with_the_race_behind_it_and_no_leak(run):
    result = run("""
        def test_it(gpu):
            memory = gpu.device.alloc(16)
            race(gpu, memory)
            assert 1 == 2
    """)
    result.assert_outcomes(failed=1, warnings=0)
    result.stdout.fnmatch_lines(["E*assert 1 == 2", "queue-race: *", "replay: pytest *"])


@pytest.mark.parametrize(
    "options",
    [
        "--simgpu-seeds 4 --simgpu-profile quad",
        "--simgpu-seed 2 --simgpu-seed 7 --simgpu-profile quad --simgpu-profile integrated",
        "--simgpu-seed 2 --simgpu-profile quad",
    ],
)
def test_the_replay_line_runs_the_one_failure_again(run, options):
    source = """
        @pytest.mark.parametrize("word", ["a b", "c"])
        def test_it(gpu, word):
            assert (word, os.environ["SIMGPU_SEED"], len(gpu.devices)) != ("a b", "2", 4)
    """
    (line,) = re.findall(r"^replay: pytest (.*)", run(source, *options.split()).stdout.str(), re.M)
    run(source, *shlex.split(line)).assert_outcomes(failed=1)


def test_repeated_options_run_each_test_for_every_combination(run):
    source = """
        def test_it(gpu, request):
            assert gpu.backend in request.node.name
            with simgpu.Context("sim", on_finding="collect") as own:
                own.device.alloc(1)
            assert "seed" + own.findings[0].replay[-1] in request.node.name

        def test_plain():
            pass
    """
    options = "--simgpu-backend sim --simgpu-backend opencl --simgpu-seeds 2 --simgpu-seed 1"
    names = [f"test_it[{backend}-seed{n}]" for backend in ("sim", "opencl") for n in (0, 1)]
    assert outcomes(run(source, *options.split())) == dict.fromkeys(
        [*names, "test_plain"], "PASSED"
    )
    assert "SIMGPU_BACKEND" not in os.environ


def test_one_option_beats_the_environment_and_keeps_the_ids(run, monkeypatch):
    monkeypatch.setenv("SIMGPU_BACKEND", "opencl")
    source = """
        def test_it(gpu):
            assert gpu.backend == simgpu.Context().backend == "sim"
    """
    assert outcomes(run(source)) == {"test_it": "FAILED"}
    assert outcomes(run(source, "--simgpu-backend=sim")) == {"test_it": "PASSED"}


def test_markers_pin_a_test_and_the_closest_wins(run):
    source = """
        pytestmark = pytest.mark.simgpu(backend="sim", profile="quad")

        @pytest.mark.simgpu(seed=5, memory_limit=1024)
        def test_limit(gpu):
            assert len(gpu.devices) == 4 and os.environ["SIMGPU_SEED"] == "5"
            with pytest.raises(simgpu.OutOfMemoryError):
                gpu.device.alloc(2048)

        @pytest.mark.simgpu(profile="integrated")
        def test_closest(gpu):
            assert gpu.device.limits.unified_memory

        def test_own_context():
            assert len(simgpu.Context().devices) == 4

        @pytest.mark.simgpu(profil="quad")
        def test_mistyped(gpu):
            pass
    """
    result = run(source, "--strict-markers", "--simgpu-backend=opencl", "--simgpu-seeds=2")
    assert outcomes(result) == {
        "test_limit": "PASSED",
        **{f"test_closest[seed{n}]": "PASSED" for n in (0, 1)},
        "test_own_context": "PASSED",
        **{f"test_mistyped[seed{n}]": "ERROR" for n in (0, 1)},
    }
    result.stdout.fnmatch_lines(["*takes only the keywords backend=, profile=*"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--simgpu-backend=opncl", "did you mean 'opencl'"),
        ("--simgpu-profile=qaud", "quad"),
        ("--simgpu-seeds=0", "from 1 up"),
        ("--simgpu-seed=x", "invalid int"),
    ],
)
def test_a_bad_option_stops_the_run_at_once(run, option, message):
    result = run("def test_it(gpu): pass", option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()


def test_the_stand_in_never_passes_for_a_real_device(run):
    options = ("--simgpu-pyopencl", "--simgpu-backend=opencl")
    result = run("def test_it(gpu): pass", *options, isolated=True)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "only with the sim backend" in result.stderr.str()


def test_unittest_cases_and_doctests_can_take_the_fixture(run):
    source = """
        import unittest

        def documented():
            ">>> _ = getfixture('gpu').device.alloc(1)"

        class TestOld(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def take(self, gpu):
                self.gpu = gpu

            def test_leaks(self):
                self.gpu.device.alloc(1)

            def test_clean(self):
                self.gpu.zeros(1).numpy()
    """
    run(source, "--doctest-modules").assert_outcomes(passed=1, failed=2)


def test_a_sweep_spreads_over_two_workers(run):
    source = """
        def test_it(gpu):
            with gpu.device.alloc(16) as memory:
                if os.environ["SIMGPU_SEED"] == "3":
                    race(gpu, memory)
    """
    result = run(source, "-n2", "--simgpu-seeds=8", isolated=True)
    result.assert_outcomes(passed=7, failed=1)
    assert set(re.findall(r"\[(gw\d)\].*PASSED", result.stdout.str())) == {"gw0", "gw1"}
    result.stdout.fnmatch_lines(["E*queue-race*", "replay: pytest*seed3*--simgpu-seeds=8"])


def test_pyopencl_tests_run_on_the_simulator_and_findings_fail_them(run, pytester):
    pytester.makeconftest("import pyopencl")
    source = """
        import pyopencl as cl

        @pytest.mark.parametrize("size", [5, 4])
        def test_it(size):
            context = cl.create_some_context(interactive=False)
            buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)
            source = "__kernel void k(__global int *a) { a[get_global_id(0)] = 1; }"
            cl.Program(context, source).build().k(cl.CommandQueue(context), (size,), None, buffer)
    """
    result = run(source, "--simgpu-pyopencl", "--simgpu-seeds=2", isolated=True)
    assert outcomes(result) == {
        f"test_it[{size}-seed{seed}]": "PASSED" if size == 4 else "FAILED"
        for size in (5, 4)
        for seed in (0, 1)
    }
    result.stdout.fnmatch_lines(["E*out-of-bounds*", "replay: pytest*--simgpu-pyopencl"])


def test_a_pyopencl_finding_in_a_teardown_belongs_to_that_test(run):
    source = """
        import pyopencl as cl

        @pytest.fixture
        def overruns_at_the_end():
            yield
            context = cl.create_some_context(interactive=False)
            buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)
            source = "__kernel void k(__global int *a) { a[get_global_id(0)] = 1; }"
            cl.Program(context, source).build().k(cl.CommandQueue(context), (5,), None, buffer)

        def test_guilty(overruns_at_the_end): pass

        def test_innocent(): pass
    """
    result = run(source, "--simgpu-pyopencl", isolated=True)
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines(["*teardown of test_guilty*", "E*out-of-bounds*"])


def test_on_an_old_pytest_the_plugin_is_inert_until_it_is_used(pytester):
    pytester.makepyfile(
        run="import sys, pytest; pytest.version_tuple = (7, 2, 0); sys.exit(pytest.main())",
        test_old="""
        import sys, pytest
        def test_plain(): assert "simgpu.pytest_plugin.hooks" not in sys.modules
        def test_fixture(gpu): pass
        @pytest.mark.simgpu(seed=1)
        def test_marker(): pass
        """,
    )
    result = pytester.run(sys.executable, "run.py", "--strict-markers")
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.fnmatch_lines(["*needs pytest 8 or later*"])
    result = pytester.run(sys.executable, "run.py", "--simgpu-seeds=2")
    result.stderr.fnmatch_lines(["*needs pytest 8 or later*"])


def test_a_test_on_another_drive_is_replayed_by_its_whole_path(pytester, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    windows = SimpleNamespace(path=SimpleNamespace(relpath=across_drives))
    monkeypatch.setattr("simgpu.pytest_plugin.sweeps.os", windows)
    file = pytester.makepyfile("def test_fails(gpu): assert False")
    pytester.runpytest_inprocess().stdout.fnmatch_lines([f"replay: pytest {file}::test_fails*"])


@pytest.mark.parametrize("workers", ["0", "1"])
def test_the_summary_says_what_share_check_did_not_compare(run, workers):
    source = """
        def launch(gpu, operation):
            gpu.elementwise("float *y", operation)(gpu.empty(100))

        def test_exact(gpu):
            launch(gpu, "y[i] = i")

        def test_loose(gpu):
            launch(gpu, "y[i] = i < 50 ? native_sin(i + 1.0f) : 0")
    """
    result = run(source, "--simgpu-backend=check", "-n", workers, isolated=workers != "0")
    result.stdout.fnmatch_lines(
        ["simgpu: check left 25.0% of 800 bytes uncompared; * 50.0%, in test_user.py::test_loose"]
    )
    if workers == "0":
        run(source).stdout.no_fnmatch_line("simgpu: check left*")
