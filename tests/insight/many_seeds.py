"""Runs the tests of counters and of steps on more random programs than the suite does."""

import sys

from tests.insight import test_counters, test_steps

JUDGES = (
    test_counters.test_random_programs_count_as_by_brute_force_with_and_without_the_optimiser,
    test_steps.test_the_last_store_of_a_random_program_is_its_result_and_no_probe_changes_that,
)


def passes(judge, seed):
    try:
        judge(seed)
    except AssertionError:
        return False
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failures = [[n for n in range(first, first + count) if not passes(x, n)] for x in JUDGES]
    for judge, seeds in zip(JUDGES, failures, strict=True):
        print(f"{judge.__name__}: {count - len(seeds)} of {count} pass", *seeds)
    sys.exit(any(failures))
