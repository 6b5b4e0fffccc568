import contextlib

import pytest

from tests.lanes.random_programs.compare import PROGRAMS_PER_BUILD, Comparison


@pytest.fixture(scope="module")
def comparison():
    with contextlib.closing(Comparison()) as comparison:
        yield comparison


@pytest.mark.parametrize("first", range(0, 100, PROGRAMS_PER_BUILD))
def test_random_programs_agree_with_the_driver_with_and_without_the_optimiser(comparison, first):
    for seed in range(first, first + PROGRAMS_PER_BUILD):
        problem = comparison.problem(seed)
        assert not problem, f"program {seed}: {problem}"
