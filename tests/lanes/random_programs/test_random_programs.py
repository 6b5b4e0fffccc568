import contextlib

import numpy as np
import pytest

from tests.clc.pocl import is_the_judge
from tests.lanes.builtins.machines import LATEST, Simulated, driver_queue
from tests.lanes.random_programs import modern
from tests.lanes.random_programs.compare import NO_ANSWER, PROGRAMS_PER_BUILD, Comparison, run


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


def test_programs_in_opencl_c_3_follow_the_specification_with_the_optimiser_and_without():
    for seed in range(12):
        program = modern.generate(seed)
        optimized, plain = (
            run(
                Simulated(modern.PRELUDE + program.source, optimize, [LATEST]),
                program,
                seed=optimize,
            )
            for optimize in (True, False)
        )
        assert not (optimized.findings or plain.findings), program.source
        assert all(map(np.array_equal, optimized.arrays, plain.arrays)), program.source
        assert program.wrong_call(optimized.arrays) is None, program.source
