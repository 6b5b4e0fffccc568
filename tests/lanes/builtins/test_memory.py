"""The built-ins that touch memory or other work-items, beside a real driver."""

import itertools

import numpy as np
import pytest

from simgpu.backend.signature import Local
from simgpu.clc.types import SCALARS, VECTOR_WIDTHS
from tests.lanes.builtins.catalogue import NUMBERS
from tests.lanes.builtins.machines import Driven, Simulated, on_both
from tests.lanes.builtins.values import COUNT, argument, ulps_apart

PRAGMAS = "".join(
    f"#pragma OPENCL EXTENSION cl_khr_{name} : enable\n"
    for name in ("fp64", "int64_base_atomics", "int64_extended_atomics")
)
OPERATIONS = ["add", "sub", "min", "max", "and", "or", "xor", "inc", "dec", "xchg", "cmpxchg"]
ATOMIC_TYPES = [("int", "atomic"), ("uint", "atomic"), ("long", "atom"), ("ulong", "atom")]


def atomic(prefix, operation, pointer):
    operands = {"inc": "", "dec": "", "cmpxchg": ", b[i], ~a[i]"}.get(operation, ", b[i]")
    return f"{prefix}_{operation}({pointer}{operands})"


@pytest.mark.parametrize(("element", "prefix"), [*ATOMIC_TYPES, ("int", "atom")])
def test_atomics_return_the_old_value_and_store_the_new(element, prefix):
    body = "".join(
        f"""
        out[0][i] = a[i];
        mine[l] = a[i];
        out[1][i] = {atomic(prefix, operation, "&out[0][i]")};
        out[2][i] = {atomic(prefix, operation, "mine + l")};
        out[3][i] = mine[l];
        out += 4;"""
        for operation in OPERATIONS
    )
    source = f"""{PRAGMAS}
        typedef {element} T;
        __kernel void k(__global T *flat, __global const T *a, __global const T *b) {{
            __local T mine[64];
            __global T (*out)[{COUNT}] = (__global T (*)[{COUNT}])flat;
            size_t i = get_global_id(0), l = get_local_id(0);
            {body}
        }}"""
    a, b = argument(element, 0), argument(element, 1)
    out = np.zeros((len(OPERATIONS), 4, COUNT), a.dtype)
    ours, theirs = on_both(source, "k", [out, a, b], COUNT, 64)
    for operation, got, want in zip(OPERATIONS, ours[0], theirs[0], strict=True):
        np.testing.assert_array_equal(got, want, err_msg=operation)


@pytest.mark.parametrize(("element", "prefix"), ATOMIC_TYPES)
def test_contended_atomics_lose_no_update(element, prefix):
    commuting = OPERATIONS[:-2]
    body = "".join(
        f"""
        if (l < 7) bins[l] = a[l + 9];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i % 5) {atomic(prefix, operation, f"&total[{8 * row} + i % 7]")};
        {atomic(prefix, operation, f"&total[{8 * row} + 7]")};
        if (i % 3) {atomic(prefix, operation, "&bins[i % 7]")};
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < 7) groups[(get_group_id(0) * {len(commuting)} + {row}) * 7 + l] = bins[l];"""
        for row, operation in enumerate(commuting)
    )
    source = f"""{PRAGMAS}
        typedef {element} T;
        __kernel void k(__global T *total, __global T *groups, __global T *a, __global T *b) {{
            __local T bins[7];
            size_t i = get_global_id(0), l = get_local_id(0);
            {body}
        }}"""
    a, b = argument(element, 0), argument(element, 2)
    args = [a[: 8 * len(commuting)], np.zeros((8, len(commuting), 7), a.dtype), a, b]
    ours, theirs = on_both(source, "k", args, 256, 32)
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_array_equal(ours[1], theirs[1])


TICKETS = """
__kernel void k(__global int *counter, __global int *ticket, __global float *slot,
                __global float *displaced, __global int *won) {
    int i = get_global_id(0);
    ticket[i] = atomic_add(counter, 3);
    displaced[i] = atomic_xchg(slot, i + 1.0f);
    won[i] = atomic_cmpxchg(counter + 1, 0, i + 1);
}"""


