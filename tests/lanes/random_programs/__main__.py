"""Compare random programs with a driver: python -m tests.lanes.random_programs --count 5000."""

import argparse
import contextlib
import sys

from tests.lanes.random_programs.compare import NO_ANSWER, Comparison
from tests.lanes.random_programs.programs import PRELUDE, generate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--show", action="store_true", help="print the first program and stop")
    parser.add_argument("--risky", action="store_true", help="allow undefined operations")
    options = parser.parse_args()
    if options.show:
        print(PRELUDE + generate(options.first, options.risky).source)
        return 0
    failures = 0
    with contextlib.closing(Comparison(options.risky)) as comparison:
        for seed in range(options.first, options.first + options.count):
            if problem := comparison.problem(seed):
                print(f"program {seed}: {problem}", flush=True)
                failures += problem != NO_ANSWER
            if seed % 250 == 249:
                print(f"up to program {seed}: {failures} disagreements", flush=True)
    print(f"{options.count} programs, {failures} disagreements")
    if reported := comparison.reported:
        print(f"{reported.total()} have a finding, and {reported[True]} of them give other bits")
    print(f"The driver needed a second try on {comparison.second_tries}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
