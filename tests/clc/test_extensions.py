"""What the compilers in drivers take beyond OpenCL C means here what it does on one."""

import re

import pytest

import simgpu
from simgpu.clc import compile_source
from simgpu.errors import BuildError, UnsupportedError
from simgpu_opencl.devices import select
from tests.clc.agreement import disagreements
from tests.clc.pocl import build_log
from tests.clc.verdicts import source_of
from tests.lanes.builtins.machines import is_pocl

TOP = """
#define MOST(a, b) ({ __typeof__(a) a_ = (a); __typeof__(b) b_ = (b); a_ > b_ ? a_ : b_; })
#define MANY __attribute__((overloadable))
typedef short Quad __attribute__((ext_vector_type(4)));
MANY int pick(int x) { return 1; }
MANY int pick(float x) { return 2; }
int MANY pick(int2 x) { return 3; }
MANY int pick(private int *x) { return 4; }
MANY int pick(private const int *x) { return 5; }
MANY int pick(constant int *x) { return 6; }
MANY int pick(int x, int y);
MANY int pick(int x, int y) { return 7 + pick(1.0f); }
typedef struct { int a; } Box;
MANY int min(Box x, Box y) { return min(x.a, y.a); }
#pragma pack(push, 2)
typedef struct { char c; long l; _Static_assert(1, "inside"); } Two;
_Pragma("pack(1)")
typedef struct { char c; Two t; int i __attribute__((aligned(8))); } One;
#pragma pack(pop)
typedef struct { char c; long l; int a[4]; } Loose;
constant int RANGES[] = {[1 ... 3] = 7, 8, [6 ... 7] = 9};
constant Box BOXES[4] = {[1 ... 2] = {5}, 6};
#if ((1 == 1) << 40) == 0x10000000000 && ('a' << 33) > 0 && (!0 << 32) && (1 ? -1 : 0u) > 0
#define WIDE 1
#endif
#if (1 < 2) - 2 < 0 && ((0 || 1) << 35) && __has_builtin(__builtin_clz) && !__has_builtin(__nope)
#define KNOWN 1
#endif
"""

BODIES = """
int m = MOST(MOST(i++, 2.5f), 3); return MOST(i, 5) + 100 * m + 10000 * i;
int s = 0; while (({ int t = i--; t > 3; })) s += ({ if (i == 7) continue; i; }); return s;
int s = 1; for (int k = 0; k < i; k += ({ int n = 0; while (++n < 2); n; })) s *= 2; return s;
int v = ({ if (i > 9) return -1; Box b = {i}; b; }).a; ({ v++; }); ({ }); return v;
i > 3 && ({ switch (i) { case 4: i = 40; break; default: i = 50; } 1; }); return i;
int x = i; x = ({ x++; x * 2; }); return x + __extension__ 1;
const float f = i; __typeof__(f + 1) g = 0.5f; __typeof__(int *) p = &i; g += *p; return 2 * g;
int a[3] = {i}; __typeof__(a) b = {1}; __typeof__(i++) c = 2; return sizeof(b) + c + i;
switch (i - 4) { case -9 ... -2: return 1; case 0: case 2 ... 4: i *= 2; case 9 ... INT_MAX: return i; } return 0;
int m = i-- ?: 50; return (i & 3 ?: 9) + 100 * m + 10000 * i;
const int c = 0; return pick(i) + 10 * pick(1.f) + 100 * pick((int2)1) + 1000 * pick(&i) + 10000 * pick(&c);
return pick((char)i) + 10 * pick(RANGES) + 100 * pick(1, 2) + 1000 * min((Box){i}, (Box){4}) + min(i, 1);
Quad q = (Quad)(1, 2, 3, i); return (q * q).w + sizeof(q) + (q.xy == (short2)1).x;
return sizeof(Two) + 100 * sizeof(One) + 10000 * sizeof(Loose) + 1000000 * __builtin_offsetof(One, i);
One o = {1, {2, i}, 3}; o.t.l *= 5; return o.t.l + o.i + 100 * __builtin_offsetof(Loose, a[2]);
return RANGES[i % 8] + 10 * BOXES[i % 4].a + sizeof(RANGES) + WIDE + KNOWN;
long long a = i; unsigned long long int b = 3; return a * b - 7;
return __builtin_clz(i + 1) + 100 * __builtin_ctzl((i + 1L) << 33) + 10000 * __builtin_popcount(-i);
return __builtin_ffs(i) + 100 * __builtin_parity(i) + 1000 * __builtin_clzl(i + 1) + __builtin_abs(i - 9);
return __builtin_bswap16(i + 0x1200) ^ __builtin_bswap32(i * 0x1020304u);
return __builtin_bswap64(i + 300) + __builtin_bitreverse64(i << 4) / 9;
return __builtin_bitreverse8(i) + __builtin_bitreverse32(i * 77);
return __builtin_rotateleft32(i, 30) + __builtin_rotateright8(i, 11) + __builtin_rotateright64(i, 62);
return __builtin_fabsf(i - 7.5f) * 2 + __builtin_floor(i / 3.) + __builtin_fmaf(i, i, 1) + __builtin_copysignf(100, 3 - i);
return __builtin_isinf(__builtin_inff()) + 2 * __builtin_isnan(__builtin_nanf("")) + 4 * __builtin_isfinite(1.f / i);
if (__builtin_expect(i > 99, 0)) __builtin_unreachable(); __builtin_assume(i >= 0); return __builtin_constant_p(3);
int r; bool o = __builtin_add_overflow(i, INT_MAX - 7, &r); return 2L * r + o;
uint r; bool o = __builtin_sub_overflow((uint)i, 7u, &r); return 2L * r + o;
long r; bool o = __builtin_mul_overflow(i - 8L, 1L << 61, &r); return r / 4 + o;
char r; bool o = __builtin_mul_overflow((char)(i - 8), 20, &r); return 2 * r + o;
float f = i; int n; __builtin_memcpy(&n, &f, sizeof f); return n + __builtin_astype(f, int);
int4 v = __builtin_convertvector((float4)(i + .5f), int4); int2 w = __builtin_shufflevector(v, -v, 1, 6); return w.y;
return __builtin_choose_expr(__builtin_types_compatible_p(__typeof__(i), int), i, 1.5f) + sizeof(__FUNCTION__) / 9;
int n; __builtin_nontemporal_store(i, &n); __builtin_prefetch(&n); return __builtin_nontemporal_load(&n);
"""  # noqa: E501


