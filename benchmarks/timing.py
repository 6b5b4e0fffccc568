"""Timing and tables for the benchmarks."""

import statistics
import time


def race(*contenders, rounds=9, lead_in=False):
    """Return the median seconds of each function. They take turns, so that drift hits all alike."""
    samples = [[] for _ in contenders]
    for turn in range(rounds + 2):
        for function, times in zip(contenders, samples, strict=True):
            if lead_in:
                function()
            start = time.perf_counter()
            function()
            if turn >= 2:
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def race_on_a_gpu(*contenders, rounds=9):
    """Race with an untimed call before each timed one.

    Each side has its own OpenCL context, and a GPU takes some 150 µs to change between two. In
    both times, that would bring every ratio closer to 1 than a program's loop finds it.
    """
    return race(*contenders, rounds=rounds, lead_in=True)


def duration(seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
