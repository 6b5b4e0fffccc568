import pytest

from simgpu.clc import compile_source
from simgpu.errors import BuildError, UnsupportedError


def error_of(source, **settings):
    with pytest.raises(BuildError) as caught:
        compile_source(source, **settings)
    return caught.value


def test_an_error_has_file_line_column_source_and_caret():
    error = error_of("kernel void k(global int *p) {\n\tp[0] = missing + 1;\n}", name="a.cl")
    assert error.line == 2
    assert str(error).splitlines() == [
        "a.cl:2:9: error: unknown name 'missing'",
        "   p[0] = missing + 1;",
        "          ^",
    ]


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("void f() {\n  int a = 1\n\n  int b;\n}", "2:12"),
        ("void f() {\n  int a = ;\n}", "2:11"),
        ("void f() {\n  if (1) {\n  }\n", "3:4"),
        ("void f() {\n  f(\n  ;\n}", "3:3"),
        ("void f() {\n  flaot x;\n}", "2:3"),
        ("/* one\ntwo */ void f() { a; }", "2:19"),
        ("void f() { int \\\n a = \\\n  b; }", "3:3"),
        ("#define BAD \\\n missing\nvoid f() {\n  BAD;\n}", "4:3"),
        ("#define F(x) x\nvoid f() { F(1 +\n missing); }", "3:2"),
        ("void f() {}\n/* never\nclosed", "2:1"),
        ("\n#if 1\n#if 0\n#endif\n", "2:2"),
        ("\ufeffvoid f() {\r\n\r\n  a;\r\n}", "3:3"),
    ],
)
def test_an_error_points_at_its_cause(source, place):
    assert str(error_of(source)).startswith(f"<source>:{place}: ")


def test_a_line_directive_renames_the_place_but_the_real_text_is_shown():
    error = error_of('\n#line 40 "model.c"\n\nint broken(;')
    assert error.line == 41
    assert str(error).startswith("model.c:41:12: ")
    assert "int broken(;" in str(error)


def test_a_long_line_is_cut_around_the_caret():
    _, excerpt, caret = str(error_of("void f() {" + " 1;" * 5000 + " @ }")).splitlines()
    assert len(excerpt) < 200
    assert excerpt[caret.index("^")] == "@"


@pytest.mark.parametrize("options", [["-O9"], ["-D"], ["-D", "1=2"], ["-cl-fast"], ["stray"]])
def test_a_bad_option_is_named(options):
    assert "option" in str(error_of("", options=options))


def test_a_later_standard_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"-cl-std=CL2\.0"):
        compile_source("", options=["-cl-std=CL2.0"])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("barrier()", "takes 1 argument, not 0, as in barrier(CLK_LOCAL_MEM_FENCE)"),
        ("mem_fence()", "as in mem_fence(CLK_LOCAL_MEM_FENCE)"),
        ("get_global_id()", "as in get_global_id(0)"),
        ("clamp(1, 2)", "takes 3 arguments, not 2"),
        ("read_imagef(0)", "takes 2 or 3 arguments, not 1"),
    ],
)
def test_a_call_with_too_few_arguments_says_what_is_missing(call, advice):
    assert advice in str(error_of(f"kernel void k() {{ {call}; }}"))


@pytest.mark.parametrize(
    ("source", "ours"),
    [
        ("__global__ void k() {}", "`__kernel`"),
        ('extern "C" kernel void k() {}', "`__kernel`"),
        ("kernel void k() { __shared__ float tile[8]; }", "`__local`"),
        ("kernel void k() { int i = threadIdx.x; }", "`get_local_id(0)`"),
        ("kernel void k() { __syncthreads(); }", "`barrier(CLK_LOCAL_MEM_FENCE"),
        ("kernel void k(global int *p) { atomicAdd(p, 1); }", "`atomic_add`"),
        ("kernel void k(global int *p) { atomicCAS(p, 0, 1); }", "`atomic_cmpxchg`"),
        ("kernel void k(float x) { sqrtf(x); }", "`sqrt`"),
        ("kernel void k(float x) { __expf(x); }", "`native_exp`"),
        ("kernel void k(float x) { make_float2(x, x); }", "`(float2)(...)`"),
        ("kernel void k(int x) { __shfl_down_sync(-1, x, 1); }", "no warps"),
    ],
)
def test_a_spelling_of_cuda_gets_that_of_opencl(source, ours):
    assert ours in str(error_of(source))


def test_a_program_may_use_a_name_of_cuda_for_its_own():
    program = compile_source("float sqrtf(float x) { return x; } kernel void k(int warpSize) {}")
    assert list(program.kernels) == ["k"]
    assert "CUDA" not in str(error_of("kernel void k() { shelf(1); }"))


@pytest.mark.parametrize(
    "source", ["int x = " + "a" * 100_000 + ";", "#error " + "no " * 50_000], ids=len
)
def test_an_error_stays_short_however_long_the_text_that_it_quotes(source):
    assert len(str(error_of(source))) < 1500
