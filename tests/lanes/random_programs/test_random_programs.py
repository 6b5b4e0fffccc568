import contextlib

import pytest

from tests.clc.pocl import is_the_judge
from tests.lanes.builtins.machines import driver_queue
from tests.lanes.random_programs.compare import NO_ANSWER, PROGRAMS_PER_BUILD, Comparison


@pytest.fixture(scope="module")
def comparison():
    with contextlib.closing(Comparison()) as comparison:
        yield comparison


@pytest.mark.parametrize("first", range(0, 100, PROGRAMS_PER_BUILD))
def test_random_programs_agree_with_the_driver_with_and_without_the_optimiser(comparison, first):
    seeds = range(first, first + PROGRAMS_PER_BUILD)
    problems = {seed: problem for seed in seeds if (problem := comparison.problem(seed))}
    if list(problems.values()) == [NO_ANSWER] and not is_the_judge(driver_queue().device.platform):
        pytest.xfail(f"{NO_ANSWER} on program {min(problems)}; the others agree")
    assert not problems


def test_a_program_that_may_be_undefined_has_a_finding_or_gives_the_drivers_bits():
    with contextlib.closing(Comparison(risky=True)) as comparison:
        problems = [comparison.problem(seed) for seed in range(PROGRAMS_PER_BUILD)]
    assert not any(problems)
    assert 0 < comparison.reported.total() < PROGRAMS_PER_BUILD
