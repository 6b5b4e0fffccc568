"""What a driver accepts we accept, and what it rejects we reject, on the right line."""

import pytest

from simgpu.backend.features import BASIC
from simgpu.clc import compile_source
from simgpu.clc.dialect import Target
from simgpu.errors import BuildError, UnsupportedError
from tests.clc.pocl import build_log, lines_in_error
from tests.clc.verdicts import ACCEPTED, BODY_LINE, REJECTED, TOP_LINE, source_of

NO_DOUBLE = Target(features=BASIC)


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
        ("i = amd_bfe(u, u, u);", "'amd_bfe' is from a vendor's extension"),
        ('__asm__("nop");', "'__asm__' is from a compiler's extension"),
        ("long double a;", "long double"),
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
            compile_source(source_of(case), target=NO_DOUBLE)
    assert compile_source(source_of("v = v * 2.0; x = sqrt(i);"), target=NO_DOUBLE).kernels


def test_warnings_fail_a_build_only_under_werror():
    source = source_of("g = f;")
    assert compile_source(source, options=["-Werror", "-w"]).kernels
    with pytest.raises(BuildError, match="-Werror"):
        compile_source(source, options=["-Werror"])
