"""Set-up for the checks in this folder, which run in a process of their own.

Plain checks run on the stand-in and on a real driver, which vouches for what they expect.
Those marked `pocl` expect an error that PoCL gives too; those marked `simulator` go further.
"""

import pytest

SOURCE = """
__kernel void twice(__global int *a) { a[get_global_id(0)] *= 2; }
__kernel void add(__global int *out, __global const int *a, int k) {
    out[get_global_id(0)] = a[get_global_id(0)] + k;
}
__kernel void ids(__global int *out) {
    size_t x = get_global_id(0) - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
    out += y * get_global_size(0) + x;
    *out = 1000 * get_global_id(1) + 10 * get_global_id(0) + get_group_id(0);
}
__kernel void reverse(__global int *a, __local int *tile) {
    tile[get_local_id(0)] = a[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    a[get_global_id(0)] = tile[get_local_size(0) - 1 - get_local_id(0)];
}
__kernel void scalars(__global double *out, char a, ushort b, long c, float d, float2 e) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e.x; out[5] = e.y;
}
__kernel void is_null(__global int *out, __global int *maybe) { *out = maybe == 0; }
__kernel void lookup(__global int *out, __constant int *table) { *out = table[0]; }
__kernel __attribute__((reqd_work_group_size(4, 1, 1))) void fours(__global int *a) {
    a[get_global_id(0)] = 4;
}
__kernel void shift(__read_only image2d_t src, __write_only image2d_t dst, sampler_t sampler) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(dst, at, read_imagef(src, sampler, at + (int2)(1, 0)));
}
__kernel void layer(__global float *out, __read_only image3d_t src) {
    const sampler_t nearest = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
    out[get_global_id(0)] = read_imagef(src, nearest, (int4)(1, 2, get_global_id(0), 0)).x;
}
"""


def pytest_addoption(parser):
    parser.addoption("--simulate", action="store_true")


def pytest_configure(config):
    config.addinivalue_line("markers", "pocl: holds on the simulator and on PoCL")
    config.addinivalue_line("markers", "simulator: holds on the simulator")
    config.addinivalue_line("filterwarnings", "ignore:Kernel .* retrieved more than once")
    if config.getoption("simulate"):
        import simgpu

        simgpu.compat.pyopencl.install()


def pytest_collection_modifyitems(config, items):
    import pyopencl as cl

    if not config.getoption("simulate"):
        is_pocl = cl.get_platforms()[0].name == "Portable Computing Language"
        barred = ["simulator"] if is_pocl else ["simulator", "pocl"]
        items[:] = [item for item in items if not any(map(item.get_closest_marker, barred))]


@pytest.fixture(scope="session")
def ctx():
    import pyopencl as cl

    return cl.Context(cl.get_platforms()[0].get_devices()[:1])


@pytest.fixture
def queue(ctx):
    import pyopencl as cl

    made = cl.CommandQueue(ctx)
    yield made
    made.finish()


@pytest.fixture(scope="session")
def prg(ctx):
    import pyopencl as cl

    return cl.Program(ctx, SOURCE).build("-cl-kernel-arg-info")
