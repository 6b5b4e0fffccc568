import os
import re
import subprocess
import sys

import pytest

import simgpu
from simgpu.errors import FIXES
from simgpu.teach import lessons

# Worked out from each program: the start of what the wrong one returns where its text relies on
# that, and of what the fixed one returns.
RESULTS = {
    "slices": ("[0 0 0 0 0 0 0 0]", "[1 1 1 1 0 0 0 0], having downloaded 16 of 32"),
    "lifetime": ("[0 0 0 0]", "[7 7 7 7]; 32 bytes are live with the crop, and 0 without"),
    "peer-copy": (
        "[[7, 7, 7, 7], ",
        "[7 7 7 7]; bytes so far: 16 direct, 0 by host, then 16 direct, 16 by host",
    ),
    "allocation-cache": ("", "[1 1 1 1], with 1 block reused"),
    "use-host-ptr": ("[2 4 6 8][1 2 3 4]", "[2 4 6 8][2 4 6 8]"),
    "peer-access": ("[21 21 21 21]", "[42 42 42 42]"),
    "use-after-free": ("[0 0]", "[7 7]"),
    "double-free": ("None", "None"),
    "leak": ("None", "None"),
    "queue-race": ("", "[2 4 6 8]"),
    "host-race": ("[2 2 2 2]", "[1 1 2 2]"),
    "mapped-use": ("[1 2 3 4]", "[2 4 6 8]"),
    "unmapped-write": ("[0 0 0 0]", "[7 7 7 7]"),
    "unread-result": ("[0 0 0 0]", "[7 7 7 7]"),
    "out-of-bounds": ("", "[0 1 2 3 4 5]"),
    "uninitialized-read": ("", "[1 2 3 4]"),
    "data-race": ("[4 3 2 1]", "[4 3 2 1]"),
    "barrier-divergence": ("", "[5 4 3 2 1]"),
    "misaligned-access": ("", "[1. 2. 3. 4.]"),
    "const-write": ("[-1  2 -3  4]", "[0 2 0 4]"),
    "division-by-zero": ("", "[3 0 5]"),
    "undefined-result": ("", "[150 255   0]"),
    "api-misuse": ("[7 7 7 7]", "[0 0 7 7]"),
    "assertion": ("[[0, 1, 1, 0], [1, 0, 0, 0]]", "[[1, 1, 1, 0], [0, 0, 0, 0]]"),
    "nan": ("[0.6 nan]", "[0.6 0. ]"),
    "overflow": ("[ 10 -35]", "[10 50]"),
    "incomplete-output": ("", "[1 0 0 4]"),
    "no-progress": ("nothing", "[42 42]"),
    "divergence": ("", "[0 1]"),
}
KINDS = {
    **{kind: {kind} for kind in FIXES},
    "slices": set(),
    "lifetime": {"use-after-free"},
    "peer-copy": {"peer-access"},
    "allocation-cache": {"queue-race"},
    "use-host-ptr": {"unread-result"},
}


def explain(*words, prelude="pass"):
    code = f"import sys; {prelude}; from simgpu.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "explain", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ)


@pytest.mark.parametrize("topic", KINDS)
def test_the_wrong_program_has_its_finding_and_the_fix_has_none(topic):
    lesson = lessons.Lesson(topic)
    wrong, fixed = lesson.run(lesson.wrong), lesson.run(lesson.fixed)
    for outcomes, expected in zip((wrong, fixed), RESULTS[topic], strict=True):
        assert "".join(str(outcome.result) for outcome in outcomes).startswith(expected)
    kinds = KINDS[topic]
    if topic == "divergence" and wrong[0].result.tolist() == [0, 1]:
        kinds = set()  # a driver is free to wrap around, as the simulator does
    assert all({finding.kind for finding in one.findings} == kinds for one in wrong)
    assert all(one.findings == [] for one in fixed)


@pytest.mark.filterwarnings("error::simgpu.HazardWarning")
@pytest.mark.parametrize("topic", KINDS)
def test_a_lesson_lists_every_line_that_its_findings_name(topic, capsys, monkeypatch):
    monkeypatch.setenv("SIMGPU_BACKEND", "no-such-backend")
    monkeypatch.setenv("SIMGPU_PROFILE", "no-such-profile")
    monkeypatch.setenv("SIMGPU_CHECKS", "no-such-check")
    monkeypatch.setenv("SIMGPU_STEP_LIMIT", "none")
    assert lessons.main(topic) == 0
    text = capsys.readouterr().out
    wrong, happens, why, fix = re.split(r"\n(?:What happens|Why|The fix)\n", text)
    assert wrong.startswith(f"{topic}: ") and "def wrong(" in wrong and "def fixed(" in fix
    assert why.strip() and fix.endswith("There is no finding.\n")
    for number, source in re.findall(r"\.py:(\d+) {3,}(\S.*?)(?:   \(|$)", happens, re.M):
        assert re.search(rf"^ +{number} +{re.escape(source)}$", wrong, re.M)


def test_the_lines_that_the_fix_changes_are_marked(capsys):
    lessons.main("data-race")
    marked = re.findall(r"^ +\d+ \+ +(.*)", capsys.readouterr().out, re.M)
    assert marked == ["barrier(CLK_LOCAL_MEM_FENCE);"]


def test_the_list_has_every_topic_and_is_plain_when_piped():
    result = explain()
    assert result.returncode == 0 and "\x1b" not in result.stdout
    assert set(re.findall(r"^  (\S+) +\w", result.stdout, re.M)) == set(KINDS)


def test_a_terminal_gets_colour(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    lessons.main("leak")
    assert "\x1b[" in capsys.readouterr().out


def test_divergence_is_taught_without_pyopencl():
    result = explain("divergence", prelude="sys.modules['pyopencl'] = None")
    assert result.returncode == 0, result.stderr
    assert "No real device can be used here" in result.stdout
    assert result.stdout.count("It returns [0 1]") == 2


def test_an_unknown_topic_gets_a_suggestion():
    with pytest.raises(simgpu.ArgumentError, match="did you mean 'queue-race'"):
        lessons.main("queue-rase")
