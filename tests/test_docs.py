"""The manual is true: its code runs, its output is what is printed, and its links lead somewhere.

The `python` blocks of a page run in order, as one program called example.py. Each `text` block is
output, in which `...` stands for any text. It is that program's output, unless

- it has lines that start with `$ `, which are commands, each followed by its own output;
- it comes after `<!-- output of: COMMAND -->`;
- it comes after `<!-- compared in: TEST -->`, which names the test that does so.

Commands run beside example.py and the files of `INPUTS`. A diagram or a synopsis is a `none` block.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INPUTS = ("examples/*.*", "tests/compat/planted/*.*", "tests/manual/*.*")
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
OUTPUT = re.compile(r"^(?:<!-- (output of|compared in): (.*) -->\n)?```text\n((?s:.*?))^```", re.M)


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def code_of(page):
    return "\n\n".join(blocks_of(page, "python"))


def shell(command, folder):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 300}
    changes = {"PATH": PATH, "PYTHONUNBUFFERED": "1", "COLUMNS": "80"}
    return subprocess.run(["sh", "-c", command], cwd=folder, env=os.environ | changes, **options)


def assert_shows(output, shown):
    """The blocks of a page are one file here, so its line numbers are left open."""
    shown, output = (
        re.sub(r"example\.py:\d+ *", "example.py:N ", text) for text in (shown, output)
    )
    pattern = "(?s:.*?)".join(map(re.escape, shown.strip("\n").split("...")))
    assert re.search(f"^{pattern}$", output, re.M), f"the page says\n{shown}\nbut it is\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_and_prints_what_the_page_says(page, tmp_path):
    code, printed = code_of(page), ""
    (tmp_path / "example.py").write_text(code, "utf-8")
    if code:
        runner = "pytest -q" if re.search(r"^def test_", code, re.M) else "python"
        done = shell(f"{runner} example.py", tmp_path)
        assert done.returncode == 0, done.stdout
        printed = done.stdout
    for path in (path for pattern in INPUTS for path in ROOT.glob(pattern)):
        shutil.copy(path, tmp_path / path.name.removesuffix(".txt"))
    for how, subject, shown in OUTPUT.findall(page.read_text("utf-8")):
        if how == "compared in":
            tests = (path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
            assert any(f"def {subject}(" in text for text in tests), subject
        elif how or shown.startswith("$ "):
            parts = [subject, shown] if how else re.split(r"^\$ (.*)\n", shown, flags=re.M)[1:]
            for command, output in zip(parts[::2], parts[1::2], strict=True):
                assert_shows(shell(command, tmp_path).stdout, output)
        else:
            assert_shows(printed, shown)


def test_output_that_differs_is_noticed():
    assert_shows("a\nat example.py:3   b 12\nc\n", "at example.py:14  b ...\nc\n")
    for wrong in ("b 1", "a\nc"):
        with pytest.raises(AssertionError):
            assert_shows("a\nb 12\nc\n", wrong)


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
    done = subprocess.run(
        ["sh", "-ec", "".join(blocks_of(page, "sh"))],
        cwd=tmp_path,
        env=os.environ | {"PATH": PATH, "PYTEST_XDIST_AUTO_NUM_WORKERS": "2"},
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
