import itertools

import numpy as np
import pytest

from simgpu.clc.types import FLOAT, Vector
from simgpu.lanes.intrinsics.math import lookup, scalars
from simgpu.lanes.intrinsics.math.entry import components_of

# With these, a * b + c often falls on a tie between two floats, or a hair beside one.
VALUES = np.float32([0, -0.0, 1, -3, 1 + 2**-12, 2**-24, 2**-80, -(2**-80), 3e38, np.inf, np.nan])


@pytest.mark.parametrize("name", ["min", "fmin", "max", "fmax", "clamp", "fma"])
def test_a_short_cut_gives_what_the_builtin_gives_on_arrays(name):
    count = 3 if name in ("clamp", "fma") else 2
    rows = list(itertools.product(VALUES, repeat=count))
    with np.errstate(all="ignore"):
        builtin = lookup(name, [FLOAT] * count, FLOAT)
        expected = builtin.call(*np.array(rows).T)
        ours = [builtin.on_scalars(*row) for row in rows]
    answered = [at for at, value in enumerate(ours) if value is not None]
    assert not (builtin.domain and any(builtin.domain.excludes(*rows[at]) for at in answered))
    results = np.array([ours[at] for at in answered])
    assert len(answered) > len(rows) // 4
    np.testing.assert_array_equal(results, expected[answered], strict=True)
    assert np.all((np.signbit(results) == np.signbit(expected[answered])) | np.isnan(results))


def assert_same_bits_where_answered(ours, expected):
    answered = [at for at, value in enumerate(ours) if value is not None]
    results, expected = np.array([ours[at] for at in answered]), expected[answered]
    assert len(answered) > len(ours) // 10 and results.dtype == expected.dtype
    assert np.all((results.view(np.uint32) == expected.view(np.uint32)) | np.isnan(expected))


def some_floats(count):
    numbers = np.random.default_rng(count).standard_normal((count, 2000)).astype(np.float32)
    numbers[:, :400] *= np.random.default_rng(0).choice(VALUES, (count, 400))
    return numbers


@pytest.mark.parametrize("name", scalars.FROM_DOUBLE)
def test_the_c_librarys_functions_give_the_bits_of_numpys(name):
    count = 2 if name in ("atan2", "hypot", "pow") else 1
    with np.errstate(all="ignore"):
        builtin, numbers = lookup(name, [FLOAT] * count, FLOAT), some_floats(count)
        ours = [builtin.on_scalars(*row) for row in numbers.T]
        assert_same_bits_where_answered(ours, builtin.call(*numbers))


@pytest.mark.parametrize("name", ["dot", "length", "distance", "normalize"])
def test_a_short_cut_on_vectors_gives_the_bits_of_arrays(name):
    count, vector = 2 if name in ("dot", "distance") else 1, Vector(FLOAT, 3)
    with np.errstate(all="ignore"):
        builtin, numbers = lookup(name, [vector] * count, FLOAT), some_floats(3 * count)
        expected = components_of(builtin.call(*map(tuple, np.split(numbers, count))))
        ours = [builtin.on_scalars(*row) for row in numbers.T]
        assert_same_bits_where_answered(ours, np.array(expected).T)
