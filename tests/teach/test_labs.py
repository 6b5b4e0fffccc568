import re
import runpy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import simgpu
from simgpu import lab
from simgpu.cli import main
from simgpu.lab.handout import filled, handout
from simgpu.teach.labs import LABS, script_of
from tests.teach.wrong_answers import WRONG


@pytest.fixture
def graded(tmp_path, capsys):
    """Runs a script. Gives whether it passed, and what it printed with single spaces."""

    def graded(script):
        (tmp_path / "answer.py").write_text(script, "utf-8")
        try:
            runpy.run_path(str(tmp_path / "answer.py"), run_name="__main__")
        except SystemExit as exit:
            assert exit.code == 1
            return False, " ".join(capsys.readouterr().out.split())
        return True, " ".join(capsys.readouterr().out.split())

    return graded


@pytest.mark.parametrize("name", LABS)
def test_the_solution_passes_and_the_untouched_script_fails_with_a_hint(name, graded):
    passed, text = graded(handout(script_of(name), solved=True))
    assert passed and text.endswith("Passed."), text
    passed, text = graded(handout(script_of(name)))
    assert not passed and "Hint: " in text and "Error" not in text, text
    assert len(WRONG[name]) >= 2


@pytest.mark.parametrize(
    ("name", "wrong"),
    [pytest.param(name, wrong, id=f"{name}: {wrong[0]}") for name in LABS for wrong in WRONG[name]],
)
def test_a_wrong_answer_gets_the_hint_that_fits(name, wrong, graded):
    words, *answers = wrong
    indents = re.findall(r"^( *)(?:#|//) GAP", script_of(name), re.MULTILINE)
    bodies = [textwrap.indent(f"{a}\n", i) for a, i in zip(answers, indents, strict=True)]
    passed, text = graded(filled(script_of(name), bodies))
    assert not passed and words in text.partition("Hint: ")[2], text


def test_the_command_lists_writes_and_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMGPU_BACKEND", "no such backend")
    assert main(["lab"]) == 0
    assert re.findall(r"^  (\S+) +[A-Z].*\.$", capsys.readouterr().out, re.MULTILINE) == [*LABS]
    assert main(["lab", "first-index"]) == 0
    script = tmp_path / "lab_first_index.py"
    assert "i = get_global_id(0)" not in script.read_text() and "GAP" not in script.read_text()
    script.write_text(mine := script.read_text().replace("i = 0;", "i = get_global_id(0);"))
    assert main(["lab", "first-index"]) == 2 and script.read_text() == mine
    assert main(["lab", "gaurd"]) == 2 and "did you mean 'guard'" in capsys.readouterr().err
    assert subprocess.check_output([sys.executable, script], text=True).endswith("Passed.\n")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("x = 1\n", "needs a gap"),
        ("x = 1\n# GAP: a\ny = 2\n", "line 2 has `GAP:`"),
        ("# GAP: a\n# GAP: b\n# END GAP\n", "line 1 has `GAP:`"),
        ("# GAP: a\n# END GAP\n// END GAP\n", "line 3 has `END GAP`"),
    ],
)
def test_a_broken_gap_is_refused_so_that_no_solution_is_handed_out(script, message):
    with pytest.raises(simgpu.ArgumentError, match=message):
        handout(script)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda ctx, expect: expect.equal(None, [1], "it"), "expected numbers, but got None"),
        (lambda ctx, expect: expect.equal([1], [[1]], "it"), "expected the shape (1, 1)"),
        (lambda ctx, expect: expect.equal([1, np.nan], [1.0, 2], "it"), "At [1], expected 2.0"),
        (lambda ctx, expect: expect.at_most(np.nan, 3, "it"), "FAIL  it: nan, of at most 3"),
        (lambda ctx, expect: expect.that(False, "it", "try again"), "Hint: try again"),
        (lambda ctx, expect: 1 / 0, "1 / 0, "),
        (lambda ctx, expect: (expect.that(True, "it"), ctx.device.alloc(4)), "leak: 4 bytes"),
    ],
)
def test_each_failure_says_what_is_wrong(check, message, capsys):
    with pytest.raises(SystemExit):
        lab.grade(check)
    assert message in capsys.readouterr().out


def test_a_teachers_mistakes_are_errors():
    with pytest.raises(simgpu.ArgumentError, match="expects nothing"):
        lab.grade(lambda ctx, expect: None)
    with pytest.raises(simgpu.ArgumentError, match="did you mean 'data-race'"):
        lab.grade(lambda ctx, expect: None, hints={"datarace": ""})
