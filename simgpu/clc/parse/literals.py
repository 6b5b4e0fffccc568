"""Numbers, characters and strings."""

from __future__ import annotations

import math
import re
from decimal import Decimal

from simgpu.clc import ir
from simgpu.clc.options import Options
from simgpu.clc.semantics import fold
from simgpu.clc.semantics.builder import Text
from simgpu.clc.semantics.places import refuse_half
from simgpu.clc.tokens import Token
from simgpu.clc.types import CHAR, DOUBLE, FLOAT, HALF, INT, LONG, UINT, ULONG, Array

INTEGER = re.compile(
    r"(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9][0-9]*)([uU]?(?:ll|LL|[lL])?|(?:ll|LL|[lL])[uU])"
)
_FLOATING = re.compile(
    r"""( (?:[0-9]++\.[0-9]*+|\.[0-9]++)(?:e[+-]?[0-9]++)? | [0-9]++e[+-]?[0-9]++
        | 0x(?:[0-9a-f]++\.?[0-9a-f]*+|\.[0-9a-f]++)p[+-]?[0-9]++ ) ([flh]?)""",
    re.VERBOSE,
)
_LONGEST_NUMBER = 1100
_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]*)|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))", re.DOTALL
)
_SIMPLE_ESCAPES = dict(zip(b"abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))


def number(token: Token, options: Options) -> ir.Const:
    if len(token.text) <= _LONGEST_NUMBER:
        if match := INTEGER.fullmatch(token.text):
            return _integer(token, match[1], match[2].lower())
        if match := _FLOATING.fullmatch(token.text.lower()):
            return _floating(token, match[1], match[2], options)
    raise token.pos.error(f"{token} is not a valid number")


def _integer(token: Token, digits: str, suffix: str) -> ir.Const:
    decimal = digits[0] != "0"
    value = int(digits, 8 if not decimal and digits.isdigit() else 0)
    types = [LONG, ULONG] if "l" in suffix else [INT, UINT, LONG, ULONG]
    for type in types:
        allowed = type.kind == "u" if "u" in suffix else not (decimal and type is UINT)
        if allowed and value in fold.integer_range(type):
            return ir.Const(type, token.pos, value)
    raise token.pos.error(f"{token} is too large for any integer type")


def _floating(token: Token, digits: str, suffix: str, options: Options) -> ir.Const:
    type, rounded = (HALF, fold.to_half) if suffix == "h" else (FLOAT, fold.to_float)
    refuse_half(options, type, token.pos)
    if suffix == "l":
        raise token.pos.unsupported("OpenCL C reserves long double; drop the suffix")
    hexadecimal = digits.startswith("0x")
    try:
        value = float.fromhex(digits) if hexadecimal else float(digits)
    except OverflowError:
        value = math.inf
    if not suffix and options.fp64 and "-cl-single-precision-constant" not in options.flags:
        return ir.Const(DOUBLE, token.pos, value)
    below, above = (rounded(math.nextafter(value, end)) for end in (0, math.inf))
    if below != above and not hexadecimal and Decimal(digits) != Decimal(value):
        # The double lies half-way between two floats, so the digits decide.
        value = math.nextafter(value, math.inf if Decimal(digits) > Decimal(value) else 0)
    return ir.Const(type, token.pos, rounded(value))


def character(token: Token) -> ir.Const:
    data = _unescape(token)
    if not data or not token.text.isascii():
        raise token.pos.error(f"{token.text} is not a valid character constant")
    value = fold.convert(int.from_bytes(data[-4:]), CHAR if len(data) == 1 else INT)
    return ir.Const(INT, token.pos, value)


def string(tokens: list[Token]) -> Text:
    data = b"".join(map(_unescape, tokens)) + b"\0"
    return Text(Array(CHAR, len(data)), tokens[0].pos, data)


def _unescape(token: Token) -> bytes:
    def replace(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, short, long, simple = match.groups()
        if simple:
            return bytes([_SIMPLE_ESCAPES.get(simple[0], simple[0])])
        try:
            if short or long:
                return chr(int(short or long, 16)).encode()
            return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])
        except (ValueError, OverflowError):
            raise token.pos.error(f"{token} has an escape that is out of range") from None

    return _ESCAPE.sub(replace, token.text[1:-1].encode(errors="replace"))