def test_contended_atomics_happen_one_at_a_time_in_an_order_that_the_seed_picks():
    count, orders = 512, set()
    for seed in range(4):
        args = [np.zeros(2, np.int32), np.zeros(count, np.int32), np.zeros(1, np.float32)]
        args += [np.zeros(count, np.float32), np.zeros(count, np.int32)]
        arrays, findings, *_ = Simulated(TICKETS).run("k", args, count, 64, seed=seed)
        counter, ticket, slot, displaced, won = arrays
        assert not findings
        assert sorted(ticket) == list(range(0, 3 * count, 3))
        assert sorted([*displaced, *slot]) == list(range(count + 1))
        assert np.flatnonzero(won != counter[1]).tolist() == [counter[1] - 1]
        orders.add(ticket.tobytes())
    assert len(orders) > 1


@pytest.mark.parametrize("elements", [NUMBERS[:5], NUMBERS[5:]], ids=["narrow", "wide"])
def test_vload_and_vstore_work_in_every_space_at_any_element(elements):
    body = "".join(
        f"""{{
        {element} own[17];
        __global {element} *far = (__global {element} *)out + 1;
        __local {element} *near = (__local {element} *)shared + 1;
        {element}{n} v = vload{n}(i, (__global const {element} *)a + 1);
        vstore{n}(v, 0, own + 1);
        vstore{n}(vload{n}(0, own + 1), i, near);
        barrier(CLK_LOCAL_MEM_FENCE);
        vstore{n}(vload{n}(7 - i, near), 2 * i, far);
        vstore{n}(vload{n}(i, (__constant {element} *)c + 3), 2 * i + 1, far);
        barrier(CLK_LOCAL_MEM_FENCE);
        out += 300;
        }}"""
        for element, n in itertools.product(elements, VECTOR_WIDTHS)
    )
    source = f"""{PRAGMAS}
        __kernel void k(__global long *out, __global const long *a, __constant long *c) {{
            __local long shared[130];
            int i = get_global_id(0);
            {body}
        }}"""
    a, c = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 140))
    ours, theirs = on_both(source, "k", [np.zeros((25, 300), np.int64), a, c], 8, 8)
    np.testing.assert_array_equal(ours[0], theirs[0])


def test_a_second_result_goes_to_any_space():
    source = """__kernel void k(__global float4 *out, __global int4 *whole, __global float4 *x) {
        __local float4 near[8];
        int i = get_global_id(0);
        if (i % 3) out[i] = modf(x[i], near + i % 8), out[16 + i] = near[i % 8];
        else out[i] = frexp(x[i], whole + i);
        out[32 + i] = fract(x[i], out + 48 + i);
    }"""
    x = np.random.default_rng(0).normal(0, 50, 64).astype(np.float32)
    ours, theirs = on_both(source, "k", [np.zeros(256, "f"), np.zeros(64, np.int32), x], 16, 8)
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_array_equal(ours[1], theirs[1])


def half_forms():
    """Yield each spelling's suffix, its width, and the halves from one vector to the next."""
    yield "_half", 1, 1
    for width in VECTOR_WIDTHS:
        yield f"_half{width}", width, width
        yield f"a_half{width}", width, 4 if width == 3 else width


def test_every_half_loads_as_the_float_that_it_stands_for():
    forms = list(half_forms())
    body = "".join(
        f"if (i < {2**16 // step}) "
        + (
            f"out[i] = vload{form}(i, in);"
            if width == 1
            else f"vstore{width}(vload{form}(i, in), i, out + {row << 16});"
        )
        for row, (form, width, step) in enumerate(forms)
    )
    source = f"""__kernel void k(__global float *out, __global const half *in) {{
        int i = get_global_id(0); {body} }}"""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ours, theirs = on_both(source, "k", [np.zeros((len(forms), 2**16), "f"), halves], 2**16, 64)
    assert not ulps_apart(ours[0], theirs[0]).any()


def rounded_to_half(x, mode):
    """Pick from the sorted list of all halves."""
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
    exact, size = halves.astype(float), np.nan_to_num(np.abs(x).astype(float), posinf=np.inf)
    down, up = np.searchsorted(exact, size, "right") - 1, np.searchsorted(exact, size)
    middle = (exact[down] + np.minimum(exact[up], 65536)) / 2
    outward = {
        "_rtz": False,
        "_rtp": x > 0,
        "_rtn": x < 0,
    }.get(mode, (size > middle) | ((size == middle) & (up % 2 == 0)))
    return np.where(np.isnan(x), np.nan, np.copysign(halves[np.where(outward, up, down)], x))


