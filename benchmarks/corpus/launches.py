"""Launches of real kernels, with the arguments that their hosts would pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from benchmarks.corpus.sources import BINS, GROUP, PIXELS
from simgpu import local

Sizes = int | tuple[int, ...]
W, H, D = 32, PIXELS // 32, 6
PLANE, STACK = (W, H), (W, H, D)


class Out(NamedTuple):
    """A buffer that starts unwritten, and that the kernel fills."""

    shape: Sizes
    dtype: DTypeLike = np.float32


class Launch(NamedTuple):
    program: str
    kernel: str
    args: tuple[Any, ...]
    global_size: Sizes
    local_size: Sizes | None = None


# Kernels with a bug of their own: the finding that it deserves, and what the source does wrong.
BUGS = {
    "medfilt2d": ("data-race", "a row's first write to `l_data` follows the sort with no barrier"),
    "transform": ("out-of-bounds", "it reads the next row before it checks that there is one"),
    "test_blelloch_multi": ("data-race", "no barrier parts reading the total from the next load"),
    "sobel_3d": ("out-of-bounds", "it loops while `k <= 3` over an axis of 3"),
}


def _photo(depth: int) -> NDArray[np.float32]:
    """Diffraction rings with counting noise."""
    z, y, x = np.ogrid[:depth, :H, :W]
    rings = 60 + 50 * np.cos(np.hypot(x - 13, y - 17 + z) / 1.5)
    return np.random.default_rng(depth).poisson(rings).astype(np.float32)


IMAGE, VOLUME = _photo(1)[0], _photo(D)
COUNTS = IMAGE.astype(np.int32).ravel()
TAPS = np.array([1, 4, 6, 4, 1], np.float32) / 16
WINDOW = np.outer(TAPS, TAPS)
TURN = np.array([[0.9, 0.2, 0, 1], [-0.2, 0.9, 0, 2], [0, 0, 1, 0.5], [0, 0, 0, 1]], np.float32)
FLAT, DEEP = Out(IMAGE.shape), Out(VOLUME.shape)


def _floats(*values: float) -> NDArray[np.float32]:
    return np.array(values, np.float32)


def _gputools() -> Iterator[Launch]:
    yield Launch("convolve", "convolve2d_buf", (IMAGE, WINDOW, FLAT, 5, 5), PLANE)
    yield Launch("convolve2", "convolve2d", (IMAGE, WINDOW, FLAT, W, H, 5, 5), PLANE)
    yield Launch("convolve_sep", "conv_sep3_y", (VOLUME, TAPS, DEEP, 5, H, 1), STACK)
    yield Launch("generic_separable_filter", "filter_2_x", (IMAGE, FLAT, W, 1), PLANE)
    yield Launch("median_filter", "median_2", (IMAGE, FLAT), PLANE)
    yield Launch("bilateral2", "bilat2_float", (IMAGE, FLAT, W, H, 2, 3.0, 20.0), PLANE)
    yield Launch("nlm2", "dist", (IMAGE, FLAT, 1, 2), PLANE)
    yield Launch("perlin", "perlin2d", (FLAT, 0.1, 0.1, 2.0, 2.0, 0.3, 0.7), PLANE)
    yield Launch("affine", "affine3", (VOLUME, DEEP, TURN), STACK)
    yield Launch("scale", "scale", (VOLUME, Out((4, 20, 24))), (24, 20, 4))
    yield Launch("fftshift", "fftshift_1_f", (IMAGE, FLAT, W, 1), (1, W // 2, H))
    scan = (IMAGE, FLAT, Out(H), local(4 * W), W // 2, 1, W, 0, 0, 1, W)
    yield Launch("integral_image", "scan2d", scan, (W // 2, H), (W // 2, 1))


def _silx() -> Iterator[Launch]:
    yield Launch("convolution", "convol_2D_XY", (VOLUME, DEEP, WINDOW, 5, 5, W, H, D), STACK)
    yield Launch("linalg", "kern_gradient2D", (IMAGE, Out((H, W, 2)), W, H), PLANE)
    median = (IMAGE, FLAT, local(8 * 32), 2, 2, H, W)
    yield Launch("medfilt", "medfilt2d", median, (8, W), (8, 1))
    yield Launch("bitonic", "bsort_all", (IMAGE, local(128 * 32)), 128, 128)
    corner = (np.zeros_like(IMAGE), IMAGE, W, W, (1, 2), (3, 4), (16, 8))
    yield Launch("array_utils", "cpy2d", corner, PLANE)
    yield Launch("image/cast", "u16_to_float", (IMAGE.astype(np.uint16), FLAT, W, H), PLANE)
    yield Launch("image/map", "normalize_image", (IMAGE, FLAT, W, H, _floats(140, 2), 0, 1), PLANE)
    extremes = (IMAGE, Out((4, 2)), PIXELS, local(8 * GROUP))
    yield Launch("image/max_min", "max_min_reduction_stage1", extremes, 4 * GROUP, GROUP)
    blur = (IMAGE, FLAT, TAPS, 5, W, H)
    yield Launch("sift/convolution", "horizontal_convolution", blur, PLANE)
    bell = (Out(27), 3.0, 27, local(4 * 32), local(4 * 32))
    yield Launch("sift/gaussian", "gaussian", bell, 32, 32)
    warp = (IMAGE, FLAT, _floats(0.9, 0.2, -0.2, 0.9), _floats(1.3, 2.6), W, H, W, H, 0, 1)
    yield Launch("sift/transform", "transform", warp, PLANE)
    angles = np.linspace(0, np.pi, H, endpoint=False, dtype=np.float32)
    geometry = (np.cos(angles), np.sin(angles), np.full(H, 15.5, np.float32))
    slice_ = (H, W, 15.5, FLAT, IMAGE, 0, 0, *geometry, local(3 * 256 * 4))
    yield Launch("backproj", "backproj_cpu_kernel", slice_, (16, 16), (16, 16))


def _pyfai() -> Iterator[Launch]:
    y, x = np.indices(IMAGE.shape)
    rings = np.minimum(np.hypot(x - 13, y - 17).astype(np.int32), BINS - 1).ravel()
    order = np.argsort(rings, kind="stable").astype(np.int32)
    starts = np.searchsorted(rings[order], np.arange(BINS + 1)).astype(np.int32)
    matrix = (np.ones(PIXELS, np.float32), order, starts)
    curve = Out(BINS)
    plain = (IMAGE, *matrix, BINS, 0, 0, 1, curve, curve, curve, local(16 * GROUP))
    yield Launch("ocl_azim_CSR", "csr_integrate", plain, BINS * GROUP, GROUP)
    pixels = np.stack([IMAGE, IMAGE, np.ones_like(IMAGE), np.ones_like(IMAGE)], axis=-1)
    results = (Out((BINS, 8)), curve, curve, curve, local(32 * GROUP))
    full = (pixels, *matrix, BINS, 0, 2, *results)
    yield Launch("ocl_azim_CSR", "csr_integrate4", full, BINS * GROUP, GROUP)
    table = np.zeros((BINS, 8), [("idx", np.int32), ("coef", np.float32)])
    table["idx"], table["coef"] = order[: BINS * 8].reshape(BINS, 8), 0.5
    yield Launch("ocl_azim_LUT", "lut_integrate", (IMAGE, table, 0, 0, 1, *[curve] * 3), BINS)
    mask = (COUNTS > 110).astype(np.int8)
    maps = (1, VOLUME[1] / 9, 1, VOLUME[2] + 1, 0, IMAGE, 0, IMAGE, 0, IMAGE, 1, mask)
    yield Launch("preprocess", "corrections", (IMAGE, *maps, 1, -1, 0.5, 2, 0, FLAT), PIXELS)
    yield Launch("bitonic", "bsort_horizontal", (IMAGE, local(32 * 32)), (4, 32), (1, 32))
    sums = (COUNTS[:GROUP], Out(GROUP, np.int32), local(4 * GROUP))
    yield Launch("collective/reduction", "test_sum_int_reduction", sums, GROUP, GROUP)
    yield Launch("collective/scan", "test_blelloch_scan", (IMAGE, FLAT, local(512)), 512, GROUP)
    running = (IMAGE, FLAT, PIXELS, local(8 * GROUP))
    yield Launch("collective/scan", "test_blelloch_multi", running, GROUP, GROUP)
    rows = (IMAGE, np.arange(256, PIXELS + 1, 256, dtype=np.int32), local(4 * GROUP))
    yield Launch("collective/comb_sort", "test_combsort_float", rows, (GROUP, 4), (GROUP, 1))


def _sized(kernel: str, global_size: Sizes, *args: Any) -> Launch:
    """pyclesperanto passes the width, height and depth of each array before it."""
    passed: list[Any] = []
    for arg in args:
        if isinstance(arg, np.ndarray | Out):
            passed += (*np.atleast_1d(arg.shape).tolist()[::-1], 1, 1)[:3]
        passed.append(arg)
    return Launch(f"{kernel}_x", kernel, tuple(passed), global_size)


def _pyclesperanto() -> Iterator[Launch]:
    yield _sized("add_images_weighted_2d", PLANE, IMAGE, VOLUME[1], FLAT, 0.25, 0.75)
    yield _sized("convolve_2d", PLANE, IMAGE, WINDOW, FLAT)
    yield _sized("dilate_box_2d", PLANE, (IMAGE > 110).astype(np.float32), FLAT)
    yield _sized("gaussian_blur_separable_2d", PLANE, FLAT, IMAGE, 0, 9, 2.0)
    yield _sized("laplace_box_3d", STACK, DEEP, VOLUME)
    yield _sized("maximum_z_projection", PLANE, FLAT, VOLUME)
    yield _sized("mean_sphere_3d", STACK, DEEP, VOLUME, 3, 3, 3)
    yield _sized("median_box_2d", PLANE, FLAT, IMAGE, 3, 3)
    yield _sized("multiply_matrix", PLANE, FLAT, IMAGE, VOLUME[1])
    yield _sized("sobel_2d", PLANE, FLAT, IMAGE)
    yield _sized("sobel_3d", STACK, DEEP, VOLUME)
    yield _sized("standard_deviation_z_projection", PLANE, FLAT, VOLUME)
    yield _sized("transpose_xy_3d", (H, W, D), VOLUME, Out((D, W, H)))


def _pyopencl() -> Iterator[Launch]:
    span = (0, 1, PIXELS, 4, PIXELS)
    yield Launch("sum_1", "reduce_kernel_stage1", (Out(1), 0, IMAGE, 0, *span), PIXELS, PIXELS)
    dot = (Out(1), 0, IMAGE, 0, VOLUME[1], 0, *span)
    yield Launch("dot_1", "reduce_kernel_stage1", dot, PIXELS, PIXELS)
    partial = COUNTS.reshape(4, -1).cumsum(axis=1, dtype=np.int32)
    totals = partial[:, -1].cumsum(dtype=np.int32)
    update = (COUNTS, Out(PIXELS, np.int32), PIXELS, PIXELS // 4, totals, partial)
    yield Launch("cumsum_3", "scan_final_update", update, 4 * 16, 16)
    yield Launch("bitonic_sort_1", "run", (IMAGE, local(4 * 4 * GROUP)), PIXELS // 4, GROUP)
    for name, keys, dtype in (
        ("philox_uniform_1", (7,), np.float32),
        ("philox_normal_1", (7,), np.float64),
        ("threefry_uniform_1", (7, 8, 9), np.int32),
        ("threefry_normal_1", (7, 8, 9), np.float32),
    ):
        generator, distribution, _ = name.split("_")
        args = (*keys, 1, 2, 3, 4, Out(1000, dtype), 1000, 100, 5)
        yield Launch(name, f"rng_gen_{generator}4x32_{distribution}", args, 2 * GROUP, GROUP)


def launches() -> dict[str, list[Launch]]:
    return {
        "gputools": list(_gputools()),
        "silx": list(_silx()),
        "pyFAI": list(_pyfai()),
        "pyclesperanto": list(_pyclesperanto()),
        "pyopencl": list(_pyopencl()),
    }
