import codecs

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simgpu
from tests.helpers import KERNELS, finds, here, ints, moves, write_profile

CLASSICS = """
#define TILE 8
__kernel void matmul(__global float *c, __global const float *a, __global const float *b, int n) {
    __local float left[TILE][TILE], right[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int t = 0; t < n; t += TILE) {
        left[y][x] = a[row * n + t + x];
        right[y][x] = b[(t + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}
__kernel void reduce(__global int *sums, __global const int *in, __local int *part) {
    size_t id = get_local_id(0);
    part[id] = in[get_global_id(0)];
    for (size_t half_ = get_local_size(0) / 2; half_ > 0; half_ /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < half_) part[id] += part[id + half_];
    }
    if (id == 0) sums[get_group_id(0)] = part[0];
}
__kernel void stencil(__global float *out, __global const float *in, int out_pitch, int pitch) {
    int x = get_global_id(0), y = get_global_id(1), i = (y + 1) * pitch + x + 1;
    out[y * out_pitch + x] = in[i - 1] + in[i + 1] + in[i - pitch] + in[i + pitch] - 4 * in[i];
}
"""

TYPED = """
typedef float real;
typedef struct { int id; long mass; } Particle;
__kernel void scale(__global real *data, real k) { data[get_global_id(0)] *= k; }
__kernel void values(__global long *out, char a, uint b, ulong c, int3 v, Particle p) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = v.z; out[4] = p.mass;
}
__kernel void mass(__global long *out, __global const Particle *p) { out[0] = p[1].mass; }
__kernel void third(__global float *out, __global const float3 *p) { out[0] = p[1].x; }
__kernel void pairs(__global float2 *p) { p[0] = p[0].yx; }
__kernel void bytes(__global uchar *p, __global const void *q) { p[0] = q ? 1 : 2; }
__kernel void table(__global int *out, __constant int *t, __local int *l) { out[0] = t[0]; }
__kernel __attribute__((reqd_work_group_size(4, 1, 1))) void fixed(__global int *out) {
    out[get_global_id(0)] = get_local_size(0);
}
"""


def test_a_tiled_matrix_product_agrees_with_numpy(ctx):
    a, b = np.random.default_rng(0).random((2, 32, 32), np.float32)
    c = ctx.empty((32, 32))
    ctx.program(CLASSICS).matmul(
        simgpu.out(c), ctx.array(a), ctx.array(b).T, 32, global_size=(32, 32), local_size=(8, 8)
    )
    assert_allclose(c.numpy(), a @ b.T, rtol=1e-5)


def test_a_tree_reduction_agrees_with_numpy(ctx):
    sums, reduce = ctx.empty(8, np.int32), ctx.program(CLASSICS)["reduce"]
    reduce(sums, ctx.array(ints(512)), simgpu.local(256), global_size=512, local_size=64)
    assert_array_equal(sums.numpy(), ints(8, 64).sum(axis=1))


def test_a_stencil_on_strided_crops_agrees_with_numpy(ctx):
    image = np.random.default_rng(0).random((20, 30), np.float32)
    result, a = ctx.zeros((20, 30)), image[2:12, 3:15]
    target, source = simgpu.strided(result[3:11, 4:14]), ctx.array(image)[2:12, 3:15]
    stencil = ctx.program(CLASSICS).stencil
    stencil(simgpu.out(target), simgpu.strided(source), 30, 30, global_size=(10, 8))
    expected = np.zeros((20, 30))
    expected[3:11, 4:14] = (
        a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1] - 4 * a[1:-1, 1:-1]
    )
    assert_allclose(result.numpy(), expected, atol=1e-5)


