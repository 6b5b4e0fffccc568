"""Kernels for one to eight work-items, in many shapes. PoCL's results are their reference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.simulator_kernels import Case

Maker = Callable[[int], Case]
"""This takes about how many turns the innermost loop is to run in all."""
TURNS = 200_000


def _floats(count: int, seed: int = 0) -> Any:
    return np.random.default_rng([count, seed]).random(count, np.float32)


def _words(count: int, top: int = 1 << 32) -> Any:
    return np.random.default_rng(count).integers(0, top, count, np.uint32)


def _case(parameters: str, body: str, *args: Any, items: int = 1, helpers: str = "") -> Case:
    """The first argument is the result. An int among the others is passed as one."""
    source = f"#pragma OPENCL FP_CONTRACT OFF\n{helpers}\nkernel void k({parameters}) {{{body}\n}}"
    values = tuple(np.int32(arg) if isinstance(arg, int) else arg for arg in args)
    return Case(source, "k", values, (items,), (items,), 0, None)


def matrix_product(turns: int) -> Case:
    n = round(turns ** (1 / 3))
    body = """
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) {
                float sum = 0;
                for (int l = 0; l < n; l++) sum += a[i * n + l] * b[l * n + j];
                c[i * n + j] = sum;
            }"""
    parameters = "global float *c, global const float *a, global const float *b, int n"
    return _case(parameters, body, _floats(n * n), _floats(n * n, 1), _floats(n * n, 2), n)


def product_in_memory(turns: int) -> Case:
    n = round(turns ** (1 / 3))
    body = """
        for (int i = get_global_id(0); i < n; i += get_global_size(0))
            for (int l = 0; l < n; l++)
                for (int j = 0; j < n; j++) c[i * n + j] += a[i * n + l] * a[l * n + j];"""
    parameters = "global float *c, global const float *a, int n"
    return _case(parameters, body, _floats(n * n), _floats(n * n, 1), n, items=2)


def map_in_place(turns: int) -> Case:
    body = """
        int share = n / get_global_size(0);
        global float *p = x + get_global_id(0) * share, *end = p + share;
        for (; p < end; p++) *p = *p > 0.5f ? sqrt(*p) : 2 * *p + 1;"""
    return _case("global float *x, int n", body, _floats(turns), turns, items=4)


def grid_stride_sum(turns: int) -> Case:
    body = """
        float sum = 0;
        for (size_t i = get_global_id(0); i < n; i += get_global_size(0)) sum += x[i] * x[i];
        sums[get_global_id(0)] = sum;"""
    parameters = "global float *sums, global const float *x, int n"
    return _case(parameters, body, _floats(8), _floats(turns), turns, items=8)


def convolution(turns: int) -> Case:
    n = round((turns / 9) ** 0.5)
    body = """
        for (int y = 0; y < n; y++)
            for (int x = 0; x < n; x++) {
                float sum = 0;
                for (int v = y - 1; v <= y + 1; v++)
                    for (int u = x - 1; u <= x + 1; u++)
                        if (u >= 0 && u < n && v >= 0 && v < n) sum += in[v * n + u];
                out[y * n + x] = sum / 9;
            }"""
    parameters = "global float *out, global const float *in, int n"
    return _case(parameters, body, _floats(n * n), _floats(n * n, 1), n)


def sparse_product(turns: int) -> Case:
    rows = turns // 20
    starts = np.int32([0, *_words(rows, 41).cumsum()])
    body = """
        for (int row = 0; row < rows; row++) {
            float sum = 0;
            for (int k = starts[row]; k < starts[row + 1]; k++) sum += a[k] * a[columns[k]];
            y[row] = sum;
        }"""
    parameters = (
        "global float *y, global const int *starts, global const uint *columns, "
        "global const float *a, int rows"
    )
    count = int(starts[-1])
    return _case(parameters, body, _floats(rows), starts, _words(count, rows), _floats(count), rows)


def histogram(turns: int) -> Case:
    body = "for (int i = 0; i < n; i++) bins[x[i] >> 24]++;"
    parameters = "global uint *bins, global const uint *x, int n"
    return _case(parameters, body, np.zeros(256, np.uint32), _words(turns), turns)


def place_of_the_least(turns: int) -> Case:
    body = """
        float least = INFINITY;
        int place = -1;
        for (int i = 0; i < n; i++)
            if (x[i] < least) { least = x[i]; place = i; }
        *out = place;"""
    parameters = "global int *out, global const float *x, int n"
    return _case(parameters, body, np.zeros(1, np.int32), _floats(turns), turns)


def running_sum(turns: int) -> Case:
    body = "float sum = 0; for (int i = 0; i < n; i++) { sum = fma(x[i], x[i], sum); x[i] = sum; }"
    return _case("global float *x, int n", body, _floats(turns), turns)


def mandelbrot(turns: int) -> Case:
    n = round((turns / 20) ** 0.5)
    helpers = """int escape(float2 c) {
        float2 z = 0;
        for (int k = 0; k < 64; k++) {
            if (z.x * z.x + z.y * z.y > 4) return k;
            z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
        }
        return 64;
    }"""
    body = """
        for (int y = 0; y < n; y++)
            for (int x = 0; x < n; x++) out[y * n + x] = escape((float2)(x, y) * (3.0f / n) - 2);"""
    return _case("global int *out, int n", body, np.zeros(n * n, np.int32), n, helpers=helpers)


def smoothing_in_time(turns: int) -> Case:
    n = 1000
    body = """
        for (int step = 0; step < steps; step++) {
            global float *old = u + step % 2 * n, *new = u + (1 - step % 2) * n;
            for (int i = 1; i < n - 1; i++) new[i] = (old[i - 1] + old[i] + old[i + 1]) * 0.33f;
        }"""
    return _case("global float *u, int n, int steps", body, _floats(2 * n), n, turns // n + 1)


def run_starts(turns: int) -> Case:
    body = """
        int count = 0;
        uint last = 9;
        for (int i = 0; i < n; i++) {
            if (x[i] != last) starts[count++] = i;
            last = x[i];
        }"""
    parameters = "global int *starts, global const uint *x, int n"
    return _case(parameters, body, np.zeros(turns, np.int32), _words(turns, 3), turns)


def median_filter(turns: int) -> Case:
    body = """
        float v[5];
        for (int i = 0; i < n; i++) {
            for (int j = 0; j < 5; j++) v[j] = x[i + j];
            for (int a = 1; a < 5; a++)
                for (int b = a; b > 0 && v[b - 1] > v[b]; b--) {
                    float t = v[b]; v[b] = v[b - 1]; v[b - 1] = t;
                }
            out[i] = v[2];
        }"""
    n = turns // 15
    parameters = "global float *out, global const float *x, int n"
    return _case(parameters, body, _floats(n), _floats(n + 4), n)


def string_length(turns: int) -> Case:
    text = np.uint8([*_words(turns, 255) + 1, 0, *[1] * (turns // 8)])
    body = "global const uchar *p = text; while (*p) p++; *out = p - text;"
    return _case("global int *out, global const uchar *text", body, np.zeros(1, np.int32), text)


def appending(turns: int) -> Case:
    body = """
        for (int i = get_global_id(0); i < n; i += get_global_size(0))
            if (x[i] > 0.5f) list[1 + atomic_inc(list)] = 7;"""
    parameters = "global int *list, global const float *x, int n"
    return _case(parameters, body, np.zeros(turns, np.int32), _floats(turns), turns, items=4)


def shortest_paths(turns: int) -> Case:
    n = round(turns ** (1 / 3))
    body = """
        for (int l = 0; l < n; l++)
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++)
                    d[i * n + j] = fmin(d[i * n + j], d[i * n + l] + d[l * n + j]);"""
    return _case("global float *d, int n", body, _floats(n * n), n)


def tiles_with_barriers(turns: int) -> Case:
    body = """
        local float tile[256];
        int me = get_local_id(0);
        float sum = 0;
        for (int start = 0; start < n; start += 256) {
            for (int j = me; j < 256; j += 8) tile[j] = x[start + j];
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int j = 0; j < 256; j++) sum += tile[j] * me;
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        out[me] = sum;"""
    n = turns // 8 // 256 * 256
    parameters = "global float *out, global const float *x, int n"
    return _case(parameters, body, _floats(8), _floats(n), n, items=8)


def hash_chain(turns: int) -> Case:
    body = "uint h = 1; for (int i = 0; i < n; i++) h = h * 31u + x[i & 1023]; *out = h;"
    parameters = "global uint *out, global const uint *x, int n"
    return _case(parameters, body, _words(1), _words(1024), turns)


def recurrence_with_builtins(turns: int) -> Case:
    body = """
        float x = out[get_global_id(0)];
        for (int i = 0; i < n; i++) x = fmin(exp(-x), 0.9f) + 0.1f * sin(x) + 0.1f * pow(x, 1.5f);
        out[get_global_id(0)] = x;"""
    return _case("global float *out, int n", body, _floats(2), turns // 8, items=2)


def recurrence_in_double(turns: int) -> Case:
    body = """
        double x = *out;
        for (int i = 0; i < n; i++) x = mix(exp(-x), log(x + 2), 0.25) + clamp(sqrt(x), 0.1, 0.5);
        *out = x;"""
    return _case("global float *out, int n", body, _floats(1), turns // 8)


def mixing_of_vectors(turns: int) -> Case:
    body = """
        uint4 s = *out;
        for (int i = 0; i < n; i++) {
            s = rotate(s, (uint4)7) + s.yzwx;
            s = bitselect(select(s, s ^ 5, s > 1u << 31), s * 3, (uint4)255);
        }
        *out = s;"""
    return _case("global uint4 *out, int n", body, _words(4), turns // 8)


def orbit_with_vectors(turns: int) -> Case:
    body = """
        float4 p = (float4)(1, 0, 0.1f, 0), v = (float4)(0, 1, 0, 0);
        for (int i = 0; i < n; i++) {
            v -= normalize(p) * (1e-4f / dot(p, p));
            p += v * 1e-4f;
        }
        vstore4(p, 0, out);"""
    return _case("global float *out, int n", body, _floats(4), turns // 8)


def generator(turns: int) -> Case:
    helpers = """uint next(ulong *state) {
        ulong old = *state;
        *state = old * 6364136223846793005UL + 1442695040888963407UL;
        return rotate((uint)((old >> 18 ^ old) >> 27), (uint)(32 - (old >> 59)));
    }"""
    body = """
        ulong state = get_global_id(0);
        for (int i = 0; i < n; i++) out[i * 8 + get_global_id(0)] = next(&state) >> 8;"""
    n = turns // 32
    return _case("global uint *out, int n", body, _words(8 * n), n, items=8, helpers=helpers)


def private_sort(turns: int) -> Case:
    n = round((2 * turns) ** 0.5)
    body = f"""
        float a[{n}];
        for (int i = 0; i < {n}; i++) {{
            float value = x[i];
            int j = i;
            for (; j > 0 && a[j - 1] > value; j--) a[j] = a[j - 1];
            a[j] = value;
        }}
        for (int i = 0; i < {n}; i++) x[i] = a[i];"""
    return _case("global float *x", body, _floats(n))


def pointer_chase(turns: int) -> Case:
    body = "uint at = 0, sum = 0; while (n--) { at = next[at]; sum ^= at + n; } *out = sum;"
    following = np.random.default_rng(0).permutation(4096).astype(np.uint32)
    return _case(
        "global uint *out, global const uint *next, int n", body, _words(1), following, turns
    )


def contended_swap(turns: int) -> Case:
    helpers = """void add(volatile global float *p, float x) {
        uint old;
        do old = as_uint(*p);
        while (atomic_cmpxchg((volatile global uint *)p, old, as_uint(as_float(old) + x)) != old);
    }"""
    body = "for (int i = get_global_id(0); i < n; i += 8) add(sum, x[i]);"
    n = turns // 8
    parameters = "global float *sum, global const float *x, int n"
    whole = _words(n, 8).astype(np.float32)  # so that no order of the sum rounds
    return _case(parameters, body, np.zeros(1, np.float32), whole, n, items=8, helpers=helpers)


INDEPENDENT: dict[str, Maker] = {
    "serial matrix product": matrix_product,
    "matrix product that adds up in memory": product_in_memory,
    "map in place, through a pointer": map_in_place,
    "grid-stride sum": grid_stride_sum,
    "3 x 3 convolution with guards": convolution,
    "sparse matrix times vector": sparse_product,
    "histogram": histogram,
    "place of the least": place_of_the_least,
    "running sum by fma": running_sum,
    "serial Mandelbrot": mandelbrot,
    "1-D smoothing, step by step": smoothing_in_time,
    "starts of runs, packed": run_starts,
    "median filter in a private array": median_filter,
    "length of a string": string_length,
    "append through an atomic counter": appending,
    "Floyd and Warshall's shortest paths": shortest_paths,
    "tiles between barriers": tiles_with_barriers,
}
CHAINS: dict[str, Maker] = {
    "hash": hash_chain,
    "recurrence with exp, sin and pow": recurrence_with_builtins,
    "recurrence in double": recurrence_in_double,
    "rotate and select on uint4": mixing_of_vectors,
    "orbit with normalize and dot": orbit_with_vectors,
    "random generator": generator,
    "insertion sort of a private array": private_sort,
    "pointer chase": pointer_chase,
    "compare-and-swap on one address": contended_swap,
}
