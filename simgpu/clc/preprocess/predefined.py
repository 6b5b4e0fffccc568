"""The macros that the specification defines."""

from __future__ import annotations

import math
from functools import cache
from itertools import product

from simgpu.backend.features import C_FEATURES, EXTENSIONS
from simgpu.clc import ir
from simgpu.clc.dialect import C_2, FP16, FP64
from simgpu.clc.options import Options
from simgpu.clc.preprocess.macros import Macro, parse_definition
from simgpu.clc.source import Source
from simgpu.clc.tokens import lex_lines

_MATH = {
    "M_E": math.e,
    "M_LOG2E": 1.4426950408889634,
    "M_LOG10E": 0.4342944819032518,
    "M_LN2": 0.6931471805599453,
    "M_LN10": 2.302585092994046,
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 1.1283791670955126,
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}
# Both lists count up from the host API's first value.
_CHANNEL_ORDERS = "R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE Rx RGx RGBx"
_CHANNEL_TYPES = """SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16 UNORM_SHORT_565 UNORM_SHORT_555
    UNORM_INT_101010 SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8 UNSIGNED_INT16
    UNSIGNED_INT32 HALF_FLOAT FLOAT"""
_KERNEL_EXEC = (
    "__kernel __attribute__((work_group_size_hint(X, 1, 1))) __attribute__((vec_type_hint(typen)))"
)

_ALWAYS: dict[str, object] = {
    "__FILE__": "",  # these two are filled in where they are used
    "__LINE__": "",
    "CL_VERSION_1_0": 100,
    "CL_VERSION_1_1": 110,
    "CL_VERSION_1_2": 120,
    "__ENDIAN_LITTLE__": 1,
    "__IMAGE_SUPPORT__": 1,
    "__kernel_exec(X, typen)": _KERNEL_EXEC,
    "kernel_exec(X, typen)": _KERNEL_EXEC,
    "SIMGPU_ASSERT(...)": f"{ir.ASSERT}(#__VA_ARGS__, (__VA_ARGS__))",
    "NULL": "((void *)0)",
    "CHAR_BIT": 8,
    "CHAR_MAX": 127,
    "CHAR_MIN": "(-127 - 1)",
    "SCHAR_MAX": 127,
    "SCHAR_MIN": "(-127 - 1)",
    "UCHAR_MAX": 255,
    "SHRT_MAX": 32767,
    "SHRT_MIN": "(-32767 - 1)",
    "USHRT_MAX": 65535,
    "INT_MAX": 2147483647,
    "INT_MIN": "(-2147483647 - 1)",
    "UINT_MAX": "0xffffffffU",
    "LONG_MAX": "0x7fffffffffffffffL",
    "LONG_MIN": "(-0x7fffffffffffffffL - 1)",
    "ULONG_MAX": "0xffffffffffffffffUL",
    "FLT_DIG": 6,
    "FLT_MANT_DIG": 24,
    "FLT_MAX_10_EXP": "+38",
    "FLT_MAX_EXP": "+128",
    "FLT_MIN_10_EXP": -37,
    "FLT_MIN_EXP": -125,
    "FLT_RADIX": 2,
    "FLT_MAX": "0x1.fffffep127f",
    "FLT_MIN": "0x1.0p-126f",
    "FLT_EPSILON": "0x1.0p-23f",
    "MAXFLOAT": "0x1.fffffep127f",
    "HUGE_VALF": "(1.0f / 0.0f)",
    "INFINITY": "(1.0f / 0.0f)",
    "NAN": "(0.0f / 0.0f)",
    "FP_ILOGB0": "(-2147483647 - 1)",
    "FP_ILOGBNAN": 2147483647,
    "CLK_LOCAL_MEM_FENCE": ir.LOCAL_FENCE,
    "CLK_GLOBAL_MEM_FENCE": ir.GLOBAL_FENCE,
    "CLK_NORMALIZED_COORDS_FALSE": 0,
    "CLK_NORMALIZED_COORDS_TRUE": ir.SAMPLER_NORMALIZED,
    **{f"CLK_ADDRESS_{name}": bits for name, bits in ir.SAMPLER_ADDRESSING.items()},
    **{f"CLK_FILTER_{name}": bits for name, bits in ir.SAMPLER_FILTER.items()},
    **{f"CLK_{name}": code for code, name in enumerate(_CHANNEL_ORDERS.split(), 0x10B0)},
    **{f"CLK_{name}": code for code, name in enumerate(_CHANNEL_TYPES.split(), 0x10D0)},
    **{f"{name}_F": f"{value!r}f" for name, value in _MATH.items()},
}
_WITH_DOUBLE: dict[str, object] = {
    "DBL_DIG": 15,
    "DBL_MANT_DIG": 53,
    "DBL_MAX_10_EXP": "+308",
    "DBL_MAX_EXP": "+1024",
    "DBL_MIN_10_EXP": -307,
    "DBL_MIN_EXP": -1021,
    "DBL_MAX": "0x1.fffffffffffffp1023",
    "DBL_MIN": "0x1.0p-1022",
    "DBL_EPSILON": "0x1.0p-52",
    "HUGE_VAL": "((double)1 / 0)",
    **_MATH,
}
_WITH_HALF: dict[str, object] = {
    "HALF_DIG": 3,
    "HALF_MANT_DIG": 11,
    "HALF_MAX_10_EXP": "+4",
    "HALF_MAX_EXP": "+16",
    "HALF_MIN_10_EXP": -4,
    "HALF_MIN_EXP": -13,
    "HALF_RADIX": 2,
    "HALF_MAX": "0x1.ffcp15h",
    "HALF_MIN": "0x1.0p-14h",
    "HALF_EPSILON": "0x1.0p-10h",
    **{f"{name}_H": f"{value!r}h" for name, value in _MATH.items()},
}
_BY_FEATURE: dict[str, dict[str, object]] = {
    FP64: _WITH_DOUBLE,
    FP16: _WITH_HALF,
    C_2: {
        "CLK_IMAGE_MEM_FENCE": ir.IMAGE_FENCE,
        "ATOMIC_VAR_INIT(value)": "(value)",
        "ATOMIC_FLAG_INIT": 0,
    },
}
_FLOAT_ATOMICS = "__opencl_c_ext_fp{}_{}_atomic_{}"


