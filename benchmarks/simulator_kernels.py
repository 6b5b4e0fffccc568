"""The kernels of the simulator's benchmark, with their inputs and what NumPy expects of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.corpus import sources

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """One launch. An array is a buffer, a NumPy scalar a value, and an int local bytes."""

    source: str
    kernel: str
    args: tuple[Any, ...]
    global_size: Sizes
    local_size: Sizes
    output: int
    """The position of the argument that holds the result."""
    expected: Any
    """None if PoCL's result is the reference."""
    options: tuple[str, ...] = ()


def _floats(*shape: int) -> Any:
    return np.random.default_rng(shape).random(shape, np.float32)


def saxpy(n: int = 1 << 19) -> Case:
    source = """
    __kernel void saxpy(__global float *y, __global const float *x, float a, int n) {
        int i = get_global_id(0);
        if (i < n) y[i] = a * x[i] + y[i];
    }"""
    x, y = _floats(2, n)
    return Case(source, "saxpy", (y, x, np.float32(2), np.int32(n)), (n,), (256,), 0, 2 * x + y)


def matrix_product(n: int = 128) -> Case:
    source = """
    #define T 16
    __kernel void product(__global float *c, __global const float *a, __global const float *b,
                          int n) {
        __local float ta[T][T], tb[T][T];
        int x = get_local_id(0), y = get_local_id(1);
        int column = get_global_id(0), row = get_global_id(1);
        float sum = 0.0f;
        for (int t = 0; t < n; t += T) {
            ta[y][x] = a[row * n + t + x];
            tb[y][x] = b[(t + y) * n + column];
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int k = 0; k < T; k++) sum += ta[y][k] * tb[k][x];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        c[row * n + column] = sum;
    }"""
    a, b = _floats(2, n, n)
    return Case(source, "product", (0 * a, a, b, np.int32(n)), (n, n), (16, 16), 0, a @ b)


def stencil(n: int = 512) -> Case:
    source = """
    __kernel void stencil(__global float *out, __global const float *in, int w, int h) {
        int x = get_global_id(0), y = get_global_id(1), i = y * w + x;
        if (x > 0 && x < w - 1 && y > 0 && y < h - 1)
            out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - w] + in[i + w]);
        else
            out[i] = in[i];
    }"""
    a = _floats(n, n)
    smooth = a.copy()
    smooth[1:-1, 1:-1] += a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1]
    smooth[1:-1, 1:-1] *= 0.2
    args = (0 * a, a, np.int32(n), np.int32(n))
    return Case(source, "stencil", args, (n, n), (16, 16), 0, smooth)


