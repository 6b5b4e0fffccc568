"""Operations that are undefined for some operands, and exact for all the others.

Their operands come near the edge of the domain, and at times cross it. The result is at times
used as it is, and at times thrown away where it is undefined.
"""

from typing import NamedTuple

from simgpu.clc.types import INT, INTEGERS, UINT, UNSIGNED, Scalar


class Risk(NamedTuple):
    text: str
    type: Scalar
    defined: str
    """A condition under which the result is defined."""


def _near(scope, low, high):
    """Return a long from `low` to `high`, which is often at one end, or just past it."""
    rng, value = scope.rng, scope.of_type(UINT)
    past = rng.choice([0, 0, 1, 40])
    return rng.choice(
        [f"({low - past}L + {value} % 43)", f"({high + past}L - (long)({value} % 43))"]
    )


def _range_of(type):
    bits = 8 * type.size - (type.kind == "i")
    return -(2**bits) * (type.kind == "i"), 2**bits - 1


def _conversion(scope):
    rng = scope.rng
    type = rng.choice([type for type in INTEGERS if type.size < 8])
    low, high = _range_of(type)
    real = "double" if type.size == 4 else rng.choice(["float", "double"])
    value = f"(({real}){_near(scope, low, high)} + {rng.choice([0.0, 0.0, 0.5, -0.5, 0.75])}f)"
    how = rng.choice([f"({type})", *(f"convert_{type}{mode}" for mode in ("", "_rte", "_rtn"))])
    return Risk(f"{how}({value})", type, f"{value} >= {low}L && {value} <= {high}L")


def _product_of_24_bits(scope):
    type = scope.rng.choice([INT, UINT])
    low, high = (-(2**23), 2**23 - 1) if type is INT else (0, 2**24 - 1)
    large, small = f"({type}){_near(scope, low, high)}", f"({type})({scope.of_type(UINT)} % 99)"
    call = scope.rng.choice([f"mul24({large}, {small})", f"mad24({small}, {large}, {small})"])
    return Risk(call, type, f"{large} >= {low} && {large} <= {high}")


def _clamp(scope):
    type = scope.rng.choice(INTEGERS)
    low, high = f"({type}){_near(scope, 40, 60)}", f"({type}){scope.rng.choice([60, 82, 127])}"
    return Risk(f"clamp({scope.of_type(type)}, {low}, {high})", type, f"{low} <= {high}")


def _division(scope):
    top, bottom = f"(int){_near(scope, 1 - 2**31, 2**31 - 1)}", f"(int){_near(scope, 1, 99)}"
    text = f"({top} {scope.rng.choice('/%')} {bottom})"
    return Risk(text, INT, f"{bottom} > 0")


def _extreme(scope):
    huge = f"((float){_near(scope, -255, 255)} * 0x1p120f)"
    value = scope.rng.choice([huge, f"({huge} - {huge})"])
    call = f"{scope.rng.choice(['min', 'max'])}({value}, (float){scope.of_type(INT)})"
    return Risk(f"convert_int_sat({call})", INT, f"isfinite({huge})")


def _mix(scope):
    share = f"({_near(scope, 0, 64)} * 0.015625f)"
    ends = ", ".join(f"(float){scope.of_type(UNSIGNED[1])}" for _ in range(2))
    return Risk(f"(int)(64 * mix({ends}, {share}))", INT, f"{share} >= 0 && {share} <= 1")


def _overflow(scope):
    value = f"(int){_near(scope, 5 - 2**31, 2**31 - 6)}"
    text = f"({value} {scope.rng.choice('+-')} {scope.rng.choice([5, 5, 6])})"
    return Risk(f"(({value} > 0) == ({text} > 0))", INT, "0")


def _fourth_component(scope):
    three = f"(uint3)({', '.join(scope.of_type(UINT) for _ in range(3))})"
    wider = scope.rng.choice([f"as_uint4({three}).{scope.rng.choice('yzw')}", f"({three}).hi.x"])
    return Risk(wider, UINT, "0")


_RISKS = [
    *(_conversion, _conversion, _conversion, _product_of_24_bits, _clamp, _division, _extreme),
    *(_mix, _overflow, _fourth_component),
]


def risky_scalar(scope):
    """Return an expression that may be undefined, and its type."""
    rng = scope.rng
    text, type, defined = rng.choice(_RISKS)(scope)
    other, unsigned = scope.of_type(type), UNSIGNED[type.size]
    uses = [
        text,
        f"select({other}, {text}, ({type})({defined}))",
        f"select({other}, {text}, ({type})!!{scope.condition()})",
        f"(({type}2)({text}, {other})).y",
        f"({text} & -({unsigned})({defined}))",
        f"(!({defined}) | ({text} > {other}))",
        f"((ulong)({unsigned}){other} << 32 | ({unsigned}){text}) >> 32",
    ]
    return f"(({type})({rng.choice(uses)}))", type


def risky_statements(body):
    """Return lines that may use a value that is not there. They declare what they need."""
    rng, name, test = body.rng, body.fresh("r"), body.test()
    value, again = body.of_type(UINT), rng.choice([test, test, body.test()])
    choices = [
        [f"uint {name};", f"if {test} {name} = {value};", f"if {again} hash += {name};"],
        [
            f"union {{ uint3 three; uint4 four; }} {name};",
            f"{name}.four = (uint4)({value});",
            f"if {test} {name}.three = (uint3)(7);",
            f"if (!{again}) hash += {name}.four.w;",
        ],
        [
            f"uint {name} = {value}, *{name}p = &{name};",
            f"if {test} {{ uint inner = ~{name}; {name}p = &inner; hash += *{name}p; }}",
            f"{{ volatile uint next[4] = {{1, 2, 3, 4}}; hash += next[{body.index(4)}]; }}",
            f"if (!{again}) hash += *{name}p;",
        ],
        [
            f"uint {name}[2] = {{{value}, 1}};",
            f"int {name}at = {rng.choice(['1', f'!{test}'])};",
            f"{{ uint *restrict a = {name}, *restrict b = {name} + {name}at;",
            "  *a += 1; *b += 2; hash += *a; }",
        ],
    ]
    return ["{", *rng.choice(choices), "}"]