def test_an_index_past_a_view_names_kernel_line_work_item_and_python_line(sim):
    buffer, ones = sim.zeros((2, 128), np.uint32), sim.program(KERNELS).ones
    ones(buffer[0], global_size=128).wait()
    event, line = ones(buffer[0], global_size=129), here()
    with finds("out-of-bounds") as caught:
        event.wait()
    finding = caught.value.finding
    assert (finding.kernel, finding.line, finding.work_item) == ("ones", 2, (128,))
    assert (finding.site.filename, finding.site.lineno) == (__file__, line)
    assert "out[get_global_id(0)] = 1" in str(finding)
    assert not buffer[1].numpy().any()


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [
        ("const-write", lambda b: simgpu.read(b[0]), lambda b: b[0]),
        ("incomplete-output", lambda b: simgpu.out(b), lambda b: simgpu.out(b[0])),
        ("out-of-bounds", lambda b: simgpu.strided(b[:, :2]), lambda b: b[:, :2]),
    ],
)
def test_the_simulator_verifies_promises(sim, kind, wrong, right):
    buffer, ones = sim.zeros((2, 4), np.uint32), sim.program(KERNELS).ones
    ones(right(buffer), global_size=4).wait()
    with finds(kind):
        ones(wrong(buffer), global_size=4).wait()


def test_promises_save_transfers(ctx):
    pick = ctx.program(KERNELS).pick
    result, source = ctx.array(ints(1)), ctx.array(ints(8))
    with moves(ctx, to_device=32, to_host=4):
        for index in (3, 5, 7):
            pick(simgpu.out(result), simgpu.read(source), index, global_size=1)
        assert (result.numpy()[0], source.numpy()[7]) == (7, 7)


def test_arguments_may_be_one_view_but_not_overlap(ctx):
    buffer, twice = ctx.array(ints(8)), ctx.program(KERNELS).twice
    for _ in range(2):
        twice(simgpu.out(buffer), buffer, global_size=8)
    twice(buffer[1:], buffer[1:], global_size=7)
    twice(buffer[::2], buffer[1::2], global_size=4)
    with pytest.raises(simgpu.ArgumentError, match=r"`out` and `in`.*share.*copy\(\) for `in`$"):
        twice(buffer[1:], buffer[:-1], global_size=7)
    unwritten = ctx.elementwise("int *a, int *b", "if (i < 0) a[i] = b[i] = 0")
    unwritten(simgpu.out(buffer.to("host")), simgpu.out(buffer))
    assert buffer.numpy().tolist() == [16, 8, 48, 24, 80, 40, 112, 56]


def test_python_values_convert_to_the_declared_types(ctx):
    program = ctx.program(TYPED)
    data, seen = ctx.array([1, 2], np.float32), ctx.empty(5, np.int64)
    for factor in (2.0, 3, np.float64(0.5), np.int8(2)):
        program.scale(data, factor, global_size=2)
    assert data.numpy().tolist() == [6, 12]
    particle = np.array((1, 2**40), simgpu.dtype_of(program, "Particle"))
    for given in (particle, particle[()], (1, 2**40)):
        program.values(seen, -128, 2**32 - 1, 2**62, (1, 2, 3), given, global_size=1)
        assert seen.numpy().tolist() == [-128, 2**32 - 1, 2**62, 3, 2**40]


def test_signedness_width_complex_bytes_and_null_are_free(ctx):
    program, number = ctx.program(TYPED), ctx.array([1 + 2j], np.complex64)
    program.pairs(number, global_size=1)
    assert number.numpy()[0] == 2 + 1j
    word = ctx.zeros(1, np.int32)
    for other, expected in ((number, 1), (None, 2)):
        program.bytes(word, other, global_size=1)
        assert word.numpy()[0] == expected
    particles = np.array([(0, 0), (1, 5)], np.dtype([("a", "u4"), ("b", "i8")], align=True))
    mass = ctx.empty(1, np.uint64)
    program.mass(mass, ctx.array(particles), global_size=1)
    assert mass.numpy()[0] == 5


