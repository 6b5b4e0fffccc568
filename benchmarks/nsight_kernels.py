"""Kernels whose text is both OpenCL C and, after a few macros, CUDA C.

Each has the parameters `o` and `a` of its own type, an array `at` of scattered indices below 4,096,
and `n`, which is 1,000. No two accesses can be merged, and no loop is unrolled, so that the
compiler leaves the accesses as they are written.
"""

from typing import NamedTuple

ELEMENTS = 1 << 18
N = 1000
TYPES = """
typedef struct { float x, y, z; } Point;
typedef struct { float mass; int id; short a, b; float charge; float spin; } Body;
typedef struct __attribute__((aligned(16))) { float x, y, z, w; } Quad;
typedef struct __attribute__((aligned(8))) { int key, value; } Pair;
typedef struct { double weight; long id; double cost; } Wide;
"""
IDS = """
    const int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    const int l = get_local_id(0), m = get_local_id(1), w = get_global_size(0);
    const int i = (z * get_global_size(1) + y) * w + x;
"""


class Case(NamedTuple):
    body: str
    type: str = "float"
    global_size: tuple[int, ...] = (4096,)
    local_size: tuple[int, ...] = (256,)


def scattered(index):
    """Return an element of `at`. `index` may be an array."""
    return (index * index * 7 + index * 131) % 4093


def through_local(read, type="float", length=1024, write="l", group=256):
    body = f"LOCAL {type} t[{length}]; t[{write}] = a[i]; SYNC; o[i] = t[{read}];"
    return Case(body, type, (16 * group,), (group,))


def transpose(width, side=32):
    return Case(
        f"""LOCAL float t[{side}][{width}]; t[m][l] = a[i]; SYNC;
        o[(x - l + m) * w + y - m + l] = t[l][m];""",
        global_size=(64, 64),
        local_size=(side, side),
    )


