"""The ways in which real projects set up pytest."""

import pytest

from tests.compat.processes import simgpu_run

GATE = "--simgpu-pyopencl"


def test_filterwarnings_may_name_pyopencl_or_a_library_that_imports_it(
    suite, pytester, monkeypatch
):
    pytester.makepyfile(library="import pyopencl as cl\nclass Noise(UserWarning): pass")
    pytester.makeini(
        "[pytest]\nfilterwarnings =\n error\n"
        " ignore::pyopencl.CompilerWarning\n ignore::library.Noise"
    )
    source = """
        import warnings, library, pyopencl
        def test_it():
            assert library.cl is pyopencl and pyopencl.get_platforms()[0].name == "simgpu"
            warnings.warn("ignored", library.Noise)
            warnings.warn("ignored", pyopencl.CompilerWarning)
    """
    suite(source, GATE).assert_outcomes(passed=1)


def test_a_plugin_that_imported_pyopencl_first_is_named_with_a_way_out(suite, pytester):
    pytester.makepyfile(early="import pyopencl")
    result = suite("def test_it(): on_a_driver()", GATE, "-p", "early")
    result.stderr.fnmatch_lines(["*early has already imported pyopencl*simgpu run -m pytest*"])
    result = simgpu_run("-m", "pytest", GATE, "-p", "early", cwd=pytester.path)
    assert "1 failed" in result.stdout and "1 finding" in result.stderr


def test_unittest_cases_show_their_findings_and_are_swept(suite):
    source = """
        import unittest
        class Base(unittest.TestCase):
            def test_fails_too(self):
                on_a_driver(5 if os.environ["SIMGPU_SEED"] == "1" else 4)
                self.assertEqual(os.environ["SIMGPU_SEED"], "0")
        class Heir(Base):
            def test_skips_afterwards(self):
                on_a_driver(5 if os.environ["SIMGPU_SEED"] == "1" else 4)
                self.skipTest("no reason")
    """
    result = suite(source, GATE, "--simgpu-seeds=2")
    result.assert_outcomes(passed=2, failed=3, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "E*'1' != '0'",
            "out-of-bounds: *",
            "replay: pytest 'test_user.py::Base::test_fails_too[[]seed1]'*",
        ]
    )
    one = "test_user.py::Heir::test_fails_too[seed1]"
    suite(source, GATE, "--simgpu-seeds=2", one).assert_outcomes(failed=1)


def test_a_timeout_stops_the_pending_kernels_and_invents_no_finding(suite):
    source = """
        SLOW = "float s = 0; for (int n = 0; n < 2000000000; n++) s = s * .5f + a[i]; a[i] = s"
        def launch(gpu):
            a = gpu.zeros(1, np.float32)
            for _ in range(2):
                gpu.elementwise("float *a", SLOW)(a)
            gpu.elementwise("float *a", "if (a[i] > 0) a[i] = 1")(a)
            return a
        def test_loads_the_engine(gpu): overrun(gpu, size=4)
        @pytest.mark.timeout(1)
        def test_waits(gpu): launch(gpu).numpy()
        @pytest.mark.timeout(1)
        def test_never_waits(gpu): launch(gpu)
    """
    result = suite(source, GATE, f"--simgpu-step-limit={10**12}")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*more launches never ran*", "simgpu: no findings"])


def test_hypothesis_shrinks_a_finding_of_a_checked_context(suite):
    source = """
        from hypothesis import given, settings, strategies
        from simgpu.testing import checked_context

        @settings(database=None, deadline=None, derandomize=True, max_examples=20)
        @given(strategies.integers(1, 9))
        def test_shrinks(size):
            with checked_context() as gpu:
                overrun(gpu, size=size)

        class TestDriver:
            @settings(database=None, deadline=None, max_examples=2)
            @given(strategies.integers(1, 4))
            def test_is_healthy(self, size):
                on_a_driver(size)
    """
    result = suite(source, GATE, "--simgpu-seeds=2")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["E*out-of-bounds*", "*size=5*"])


def test_a_checked_context_of_a_module_blames_the_test_at_fault(suite):
    source = """
        @pytest.fixture(scope="module")
        def shared():
            with simgpu.testing.checked_context() as ctx:
                yield ctx
        def test_before(shared): overrun(shared, size=4)
        def test_guilty(shared): overrun(shared)
        def test_leaks(shared): shared.device.alloc(4)
        def test_after(shared): overrun(shared, size=4)
    """
    result = suite(source)
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["FAILED*test_guilty*", "FAILED*test_leaks*"])


@pytest.mark.parametrize("options", [(), ("-n2",)])
def test_a_finding_outside_any_test_fails_the_run_and_no_test(suite, options):
    result = suite("on_a_driver(wait=False)\ndef test_it(): pass", GATE, *options)
    result.assert_outcomes(passed=1)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["out-of-bounds: *", "simgpu: 1 finding *"])


def test_pyopencls_own_faults_are_listed_once_and_fail_nothing(suite, pytester):
    source = """
        import pyopencl as cl, pyopencl.array
        @pytest.mark.parametrize("n", [99, 100])
        def test_it(n):
            queue = cl.CommandQueue(cl.create_some_context(interactive=False))
            assert cl.array.cumsum(cl.array.arange(queue, n, dtype="i")).get()[-1] == sum(range(n))
        if __name__ == "__main__":
            test_it(99)
    """
    result = suite(source, GATE, "-Werror::simgpu.HazardWarning")
    assert result.ret == 0
    assert result.stdout.str().count("data-race in `scan_lev1`") == 1
    result = simgpu_run("test_user.py", cwd=pytester.path)
    assert result.returncode == 0 and "known faults of PyOpenCL itself" in result.stderr
