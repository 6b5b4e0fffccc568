"""Run random programs on the simulator and on a driver.

PoCL 3.1 miscompiles a few programs with barriers, and the result may crash or never end. So
the driver runs in a process of its own, and gets a second try with other options. Its outputs
are hashes of all that a program computes, so two wrong answers do not agree by chance.
"""

import functools
import multiprocessing
import signal
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import numpy as np

import simgpu
from tests.lanes.builtins.machines import Driven, Simulated, driver_is_pocl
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
def _build(seeds, options):
    return Driven(PRELUDE + "".join(generate(seed).source for seed in seeds), options)


def _run_on_driver(seed, seeds, options):
    driver = _build(seeds, options)
    # The timer's signal ends the process.
    signal.setitimer(signal.ITIMER_PROF, POCL_SECONDS if driver_is_pocl() else GPU_SECONDS)
    arrays = run(driver, generate(seed)).arrays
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
    """Compares programs, and remembers those on which the driver needed its second try."""

    def __init__(self):
        self.second_tries = []
        self._start_driver()

    def _start_driver(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def close(self):
        self._pool.shutdown()

    def _driven(self, seed, seeds, options):
        try:
            return self._pool.submit(_run_on_driver, seed, seeds, options).result()
        except BrokenExecutor:
            self.close()
            self._start_driver()
            return None

    def problem(self, seed):
        """Say how program `seed` fails, with the optimiser or without; None if it does not."""
        program, results = generate(seed), []
        for optimize in (True, False):
            try:
                result = run(Simulated(PRELUDE + program.source, optimize), program, seed=seed)
            except simgpu.Error as error:
                return f"{optimize=}: {error}"
            if result.findings:
                return f"{optimize=}: {result.findings[0]}"
            results.append(result.arrays)
        if difference := _difference(*results):
            return f"with the optimiser, {difference}"

        first = seed - seed % PROGRAMS_PER_BUILD
        batch = range(first, first + PROGRAMS_PER_BUILD)
        if not _difference(results[0], self._driven(seed, batch, FIRST_TRY)):
            return None
        self.second_tries.append(seed)
        return _difference(results[0], self._driven(seed, (seed,), SECOND_TRY))