CASES = {
    "copy": Case("o[i] = a[i];"),
    "shifted": Case("o[i + 3] = a[i + 1];"),
    "stride_2": Case("o[i] = a[2 * i];"),
    "stride_3_and_32": Case("o[32 * i] = a[3 * i];"),
    "reversed": Case("o[i] = a[4100 - i];"),
    "broadcast": Case("o[i] = a[i / 64];"),
    "gather": Case("o[i] = a[at[i]];"),
    "bytes": Case("o[i] = a[i + 5];", "uchar"),
    "shorts": Case("o[i] = a[3 * i];", "short"),
    "doubles": Case("o[i] = a[i + 1];", "double"),
    "guarded": Case("if (i < n) o[i] = a[i];"),
    "odd_lanes": Case("if (i & 1) o[i] = a[4 * i];"),
    "two_sides": Case("if (i % 3 == 0) o[i] = a[i]; else o[2 * i + 8192] = at[i];"),
    "groups_of_48": Case("o[i] = a[i];", global_size=(4800,), local_size=(48,)),
    "groups_of_7": Case("o[i] = a[2 * i];", global_size=(700,), local_size=(7,)),
    "groups_of_100": Case("o[i] = a[i];", global_size=(3000,), local_size=(100,)),
    "groups_16x16": Case("o[x * w + y] = a[i];", global_size=(64, 64), local_size=(16, 16)),
    "groups_4x16": Case("o[i] = a[i + 1];", global_size=(64, 64), local_size=(4, 16)),
    "groups_10x5": Case("o[i] = a[i];", global_size=(50, 40), local_size=(10, 5)),
    "groups_4x4x4": Case("o[i] = a[i];", global_size=(16, 16, 16), local_size=(4, 4, 4)),
    "groups_5x3x3": Case(
        "o[i] = a[(x * 9 + y) * 6 + z];", global_size=(20, 9, 6), local_size=(5, 3, 3)
    ),
    "member": Case("o[i].x = a[i].z;", "Point"),
    "two_members": Case("o[i].charge = a[i].mass + a[i].b;", "Body"),
    "struct_copy": Case("o[i] = a[i];", "Point"),
    "wide_struct_copy": Case("o[i] = a[i + 1];", "Wide"),
    "aligned_struct_copy": Case("o[i] = a[i];", "Quad"),
    "pair_gather": Case("o[i] = a[at[i]];", "Pair"),
    "float2_copy": Case("o[i] = a[i + 1];", "float2"),
    "float4_copy": Case("o[i] = a[i];", "float4"),
    "float4_stride_3": Case("o[i] = a[3 * i];", "float4"),
    "float4_gather": Case("o[i] = a[at[i]];", "float4"),
    "float4_component": Case("o[i].y = a[i].w;", "float4"),
    "uchar4_copy": Case("o[i] = a[i + 2];", "uchar4"),
    "double2_copy": Case("o[i] = a[i];", "double2"),
    "double4_copy": Case("o[i] = a[i];", "double4"),
    "loop_by_lane": Case(
        "float s = 0; ROLLED for (int k = 0; k < i % 7; k++) s += a[k * n + i]; o[i] = s;"
    ),
    "loop_by_data": Case(
        "float s = 0; int k = at[i]; ROLLED while (k > 100) { s += a[k]; k /= 3; } o[i] = s;"
    ),
    "loop_with_break": Case(
        """float s = 0;
        ROLLED for (int k = 0; k < n; k++) { if (at[i + k] % 4 == 0) break; s += a[2 * i + k]; }
        o[i] = s;"""
    ),
    "grid_stride": Case("ROLLED for (int k = i; k < 10 * n + 5; k += w) o[k] = a[k];"),
    "matmul": Case(
        """float s = 0; ROLLED for (int k = 0; k < w; k++) s += a[y * w + k] * a[k * w + x + 8192];
        o[i] = s;""",
        global_size=(48, 48),
        local_size=(16, 16),
    ),
    "tile_32": transpose(32),
    "tile_33": transpose(33),
    "tile_16": transpose(16, 16),
    "tile_17": transpose(17, 16),
    "local_stride_2": through_local("2 * l % 256"),
    "local_stride_3": through_local("3 * l % 256"),
    "local_store_stride_4": through_local("4 * (255 - l)", write="4 * l"),
    "local_broadcast": through_local("l / 8 * 32 % 256"),
    "local_gather": through_local("at[i] % 256"),
    "local_bytes": through_local("8 * l % 256", "uchar"),
    "local_groups_of_48": through_local("4 * l % 48", group=48),
    "local_doubles": through_local("255 - l", "double"),
    "local_double_stride_2": through_local("2 * l % 256", "double"),
    "local_double_pairs": through_local("l / 2", "double"),
    "local_double_halves": through_local("l % 16", "double"),
    "local_double_gather": through_local("at[i] % 256", "double"),
    "local_double_interleaved": through_local("l % 16 * 2 + l / 16 % 2", "double"),
    "local_double_broadcast": through_local("l / 32", "double"),
    "local_float4_gather": through_local("at[i] % 256", "float4"),
    "local_float4_quarters": through_local("l % 8", "float4"),
    "local_float4": through_local("255 - l", "float4"),
    "local_float4_stride_2": through_local("2 * l % 256", "float4"),
    "local_float4_broadcast": through_local("l / 32", "float4"),
    "local_structs": through_local("255 - l", "Point"),
    "reduction": Case(
        """LOCAL float t[256]; t[l] = a[i]; SYNC;
        ROLLED for (int s = get_local_size(0) / 2; s > 0; s /= 2) {
            if (l < s) t[l] += t[l + s];
            SYNC;
        }
        if (l == 0) o[i] = t[0];"""
    ),
    "strided_reduction": Case(
        """LOCAL float t[256]; t[l] = a[i]; SYNC;
        ROLLED for (int s = 1; s < get_local_size(0); s *= 2) {
            if (2 * s * l < 256) t[2 * s * l] += t[2 * s * l + s];
            SYNC;
        }
        if (l == 0) o[i] = t[0];"""
    ),
}

_OPENCL = """
#define KERNEL __kernel
#define GLOBAL __global
#define LOCAL __local
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define ROLLED
"""
_CUDA = """
#define KERNEL extern "C" __global__
#define GLOBAL
#define LOCAL __shared__
#define SYNC __syncthreads()
#define ROLLED _Pragma("unroll 1")
#define ALONG(v, axis) (axis == 0 ? v.x : axis == 1 ? v.y : v.z)
#define get_local_id(axis) ALONG(threadIdx, axis)
#define get_local_size(axis) ALONG(blockDim, axis)
#define get_global_size(axis) (ALONG(gridDim, axis) * get_local_size(axis))
#define get_global_id(axis) (ALONG(blockIdx, axis) * get_local_size(axis) + get_local_id(axis))
typedef unsigned char uchar;
"""


def source(names, *, cuda=False):
    kernels = [
        f"KERNEL void k_{name}(GLOBAL {case.type} *o, GLOBAL const {case.type} *a,"
        f" GLOBAL const int *at, int n) {{{IDS}    {case.body}\n}}\n"
        for name in names
        for case in [CASES[name]]
    ]
    return (_CUDA if cuda else _OPENCL) + TYPES + "".join(kernels)
