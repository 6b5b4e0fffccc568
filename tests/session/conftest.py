import linecache
import textwrap

import pytest

import simgpu
import simgpu.testing
from simgpu.session import runner
from tests.session.programs import ON_A_DRIVER, PRELUDE


@pytest.fixture(scope="package", autouse=True)
def imported_already():
    """pytester forgets the modules that a test imports, and extensions cannot be loaded twice."""
    with simgpu.Context("sim") as ctx:
        ctx.elementwise("float *a", "a[i] = 1")(ctx.empty(1))


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """Run code under `simgpu run` in this process, and return the status and the report."""
    monkeypatch.chdir(tmp_path)

    def run(code, prelude=PRELUDE, **options):
        (tmp_path / "script.py").write_text(prelude + textwrap.dedent(code))
        linecache.clearcache()
        return runner.run("script.py", [], module=False, **options), capsys.readouterr().err

    return run


@pytest.fixture
def suite(pytester, monkeypatch):
    """Run tests under pytest. With `--simgpu-pyopencl` or workers, that takes a new process."""
    # Else other plugins take the inner run for a worker of the outer one, and some warn of that.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def run(source, *options, prelude=PRELUDE + ON_A_DRIVER):
        pytester.makepyfile(test_user=prelude + textwrap.dedent(source))
        linecache.clearcache()
        if {"--simgpu-pyopencl", "-n2"} & set(options):
            return pytester.runpytest_subprocess("-v", *options)
        return pytester.runpytest_inprocess("-v", "-p", "no:hypothesispytest", *options)

    return run
