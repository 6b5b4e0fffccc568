"""Runs an example with seeded random numbers, and keeps what it downloads for comparison.

python -m benchmarks.pyopencl_support.capture FOLDER example.py [args]
"""

import random
import runpy
import signal
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl

CPU_LIMIT = 120
_MAX_DOWNLOADS = 24
_MAX_ELEMENTS = 1 << 20


def _stop(number, frame):
    print(f"over {CPU_LIMIT} s of CPU", file=sys.stderr)
    raise KeyboardInterrupt


def capture(folder, script, args):
    copy, new_generator = cl.enqueue_copy, np.random.default_rng
    numbers = iter(range(_MAX_DOWNLOADS))

    def enqueue_copy(queue, dest, src, **options):
        event = copy(queue, dest, src, **options)
        landed = isinstance(dest, np.ndarray) and options.get("is_blocking", True)
        if landed and (number := next(numbers, None)) is not None:
            np.save(folder / f"{number:02}.npy", dest.ravel()[:: dest.size // _MAX_ELEMENTS + 1])
        return event

    cl.enqueue_copy = enqueue_copy
    np.random.default_rng = lambda seed=0: new_generator(seed)
    np.random.seed(0)
    random.seed(0)
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT)
    sys.argv = [script, *args]
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    capture(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
