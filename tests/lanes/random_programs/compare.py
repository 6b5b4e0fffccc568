"""Run random programs on the simulator and on a driver.

PoCL 3.1 miscompiles a few programs with barriers, and the result may crash or never end. So
the driver runs in a process of its own, and gets a second try with other options. Its outputs
are hashes of all that a program computes, so two wrong answers do not agree by chance.
"""

import functools
import signal
from collections import Counter

import numpy as np

import simgpu
from tests.lanes.builtins.machines import Driven, DriverProcess, Simulated, driver_is_pocl
from tests.lanes.random_programs.programs import PRELUDE, generate

PROGRAMS_PER_BUILD = 10
# With no optimisation, PoCL builds three times as fast.
FIRST_TRY, SECOND_TRY = "-cl-opt-disable", ""
# CPU time, so that a busy machine is not taken for a hang. A GPU's driver may spend it waiting.
POCL_SECONDS, GPU_SECONDS = 5, 30
NO_ANSWER = "the driver crashed or hung"


def run(machine, program, **options):
    sizes = program.global_size, program.local_size, program.offset
    return machine.run(program.name, program.args, *sizes, **options)


@functools.lru_cache(maxsize=2)
def _build(seeds, options, risky):
    return Driven(PRELUDE + "".join(generate(seed, risky).source for seed in seeds), options)


def _run_on_driver(seed, seeds, options, risky):
    driver = _build(seeds, options, risky)
    # The timer's signal ends the process.
    signal.setitimer(signal.ITIMER_PROF, POCL_SECONDS if driver_is_pocl() else GPU_SECONDS)
    arrays = run(driver, generate(seed, risky)).arrays
    signal.setitimer(signal.ITIMER_PROF, 0)
    return arrays


def _difference(ours, theirs):
    if theirs is None:
        return NO_ANSWER
    for position, (got, want) in enumerate(zip(ours, theirs, strict=True)):
        if not np.array_equal(got, want):
            at = np.flatnonzero(got != want)[0]
            return f"argument {position} holds {got.flat[at]} at {at}, not {want.flat[at]}"
    return None


class Comparison:
    """Compares programs, and remembers those on which the driver needed its second try.

    A `risky` program may have a finding. If it has none, it must give the driver's bits too.
    """

    def __init__(self, risky=False):
        self._risky = risky
        self.second_tries = []
        self.reported = Counter()
        """Counts the risky programs that have a finding, by whether the driver's bits differ."""
        self._driver = DriverProcess()

    def close(self):
        self._driver.close()

    def _driven(self, seed, seeds, options):
        return self._driver.call(_run_on_driver, seed, seeds, options, self._risky)

    def problem(self, seed):
        """Say how program `seed` fails, with the optimiser or without; None if it does not."""
        program, results = generate(seed, self._risky), []
        options = {"seed": seed, "checks": frozenset(["overflow"] * self._risky)}
        for optimize in (True, False):
            machine = Simulated(PRELUDE + program.source, optimize)
            try:
                results.append(run(machine, program, **options))
            except simgpu.Error as error:
                return f"{optimize=}: {error}"
        findings = [finding for result in results for finding in result.findings]
        if findings and not (self._risky and all(result.findings for result in results)):
            return str(findings[0])
        ours = results[0].arrays
        if not findings and (difference := _difference(ours, results[1].arrays)):
            return f"with the optimiser, {difference}"

        first = seed - seed % PROGRAMS_PER_BUILD
        batch = range(first, first + PROGRAMS_PER_BUILD)
        if findings:
            # A faulty kernel may hang, and a GPU would go on with it after its process has ended.
            theirs = self._driven(seed, batch, FIRST_TRY) if driver_is_pocl() else ours
            self.reported[bool(_difference(ours, theirs))] += 1
            return None
        if not _difference(ours, self._driven(seed, batch, FIRST_TRY)):
            return None
        self.second_tries.append(seed)
        return _difference(ours, self._driven(seed, (seed,), SECOND_TRY))
