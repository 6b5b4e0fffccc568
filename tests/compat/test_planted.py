"""Plain PyOpenCL scripts whose mistakes a driver hides. Each has a twin, behind `--fixed`."""

import json
from pathlib import Path

import pyopencl as cl
import pytest

from tests.compat.processes import python, simgpu_run

FOLDER = Path(__file__).with_name("planted")
MISTAKES = {
    "missing_wait_for.py": ("queue-race", "wait_for="),
    "use_host_ptr_unread.py": ("unread-result", "enqueue_map_buffer"),
    "use_host_ptr_written.py": ("unmapped-write", "enqueue_map_buffer"),
    "pool_across_queues.py": ("queue-race", "MemoryPool"),
    "pool_slack.py": ("out-of-bounds", "guard"),
    "changed_during_copy.py": ("host-race", "event.wait()"),
}


def marked(script, mark):
    for number, line in enumerate(script.read_text().splitlines(), 1):
        if line.endswith(f"# {mark}"):
            return {"filename": str(script), "lineno": number}
    return None


@pytest.mark.parametrize(("seed", "name"), list(enumerate(MISTAKES)))
def test_the_mistake_is_reported_at_its_line(tmp_path, seed, name):
    script, report = FOLDER / name, tmp_path / "report.json"
    profile = ("discrete", "integrated")[seed % 2]
    result = simgpu_run("--seed", seed, "--profile", profile, "--json", report, script)
    assert result.returncode == 1
    findings = json.loads(report.read_text())["findings"]
    kind, advice = MISTAKES[name]
    assert {finding["kind"] for finding in findings} == {kind}
    (finding,) = (each for each in findings if each["site"] == marked(script, "finding"))
    assert finding["other_site"] == marked(script, "other party")
    assert advice in finding["fix"]
    assert result.stderr.count(finding["text"]) == 1


@pytest.mark.parametrize("name", MISTAKES)
def test_the_twin_is_silent(name):
    result = simgpu_run(FOLDER / name, "--fixed")
    assert (result.returncode, result.stdout) == (0, "right\n")
    assert result.stderr.splitlines()[1:] == [f"simgpu: no findings in {FOLDER / name}"]


def test_the_twins_are_right_on_a_driver():
    code = "import runpy, sys\nfor path in sys.argv[2:]: runpy.run_path(path)"
    result = python("-c", code, "--fixed", *(FOLDER / name for name in MISTAKES))
    assert result.stdout == "right\n" * len(MISTAKES), result.stderr


@pytest.mark.parametrize("name", MISTAKES)
def test_a_driver_hides_the_mistake(name):
    if name == "use_host_ptr_unread.py":
        device = cl.create_some_context(interactive=False).devices[0]
        if not device.host_unified_memory:
            pytest.skip("a device with memory of its own does not hide this one")
    # Three of them are races, which a busy machine may lose.
    assert any(python(FOLDER / name).stdout == "right\n" for _ in range(5))
