import itertools

import numpy as np
import pytest

from simgpu.clc.types import FLOAT
from simgpu.lanes.intrinsics.math import lookup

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
