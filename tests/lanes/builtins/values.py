"""Arguments for built-ins: every pair of edge values, then random ones."""

import functools

import numpy as np

from simgpu.clc.types import SCALARS

EDGES = 64
# A multiple of every vector width.
COUNT = 6144


def _float_edges(dtype):
    limits = np.finfo(dtype)
    sizes = [
        *(0, limits.smallest_subnormal, limits.smallest_normal, 1e-20, limits.eps, 0.25),
        *(np.nextafter(dtype.type(0.5), 0), 0.5, 1 - limits.epsneg, 1, 1 + limits.eps, 1.5, 2),
        *(2.5, 3, np.pi, 10, 88.5, 127.5, 128, 255.5, 709, 32767.5, 65536, 2**23 + 1, 2**31),
        *(2**32, 2**63, 2**64, limits.max, np.inf, np.nan),
    ]
    with np.errstate(over="ignore"):  # in a half
        return np.array([sign * size for size in sizes for sign in (1.0, -1.0)], dtype)


def _integer_edges(dtype):
    bits = dtype.itemsize * 8
    sizes = [0, 2, 3, 4, 5, 10, 31, 32, 63, 64, 100, 149, 1074]
    sizes += [2**power + step for power in (7, 8, 15, 23, 31) for step in (-1, 0)]
    sizes += [2**24 + 1, 2**53 + 1, 2**16, 2**32 + 1, 2 ** (bits // 2) - 1]
    sizes += [2 ** (bits - 1) - 1, 2 ** (bits - 2), 1]
    values = [sign * size for size in sizes for sign in (1, -1)] + [2 ** (bits - 1), 2**bits - 2]
    return np.array([value % 2**bits for value in values], np.uint64).astype(dtype)


def _random(dtype, count, rng):
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype.kind != "f":
        return bits >> rng.integers(0, dtype.itemsize * 8, count).astype(dtype) * (bits & 1)
    moderate = (rng.uniform(-1, 1, count) * rng.choice([1, 4, 30, 200], count)).astype(dtype)
    values = np.where((rng.random(count) < 0.25) & np.isfinite(bits), bits, moderate)
    # Here all the arguments of a call are in the domain of nearly every function.
    values[: count // 8] = rng.random(count // 8)
    return values


@functools.cache
def argument(type_name, position):
    """Return COUNT values for the argument at `position`."""
    if type_name == "widened":  # the floats that hold the halves
        return argument("half", position).astype(np.float32)
    dtype = SCALARS[type_name].dtype
    edges = _float_edges(dtype) if dtype.kind == "f" else _integer_edges(dtype)
    assert len(edges) == EDGES
    rng = np.random.default_rng([position, dtype.num])
    pairs = [np.tile(edges, EDGES), np.repeat(edges, EDGES), rng.choice(edges, EDGES**2)]
    values = np.concatenate([pairs[position], _random(dtype, COUNT - EDGES**2, rng)])
    values.flags.writeable = False
    return values


def ulps_apart(got, want):
    """Return the distance in representable values; infinite for a lone NaN or a wrong zero."""
    if got.dtype.kind != "f":
        return np.where(got == want, 0, np.inf)
    whole = np.dtype(f"i{got.itemsize}")
    steps = np.abs(np.abs(got).view(whole) - np.abs(want).view(whole)).astype(float)
    steps[(np.signbit(got) != np.signbit(want)) | (np.isnan(got) != np.isnan(want))] = np.inf
    steps[np.isnan(got) & np.isnan(want)] = 0
    return steps
