"""`[tool.simgpu]`, allow rules, and what beats what."""

import codecs

import pytest

import simgpu

OVERRUN = "overrun(simgpu.Context())\n"
LOOP = """
def spin(ctx):
    ctx.elementwise("int *a", "for (int n = 0; n < 5000; n++) a[i] += n")(ctx.zeros(1, np.int32))
def make_nan(ctx):
    ctx.elementwise("float *a", "a[i] = a[i] / a[i]")(ctx.zeros(1, np.float32))
"""


def rule(**keys):
    return "[[tool.simgpu.allow]]\n" + "".join(f"{k} = '{v}'\n" for k, v in keys.items())


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({}, 0),
        ({"kernel": "on*"}, 0),
        ({"kernel": "twos"}, 1),
        ({"source": "*a[i] = *"}, 0),
        ({"source": "a[i]  =  1;"}, 0),
        ({"source": "*a[i + 100]*"}, 1),
        ({"test": "other.py::*"}, 1),
        ({"kind": "data-race"}, 1),
    ],
)
def test_a_rule_silences_only_what_it_names(script, tmp_path, keys, status):
    (tmp_path / "pyproject.toml").write_text(rule(**{"kind": "out-of-bounds"} | keys))
    got, report = script(OVERRUN)
    assert got == status
    assert ("allow rules that matched nothing" in report) == bool(status)
    assert ("1 allowed (1 out-of-bounds)" in report) != bool(status)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.simgpu]\nprofil = 'quad'", "unknown key 'profil'.*did you mean 'profile'"),
        ("[tool.simgpu]\nprofile = 'qaud'", "profile in .*did you mean 'quad'"),
        ("[tool.simgpu]\nbackend = 'opncl'", "backend in .*did you mean 'opencl'"),
        ("[tool.simgpu]\nseed = '3'", "seed in .* is '3'; it should be a whole number"),
        ("[tool.simgpu]\nstep_limit = 0", "step_limit in .*above 0"),
        ("[tool.simgpu]\nchecks = ['nna']", "checks in .*'nan'"),
        ("[tool.simgpu.allow]\nkind = 'leak'", "double brackets"),
        (rule(kind="data-rase"), r"kind in \[\[tool.simgpu.allow]] 1: .*did you mean 'data-race'"),
        (rule(kernel="k"), "the key kind is missing"),
        (rule(kind="leak", kernal="k"), "did you mean 'kernel'"),
        ("[tool.simgpu\n", "not valid TOML"),
        ("[tool]\nsimgpu = 3", "should be a table"),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_key(script, tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(simgpu.ArgumentError, match=f"pyproject.toml: .*{message}"):
        script("raise SystemExit('it ran')")


def test_a_file_that_says_nothing_to_simgpu_is_not_judged(script, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[broken")
    assert script("")[0] == 0


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_settings_from_any_editor_read_alike(script, tmp_path, encode):
    (tmp_path / "pyproject.toml").write_bytes(encode(rule(kind="out-of-bounds", kernel="ones")))
    assert script(OVERRUN)[0] == 0


def test_a_plain_context_reads_no_file(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.simgpu]\nprofile = 'quad'")
    monkeypatch.chdir(tmp_path)
    assert len(simgpu.Context().devices) == 1


def test_a_profile_is_found_beside_the_settings(script, tmp_path):
    (tmp_path / "three.toml").write_text("version = 1\n[[device]]\ncount = 3")
    (tmp_path / "pyproject.toml").write_text("[tool.simgpu]\nprofile = 'three.toml'")
    assert script("os.chdir('/'); sys.exit(len(simgpu.Context().devices))")[0] == 3


def test_marker_beats_flag_beats_environment_beats_file(suite, pytester, monkeypatch):
    pytester.makepyprojecttoml("[tool.simgpu]\nseed = 1")
    source = """
        def test_plain(gpu): print("plain", os.environ["SIMGPU_SEED"])
        @pytest.mark.simgpu(seed=4)
        def test_marked(gpu): print("marked", os.environ["SIMGPU_SEED"])
    """
    suite(source, "-s").stdout.fnmatch_lines(["*plain 1", "*marked 4"])
    monkeypatch.setenv("SIMGPU_SEED", "2")
    suite(source, "-s").stdout.fnmatch_lines(["*plain 2", "*marked 4"])
    suite(source, "-s", "--simgpu-seed=3").stdout.fnmatch_lines(["*plain 3", "*marked 4"])


@pytest.mark.parametrize(
    ("call", "setting", "value", "kind"),
    [("spin", "step_limit", 100, "no-progress"), ("make_nan", "checks", "nan", "nan")],
)
def test_a_limit_or_check_can_be_set_in_each_place(
    script, suite, pytester, monkeypatch, tmp_path, call, setting, value, kind
):
    source = f"{LOOP}\ndef test_it(gpu): {call}(gpu)"
    monkeypatch.chdir(pytester.path)
    suite(source).assert_outcomes(passed=1)
    flag = f"--simgpu-{setting.replace('_', '-')}={value}"
    suite(source, flag).stdout.fnmatch_lines([f"E*{kind}:*", f"replay: *{flag}*"])
    marked = f"pytestmark = pytest.mark.simgpu({setting}={value!r})\n{source}"
    suite(marked).stdout.fnmatch_lines([f"E*{kind}:*"])
    monkeypatch.chdir(tmp_path)
    code = f"{LOOP}\n{call}(simgpu.Context())"
    assert script(code)[0] == 0
    assert f"(1 {kind})" in script(code, **{setting: value})[1]
    (tmp_path / "pyproject.toml").write_text(f"[tool.simgpu]\n{setting} = {value!r}")
    assert f"(1 {kind})" in script(code)[1]


def test_pytest_allows_by_flag_marker_and_rule(suite, pytester):
    pytester.makepyprojecttoml(rule(kind="out-of-bounds", test="test_user.py::test_ruled"))
    source = """
        @pytest.mark.parametrize("n", [1, 2])
        def test_ruled(gpu, n): overrun(gpu)
        @pytest.mark.simgpu(allow=["out-of-bounds:ones", "leak"])
        def test_marked(gpu): overrun(gpu)
        def test_flagged(gpu): overrun_twos(gpu)
        def test_other(gpu): overrun(gpu)
        @pytest.mark.simgpu(allow=["laek"])
        def test_mistyped(gpu): pass
    """
    result = suite(source, "--simgpu-allow=out-of-bounds:twos")
    result.assert_outcomes(passed=4, failed=1, errors=1)
    result.stdout.fnmatch_lines(
        [
            "*did you mean 'leak'*",
            "*allow rules that matched nothing:",
            "  leak (the marker of test_user.py::test_marked)",
            "simgpu: checked 5 launches of 2 kernels in 1 process",
            "simgpu: 1 finding (1 out-of-bounds); 2 allowed (2 out-of-bounds)",
            "FAILED*test_other*",
        ]
    )


def test_a_rule_does_not_hide_a_finding_from_the_test_that_expects_it(suite):
    source = """
        def test_it(gpu):
            with simgpu.testing.expect_finding(gpu, "out-of-bounds"):
                overrun(gpu)
    """
    suite(source, "--simgpu-allow=out-of-bounds").assert_outcomes(passed=1)


def test_wrong_settings_stop_pytest_at_once(suite, pytester):
    pytester.makepyprojecttoml("[tool.simgpu]\nbasline = 'x'")
    result = suite("def test_it(): pass")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*pyproject.toml*did you mean 'baseline'*"])


def test_a_run_can_be_required_to_launch_a_kernel(script, suite, pytester, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert script("overrun(simgpu.Context(), size=4)", require_launch=True)[0] == 0
    for code in (
        "",
        "simgpu.Context().zeros(4).numpy()",
        "overrun(simgpu.Context('opencl'), size=4)",
    ):
        status, report = script(code, require_launch=True)
        assert status == 1 and "no kernel was simulated" in report
    monkeypatch.chdir(pytester.path)
    assert suite("def test_it(gpu): overrun(gpu, size=4)", "--simgpu-require-launch").ret == 0
    assert suite("def test_it(gpu): pass", "--simgpu-require-launch").ret == 1