def test_wrong_arguments_are_refused_by_name_with_a_fix(ctx):
    program = ctx.program(TYPED)
    data, longs, words = ctx.zeros(4), ctx.zeros(8, np.int64), ctx.zeros(4, np.int32)
    packed = ctx.zeros(2, [("id", "i4"), ("mass", "i8")])
    program.scale(data, 1.0, global_size=4)  # the refusals must hold for a warm kernel too
    program.values(longs, 0, 0, 0, (0, 0, 0), (0, 0), global_size=1)
    with simgpu.Context(ctx.backend) as other:
        foreign = other.zeros(4)
    for kernel, args, message in [
        ("scale", (data,), r"takes 2 arguments, but got 1"),
        ("scale", (ctx.zeros(4, np.float64), 1), r"`__global real \*data`.*float64.*np.float32"),
        ("scale", (np.zeros(4, np.float32), 1), r"`__global real \*data`.*ndarray.*ctx.array"),
        ("scale", (foreign, 1), "another context"),
        ("scale", (data, data), "k`, is passed by value"),
        ("scale", (data, "2"), "takes a number"),
        ("scale", (data, 1j), "takes a number"),
        ("scale", (data, 1e40), "cannot hold"),
        ("values", (longs, 128, 0, 0, (0, 0, 0), (0, 0)), "-128 to 127"),
        ("values", (longs, 0, -1, 0, (0, 0, 0), (0, 0)), "not -1"),
        ("values", (longs, 0, 2.0, 0, (0, 0, 0), (0, 0)), "takes an integer"),
        ("values", (longs, 0, 0, 0, (0, 0), (0, 0)), "tuple of 3"),
        ("values", (longs, 0, 0, 0, (0, (0,), 0), (0, 0)), "takes a number"),
        ("values", (longs, 0, 0, 0, (0, 0, 0), 5), "2 members"),
        ("mass", (longs, packed), "mass at 8.*16 bytes.*mass at 4.*12 bytes"),
        ("mass", (longs, simgpu.out(packed)), "cannot be written"),
        ("third", (data, ctx.zeros((4, 3))), "16 bytes.*12 bytes"),
        ("table", (words, words, 16), r"simgpu.local"),
        ("table", (words, words, simgpu.local(1 << 30)), "local memory"),
        ("table", (words, ctx.zeros(1 << 28, np.int32), simgpu.local(4)), "constant"),
    ]:
        with pytest.raises(simgpu.ArgumentError, match=message):
            program[kernel](*args, global_size=1)


def test_wrong_sizes_are_refused(ctx):
    program, words = ctx.program(TYPED), ctx.zeros(8, np.int32)
    program.fixed(words, global_size=8)
    assert (words.numpy() == 4).all()
    for sizes, message in [
        ({}, "needs its size"),
        ({"global_size": 6}, r"round it up to \(8,\)"),
        ({"global_size": 8, "local_size": 2}, "requires"),
        ({"global_size": (8, 1), "local_size": 4}, "2 axes"),
        ({"global_size": -4}, "from 0 up"),
        ({"global_size": 4.5}, "integer"),
        ({"global_size": (4, 1, 1, 1)}, "one to three"),
        ({"global_size": (2**21,) * 3}, r"below 2\*\*63"),
        ({"global_size": 8, "after": [1]}, "events"),
        ({"global_size": 8, "queue": ctx.device}, "device.queue"),
    ]:
        with pytest.raises(simgpu.ArgumentError, match=message):
            program.fixed(words, **sizes)


def test_each_axis_of_an_offset_may_be_large(ctx):
    source = "kernel void k(global long *a) { for (int d = 3; d--;) a[d] = get_global_id(d); }"
    ids, offset = ctx.zeros(3, np.int64), (2**21, 2**22, 2**23)
    ctx.program(source).k(ids, global_size=(1, 1, 1), offset=offset)
    assert tuple(ids.numpy()) == offset


def test_a_group_may_be_as_large_as_the_device_allows(ctx):
    size = min(ctx.device.limits.max_work_group_size, 1024)
    words = ctx.empty(size, np.int32)
    ctx.program(KERNELS).count(words, 0, global_size=size, local_size=size)
    assert_array_equal(words.numpy(), ints(size))


def test_an_offset_moves_the_global_id_and_a_size_of_zero_does_nothing(ctx):
    words, add = ctx.zeros(6, np.int32), ctx.program(KERNELS).add
    add(words, 1, global_size=[2], offset=3)
    add(simgpu.out(words), 1, global_size=0).wait()
    assert words.numpy().tolist() == [0, 0, 0, 1, 1, 0]


