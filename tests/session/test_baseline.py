"""The baseline. `baseline-v1.json` is a stored file of version 1, and is never to be changed."""

import codecs
import json
import shutil
from pathlib import Path

import pytest

import simgpu
from tests.session.programs import PRELUDE

STORED = Path(__file__).with_name("baseline-v1.json").read_text()
BOTH = "def test_ones(gpu): overrun(gpu)\ndef test_twos(gpu): overrun_twos(gpu)\n"
UPDATE = "--simgpu-update-baseline"


@pytest.fixture
def file(pytester):
    pytester.makepyprojecttoml("[tool.simgpu]\nbaseline = 'known.json'")
    return pytester.path / "known.json"


@pytest.fixture
def known(file):
    file.write_text(STORED)
    return file


def kernels_in(file):
    return [entry["kernel"] for entry in json.loads(file.read_text())["findings"]]


@pytest.mark.parametrize("options", [(), ("-n2",), ("--simgpu-seeds=3",)])
def test_an_update_writes_the_same_file_however_the_tests_run(suite, file, options):
    result = suite(BOTH, UPDATE, *options)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*wrote known.json: 2 entries, 2 added and 0 removed"])
    assert file.read_text() == STORED


def test_with_no_file_yet_every_finding_is_new(suite, file):
    result = suite(BOTH)
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines([f"*there is no known.json yet; {UPDATE} writes it"])
    assert not file.exists()


@pytest.mark.parametrize("options", [(), ("-n2",), ("--simgpu-seed=7",)])
def test_known_findings_pass_after_their_lines_have_moved(suite, known, options):
    moved = "\n\n# a comment" + PRELUDE.replace('"""\n__', '"""\n\n// more\n__').replace(
        "    a[", "\ta["
    )
    result = suite(BOTH, *options, prelude=moved)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["simgpu: no new findings; 2 known (2 out-of-bounds)"])
    result.stdout.no_fnmatch_line("*looks fixed*")


def test_a_baseline_holds_in_another_folder_and_from_one(suite, known, pytester, monkeypatch):
    suite(BOTH)
    copy = shutil.copytree(pytester.path, pytester.path.with_name(f"{pytester.path.name}-copy"))
    (copy / "inner").mkdir()
    monkeypatch.chdir(copy / "inner")
    assert pytester.runpytest_inprocess("..", UPDATE, "-p", "no:hypothesispytest").ret == 0
    assert (copy / "known.json").read_text() == STORED


def test_a_new_bug_of_the_same_kind_in_the_same_kernel_fails(suite, known):
    result = suite(BOTH + "def test_extra(gpu): overrun(gpu, extra=1)")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["E*a[[]i + 100] = 2;", "simgpu: 1 new finding *; 2 known *"])


@pytest.mark.parametrize("options", [(), ("-n2",)])
def test_a_second_line_with_the_same_text_is_over_the_count(suite, known, options):
    doubled = PRELUDE.replace(
        "a[i] = 1;\n    if (extra) a[i + 100] = 2;", "if (extra)\n a[i] = 1;\n else\n a[i] = 1;"
    )
    source = "def test_ones(gpu): overrun(gpu)\ndef test_extra(gpu): overrun(gpu, extra=1)"
    result = suite(source, *options, prelude=doubled)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*out-of-bounds: *", "simgpu: 1 new finding *"])
    assert suite(source, UPDATE, *options, prelude=doubled).ret == 0
    assert json.loads(known.read_text())["findings"][0]["count"] == 2
    assert suite(source, *options, prelude=doubled).ret == 0


def test_an_entry_whose_test_is_clean_looks_fixed_and_an_update_removes_it(suite, known):
    mended = BOTH.replace("overrun(gpu)", "overrun(gpu, size=4)")
    result = suite(mended)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*looks fixed*", "  out-of-bounds in `ones`: a[[]i] = 1;"])
    assert known.read_text() == STORED
    suite(mended, UPDATE)
    assert kernels_in(known) == ["twos"]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("overrun(gpu)", ["-k", "twos"]),
        ("pytest.skip()", []),
        ("assert False", []),
        ("pass", ["--simgpu-profile=integrated"]),
    ],
)
def test_an_update_keeps_what_the_run_did_not_try(suite, known, body, options):
    source = BOTH.replace("overrun(gpu)", body)
    suite(source, *options).stdout.no_fnmatch_line("*looks fixed*")
    suite(source, UPDATE, *options)
    assert known.read_text() == STORED


def test_an_update_keeps_a_reason_that_somebody_wrote(suite, known):
    text = STORED.replace('ones"\n      ]', 'ones"\n      ],\n      "reason": "naïve guard"')
    known.write_text(text, "utf-8")
    suite(BOTH, UPDATE)
    assert known.read_text("utf-8") == text


def test_a_finding_that_a_test_expects_stays_out(suite, file):
    source = """
        def test_raises(gpu):
            with pytest.raises(simgpu.HazardError):
                overrun(gpu)
                gpu.finish()
        def test_expects(gpu):
            with simgpu.testing.expect_finding(gpu, "out-of-bounds"):
                overrun_twos(gpu)
    """
    assert suite(source, UPDATE).ret == 0
    assert kernels_in(file) == []
    suite(source).assert_outcomes(passed=2)


def test_a_bom_and_crlf_change_nothing(suite, known):
    known.write_bytes(codecs.BOM_UTF8 + STORED.replace("\n", "\r\n").encode())
    suite(BOTH).assert_outcomes(passed=2)


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STORED.replace("    {\n", "<<<<<<< HEAD\n    {\n", 1), "merge markers, from line 4"),
        (STORED.replace('"version": 1', '"version": 2'), "has version 2.*upgrade simgpu"),
        (STORED[:100], "not valid JSON"),
        ('{"name": "my-package"}', "is no baseline"),
        ('{"version": 1, "program": "x.py", "findings": []}', "is no baseline"),
        (STORED.replace('"count": 1', '"count": "1"'), "count in entry 1"),
        (STORED.replace('"kernel"', '"kernal"'), "did you mean 'kernel'"),
    ],
)
def test_a_file_that_is_not_understood_is_refused_and_kept(script, tmp_path, text, message, update):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(simgpu.ArgumentError, match=f"baseline .*b.json: .*{message}"):
        script("raise SystemExit('it ran')", baseline="b.json", update_baseline=update)
    assert (tmp_path / "b.json").read_text() == text


def test_a_file_that_changed_during_the_run_is_not_overwritten(script, tmp_path):
    code = f"open('b.json', 'w').write({STORED!r})"
    status, report = script(code, baseline="b.json", update_baseline=True)
    assert status == 1 and "changed during the run" in report
    assert (tmp_path / "b.json").read_text() == STORED


def test_a_script_has_a_baseline_too(script, tmp_path):
    code = "ctx = simgpu.Context(); overrun(ctx); kept = ctx.device.alloc(4)\n"
    with pytest.raises(simgpu.ArgumentError, match=r"no baseline b\.json; write it with --update"):
        script(code, baseline="b.json")
    with pytest.raises(simgpu.ArgumentError, match="--update-baseline needs a file"):
        script(code, update_baseline=True)
    assert script(code, baseline="b.json", update_baseline=True)[0] == 0
    assert script("\n\n" + code, baseline="b.json", json="out.json")[0] == 0
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["findings"] == []
    assert [finding["kind"] for finding in report["known"]] == ["out-of-bounds", "leak"]
    assert script(code + "again = ctx.device.alloc(4)", baseline="b.json")[0] == 1
    assert "looks fixed" in script("", baseline="b.json")[1]