def test_extensions_mean_what_they_do_on_a_driver():
    bodies = BODIES.strip().splitlines()
    if not is_pocl(select("")[0].platform):
        # NVIDIA's Clang lacks the first two, and gives the others 128 bits.
        departs = re.compile("__builtin_(rotate|prefetch|bswap64|bitreverse64)")
        bodies = [body for body in bodies if not departs.search(body)]
    assert disagreements(TOP, bodies) == []


REJECTED = [
    "switch (i) { case 1 ... 5: case 3: ; }",
    "switch (i) { case 3: case 1 ... 5: ; }",
    "i = ({ int t; });",
    "int a[2] = {[1 ... 2] = 1};",
    "i = __builtin_clz();",
    "constant int c = ({ 1; }); @",
    "int h(int a); int h(float a); @",
    "#define O __attribute__((overloadable))\nO int h(char); O int h(long); int j() { return h(1); } @",  # noqa: E501
]


@pytest.mark.parametrize("case", REJECTED)
def test_a_misused_extension_fails_the_build_as_on_a_driver(case):
    assert build_log(source_of(case))
    with pytest.raises(BuildError):
        compile_source(source_of(case))


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ("i = sizeof(long long);", "16 bytes on many"),
        ("typedef long long L; kernel void j(global L *p) {} @", "16 bytes on many"),
        ("for (;; ({ break; })) {}", "the head of a loop"),
        ("i = __builtin_amdgcn_readlane(i, 0);", "'__builtin_amdgcn_readlane'"),
        ("#pragma pack(show) @", "#pragma pack"),
    ],
)
def test_what_would_mean_something_else_is_refused(case, named):
    with pytest.raises(UnsupportedError, match=named):
        compile_source(source_of(case))


def test_typeof_is_a_keyword_unless_the_program_has_a_name_like_it():
    assert compile_source(source_of("typeof(x) y = x;")).kernels
    assert compile_source(source_of("int typeof(int a) { return a; } @ i = typeof(i);")).kernels
    assert compile_source(source_of("int typeof = 1, generic = typeof, atomic_int, ctz;")).kernels


def test_the_once_operator_guards_a_header(tmp_path):
    (tmp_path / "a.h").write_text('#define ONCE _Pragma("once")\nONCE\nconstant int a = 1;\n')
    source = '#include "a.h"\n#include "a.h"\nkernel void k() {}'
    assert compile_source(source, options=["-I", str(tmp_path)]).kernels


def test_a_failed_static_assertion_shows_its_words():
    with pytest.raises(BuildError, match="fails: too small"):
        compile_source('_Static_assert(sizeof(int) > 4, "too " "small");')


@pytest.mark.parametrize(
    ("name", "builds"), [("cl_khr_no_such_thing", False), ("cl_khr_fp64", True), ("all", True)]
)
def test_a_pragma_for_an_extension_that_the_device_lacks_is_a_warning(name, builds):
    source = f"#pragma OPENCL EXTENSION {name} : disable\nkernel void k() {{}}"
    assert compile_source(source).kernels
    if builds:
        assert compile_source(source, options=["-Werror"]).kernels
    else:
        with pytest.raises(BuildError, match=name):
            compile_source(source, options=["-Werror"])


def test_only_the_constants_that_one_kernel_uses_must_fit():
    tables = "constant int A[10000] = {1}, B[10000] = {2}; constant int *constant P = B;"
    with simgpu.Context("sim") as ctx:
        ctx.program(
            tables + "kernel void a(int i) { i = A[i]; } kernel void b(int i) { i = B[i]; }"
        )
        with pytest.raises(BuildError, match="80008 bytes"):
            ctx.program(tables + "kernel void k(int i) { i = A[i] + P[i]; }")