def test_a_profiles_limits_are_enforced(tmp_path):
    path = write_profile(
        tmp_path, max_work_item_sizes=[64, 1, 1], max_work_group_size=32, fp64=False
    )
    with simgpu.Context("sim", profile=path) as ctx:
        add, words = ctx.program(KERNELS).add, ctx.zeros(64, np.int32)
        with pytest.raises(simgpu.ArgumentError, match=r"axis 1.*limit is 1"):
            add(words, 1, global_size=(8, 8), local_size=(8, 8))
        with pytest.raises(simgpu.ArgumentError, match="is 32"):
            add(words, 1, global_size=64, local_size=64)
        with pytest.raises(simgpu.BuildError, match="double"):
            ctx.program("__kernel void k(__global double *p) {}")
        ctx.elementwise("int *a", "a[i] = get_local_size(0)")(words)
        assert (words.numpy() == 32).all()


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("latin-1"),
    ],
)
def test_source_files_build_however_they_were_saved(ctx, tmp_path, encode):
    folder = tmp_path / "my kernels"
    folder.mkdir()
    (folder / "step.h").write_bytes(encode("// größer\n#define STEP \\\n 2\n"))
    source = '#include "step.h"\n/* café */ __kernel void k(__global int *p) { *p = STEP * N; }\n'
    (folder / "k.cl").write_bytes(encode(source))
    word = ctx.empty(1, np.int32)
    ctx.program(folder / "k.cl", options='-D "N=(10 + 11)"').k(word, global_size=1)
    assert word.numpy()[0] == 42


def test_bad_source_and_options_are_clear_errors(ctx, tmp_path):
    with pytest.raises(simgpu.BuildError, match="missing") as caught:
        ctx.program("\n\n__kernel void k(__global int *p) { *p = missing; }")
    assert caught.value.line == 3
    for source, options, message in [
        ("blur.cl", "", "pathlib.Path"),
        (tmp_path / "none.cl", "", "cannot read"),
        (b"", "", "str of code"),
        (KERNELS, "-O3", "-O3"),
        (KERNELS, "-D", "-D NAME"),
    ]:
        with pytest.raises(simgpu.ArgumentError, match=message):
            ctx.program(source, options=options)
    program = ctx.program(KERNELS)
    assert [name for name in dir(program) if name[0] != "_"] == sorted(
        ["ones", "count", "add", "twice", "pick"]
    )
    assert not hasattr(program, "once")
    with pytest.raises(simgpu.ArgumentError, match="did you mean 'ones'"):
        program["once"]


def test_elementwise_takes_a_preamble_and_any_text(ctx):
    values, result = np.arange(300, dtype=np.float32), ctx.empty(300)
    kernel = ctx.elementwise(
        "float k, float *out, const float *a",
        "if (a[i] > 1) { out[i] = k * square(a[i]); } else out[i] = 0 // {not} a %s template",
        preamble="float square(float x) { return x * x; }",
    )
    kernel(2.0, result, ctx.array(values))
    assert_array_equal(result.numpy(), np.where(values > 1, 2 * values**2, 0))
    with pytest.raises(simgpu.ArgumentError, match="takes 3 arguments"):
        kernel(result)
    with pytest.raises(simgpu.ArgumentError, match="rename"):
        ctx.elementwise("int *a, int i", "a[i] = i")


def test_an_elementwise_finding_shows_the_users_own_line(sim):
    with finds("out-of-bounds") as caught:
        sim.elementwise("float *a", "a[i + 1] = 0")(sim.zeros(4)).wait()
    assert caught.value.finding.line == 1
    assert "a[i + 1] = 0" in str(caught.value)


def test_a_buffer_is_an_image(ctx):
    source = """__kernel void flip(write_only image2d_t out, read_only image2d_t in, sampler_t s) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(out, at, read_imagef(in, s, (int2)(get_image_width(in) - at.x, at.y)));
    }"""
    image = np.random.default_rng(0).integers(256, size=(3, 5, 4), dtype=np.uint8)
    result, flip = ctx.zeros((4, 5, 4)), ctx.program(source).flip
    flip(result[1:], ctx.array(image), "CLK_ADDRESS_CLAMP_TO_EDGE", global_size=(5, 3))
    assert_allclose(result.numpy()[1:], image[:, [4, 4, 3, 2, 1]] / 255, atol=1e-6)
    with pytest.raises(simgpu.ArgumentError, match="2 or 4 channels"):
        flip(result, ctx.zeros((3, 5, 3)), "CLK_ADDRESS_NONE", global_size=(5, 3))
    with pytest.raises(simgpu.ArgumentError, match="CLK_ADDRESS_CLAMP"):
        flip(result, ctx.array(image), 3, global_size=(5, 3))
