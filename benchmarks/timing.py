"""Timing and tables for the benchmarks."""

import statistics
import time


def race(*contenders, rounds=9):
    """Return the median seconds of each function. They take turns, so that drift hits all alike."""
    samples = [[] for _ in contenders]
    for turn in range(rounds + 2):
        for function, times in zip(contenders, samples, strict=True):
            start = time.perf_counter()
            function()
            if turn >= 2:
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def duration(seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
