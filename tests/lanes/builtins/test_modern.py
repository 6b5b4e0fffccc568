"""The built-ins of OpenCL C 3.0 and of the extensions, on every type that they take."""

import functools

import numpy as np
import pytest

from simgpu.backend.signature import ImageFormat, Local
from simgpu.clc.types import SCALARS
from tests.lanes.builtins import c11_atomics, collectives, halves
from tests.lanes.builtins.calls import Call, run_calls
from tests.lanes.builtins.catalogue import NUMBERS, excused
from tests.lanes.builtins.machines import LATEST, Driven, Picture, Simulated
from tests.lanes.builtins.values import argument

Modern = functools.partial(Simulated, options=[LATEST])


def run(source, args, size, local, **options):
    result = Modern(source).run("k", args, size, local, **options)
    assert not result.findings, result.findings[0]
    return result.arrays


@pytest.mark.parametrize("element", [*NUMBERS, "half"])
def test_collectives_give_what_the_specification_says(element):
    assert not collectives.disagreements(Modern, element)


@pytest.mark.parametrize("element", c11_atomics.HELD)
def test_atomics_give_what_the_specification_says(element):
    assert not c11_atomics.disagreements(Modern, element)


def test_built_ins_on_half_give_the_rounded_result_of_a_wider_type():
    assert not halves.disagreements(Modern, Driven, excused, ulps=1)


def test_ctz_counts_trailing_zeros():
    calls = [Call("ctz", (element,), element, 2) for element in NUMBERS[:8]]
    for call, (got,) in zip(calls, run_calls(Modern, calls), strict=True):
        lowest = ((x & -x).bit_length() - 1 for x in call.inputs[0].tolist())
        assert got.tolist() == [8 * got.itemsize if bit < 0 else bit for bit in lowest], call


@pytest.mark.parametrize("signs", ["uu", "ss", "us", "su"])
def test_a_dot_product_of_bytes_saturates_only_as_it_accumulates(signs):
    total = "uint" if signs == "uu" else "int"
    p, q = (f"as_{'u' * (sign == 'u')}char4({x}[i])" for sign, x in zip(signs, "pq", strict=True))
    source = f"""kernel void k(global {total}4 *out, global uint *p, global uint *q,
        global {total} *start) {{
        size_t i = get_global_id(0);
        out[i] = ({total}4)(dot({p}, {q}), dot_4x8packed_{signs}_{total}(p[i], q[i]),
            dot_acc_sat({p}, {q}, start[i]),
            dot_acc_sat_4x8packed_{signs}_{total}(p[i], q[i], start[i]));
    }}"""
    words, start = [argument("uint", n) for n in (0, 1)], argument(total, 2)
    x, y = (w.view(f"{'iu'[s == 'u']}1").reshape(-1, 4) for w, s in zip(words, signs, strict=True))
    dots, limits = (x.astype(np.int64) * y).sum(axis=1), np.iinfo(start.dtype)
    sums = np.clip(dots + start, limits.min, limits.max)
    for items in (len(start), 1):
        out = run(source, [np.zeros((items, 4), start.dtype), *words, start], items, 1)[0]
        assert np.array_equal(out.T, np.array([dots, dots, sums, sums])[:, :items])


@pytest.mark.parametrize("items", [1, 3, 64])
def test_a_long_sum_of_halves_is_rounded_at_each_step(items):
    source = """kernel void k(global half *out, global const half *x) {
        half sum = 0;
        for (int n = 0; n < 3000; n++) sum += x[n] * 1.5h;
        out[get_global_id(0)] = sum;
    }"""
    x = np.random.default_rng(0).random(3000).astype(np.float16)
    want = functools.reduce(lambda sum, each: sum + each * np.float16(1.5), x, np.float16(0))
    assert abs(want - 1.5 * x.sum(dtype=float)) > 10
    assert (run(source, [np.zeros(items, np.float16), x], items, 1)[0] == want).all()


def test_geometric_functions_on_half_do_not_overflow_on_the_way():
    source = """kernel void k(global half4 *v) {
        half4 p = v[0], q = v[1];
        v[2] = (half4)(length(p), distance(p, q), dot(q, q), 0);
        v[3] = normalize(p);
        v[4] = cross(q, (half4)(0, 0, 1, 0));
    }"""
    v = np.zeros((5, 4), np.float16)
    v[:2] = [[3000, 4000, 0, 0], [6, 8, 0, 0]]
    want = np.array([[5000, 4990, 100, 0], [0.6, 0.8, 0, 0], [8, -6, 0, 0]], np.float16)
    assert np.array_equal(run(source, [v], 1, 1)[0][2:], want)


def test_halves_go_to_images_and_to_printf():
    source = """kernel void k(read_write image2d_t image) {
        half4 colour = read_imageh(image, (int2)(1, 0));
        write_imageh(image, (int2)0, colour + 0.5h);
        printf("%g %v2hg", colour.x, colour.xw);
    }"""
    image = Picture(np.array([[0, 2049]], np.float32), ImageFormat((2, 1), "R", "FLOAT"))
    result = Modern(source).run("k", [image], 1, 1)
    assert (result.arrays[0].tolist(), result.printed) == ([[2048, 2049]], "2048 2048,1")
    assert not result.findings


