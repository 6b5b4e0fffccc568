import pytest

from tests.lanes.planted.catalogue import BUGS, CORRECT, MODERN_BUGS, MODERN_CORRECT, VALUE_BUGS

SEEDS = range(3)


def runs(case, fixed):
    """Yield the findings under each seed, which the optimiser must not change."""
    for seed in SEEDS[: 1 if case in VALUE_BUGS else None]:  # no order changes a value's taint
        findings, plain = (case.findings(fixed, seed, optimize) for optimize in (True, False))
        assert {(f.kind, f.line) for f in findings} == {(f.kind, f.line) for f in plain}
        yield findings


@pytest.mark.parametrize("case", BUGS + VALUE_BUGS + MODERN_BUGS, ids=str)
def test_the_bug_is_found_on_its_line(case):
    for findings in runs(case, fixed=False):
        assert {finding.kind for finding in findings} - set(case.also) == {case.kind}
        # No line of the body is to blame for a missing store, or for a missing local size.
        if case.kind != "incomplete-output" and not case.left_to_driver:
            assert {f.line for f in findings if f.kind == case.kind} <= case.lines
        assert all(case.says in str(f) for f in findings if f.kind == case.kind), findings[0]


@pytest.mark.parametrize("case", BUGS + VALUE_BUGS + MODERN_BUGS, ids=str)
def test_the_corrected_twin_is_silent(case):
    for findings in runs(case, fixed=True):
        assert not findings, findings[0]


@pytest.mark.parametrize("case", CORRECT + MODERN_CORRECT, ids=str)
def test_a_correct_idiom_is_silent(case):
    for findings in runs(case, fixed=True):
        assert not findings, findings[0]