@pytest.mark.parametrize("element", ["float", "double"])
@np.errstate(all="ignore")
def test_storing_a_half_rounds_in_the_named_direction(element):
    dtype = SCALARS[element].dtype
    halves = np.random.default_rng(0).integers(0, 2**16, 1024, np.uint16).view(np.float16)
    ties = (halves.astype(dtype) + np.nextafter(halves, np.float16(0))) / 2
    x = np.concatenate(
        [argument(element, 0)[-3072:], ties, *np.nextafter(ties, [[0], [np.inf]], dtype=dtype)]
    )
    cases = list(itertools.product(half_forms(), ["", "_rte", "_rtz", "_rtp", "_rtn"]))
    body = "".join(
        f"if (i < {COUNT // step}) vstore{form}{mode}("
        f"{'x[i]' if width == 1 else f'vload{width}(i, x)'}, i, out + {row * COUNT});\n"
        for row, ((form, width, step), mode) in enumerate(cases)
    )
    source = f"""{PRAGMAS} __kernel void k(__global half *out, __global const {element} *x) {{
        int i = get_global_id(0); {body} }}"""
    ours, theirs = on_both(source, "k", [np.zeros((len(cases), COUNT), "e"), x], COUNT, 1)
    for ((form, width, step), mode), got, driven in zip(cases, ours[0], theirs[0], strict=True):
        got, driven = (each.reshape(-1, step)[:, :width].ravel() for each in (got, driven))
        want = rounded_to_half(x[: got.size], mode).astype(np.float16)
        assert not ulps_apart(got, want).any(), form + mode
        assert not ulps_apart(got, driven).any(), form + mode


def test_async_copies_move_each_type_to_local_memory_and_back():
    types = [*NUMBERS, "uchar2", "short3", "float3", "float4", "int8", "double16"]
    body = "".join(
        f"""{{
        __local {name} *near = (__local {name} *)shared;
        __global const {name} *from = (__global const {name} *)a + g;
        __global {name} *to = (__global {name} *)out + 40 * g;
        prefetch(from, 4);
        event_t e[2];
        e[0] = async_work_group_copy(near, from, 5, 0);
        e[0] = async_work_group_strided_copy(near + 5, from + 1, 6, 3, e[0]);
        wait_group_events(1, e);
        {name} seen = near[(l + 3) % 11];
        e[0] = async_work_group_copy(to, near + 1, 10, 0);
        e[1] = async_work_group_strided_copy(to + 10, near, 11, 2, 0);
        wait_group_events(2, e);
        to[32 + l] = seen;
        barrier(CLK_LOCAL_MEM_FENCE);
        out += 120 * 16;
        }}"""
        for name in types
    )
    source = f"""{PRAGMAS}
        __kernel void k(__global long *out, __global const long *a, __local double16 *shared) {{
            int l = get_local_id(0), g = get_group_id(0);
            {body}
        }}"""
    a = np.random.default_rng(0).integers(0, 2**62, 20 * 16)
    args = [np.zeros((len(types), 120 * 16), np.int64), a, Local(11 * 128)]
    ours, theirs = on_both(source, "k", args, 24, 8)
    for name, got, want in zip(types, ours[0], theirs[0], strict=True):
        if name.endswith("3"):  # the fourth component is padding
            got, want = (
                each.view(SCALARS[name[:-1]].dtype).reshape(-1, 4)[:, :3] for each in (got, want)
            )
        assert got.tobytes() == want.tobytes(), name


def test_work_item_functions_agree_with_the_driver_in_every_dimension():
    functions = "global_size global_id local_size local_id num_groups group_id global_offset"
    source = f"""__kernel void k(__global ulong *out) {{
        size_t item = 0;
        for (int d = 2; d >= 0; d--)
            item = item * get_global_size(d) + get_global_id(d) - get_global_offset(d);
        out += item * 32;
        *out++ = get_work_dim();
        for (uint d = 0; d < 3; d++) {{
            {"".join(f"*out++ = get_{name}(d);" for name in functions.split())}
        }}
        {"".join(f"*out++ = get_{name}(item % 3);" for name in functions.split())}
        mem_fence(CLK_GLOBAL_MEM_FENCE);
        read_mem_fence(CLK_LOCAL_MEM_FENCE);
        write_mem_fence(CLK_GLOBAL_MEM_FENCE);
    }}"""
    simulated, driven = Simulated(source), Driven(source)
    for sizes in [((12,), (4,), (5,)), ((6, 4), (3, 2), (0, 7)), ((4, 6, 2), (2, 3, 1), (1, 2, 3))]:
        args = [np.zeros((48, 32), np.uint64)]
        ours, theirs = simulated.run("k", args, *sizes), driven.run("k", args, *sizes)
        assert not ours.findings
        np.testing.assert_array_equal(ours.arrays[0], theirs.arrays[0])
