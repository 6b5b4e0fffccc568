"""Common mistakes with kernels, as the user of a context meets them."""

import numpy as np
import pytest

import simgpu

seeds = pytest.mark.parametrize("seed", range(3))

LAYOUTS = """
typedef struct { int id; long weight; } Item;
__kernel void lift(__global float3 *p) { p[get_global_id(0)].z += 1; }
__kernel void weigh(__global Item *items) { items[get_global_id(0)].weight += 1; }
"""


def test_packed_triples_for_float3_are_refused_with_both_layouts(backend):
    with simgpu.Context(backend) as ctx:
        lift = ctx.program(LAYOUTS).lift
        with pytest.raises(simgpu.ArgumentError, match="float3") as raised:
            lift(ctx.zeros((4, 3), np.float32), global_size=4)
        assert "12" in str(raised.value) and "16" in str(raised.value)

        padded = ctx.zeros((4, 4), np.float32)
        lift(padded, global_size=4)
        assert padded.numpy()[:, :3].tolist() == [[0, 0, 1]] * 4


def test_a_struct_from_an_unaligned_dtype_is_refused_with_both_layouts(backend):
    fields = [("id", np.int32), ("weight", np.int64)]
    with simgpu.Context(backend) as ctx:
        weigh = ctx.program(LAYOUTS).weigh
        with pytest.raises(simgpu.ArgumentError, match="Item") as raised:
            weigh(ctx.array(np.zeros(4, fields)), global_size=4)
        assert "12" in str(raised.value) and "16" in str(raised.value)

        aligned = ctx.array(np.zeros(4, np.dtype(fields, align=True)))
        weigh(aligned, global_size=4)
        assert aligned.numpy().tolist() == [(0, 1)] * 4


FIRST_OF_GROUP = """__kernel void k(__global int *x, int n) {
    __local int first;
    int i = get_global_id(0);
    if (BUG && i >= n) return;
    if (get_local_id(0) == 0) first = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n) x[i] = first;
}"""


@seeds
def test_surplus_items_that_return_before_a_barrier_are_counted(seed):
    with simgpu.Context("sim", seed=seed) as ctx:
        x = ctx.array(np.arange(10, dtype=np.int32))
        sizes = {"global_size": 16, "local_size": 8}
        ctx.program(FIRST_OF_GROUP, options="-DBUG=0").k(x, 10, **sizes)
        assert x.numpy().tolist() == [0] * 8 + [8] * 2

        with pytest.raises(simgpu.HazardError, match=r"\b2 of (the )?8\b") as raised:
            ctx.program(FIRST_OF_GROUP, options="-DBUG=1").k(x, 10, **sizes).wait()
        assert (raised.value.finding.kind, raised.value.finding.line) == ("barrier-divergence", 6)


HALVINGS = """__kernel void k(__global int *x) {
    __local int flags[8];
    int l = get_local_id(0), value = x[l], turns = 0, again;
    do {
        flags[l] = (value /= 2) > 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int s = 4; s > 0; s /= 2) {
            if (l < s) flags[l] |= flags[l + s];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        again = flags[0];
        if (!BUG) barrier(CLK_LOCAL_MEM_FENCE);
        turns++;
    } while (again);
    x[l] = turns;
}"""


@seeds
@pytest.mark.parametrize("bug", [0, 1])
def test_a_turn_with_no_closing_barrier_races_though_the_values_look_right(seed, bug):
    with simgpu.Context("sim", seed=seed, on_finding="collect") as ctx:
        x = ctx.array(np.arange(8, dtype=np.int32) * 3)
        ctx.program(HALVINGS, options=f"-DBUG={bug}").k(x, global_size=8, local_size=8)
        assert x.numpy().tolist() == [(21).bit_length()] * 8
    assert {finding.kind for finding in ctx.findings} == ({"data-race"} if bug else set())
    assert {finding.line for finding in ctx.findings} <= {5, 11}


HALVES = """__kernel void fill(__global float *x) { x[get_global_id(0)] = 1; }
__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }"""


@seeds
def test_the_unwritten_half_of_a_buffer_is_poison_and_a_finding_when_used(seed):
    with simgpu.Context("sim", seed=seed) as ctx:
        program, x = ctx.program(HALVES), ctx.empty(8, np.float32)
        program.fill(x, global_size=4)
        program.twice(x, global_size=4)
        assert x.numpy()[:4].tolist() == [2] * 4
        assert np.isnan(x.numpy()[4:]).all()

        with pytest.raises(simgpu.HazardError) as raised:
            program.twice(x, global_size=8).wait()
        assert (raised.value.finding.kind, raised.value.finding.line) == ("uninitialized-read", 2)
