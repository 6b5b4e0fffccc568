"""Rules for building and launching."""

from __future__ import annotations

import numpy as np

from simgpu.backend.operands import NDRange, Range, Window
from simgpu.backend.signature import Local
from simgpu.conformance.bench import Bench, Broken, Rules, expect, require
from simgpu.errors import BuildError

RULES = Rules("kernels")
SOURCE = """
typedef struct { char tag; long total; } Pair;

__kernel void add(__global int *data, int k) { data[get_global_id(0)] += k; }

__kernel void pitched(__global int *data, int pitch) { data[get_global_id(0) * pitch] += 1; }

__kernel void values(__global long *out, char a, ushort b, long c, float d, int2 e, Pair f,
                     __global const int *nothing, __constant int *table) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = (long)(d * 4); out[4] = e.x; out[5] = e.y;
    out[6] = f.tag; out[7] = f.total; out[8] = nothing == 0; out[9] = table[1];
}

// The axes are constants, since PoCL 7.1 cannot load this kernel with a loop over them.
#define AT(d) (get_global_id(d) - get_global_offset(d))
#define IDS(d) (get_global_id(d) * 100 + get_group_id(d) * 10 + get_local_id(d))
__kernel void ids(__global int *out) {
    size_t i = (AT(2) * get_global_size(1) + AT(1)) * get_global_size(0) + AT(0);
    out[3 * i] = IDS(0); out[3 * i + 1] = IDS(1); out[3 * i + 2] = IDS(2);
}

__kernel __attribute__((reqd_work_group_size(4, 1, 1)))
void reverse(__global int *data, __local int *tile) {
    tile[get_local_id(0)] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = tile[3 - get_local_id(0)];
}

__kernel void late(__global int *data, __global uint *state, int turns, int k) {
    uint x = state[0];
    for (int turn = 0; turn < turns; turn++) x = (x ^ x >> 7) * 1664525u + 1u;
    state[0] = x;
    data[0] = data[0] * 10 + k;
}
"""
_PAIR = np.dtype({"names": ["tag", "total"], "formats": ["i1", "i8"], "offsets": [0, 8]})


@RULES.add("bad source is a BuildError with its line")
def _bad_source(bench: Bench) -> None:
    try:
        bench.backend.build("\n\n__kernel void k() { undeclared = 1; }\n", [], "<conformance>")
    except BuildError as error:
        require(error.line in (3, None), f"the error is on line 3, not {error.line}")
    else:
        raise Broken("source with an undeclared name was built")


@RULES.add("build options define macros")
def _options(bench: Bench) -> None:
    source = "__kernel void k(__global int *out) { out[0] = ONE + SUM; }"
    program = bench.backend.build(source, ["-DONE", "-DSUM=20 + 21"], "<conformance>")
    out = bench.allocate(4)
    bench.backend.launch(bench.order(), program.kernel("k"), [out], NDRange((1,), None, None))
    expect("the result", bench.download(out, np.int32), 42)


@RULES.add("signatures describe the parameters")
def _signatures(bench: Bench) -> None:
    program = bench.program(SOURCE)
    signatures = program.signatures
    expect("the number of kernels", len(signatures), SOURCE.count("__kernel"))
    params = signatures["values"].params + signatures["reverse"].params[1:]
    expect("names", [p.name for p in params], ["out", *"abcdef", "nothing", "table", "tile"])
    kinds = ["global", *["value"] * 6, "global", "constant", "local"]
    expect("kinds", [p.kind for p in params], kinds)
    expect("const", [p.const for p in params], [False] * 7 + [True, True, False])
    dtypes = [np.dtype(code) for code in ("i8", "i1", "u2", "i8", "f4", "(2,)i4")]
    expect("dtypes", [str(p.dtype) for p in params[:6]], [str(dtype) for dtype in dtypes])
    required = signatures["reverse"].required_local_size
    require(required == (4, 1, 1), f"required_local_size should be (4, 1, 1), not {required}")
    for dtype in (program.dtype_of("Pair"), params[6].dtype):
        require(dtype is None or dtype == _PAIR, f"a struct has the layout {_PAIR}, not {dtype}")


@RULES.add("values, constant memory and null pointers arrive")
def _values(bench: Bench) -> None:
    out, table = bench.allocate(80), bench.upload(np.array([1, 77], np.int32))
    scalars = (np.int8(-3), np.uint16(65535), np.int64(-(1 << 40)), np.float32(2.25))
    vector, pair = np.array([5, -6], np.int32), np.array((9, 1 << 33), _PAIR)
    args = (out, *scalars, vector.tobytes(), pair.tobytes(), None, table._replace(mode="r"))
    bench.launch(SOURCE, "values", args, (1,))
    expected = [-3, 65535, -(1 << 40), 9, 5, -6, 9, 1 << 33, 1, 77]
    expect("the arguments", bench.download(out, np.int64), expected)


@RULES.add("each work-item runs once, with its own ids")
def _ids(bench: Bench) -> None:
    sizes, group, offset = (6, 2, 3), (3, 1, 1), (1, 20, 5)
    position = np.moveaxis(np.indices(sizes[::-1]), 0, -1)[..., ::-1]
    expected = (position + offset) * 100 + position // group * 10 + position % group
    out = bench.upload(np.zeros(expected.size, np.int32))
    bench.launch(SOURCE, "ids", [out], NDRange(sizes, group, offset))
    expect("the ids", bench.download(out, np.int32), expected)
    counts = bench.upload(np.zeros(1010, np.int32))
    bench.launch(SOURCE, "add", [counts, np.int32(1)], (1009,))
    expect("a launch with no local size", bench.download(counts, np.int32), [1] * 1009 + [0])


@RULES.add("a group shares its local memory across a barrier")
def _local_memory(bench: Bench) -> None:
    array = np.arange(24, dtype=np.int32)
    data = bench.upload(array)
    bench.launch(SOURCE, "reverse", [data, Local(16)], NDRange((24,), (4,), None))
    expect("the result", bench.download(data, np.int32), array.reshape(-1, 4)[:, ::-1])


@RULES.add("a pointer may start anywhere, and may have gaps")
def _ranges(bench: Bench) -> None:
    aligned = max(bench.backend.devices[0].limits.alignment // 4, 16)
    array = np.arange(aligned + 40, dtype=np.int32)
    data = bench.upload(array)
    for first in (0, 1, 7, aligned):
        bench.launch(SOURCE, "add", [Range(data.memory, 4 * first, 20), np.int32(1000)], (5,))
        array[first : first + 5] += 1000
    owned = Window(data.memory, 4 * aligned, (10, 4), (12, 1))
    span = Range(data.memory, owned.offset, 9 * 12 + 4, "rw", owned)
    bench.launch(SOURCE, "pitched", [span, np.int32(3)], (10,))
    array[aligned : aligned + 30 : 3] += 1
    expect("the allocation", bench.download(data, np.int32), array)


@RULES.add("each launch keeps the arguments it was given")
def _arguments(bench: Bench) -> None:
    spans = [bench.upload(np.zeros(4, np.int32)) for _ in range(2)]
    for k in (1, 10, 100, 1000):
        bench.launch(SOURCE, "add", [spans[k in (10, 100)], np.int32(k)], (4,))
    results = [bench.download(span, np.int32) for span in spans]
    expect("the two buffers", results, [[1001] * 4, [110] * 4])
