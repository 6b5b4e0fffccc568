"""Atomics of many lanes must look as if they came one at a time, in an order set by the seed."""

import numpy as np
import pytest

from tests.lanes.engine import run

COUNT, CELLS = 300, 7
TURNS = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda old, value: value,
}


@pytest.mark.parametrize("operation", TURNS)
def test_the_old_values_of_a_cell_form_one_chain(operation):
    source = f"""kernel void k(global int *cells, global int *olds, global const int *values) {{
        int i = get_global_id(0);
        olds[i] = atomic_{operation}(cells + i % {CELLS}, values[i]);
    }}"""
    random = np.random.default_rng(0)
    before, values = (random.integers(-(2**31), 2**31, n, np.int32) for n in (CELLS, COUNT))
    cells, olds = before.copy(), np.zeros(COUNT, np.int32)
    assert not run(source, cells, olds, values, size=COUNT, local=10).findings
    news = TURNS[operation](olds, values)
    for cell in range(CELLS):
        seen, left = olds[cell::CELLS], news[cell::CELLS]
        assert sorted([*seen, cells[cell]]) == sorted([before[cell], *left])


def test_the_seed_sets_the_order():
    source = "kernel void k(global int *n, global int *p) { p[atomic_inc(n)] = get_global_id(0); }"

    def order(seed):
        places = np.zeros(32, np.int32)
        run(source, np.zeros(1, np.int32), places, size=32, local=4, seed=seed)
        return places.tolist()

    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == list(range(32))


@pytest.mark.parametrize(("optimize", "bins"), [(True, 1), (True, 5), (True, 500), (False, 5)])
def test_each_turn_of_a_compare_and_swap_loop_counts_once(optimize, bins):
    source = f"""kernel void k(global int *bins, global int *tickets) {{
        int i = get_global_id(0), old = bins[i % {bins}], expected;
        do {{
            expected = old;
            old = atomic_cmpxchg(&bins[i % {bins}], expected, expected + 1);
        }} while (old != expected);
        tickets[i] = old;
    }}"""
    counts, tickets = np.zeros(bins, np.int32), np.zeros((1000 // bins, bins), np.int32)
    assert not run(source, counts, tickets, size=1000, local=50, optimize=optimize).findings
    assert (counts == 1000 // bins).all()
    assert (np.arange(1000 // bins) == np.sort(tickets, axis=0).T).all()
