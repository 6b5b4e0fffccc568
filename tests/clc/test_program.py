"""What the host and the engine are told about a program."""

import numpy as np

from simgpu.backend.signature import Param
from simgpu.clc import compile_source, ir
from tests.clc.verdicts import ACCEPTED, source_of

SOURCE = """
typedef struct { char c; float3 v; int i[2]; } Particle;
struct Pair { int a; union { long b; short c; }; };
typedef float real;
__constant float weights[] = {1, 2, 3};
__constant short one = 1;
uint4 fetch(read_only image2d_t image) { return read_imageui(image, (int2)(0)); }
kernel void inner(void) { local char bytes[10]; }
kernel __attribute__((reqd_work_group_size(8, 2, 1))) void k(
    global const Particle *p, constant real *w, local unsigned *l, global void *any, float3 v,
    struct Pair pair, read_only image2d_t in, write_only image3d_t out, sampler_t s) {
  local float tile[4][4];
  inner();
  write_imagef(out, (int4)(0), convert_float4(fetch(in)));
}
"""
PARTICLE = np.dtype(
    {
        "names": ["c", "v", "i"],
        "formats": ["i1", ("f4", (4,)), ("i4", (2,))],
        "offsets": [0, 16, 32],
        "itemsize": 48,
    }
)
PAIR = np.dtype({"names": list("abc"), "formats": ["i4", "i8", "i2"], "offsets": [0, 8, 8]})


def test_a_signature_describes_every_parameter():
    assert compile_source(SOURCE).signatures["k"].params == (
        Param("p", "global", "Particle*", PARTICLE, const=True),
        Param("w", "constant", "real*", np.dtype("f4"), const=True),
        Param("l", "local", "uint*", np.dtype("u4")),
        Param("any", "global", "void*"),
        Param("v", "value", "float3", np.dtype(("f4", (4,))), width=3),
        Param("pair", "value", "struct Pair", PAIR),
        Param("in", "image", "image2d_t", const=True, texel="ui"),
        Param("out", "image", "image3d_t", texel="f"),
        Param("s", "sampler", "sampler_t"),
    )


def test_sizes_count_what_a_kernel_reaches():
    program = compile_source(SOURCE)
    assert list(program.signatures) == ["inner", "k"]
    assert program.signatures["k"].local_bytes == 64 + 10
    assert program.signatures["k"].required_local_size == (8, 2, 1)


def test_types_are_found_by_any_of_their_names():
    program = compile_source(SOURCE)
    assert program.dtype_of("Particle") == PARTICLE
    assert program.dtype_of("struct  Pair") == program.dtype_of("Pair") == PAIR
    assert program.dtype_of("uchar4") == np.dtype(("u1", (4,)))
    assert program.dtype_of("weights") is program.dtype_of("void") is None


def test_only_documented_nodes_reach_the_engine():
    for case in ACCEPTED:
        for kernel in compile_source(source_of(case)).kernels.values():
            for node in ir.walk(*kernel.body):
                assert type(node).__module__ == ir.__name__, case
                if isinstance(node, ir.Assign):
                    assert node.target.type == node.value.type, case
                if isinstance(node, ir.Var) and node.variable.space != "constant":
                    assert node.variable in (*kernel.params, *kernel.variables), case
