"""What a driver accepts we accept, and what it rejects we reject, on the right line."""

import pytest

from simgpu.clc import compile_source
from simgpu.errors import BuildError, UnsupportedError
from tests.clc.pocl import build_log, lines_in_error
from tests.clc.verdicts import ACCEPTED, BODY_LINE, REJECTED, TOP_LINE, source_of


@pytest.mark.parametrize("case", ACCEPTED)
def test_valid_source_builds(case):
    assert "k" in compile_source(source_of(case)).kernels


@pytest.mark.parametrize("case", REJECTED)
def test_invalid_source_is_rejected_on_its_line(case):
    with pytest.raises(BuildError) as caught:
        compile_source(source_of(case))
    assert caught.value.line == (TOP_LINE if case.endswith("@") else BODY_LINE)


def _one_program(cases):
    return "".join(source_of(case, f"k{number}") for number, case in enumerate(cases))


def test_pocl_builds_the_valid_sources():
    assert build_log(_one_program(case for case in ACCEPTED if "@" not in case)) is None
    assert [case for case in ACCEPTED if "@" in case and build_log(source_of(case))] == []


def test_pocl_rejects_the_invalid_sources():
    bodies = [case for case in REJECTED if "@" not in case]
    lines = lines_in_error(_one_program(bodies))
    length = source_of("").count("\n")
    proven = {case for n, case in enumerate(bodies) if n * length + BODY_LINE in lines}
    assert [
        case for case in REJECTED if case not in proven and not build_log(source_of(case))
    ] == []


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ("i = work_group_reduce_add(i);", "'work_group_reduce_add' is from OpenCL 2.0"),
        ("atomic_int a;", "'atomic_int' is from OpenCL 2.0"),
        ("void h(pipe int p) {} @", "'pipe' is from OpenCL 2.0"),
        ("void h(__generic int *p) {} @", "'__generic' is from OpenCL 2.0"),
        ("void h(read_write image2d_t a) {} @", "read_write images"),
        ("i = get_sub_group_id();", "cl_khr_subgroups"),
        ("i = amd_bfe(u, u, u);", "'amd_bfe' is from a vendor's extension"),
        ("#pragma OPENCL EXTENSION cl_khr_fp16 : enable @ half h = 1;", "cl_khr_fp16"),
        ('__asm__("nop");', "'__asm__' is from a compiler's extension"),
        ("i = __builtin_popcount(i);", "'__builtin_popcount'"),
        ("i = ({ 1; });", "a block inside an expression"),
        ("switch (i) { case 1 ... 3: ; }", "a range of cases"),
        ("long long a;", "long long"),
        ("#pragma pack(1) @", "#pragma pack"),
        ('_Pragma("pack(1)") @', "#pragma pack"),
        ("typedef int V __attribute__((vector_size(16))); @", "'vector_size'"),
    ],
)
def test_what_we_lack_is_refused_by_name(case, named):
    with pytest.raises(UnsupportedError, match=r"^<source>:\d+:\d+: ") as caught:
        compile_source(source_of(case))
    assert named in str(caught.value)


def test_recursion_is_rejected_as_the_specification_says():
    source = "int b(int);\nint a(int n) { return b(n); }\nint b(int n) { return a(n); }\n"
    with pytest.raises(BuildError, match="'a' calls itself") as caught:
        compile_source(source + "kernel void k() { a(1); }")
    assert caught.value.line == 3


def test_a_device_without_double_rejects_it_and_narrows_literals():
    for case in ("double d;", "double4 d;", "convert_double(x);", "as_double(n.xy);"):
        with pytest.raises(BuildError):
            compile_source(source_of(case), fp64=False)
    assert compile_source(source_of("v = v * 2.0; x = sqrt(i);"), fp64=False).kernels


def test_warnings_fail_a_build_only_under_werror():
    source = source_of("g = f;")
    assert compile_source(source, options=["-Werror", "-w"]).kernels
    with pytest.raises(BuildError, match="-Werror"):
        compile_source(source, options=["-Werror"])