def predefined_macros(options: Options) -> dict[str, Macro]:
    fast = "-cl-fast-relaxed-math" in options.flags
    return dict(_macros(options.target.opencl, options.version, options.features, fast))


@cache
def _macros(opencl: str, version: int, features: frozenset[str], fast: bool) -> dict[str, Macro]:
    table = _ALWAYS | {"__OPENCL_VERSION__": 120, "__OPENCL_C_VERSION__": version}
    if opencl != "1.2":
        table |= {"__OPENCL_VERSION__": 300, "CL_VERSION_2_0": 200, "CL_VERSION_3_0": 300}
    table |= dict.fromkeys(features & (EXTENSIONS | C_FEATURES), 1)
    for feature in features & _BY_FEATURE.keys():
        table |= _BY_FEATURE[feature]
    if "cl_ext_float_atomics" in features:
        sizes = [32, *[16] * (FP16 in features), *[64] * (FP64 in features)]
        kinds = [*product(sizes, ("global", "local"), ("add", "min_max"))]
        kinds += [(16, space, "load_store") for space in ("global", "local") if FP16 in features]
        table |= {_FLOAT_ATOMICS.format(*kind): 1 for kind in kinds}
    if fast:
        table["__FAST_RELAXED_MATH__"] = 1
    text = "\n".join(f"{name} {body}" for name, body in table.items())
    lines = lex_lines(Source("<built-in>", text))
    return {name.text: parse_definition(name, rest) for name, *rest in lines}
