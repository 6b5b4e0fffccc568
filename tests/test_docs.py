"""The Python blocks of each page run, in order, as one program; and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def code_of(page):
    return "\n\n".join(blocks_of(page, "python"))


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    code = code_of(page)
    (tmp_path / "test_page.py").write_text(code, "utf-8")
    runner = ["-m", "pytest", "-q"] if re.search(r"^def test_", code, re.MULTILINE) else []
    command = [sys.executable, *runner, "test_page.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


PROJECT = """
def test_a_project_with_a_bug_and_an_intended_race():
    import pyopencl as cl
    if cl.get_platforms()[0].name != "simgpu":
        return
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    program = cl.Program(queue.context, '''
        kernel void any_set(global int *flag) { *flag = get_global_id(0); }
        kernel void blur(global int *a) { a[1] = 0; }''').build()
    program.any_set(queue, (2,), None, cl.Buffer(queue.context, 1, 4))
    program.blur(queue, (1,), None, cl.Buffer(queue.context, 1, 4))
"""


def test_the_shell_blocks_of_the_testing_page_adopt_the_gate(tmp_path):
    page = ROOT / "docs" / "testing.md"
    (tmp_path / "pyproject.toml").write_text(blocks_of(page, "toml")[0])
    (tmp_path / "test_project.py").write_text(PROJECT)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", "".join(blocks_of(page, "sh"))],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "PYTEST_XDIST_AUTO_NUM_WORKERS": "2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert blocks_of(page, "text")[0] in done.stdout


def test_the_settings_and_the_baseline_that_the_manual_shows_are_read(tmp_path):
    page = ROOT / "docs" / "checked-runs.md"
    (tmp_path / "pyproject.toml").write_text(blocks_of(page, "toml")[0])
    (tmp_path / "known.json").write_text(blocks_of(page, "json")[0])
    (tmp_path / "empty.py").touch()
    command = [sys.executable, "-m", "simgpu", "run", "--baseline", "known.json", "empty.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert "kernel 'scan_*'" in done.stderr and "out-of-bounds in `blur`" in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor
