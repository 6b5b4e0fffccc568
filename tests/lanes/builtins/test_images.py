"""Images and samplers, beside a real driver."""

import numpy as np
import pyopencl as cl
import pytest

import simgpu
from simgpu.backend.signature import ImageFormat, Sampler
from simgpu.lanes.intrinsics.images import texels
from tests.lanes.builtins.machines import (
    Driven,
    Picture,
    Simulated,
    driver_format,
    driver_queue,
    on_both,
)

POINTS = 1024
# The image's size, and the components of its coordinate.
KINDS = {
    "image1d": ((8,), "x"),
    "image1d_array": ((8, 3), "xy"),
    "image2d": ((8, 4), "xy"),
    "image2d_array": ((8, 4, 3), "xyzw"),
    "image3d": ((8, 4, 2), "xyzw"),
}
# PoCL 3.1 finds the wrong layer of a 1-D array, so NumPy alone judges that kind.
DRIVEN_KINDS = [kind for kind in KINDS if kind != "image1d_array"]
COLOURS = {"f": "float4", "i": "int4", "ui": "uint4"}
SAMPLERS = [
    Sampler(normalized, addressing, filter)
    for normalized in (False, True)
    for addressing in ("NONE", "CLAMP_TO_EDGE", "CLAMP", "REPEAT", "MIRRORED_REPEAT")
    for filter in ("NEAREST", "LINEAR")
    if normalized or "REPEAT" not in addressing
]

READS_AND_WRITES = "".join(
    f"""
    __kernel void sample_{kind}(__read_only {kind}_t image, sampler_t sampler,
                                __global const float4 *at, __global float4 *out) {{
        out[get_global_id(0)] = read_imagef(image, sampler, at[get_global_id(0)].{components});
    }}
    __kernel void fetch_{kind}(__read_only {kind}_t image, sampler_t sampler,
                               __global const int4 *at, __global float4 *out) {{
        int4 inside = abs(at[get_global_id(0)].x) % 2;
        out[2 * get_global_id(0)] = read_imagef(image, sampler, at[get_global_id(0)].{components});
        out[2 * get_global_id(0) + 1] = read_imagef(image, inside.{components});
    }}
    __kernel void paint_{kind}(__write_only {kind}_t image, __global const int4 *at) {{
        int4 here = at[get_global_id(0)];
        write_imagef(image, here.{components}, convert_float4(here));
    }}"""
    for kind, (_, components) in KINDS.items()
)
CONVERSIONS = "".join(
    f"""
    __kernel void convert_{suffix}(__read_only image2d_t from, __write_only image2d_t to,
                                   __global {colour} *colours, __global int4 *facts) {{
        const sampler_t border = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        int i = at.y * get_image_width(from) + at.x;
        write_image{suffix}(to, at, colours[i]);
        colours[i] = read_image{suffix}(from, border, at + (int2)(1, 0));
        facts[i] = (int4)(get_image_dim(to).x, get_image_height(to),
                          get_image_channel_order(from), get_image_channel_data_type(from));
    }}"""
    for suffix, colour in COLOURS.items()
)
SOURCE = "#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable" + READS_AND_WRITES + CONVERSIONS


@pytest.fixture(scope="module")
def both():
    machines = Simulated(SOURCE), Driven(SOURCE)

    def run(name, args, global_size, local_size):
        ours, theirs = (machine.run(name, args, global_size, local_size) for machine in machines)
        assert not ours.findings, ours.findings[0]
        return ours.arrays, theirs.arrays

    return run


def random_picture(kind):
    size = KINDS[kind][0]
    pixels = np.random.default_rng(0).random((*size[::-1], 4), np.float32)
    return Picture(pixels, ImageFormat(size, "RGBA", "FLOAT"), kind.endswith("array"))


def coordinates(kind, sampler):
    """Return points on a grid of sixteenths of a texel, where fixed-point hardware is exact too."""
    rng, size = np.random.default_rng(1), KINDS[kind][0]
    at = np.zeros((POINTS, 4), np.float32)
    for axis, extent in enumerate(size):
        if kind.endswith("array") and axis == len(size) - 1:
            at[:, axis] = rng.integers(-2, extent + 2, POINTS) + rng.choice([0, 0.25, 0.75], POINTS)
            at[:, axis] *= not sampler.normalized  # PoCL scales the layer too, against the spec
            continue
        low, high = (
            (0.5, extent - 0.5) if sampler.addressing == "NONE" else (-2 * extent, 3 * extent)
        )
        at[:, axis] = rng.integers(16 * low, 16 * high, POINTS) / 16
        at[:, axis] /= extent if sampler.normalized else 1
    return at


@pytest.mark.parametrize("kind", DRIVEN_KINDS)
def test_every_sampler_agrees_with_the_driver(both, kind):
    for sampler in SAMPLERS:
        args = [
            random_picture(kind),
            sampler,
            coordinates(kind, sampler),
            np.zeros((POINTS, 4), "f"),
        ]
        ours, theirs = both(f"sample_{kind}", args, POINTS, 1)
        # Hardware keeps eight bits of a filter's weights.
        tolerance = 2**-7 if sampler.filter == "LINEAR" else 0
        np.testing.assert_allclose(ours[3], theirs[3], 0, tolerance, err_msg=str(sampler))


def test_a_layer_is_rounded_and_clamped_but_never_normalized():
    picture = random_picture("image1d_array")
    at = np.float32([[0, layer, 0, 0] for layer in (-1, 0.5, 0.75, 1.5, 7)])
    args = [picture, Sampler(True, "REPEAT"), at, np.zeros((5, 4), "f")]
    colours = Simulated(SOURCE).run("sample_image1d_array", args, 5, 1).arrays[3]
    np.testing.assert_array_equal(colours, picture.pixels[[0, 0, 1, 2, 2], 0])


@pytest.mark.parametrize("kind", DRIVEN_KINDS)
@pytest.mark.parametrize("addressing", ["NONE", "CLAMP_TO_EDGE", "CLAMP"])
def test_integer_coordinates_agree_with_the_driver(both, kind, addressing):
    sampler = Sampler(addressing=addressing)
    at = np.floor(coordinates(kind, sampler)).astype(np.int32)
    args = [random_picture(kind), sampler, at, np.zeros((POINTS, 2, 4), "f")]
    ours, theirs = both(f"fetch_{kind}", args, POINTS, 1)
    np.testing.assert_array_equal(ours[3], theirs[3])


@pytest.mark.parametrize("kind", KINDS)
def test_a_write_lands_on_the_texel_that_it_names(kind):
    size = KINDS[kind][0]
    at = np.zeros((np.prod(size), 4), np.int32)
    at[:, : len(size)] = list(np.ndindex(size))
    at, picture = at[::3], random_picture(kind)
    painted = Simulated(SOURCE).run(f"paint_{kind}", [picture, at], len(at), 1).arrays[0]
    picture.pixels[tuple(at.T[: len(size)][::-1])] = at
    np.testing.assert_array_equal(painted, picture.pixels)


def colours_to_write(layout, rng):
    if layout.suffix == "f":
        # Clear of the ties between two stored values, which a device may break either way.
        steps = np.iinfo(layout.dtype).max if layout.normalized else 64
        return ((rng.integers(-2 * steps, 2 * steps, (32, 4)) + 0.25) / steps).astype(np.float32)
    values = rng.integers(-(2**31), 2**31, (32, 4)) >> rng.integers(0, 32, (32, 4))
    return values.astype(np.int32 if layout.suffix == "i" else np.uint32)


@pytest.mark.parametrize("channel_type", texels.TYPE_CODES)
def test_every_format_of_the_driver_reads_and_writes_alike(both, channel_type):
    offered = cl.get_supported_image_formats(
        driver_queue().context, cl.mem_flags.READ_WRITE, cl.mem_object_type.IMAGE2D
    )
    orders = [order for order in texels.ORDER_CODES if hasattr(cl.channel_order, order)]
    if channel_type == "HALF_FLOAT":
        orders = ["RGBA"]  # PoCL mishandles halves in any other order
    formats = [ImageFormat((8, 4), order, channel_type) for order in orders]
    formats = [image for image in formats if driver_format(image) in offered]
    assert formats
    rng = np.random.default_rng(2)
    for image in formats:
        layout = texels.layout(image)
        shape = (4, 8, layout.count)
        if layout.dtype.kind == "f":
            pixels = rng.normal(size=shape).astype(layout.dtype)
        else:
            pixels = rng.integers(0, 2**32, shape).astype(layout.dtype)
        picture = Picture(pixels, image)
        args = [picture, picture, colours_to_write(layout, rng), np.zeros((32, 4), np.int32)]
        ours, theirs = both(f"convert_{layout.suffix}", args, (8, 4), (1, 1))
        np.testing.assert_array_equal(ours[1], theirs[1], err_msg=f"writing {image}")
        if image.order in ("R", "RG", "LUMINANCE"):
            theirs[2][:, 3] = 1  # so says the specification; PoCL has 0 on the border and in ints
        np.testing.assert_allclose(ours[2], theirs[2], 2e-7 * layout.normalized, err_msg=f"{image}")
        np.testing.assert_array_equal(ours[3], theirs[3], err_msg=f"describing {image}")


@pytest.mark.parametrize(
    ("order", "stored", "colour"),
    [
        ("R", [5], [5, 0, 0, 1]),
        ("A", [5], [0, 0, 0, 5]),
        ("RG", [5, 6], [5, 6, 0, 1]),
        ("RA", [5, 6], [5, 0, 0, 6]),
        ("BGRA", [5, 6, 7, 8], [7, 6, 5, 8]),
        ("ARGB", [5, 6, 7, 8], [6, 7, 8, 5]),
        ("INTENSITY", [5], [5, 5, 5, 5]),
        ("LUMINANCE", [5], [5, 5, 5, 1]),
    ],
)
def test_channel_orders_map_to_colours_as_the_specification_says(order, stored, colour):
    image = ImageFormat((2, 1), order, "FLOAT")
    source = Picture(np.float32([stored, stored]), image)
    target = source._replace(pixels=np.zeros_like(source.pixels))
    args = [source, target, np.float32([colour, colour]), np.zeros((2, 4), np.int32)]
    arrays = Simulated(SOURCE).run("convert_f", args, (2, 1), (1, 1)).arrays
    border = [0, 0, 0, order in ("R", "RG", "LUMINANCE")]
    np.testing.assert_array_equal(arrays[1], source.pixels)
    np.testing.assert_array_equal(arrays[2], [colour, border])


def test_depth_and_layers_agree_with_the_driver():
    source = """
        __kernel void k(__read_only image3d_t volume, __read_only image2d_array_t layers,
                        __global int *out) {
            out[0] = get_image_depth(volume); out[1] = get_image_array_size(layers);
            vstore4(get_image_dim(volume), 0, out + 2);
        }"""
    args = [random_picture("image3d"), random_picture("image2d_array"), np.zeros(6, np.int32)]
    ours, theirs = on_both(source, "k", args, 1, 1)
    assert ours[2].tolist() == theirs[2].tolist() == [2, 3, 8, 4, 2, 0]


def test_a_packed_format_is_refused_by_name():
    with pytest.raises(simgpu.UnsupportedError, match="CL_UNORM_SHORT_565"):
        texels.layout(ImageFormat((1, 1), "RGBA", "UNORM_SHORT_565"))


SHIFT = """
__constant sampler_t smooth = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;
__kernel void shift(__read_only image2d_t from, __write_only image2d_t to) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(to, at, read_imagef(from, smooth, convert_float2(at) + (float2)(1.0f, 0.5f)));
}"""


@pytest.mark.parametrize("channels", [(), (4,)])
def test_a_buffer_serves_as_an_image_in_numpys_order(backend, channels):
    pixels = np.random.default_rng(3).random((5, 7, *channels), np.float32)
    with simgpu.Context(backend) as ctx:
        result = ctx.empty(pixels.shape, np.float32)
        ctx.program(SHIFT).shift(ctx.array(pixels), result, global_size=(7, 5))
        right = pixels[:, np.minimum(np.arange(7) + 1, 6)]
        np.testing.assert_allclose(result.numpy(), (pixels + right) / 2, atol=1e-6)
