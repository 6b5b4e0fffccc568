import pytest

from tests.lanes.planted.catalogue import BUGS, CORRECT

SEEDS = range(3)


def runs(case, fixed):
    """Yield the findings under each seed, which the optimiser must not change."""
    for seed in SEEDS:
        findings, plain = (case.findings(fixed, seed, optimize) for optimize in (True, False))
        assert {(f.kind, f.line) for f in findings} == {(f.kind, f.line) for f in plain}
        yield findings


@pytest.mark.parametrize("case", BUGS, ids=str)
def test_the_bug_is_found_on_its_line(case):
    for findings in runs(case, fixed=False):
        assert {finding.kind for finding in findings} - set(case.also) == {case.kind}
        if case.kind != "incomplete-output":  # no line is to blame for a missing store
            assert {f.line for f in findings if f.kind == case.kind} <= case.lines


@pytest.mark.parametrize("case", BUGS, ids=str)
def test_the_corrected_twin_is_silent(case):
    for findings in runs(case, fixed=True):
        assert not findings, findings[0]


@pytest.mark.parametrize("case", CORRECT, ids=str)
def test_a_correct_idiom_is_silent(case):
    for findings in runs(case, fixed=True):
        assert not findings, findings[0]