@pytest.mark.parametrize("cells", [1, 3, 200])
def test_float_atomics_add_one_by_one_in_the_order_of_the_seed(cells):
    source = f"""kernel void k(global atomic_float *sums, global float *old, global float *x) {{
        size_t i = get_global_id(0);
        old[i] = atomic_fetch_add(sums + i % {cells}, x[i]);
    }}"""
    x, seen = np.random.default_rng(0).uniform(1, 1000, 600).astype(np.float32), set()
    for seed in range(2):
        sums, old, _ = run(source, [np.zeros(cells, np.float32), 0 * x, x], 600, 60, seed=seed)
        seen.add(old.tobytes())
        for cell, total in enumerate(sums):
            order = old[cell::cells].argsort()
            before, added = old[cell::cells][order], x[cell::cells][order]
            assert np.array_equal([*before, total], [0, *(before + added)])
    assert len(seen) == 2


def test_one_work_item_finds_a_flag_clear():
    source = """kernel void k(global atomic_flag *flag, global int *was_set) {
        was_set[get_global_id(0)] = atomic_flag_test_and_set(flag);
        atomic_flag_clear(flag + 1);
    }"""
    flags, was_set = run(source, [np.array([0, 1], np.int32), np.zeros(50, np.int32)], 50, 10)
    assert (flags != 0).tolist() == [True, False] and was_set.sum() == 49


@pytest.mark.parametrize(
    ("suffix", "element", "count"),
    [
        ("", "uint", 1),
        ("_ui", "uint", 8),
        ("_uc", "uchar", 16),
        ("_us", "ushort", 2),
        ("_ul", "ulong", 4),
    ],
)
def test_a_block_gives_each_lane_every_eighth_element(suffix, element, count):
    width, dtype = count if count > 1 else "", SCALARS[element].dtype
    source = f"""kernel void k(global {element} *in, global {element}{width} *own,
        global {element} *out) {{
        int at = get_sub_group_id() * 8 * {count};
        own[get_global_id(0)] = intel_sub_group_block_read{suffix}{width}(in + at);
        intel_sub_group_block_write{suffix}{width}(out + at, own[get_global_id(0)]);
    }}"""
    x = np.arange(16 * count).astype(dtype)
    _, own, out = run(source, [x, 0 * x, 0 * x], 16, 16, sub_group_size=8)
    assert np.array_equal(own, x.reshape(2, count, 8).transpose(0, 2, 1).ravel())
    assert np.array_equal(out, x)


@pytest.mark.parametrize("size", [1, 64, 128])
def test_a_ballot_has_a_bit_for_each_lane_of_the_widest_sub_group(size):
    source = """kernel void k(global uint4 *ballots, global uint *highest) {
        size_t i = get_global_id(0);
        ballots[i] = sub_group_ballot(i % 3 != 2 || get_sub_group_size() == 1);
        highest[i] = sub_group_ballot_find_msb(ballots[i]);
    }"""
    args = [np.zeros((size, 4), np.uint32), np.zeros(size, np.uint32)]
    ballots, highest = run(source, args, size, size, sub_group_size=size)
    want = sum(1 << lane for lane in range(size) if lane % 3 != 2)
    assert {int.from_bytes(row.tobytes(), "little") for row in ballots} == {want}
    assert set(highest) == {want.bit_length() - 1}


@pytest.mark.parametrize(
    ("size", "local"), [((10,), (4,)), ((3,), (8,)), ((7, 5, 3), (3, 2, 2)), ((17000, 2), (96, 2))]
)
def test_the_last_groups_are_smaller_where_the_local_size_does_not_divide(size, local):
    source = """kernel void k(global uint *out) {
        local atomic_uint count;
        if (get_local_linear_id() == 0) atomic_init(&count, 0);
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_fetch_add(&count, 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        uint8 own = (uint8)(get_local_size(0), get_enqueued_local_size(0), get_num_groups(0),
            get_group_id(0), get_local_linear_id(), atomic_load(&count), get_num_sub_groups(),
            10 * get_sub_group_id() + get_enqueued_num_sub_groups());
        vstore8(own, get_global_linear_id(), out);
    }"""
    args, offset = [np.zeros((*size[::-1], 8), np.uint32)], (5,) * len(size)
    (out,) = run(source, args, size, local, offset=offset, sub_group_size=4)
    ids = np.indices(size[::-1])[::-1]
    sizes = [
        np.minimum(n, total - id // n * n) for id, n, total in zip(ids, local, size, strict=True)
    ]
    linear = sum(ids[axis] % n * np.prod(sizes[:axis], axis=0) for axis, n in enumerate(local))
    count = np.prod(sizes, axis=0)
    want = [sizes[0], local[0], -(-size[0] // local[0]), ids[0] // local[0], linear, count]
    want += [-(-count // 4), linear // 4 * 10 - (-np.prod(local) // 4)]
    assert np.array_equal(out, np.stack(np.broadcast_arrays(*want), axis=-1))


@pytest.mark.parametrize("optimize", [True, False])
def test_a_generic_pointer_knows_its_space(optimize):
    source = """int describe(int *p) {
        int fence = to_private(p) ? 0 : get_fence(p);
        return *p + 10 * !!to_global(p) + 20 * !!to_local(p) + 30 * !!to_private(p) + 100 * fence;
    }
    kernel void k(global int *out, local int *near) {
        int i = get_global_id(0), own = 3;
        near[i] = 2;
        int *choices[3] = {out + i, near + i, &own};
        out[i] = describe(choices[i % 3]) + (to_global((int *)0) != 0);
    }"""
    result = Modern(source, optimize).run("k", [np.ones(6, np.int32), Local(24)], 6, 6)
    assert not result.findings and result.arrays[0].tolist() == [211, 122, 33] * 2