def reduction(n: int = 1 << 16) -> Case:
    source = """
    __kernel void reduce(__global float *sums, __global const float *in, __local float *part) {
        int i = get_local_id(0);
        part[i] = in[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int step = get_local_size(0) / 2; step > 0; step >>= 1) {
            if (i < step) part[i] += part[i + step];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (i == 0) sums[get_group_id(0)] = part[0];
    }"""
    a = _floats(n // 256, 256)
    return Case(source, "reduce", (0 * a[:, 0], a, 1024), (n,), (256,), 0, a.sum(axis=1))


def scan(n: int = 1 << 15) -> Case:
    source = """
    __kernel void scan(__global int *out, __global const int *in, __local int *sums) {
        int i = get_local_id(0), n = get_local_size(0);
        sums[i] = in[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int step = 1; step < n; step *= 2) {
            int before = i >= step ? sums[i - step] : 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            sums[i] += before;
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        out[get_global_id(0)] = sums[i];
    }"""
    a = (_floats(n // 256, 256) * 100).astype(np.int32)
    return Case(source, "scan", (0 * a, a, 1024), (n,), (256,), 0, a.cumsum(axis=1))


def histogram(n: int = 1 << 18) -> Case:
    source = """
    __kernel void histogram(__global uint *bins, __global const uchar *in) {
        __local uint ours[256];
        int i = get_local_id(0);
        ours[i] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_inc(&ours[in[get_global_id(0)]]);
        barrier(CLK_LOCAL_MEM_FENCE);
        atomic_add(&bins[i], ours[i]);
    }"""
    a = (_floats(n) * 256).astype(np.uint8)
    args = (np.zeros(256, np.uint32), a)
    return Case(source, "histogram", args, (n,), (256,), 0, np.bincount(a, minlength=256))


def mandelbrot(n: int = 256) -> Case:
    source = """
    #pragma OPENCL FP_CONTRACT OFF
    __kernel void mandelbrot(__global int *turns, int n, float pitch) {
        int column = get_global_id(0), row = get_global_id(1), turn = 0;
        float cx = column * pitch - 2.0f, cy = row * pitch - 1.5f, x = 0.0f, y = 0.0f;
        while (turn < 100 && x * x + y * y <= 4.0f) {
            float next = x * x - y * y + cx;
            y = 2.0f * x * y + cy;
            x = next;
            turn++;
        }
        turns[row * n + column] = turn;
    }"""
    pitch = np.float32(3 / n)
    rows, columns = np.indices((n, n), np.float32) * pitch
    x, y = np.zeros((2, n, n), np.float32)
    turns, inside = np.zeros((n, n), np.int32), np.ones((n, n), np.bool_)
    for _ in range(100):
        inside &= x * x + y * y <= 4
        turns += inside
        x, y = (x * x - y * y + (columns - 2)) * inside, (2 * x * y + (rows - 1.5)) * inside
    return Case(source, "mandelbrot", (0 * turns, np.int32(n), pitch), (n, n), (16, 16), 0, turns)


def n_body(n: int = 768) -> Case:
    source = """
    __kernel void forces(__global float4 *out, __global const float4 *bodies, int n) {
        float4 self = bodies[get_global_id(0)], sum = 0.0f;
        for (int j = 0; j < n; j++) {
            float4 other = bodies[j], d = other - self;
            d.w = 0.0f;
            float inverse = rsqrt(dot(d, d) + 0.01f);
            sum += d * (other.w * inverse * inverse * inverse);
        }
        out[get_global_id(0)] = sum;
    }"""
    bodies = _floats(n, 4)
    d = (bodies[None] - bodies[:, None]).astype(np.float64) * [1, 1, 1, 0]
    pull = bodies[:, 3] * ((d * d).sum(axis=2) + 0.01) ** -1.5
    sums = (d * pull[..., None]).sum(axis=1)
    return Case(source, "forces", (0 * bodies, bodies, np.int32(n)), (n,), (64,), 0, sums)


def _published(project: str, name: str) -> sources.Unit:
    units = sources.gputools() if project == "gputools" else sources.silx_and_pyfai()
    return next(unit for unit in units if (unit.project, unit.name) == (project, name))


def bilateral_filter(n: int = 128) -> Case:
    unit, image = _published("gputools", "bilateral2"), _floats(n, n)
    args = (image, 0 * image, *np.int32([n, n, 2]), *np.float32([2, 0.3]))
    return Case(unit.source, "bilat2_float", args, (n, n), (16, 16), 1, None, unit.options)


def azimuthal_integration(bins: int = 200) -> Case:
    unit, random = _published("pyFAI", "ocl_azim_CSR"), np.random.default_rng(0)
    starts = np.int32([0, *random.integers(100, 500, bins).cumsum()])
    pixels = random.integers(0, 1 << 16, starts[-1], np.int32)
    matrix = (_floats(len(pixels)), pixels, starts, np.int32(bins))
    no_dummy, results = (np.int8(0), np.float32(0)), np.zeros((3, bins), np.float32)
    args = (_floats(1 << 16), *matrix, *no_dummy, np.int32(1), *results, 64 * 16)
    return Case(unit.source, "csr_integrate", args, (bins * 64,), (64,), 10, None, unit.options)


def _serial(turns: Any) -> Case:
    source = """
    __kernel void hash(__global uint *out, __global const uint *in, __global const int *turns) {
        int i = get_global_id(0), n = turns[i];
        uint state = i;
        for (int j = 0; j < n; j++) state = state * 31u + in[j & 1023];
        out[i] = state;
    }"""
    words = (_floats(1024) * 1e6).astype(np.uint32)
    states = []
    for state, count in enumerate(turns.tolist()):
        for word in np.resize(words, count).tolist():
            state = (state * 31 + word) % 2**32
        states.append(state)
    args = (np.zeros(len(turns), np.uint32), words, turns)
    return Case(source, "hash", args, (len(turns),), (min(len(turns), 64),), 0, np.array(states))


def one_item(turns: int = 50_000) -> Case:
    return _serial(np.array([turns], np.int32))


def straggler(turns: int = 50) -> Case:
    counts = np.full(64, turns, np.int32)
    counts[37] *= 1000
    return _serial(counts)


def float_bins(n: int = 1 << 16) -> Case:
    source = """
    void add(volatile __global float *p, float x) {
        union { uint bits; float value; } old, sum;
        do {
            old.value = *p;
            sum.value = old.value + x;
        } while (atomic_cmpxchg((volatile __global uint *)p, old.bits, sum.bits) != old.bits);
    }
    __kernel void bin(__global float *sums, __global const int *keys, __global const float *in) {
        int i = get_global_id(0);
        add(&sums[keys[i]], in[i]);
    }"""
    shares, values = _floats(2, n)
    keys = (shares * 16).astype(np.int32)
    args = (np.zeros(16, np.float32), keys, values)
    return Case(source, "bin", args, (n,), (256,), 0, np.bincount(keys, values))


THE_SET: dict[str, Callable[..., Case]] = {
    "saxpy": saxpy,
    "tiled matrix product": matrix_product,
    "5-point stencil": stencil,
    "tree reduction": reduction,
    "work-group scan": scan,
    "atomic histogram": histogram,
    "Mandelbrot": mandelbrot,
    "n-body with float4": n_body,
}
PUBLISHED: dict[str, Callable[..., Case]] = {
    "gputools: bilateral filter": bilateral_filter,
    "pyFAI: azimuthal integration": azimuthal_integration,
}
BAD_CASES: dict[str, Callable[..., Case]] = {
    "one work-item, 50,000 turns": one_item,
    "one lane 1,000 times longer": straggler,
    "compare-and-swap into 16 bins": float_bins,
}
