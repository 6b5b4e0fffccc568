"""Cells run in a real Jupyter kernel."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

CELLS = {
    "start": '''import numpy as np
import simgpu
SOURCE = """
__kernel void ones(__global int *out) {
    out[get_global_id(0)] = 1;
}
__kernel void hello() { printf("hello from %d\\\\n", (int)get_global_id(0)); }
"""
ctx = simgpu.Context(trace=True)
program, data = ctx.program(SOURCE), ctx.zeros(4, np.int32)''',
    "printf": "program.hello(global_size=1);",
    "overrun": "size = 5\nprogram.ones(data, global_size=size);",
    "mended": "program.ones(data, global_size=4)\nprint(data.numpy())",
    "first party": """memory = ctx.device.alloc(16)
ctx.device.new_queue().fill(memory, np.int32(2))""",
    "second party": "program.ones(memory, global_size=4)",
    "download": "got = np.zeros(4, np.int32)\nctx.finish()\nctx.device.queue.copy(got, memory);",
    "no wait": "print(got)",
    "build": 'def build():\n    ctx.program("__kernel void k() { int x = y; }")\nbuild()',
    "leak": "del memory",
    "dropped": "simgpu.Context().program(SOURCE).hello(global_size=1);",
    "collected": """quiet = simgpu.Context(on_finding="collect")
quiet.program(SOURCE).ones(quiet.zeros(1, np.int32), global_size=2);""",
    "listed": "print(quiet.findings[0].site)",
    "trace": "ctx.trace",
}


def executed(notebook, folder):
    """Return the notebook, and whether the kernel said of each cell that it ran well."""
    statuses = []
    NotebookClient(
        notebook,
        timeout=120,
        allow_errors=True,
        resources={"metadata": {"path": folder}},
        on_cell_executed=lambda execute_reply, **_: statuses.append(
            execute_reply["content"]["status"] == "ok"
        ),
    ).execute()
    return [cell for cell in notebook.cells if cell.cell_type == "code"], statuses


def text_of(cell):
    parts = [
        "\n".join(output.get("traceback", ())) or output.get("text") or str(output["data"])
        for output in cell.outputs
    ]
    return re.sub(r"\x1b\[[\d;]*m", "", "".join(parts))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    cells, statuses = executed(notebook, tmp_path_factory.mktemp("notebook"))
    failed = [name for name, ok in zip(CELLS, statuses, strict=True) if not ok]
    return dict(zip(CELLS, map(text_of, cells), strict=True)), failed


def test_only_the_cells_with_a_bug_fail(run):
    assert run[1] == ["overrun", "second party", "build"]


def test_printf_appears_under_its_cell(run):
    assert run[0]["printf"] == run[0]["dropped"] == "hello from 0\n"


def test_a_finding_appears_once_under_its_cell_with_cells_for_places(run):
    text = run[0]["overrun"]
    assert text.startswith("HazardError: out-of-bounds")
    assert re.search(r"write +cell 1, line 5 +out\[", text) and "launched at cell 3, line 2" in text
    assert run[0]["mended"] == "[1 1 1 1]\n"
    assert "leak: 16 bytes" in run[0]["leak"] and "ipykernel" not in run[0]["leak"]
    assert (run[0]["collected"], run[0]["listed"]) == ("", "cell 12, line 2\n")


def test_the_end_of_a_cell_is_no_wait(run):
    race = run[0]["second party"]
    assert "queue-race" in race and "cell 5, line 2" in race and "cell 6, line 1" in race
    assert run[0]["no wait"] == "[0 0 0 0]\n"


def test_a_build_error_is_a_few_lines(run):
    lines = run[0]["build"].splitlines()
    assert lines[0] == "cell 9, line 3   build()" and lines[1].startswith("cell 9, line 2 ")
    assert (
        lines[2].startswith("BuildError: ")
        and lines[-1].endswith("at cell 9, line 2")
        and len(lines) < 8
    )


def test_the_trace_names_cells(run):
    assert "cell 3, line 2" in run[0]["trace"] and "ipykernel" not in run[0]["trace"]


def test_the_shipped_notebook_runs_and_fails_only_where_it_says(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "first_hour.ipynb", 4)
    cells, statuses = executed(notebook, tmp_path)
    assert statuses == ["raises-exception" not in cell.metadata.get("tags", ()) for cell in cells]
    texts = list(map(text_of, cells))
    kinds = [text.split(": ")[1] for text, ok in zip(texts, statuses, strict=True) if not ok]
    assert kinds == ["out-of-bounds", "queue-race"]
    assert "I am work-item 3" in texts[1] and "32 bytes moved" in texts[3]
    assert "store to out: 32 sectors" in texts[-2] and "ipykernel" not in texts[-2]
    assert "Hint: A reduction" in texts[-1]
