"""Seeded random calls of every FFT function, judged by NumPy in double precision.

`python -m tests.fft.cases BACKEND COUNT [FIRST_SEED] [--long]` runs many more than the suite does.
"""

import argparse
import math
import random
import sys
from dataclasses import dataclass

import numpy as np

import simgpu

FUNCTIONS = [
    prefix + suffix for suffix in ("", "2", "n") for prefix in ("fft", "ifft", "rfft", "irfft")
]
# Small radices, odd lengths, and primes that take Rader's and Bluestein's algorithms.
LENGTHS = [1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 23, 30, 47, 64, 107]
MAX_ELEMENTS = 20_000


def values(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal(shape) * 10
    if np.dtype(dtype).kind == "c":
        data = data + rng.standard_normal(shape) * 10j
    return np.asarray(abs(data) if np.dtype(dtype).kind == "u" else data).astype(dtype)


def assert_close(result, expected):
    """Allow the error of a good FFT, which is relative to the largest magnitude."""
    assert result.shape == expected.shape
    tolerance = 64 * np.finfo(result.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


def reference(name, data, **options):
    wide = data.astype(np.result_type(data.dtype, np.float64))
    return getattr(np.fft, name)(wide, **options)


@dataclass
class View:
    """A view of a larger array that NumPy and a Buffer both can take."""

    parent: tuple
    key: tuple
    order: tuple

    @classmethod
    def random(cls, rng, shape):
        order = list(range(len(shape)))
        if rng.random() < 0.3:
            rng.shuffle(order)
        plain = rng.random() < 0.4
        parent, key = [], []
        for axis in np.argsort(order):
            step, start = (1, 0) if plain else (rng.choice([1, 1, 2, -1]), rng.choice([0, 0, 1]))
            stop = start + shape[axis] * abs(step)
            parent.append(stop)
            key.append(slice(start, stop, step) if step > 0 else slice(None, -shape[axis] - 1, -1))
        return cls(tuple(parent), tuple(key), tuple(order))

    def of(self, array):
        return array[self.key].transpose(self.order)


def random_options(rng, name, shape):
    ndim = len(shape)
    count = {"2": 2, "n": rng.randint(1, ndim)}.get(name[-1], 1)
    axes = [axis - ndim * rng.randint(0, 1) for axis in rng.sample(range(ndim), count)]
    if count > 1 and rng.random() < 0.05:
        axes[0] = axes[-1]
    lengths = [rng.choice([shape[axis], rng.choice(LENGTHS[:16])]) for axis in axes]
    resize = rng.random() < 0.4 or (name.startswith("ir") and shape[axes[-1]] == 1)
    options = {"norm": rng.choice([None, "backward", "ortho", "forward"])}
    if name[-1] == "t":
        return options | {"axis": axes[0], "n": lengths[0] if resize else None}
    return options | {"axes": axes, "s": lengths if resize else None}


def check_random_call(ctx, seed, long=False):
    """A `long` call has a transformed axis that does not fit a device's local memory."""
    rng = random.Random(seed)
    name = FUNCTIONS[seed % len(FUNCTIONS)]
    shape = [MAX_ELEMENTS + 1]
    while math.prod(shape) > (40 if long else MAX_ELEMENTS):
        shape = rng.choices(LENGTHS, k=rng.randint(1 + name.endswith("2"), 5))
    dtype = np.dtype(rng.choice("fd" if name.startswith("r") else "FDFDfd"))
    options = random_options(rng, name, shape)
    if long:
        length = int(2 ** rng.uniform(11, 17))
        axis = rng.choice(options.get("axes") or [options["axis"]])
        shape[axis] = rng.choice([length, length // 420 * 420])
        if "n" in options:
            options["n"] = shape[axis]
        else:
            options["s"] = [shape[each] for each in options["axes"]]
    view = View.random(rng, shape)
    data = values(view.parent, dtype, seed)
    expected = reference(name, view.of(data), **options)
    result_dtype = getattr(np.fft, name)(view.of(data), **options).dtype

    parent, function = ctx.array(data), getattr(simgpu.fft, name)
    device = rng.choice(ctx.devices)
    queue = rng.choice([None, device.queue, device.new_queue(), device.new_queue(True)])
    if rng.random() < 0.3:
        target = View.random(rng, expected.shape)
        around = np.full(target.parent, 7, result_dtype)
        whole = ctx.array(around)
        result = function(view.of(parent), out=target.of(whole), queue=queue, **options)
        target.of(around)[...] = result.numpy()
        np.testing.assert_array_equal(whole.numpy(), around)
    else:
        result = function(view.of(parent), queue=queue, **options)
    assert result.dtype == result_dtype
    assert_close(result.numpy(), expected)
    # A copy on the device shows that the input is intact there, and not only on the host.
    np.testing.assert_array_equal(parent.copy(queue=queue or ctx.device.queue).numpy(), data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("--long", action="store_true", help="lengths from 2,000 to 130,000")
    args, failures = parser.parse_args(), 0
    with simgpu.Context(args.backend) as ctx:
        for seed in range(args.first, args.first + args.count):
            try:
                check_random_call(ctx, seed, args.long)
            except (AssertionError, simgpu.Error) as error:
                failures += 1
                print(f"seed {seed}: {error}", flush=True)
    print(f"{failures} of {args.count} calls failed on {args.backend}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
