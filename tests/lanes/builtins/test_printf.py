import ctypes
import itertools
import math

import numpy as np
import pytest

import simgpu
from simgpu.lanes.intrinsics.math import NumberType
from simgpu.lanes.intrinsics.printf import Format
from tests.lanes.builtins.machines import Driven, Simulated

FLAGS = ["", "-", "+", " ", "#", "0", "+0", "-0", "#0"]
SIZES = ["", "9", ".0", ".3", "12.5", ".20"]


def c_printf(text, value):
    buffer = ctypes.create_string_buffer(512)
    ctypes.CDLL(None).snprintf(buffer, len(buffer), text.encode(), value)
    return buffer.value.decode()


@pytest.mark.parametrize(
    ("letters", "c_type", "values"),
    [
        ("d i u o x X hhd hu", ctypes.c_int32, [0, 1, -1, 255, 70000, -(2**31)]),
        ("ld lu lx", ctypes.c_int64, [0, -1, 2**40, -(2**63)]),
        ("f F e E g G a A", ctypes.c_double, [0.0, -0.0, 0.1, -2.5, 1e-5, 1e22, 5e-324, math.inf]),
        ("f G", ctypes.c_double, [math.nan]),
    ],
)
def test_conversions_print_as_the_c_library_does(letters, c_type, values):
    array = np.array(values, c_type)
    for flags, size, letter in itertools.product(FLAGS, SIZES, letters.split()):
        text = f"<%{flags}{size}{letter}>"
        printed = Format(text, [NumberType(array.dtype, 1)]).show([array], len(values))
        assert printed == [c_printf(text, c_type(v)) for v in values], text


def test_a_kernel_prints_what_it_prints_on_the_driver(capfd):
    source = r"""
    __kernel void k(__global const float *x) {
        int i = get_global_id(0);
        if (i == 2) return;
        printf("%d: %5.2f|%-6s|%c|%e|%#x|100%%\n", i, x[i], "ab", 'A' + i, x[i], i * 77);
        printf("%d: %2.2v4hlf %v2hld\n", i, (float4)(x[i], 1, 2, 3), (int2)(i, -i));
        printf("%d: %#v4hhx %v3hu\n", i, (uchar4)(0xFA, i + 1, 3, 4), (ushort3)(i, 9, 65535));
        printf("%d: %v2ld %lu\n", i, (long2)(-1, 1L << 40), get_global_size(0));
    }"""
    args = [np.float32([0.5, -1.25, 7, 1e6])]
    Driven(source).run("k", args, 4, 4)
    ctypes.CDLL(None).fflush(None)
    driven = capfd.readouterr().out.splitlines()
    assert len(driven) == 12
    assert sorted(Simulated(source).run("k", args, 4, 4).printed.splitlines()) == sorted(driven)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('"%d %d", 1', "no argument for `%d`"),
        ('"%f", 1', "`%f` does not fit"),
        ('"%d", 1.0f', "`%d` does not fit"),
        ('"%v4hlf", (float2)(1)', "`%v4hlf` does not fit"),
        ('"%s", 1', "`%s` does not fit"),
        ('"%n", 1', "`%n` is no conversion"),
        ('"%99999999999d", 1', "wider than"),
    ],
)
def test_a_format_with_no_defined_output_is_refused_with_its_line(call, message):
    with pytest.raises(simgpu.UnsupportedError, match=message) as raised:
        Simulated(f"__kernel void k() {{\n  printf({call});\n}}").run("k", [], 1, 1)
    assert f"printf({call});" in str(raised.value)
