"""Expected expansions follow from C99 6.10."""

import pytest

from simgpu.clc.dialect import Target
from simgpu.clc.options import parse_options
from simgpu.clc.preprocess.directives import preprocess
from simgpu.clc.source import Source
from simgpu.errors import BuildError


def expanded(text, *options, name="k.cl"):
    tokens = preprocess(Source(name, text), parse_options(options, Target()))
    return " ".join(token.text for token in tokens)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#define f 7\n1.0f f", "1.0f 7"),
        ("#define N -1\n1-N", "1 - - 1"),
        ("#define E 3\n1E+E 0xE+E", "1E+E 0xE+E"),
        ("#define A 1\n\"A\" 'A' A // A\n/* A */", "\"A\" 'A' 1"),
        ("#define A A + B\n#define B A\nA B", "A + A A + B"),
        ("#define F(x) x F\nF(1)(2)", "1 F ( 2 )"),
        ("#define F(x) x\n#define G F(G\nG)", "G"),
        ("#define F(x) [x]\nF F(F(1)) F\n(2) F((a, b))", "F [ [ 1 ] ] [ 2 ] [ ( a , b ) ]"),
        ("#define F (x) x\nF(1)", "( x ) x ( 1 )"),
        ("#define F() 1\n#define G(x) [x]\nF() G()", "1 [ ]"),
        ("#define F(x) x\n#define G F\nG(1)", "1"),
        ("#define P(a, b) a ## b\n#define N 1\nP(N, N) P(, N) P(x,) P(,) P(<, <=)", "NN 1 x <<="),
        ("#define P(a, b) a ## b\n#define Q(a, b) P(a, b)\n#define N 4\nQ(float, N)", "float4"),
        ("#define P(a, b, c) a ## b ## c\nP(1,,3) P(,,3) P(x y,, z w)", "13 3 x yz w"),
        ('#define S(x) #x\nS(  a  +b ) S() S("\\n" \'"\')', r'"a +b" "" "\"\\n\" ' + "'\\\"'\""),
        ("#define S(x) #x\n#define T(x) S(x)\n#define N 4\nS(N) T(N) T(a N)", '"N" "4" "a 4"'),
        ("#define V(a, ...) a(__VA_ARGS__)\nV(f, 1, 2) V(g)", "f ( 1 , 2 ) g ( )"),
        ("#define V(a, ...) f(a, ## __VA_ARGS__)\nV(1) V(1, 2)", "f ( 1 ) f ( 1 , 2 )"),
        ("#define F(x) x\nF(\n#if 0\n1\n#else\n2\n#endif\n)", "2"),
        ("#define A 1\n#undef A\nA\n#\n  # define A 2\nA", "A 2"),
        ("#define A 1 /* one\n two */ + 2\nA", "1 + 2"),
        ("#def\\\nine A\\  \nB 1\nAB // \\\nhidden", "1"),
        ("#define L __LINE__\n\nL\n#line 20\nL __FILE__", '3 20 "k.cl"'),
        ('a _Pragma("unroll") b\n#pragma unroll 4\nc', "a b c"),
        ("??=define A ??( ??)\nA <: :>", "[ ] [ ]"),
        (
            "#if 0\ndon't\n#bad\n#if 1/0\n#else\nx\n#endif\n#elif 1\ny\n#elif 1/0\n#endif",
            "y",
        ),
    ],
)
def test_expansion(text, expected):
    assert expanded(text) == expected


@pytest.mark.parametrize(
    "condition",
    [
        "7 / 2 == 3 && -7 / 2 == -3 && -7 % 2 == -1",
        "-1 > 0u && (1 << 40) > 0xffffffff && ~0u == 0xffffffffffffffff",
        "(1 ? -1 : 0u) > 0",
        "!(0 && 1 / 0) && (1 || 1 / 0) && (1 ? 1 : 1 / 0)",
        "defined ONE && defined(ONE) && !defined(TWO) && TWO == 0 && HAS_ONE",
        "'a' == 97 && 010 == 8 && true && !false",
        "__OPENCL_VERSION__ == CL_VERSION_1_2 && defined(cl_khr_fp64) && __ENDIAN_LITTLE__",
        "!defined(__clang__) && !defined(__GNUC__) && !defined(__FAST_RELAXED_MATH__)",
    ],
)
def test_a_true_condition(condition):
    head = "#define ONE 1\n#define HAS_ONE defined(ONE)\n"
    assert expanded(f"{head}#if {condition}\nyes\n#else\nno\n#endif") == "yes"
    assert expanded(f"{head}#if !({condition})\nyes\n#else\nno\n#endif") == "no"


def test_options_define_macros_in_order():
    options = ["-DA", "-D", "B=2 + 3", "-DC=", "-DF(x)=x*x", "-DD", "-UD", "-cl-fast-relaxed-math"]
    assert expanded("A B C F(4) D __FAST_RELAXED_MATH__", *options) == "1 2 + 3 4 * 4 D 1"


def test_a_define_option_cannot_add_a_line():
    assert expanded("A", "-DA=1\n#error no") == "1 # error no"


def test_includes_are_found_beside_the_file_first_and_then_by_option(tmp_path):
    for name, text in {
        "src/k.cl": "",
        "src/a.h": "near",
        "inc/a.h": "far",
        "inc/sub/b.h": '#pragma once\n#include "c.h"',
        "inc/sub/c.h": "nested",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    text = '#include "a.h"\n#include <a.h>\n#define B <sub/b.h>\n#include B\n#include B'
    found = expanded(text, f"-I{tmp_path / 'inc'}", name=str(tmp_path / "src/k.cl"))
    assert found == "near far nested"


def test_an_error_in_an_included_file_names_that_file(tmp_path):
    (tmp_path / "a.h").write_text("\n\n#error here")
    with pytest.raises(BuildError, match=r"a\.h:3:2: error: #error here"):
        expanded('#include "a.h"', "-I", str(tmp_path))


@pytest.mark.parametrize("number", ["1.5", "1e3", "09"])
def test_a_condition_that_is_no_integer_is_quoted_as_written(number):
    with pytest.raises(BuildError, match=f"integers only, not '{number}'"):
        expanded(f"#if {number}\n#endif")
