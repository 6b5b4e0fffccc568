import copy
import random

import numpy as np
import pytest

import simgpu
from simgpu.core.handle import record_of
from simgpu.core.layout import region_of, share_bytes
from tests.core.views import random_view
from tests.helpers import ints, moves
from tests.test_region import coverage


def test_views_have_numpys_shape_strides_and_values(sim):
    array = ints(4, 6, 5)
    buffer = sim.array(array)
    rng = random.Random(0)
    for _ in range(1500):
        view, expected = random_view(rng, buffer, array)
        assert view.shape == expected.shape
        if expected.size:
            pairs = zip(view.shape, view.strides, expected.strides, strict=True)
            assert all(ours == theirs for extent, ours, theirs in pairs if extent > 1)
        np.testing.assert_array_equal(view.numpy(), expected)


def test_a_region_holds_its_view_and_says_when_it_holds_more(sim):
    rng = random.Random(1)
    for shape in [(4, 6, 5), (24,), (1, 12, 1, 4)] * 400:
        marks = np.zeros(shape, np.int32)
        view, same = random_view(rng, sim.empty(shape, np.int32), marks)
        same[...] = -1
        mask = marks.view(np.uint8).reshape(*shape, 4) > 0
        region, exact = region_of(record_of(view).layout, mask.shape)
        covered = coverage(mask.shape, region)
        assert covered.max() <= 1
        assert (covered >= mask).all()
        assert exact == (covered == mask).all()


def test_sharing_is_decided_as_numpy_does(sim):
    array, buffer, rng = ints(6, 8), sim.empty((6, 8), np.int32), random.Random(2)
    for _ in range(300):
        (a, x), (b, y) = random_view(rng, buffer, array), random_view(rng, buffer, array)
        assert share_bytes(record_of(a).layout, record_of(b).layout) == np.shares_memory(x, y)


def test_reshape_is_refused_exactly_where_numpy_copies(sim):
    array, buffer, rng = ints(4, 6, 4), sim.empty((4, 6, 4), np.int32), random.Random(3)
    refused = 0
    for _ in range(500):
        view, expected = random_view(rng, buffer, array)
        shape = rng.choice([(-1,), (2, -1), (-1, 2), (2, 1, -1, 2)])
        if expected.size and expected.size % 4 == 0:
            if np.shares_memory(expected.reshape(shape), array):
                assert view.reshape(shape).shape == expected.reshape(shape).shape
            else:
                refused += 1
                with pytest.raises(simgpu.ArgumentError, match="need a copy"):
                    view.reshape(shape)
    assert refused > 20


def test_complex_parts_fields_and_other_dtypes_are_views(ctx):
    values = (ints(3, 4) + 1j).astype(np.complex64)
    buffer = ctx.array(values).to(ctx.device)
    buffer.imag[1:].fill(5)
    buffer.real[0] = -1
    values.imag[1:], values.real[0] = 5, -1
    np.testing.assert_array_equal(buffer.numpy(), values)
    np.testing.assert_array_equal(buffer.view(np.uint8).numpy(), values.view(np.uint8))
    record = np.dtype([("id", "i4"), ("position", "f4", 2)])
    records = ctx.full(3, (7, (1, 2)), record).to(ctx.device)
    records["position"][1].fill(9)
    expected = np.array([(7, (1, 2)), (7, (9, 9)), (7, (1, 2))], record)
    np.testing.assert_array_equal(records.numpy(), expected)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda b: b[[0, 1]], "fancy indexing"),
        (lambda b: b[np.array([True, False])], "fancy indexing"),
        (lambda b: b[True], "fancy indexing"),
        (lambda b: b[2], "outside axis 0"),
        (lambda b: b[0, 0, 0], "too many"),
        (lambda b: b[1.5], "integer"),
        (lambda b: b[::0], "bad slice"),
        (lambda b: b.crop(1, 2, 2), "leaves axis 1"),
        (lambda b: b.crop(0, -1, 1), "leaves axis 0"),
        (lambda b: b.crop(2, 0, 1), "no axis 2"),
        (lambda b: b.reshape(4), "cannot reshape"),
        (lambda b: b.transpose(0, 0), "once"),
        (lambda b: b.T.view(np.int16), "contiguous last axis"),
        (lambda b: b.view(np.int64), "does not divide"),
        (lambda b: b.view(object), "cannot hold"),
        (lambda b: 3 in b, "search"),
        (lambda b: b.host("x"), "mode"),
        (lambda b: b.to("gpu"), "host"),
        (lambda b: b.fill([1, 2]), "one value"),
        (lambda b: b.fill(2**40), "cannot store"),
        (lambda b: b.__setitem__(0, [1, 2]), "broadcast"),
        (lambda b: b.__setitem__(0, "x"), "cannot store"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(sim, bad, message):
    buffer = sim.array(ints(2, 3))
    with pytest.raises(simgpu.ArgumentError, match=message):
        bad(buffer)
    np.testing.assert_array_equal(buffer.numpy(), ints(2, 3))


def test_making_and_printing_views_moves_nothing(ctx):
    buffer = ctx.empty((4, 4), np.int32)
    buffer.fill(1)
    before = ctx.stats
    with moves(ctx):
        views = [buffer.crop(0, 1, 2), buffer.T, buffer.reshape(-1), copy.copy(buffer), *buffer]
        assert "device_dirty" in repr(buffer)
        assert "(4, 4) int32" in str(buffer)
    assert ctx.stats == before
    assert all(view.device_dirty for view in views)
