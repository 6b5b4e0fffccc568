"""OpenCL's printf formats: C99's, with `%v4hlf` and its like for vectors."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simgpu.errors import UnsupportedError
from simgpu.lanes.intrinsics.math.entry import NumberType, components_of

_SPECIFIER = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\d*)(?:\.(?P<precision>\d*))?"
    r"(?:v(?P<vector>\d+))?(?P<length>hh|hl|h|ll|l|z|t|)(?P<letter>.?)",
    re.DOTALL,
)
_BITS = {"hh": 8, "h": 16, "hl": 32, "": 32, "l": 64, "ll": 64, "z": 64, "t": 64}
_LENGTHS = {8: "hh", 16: "h", 32: "hl", 64: "l"}
_DIGITS = {"d": "d", "i": "d", "u": "d", "o": "o", "x": "x", "X": "X", "p": "x"}
_FLOATS = tuple("fFeEgGaA")
_FRACTION_DIGITS = 13
# Wider than any real table, and small enough that a typo cannot exhaust memory.
_MAX_WIDTH = 4096


@dataclass(frozen=True)
class _Conversion:
    flags: str
    width: int
    precision: int | None
    length: str
    letter: str

    def show(self, value: Any) -> str:
        if self.letter == "s":
            return self._pad("", value[: self.precision], zeros=False)
        if self.letter == "c":
            return self._pad("", chr(value & 0xFF), zeros=False)
        return self._show_float(value) if self.letter in _FLOATS else self._show_integer(value)

    def _sign(self, negative: bool) -> str:
        return "-" if negative else next((flag for flag in "+ " if flag in self.flags), "")

    def _pad(self, prefix: str, digits: str, zeros: bool) -> str:
        if "-" in self.flags:
            return (prefix + digits).ljust(self.width)
        if zeros and "0" in self.flags:
            return prefix + digits.rjust(self.width - len(prefix), "0")
        return (prefix + digits).rjust(self.width)

    def _show_integer(self, value: int) -> str:
        bits = 64 if self.letter == "p" else _BITS[self.length]
        value %= 1 << bits
        prefix = ""
        if self.letter in "di":
            value -= (value >> (bits - 1)) << bits
            prefix = self._sign(value < 0)
        digits = format(abs(value), _DIGITS[self.letter])
        if self.precision is not None:
            digits = digits.lstrip("0").rjust(self.precision, "0")
        if self.letter == "p":
            prefix = "0x"
        elif "#" in self.flags and self.letter in "xX" and value:
            prefix = "0" + self.letter
        elif "#" in self.flags and self.letter == "o" and not digits.startswith("0"):
            prefix = "0"
        return self._pad(prefix, digits, zeros=self.precision is None)

    def _show_float(self, value: float) -> str:
        prefix = self._sign(math.copysign(1, value) < 0 and not math.isnan(value))
        letter = self.letter.lower()
        if not math.isfinite(value):
            digits = str(abs(value))
        elif letter == "a":
            prefix, digits = prefix + "0x", self._hexadecimal(abs(value))
        else:
            precision = 6 if self.precision is None else self.precision
            digits = format(abs(value), f"{'#' * ('#' in self.flags)}.{precision}{letter}")
        text = self._pad(prefix, digits, zeros=math.isfinite(value))
        return text.upper() if self.letter.isupper() else text

    def _hexadecimal(self, value: float) -> str:
        mantissa, exponent = value.hex().removeprefix("0x").split("p")
        whole, fraction = mantissa.split(".")
        if self.precision is None:
            fraction = fraction.rstrip("0")
        else:
            exact = int(whole + fraction.ljust(_FRACTION_DIGITS, "0"), 16)
            kept = min(self.precision, _FRACTION_DIGITS)
            digits = f"{round(exact / 16 ** (_FRACTION_DIGITS - kept)):0{kept + 1}x}"
            whole, fraction = digits[0], digits[1:].ljust(self.precision, "0")
        return f"{whole}{'.' * bool(fraction or '#' in self.flags)}{fraction}p{exponent}"


def _parse(match: re.Match[str], operand: NumberType | str) -> _Conversion:
    letter = match["letter"]
    if letter == "s":
        fits = isinstance(operand, str)
    elif letter in (*_DIGITS, "c", *_FLOATS):
        fits = (
            not isinstance(operand, str)
            and (operand.dtype.kind == "f") == (letter in _FLOATS)
            and operand.width == int(match["vector"] or 1)
        )
    else:
        raise UnsupportedError(f"`{match[0]}` is no conversion of OpenCL's printf")
    if not fits:
        raise UnsupportedError(
            f"`{match[0]}` does not fit the type of its argument, so what printf shows is undefined"
        )

    width = int(match["width"] or 0)
    precision = None if match["precision"] is None else int(match["precision"] or 0)
    if max(width, precision or 0) > _MAX_WIDTH:
        raise UnsupportedError(f"`{match[0]}` is wider than the limit of {_MAX_WIDTH} characters")
    return _Conversion(match["flags"], width, precision, match["length"], letter)


def _length_mismatch(match: re.Match[str], operand: NumberType | str) -> tuple[str, str] | None:
    """Return the words of a finding if a conversion's length is not that of its argument."""
    if isinstance(operand, str) or match["letter"] in "cp":
        return None
    given, length = operand.dtype.itemsize * 8, match["length"]
    if operand.width > 1:
        right = _LENGTHS[given]
        fits = length == right
    elif operand.dtype.kind == "f":
        right, fits = "", length in ("", "l")
    else:  # a narrow scalar is promoted
        right, fits = "l" * (given == 64), length != "hl" and max(_BITS[length], 32) == given
    if fits:
        return None
    fixed = f"{match[0][: match.start('length') - match.start()]}{right}{match['letter']}"
    what = f"a vector of {given}-bit numbers" if operand.width > 1 else f"a {given}-bit number"
    return f"prints {what} with `{match[0]}`", f"use `{fixed}`, or cast the argument"


def _stray_part(match: re.Match[str]) -> tuple[str, str] | None:
    """Return the words of a finding if a conversion has a part that its letter does not take."""
    letter = match["letter"]
    strays = {
        "flag `#`": "#" in match["flags"] and letter in "diucsp",
        "flag `0`": "0" in match["flags"] and letter in "csp",
        "precision": match["precision"] is not None and letter in "cp",
        "length": match["length"] and letter in "csp",
    }
    for part, is_stray in strays.items():
        if is_stray:
            return f"prints with `{match[0]}`, but `%{letter}` takes no {part}", f"drop the {part}"
    return None


class Format:
    """A format that has been checked against the types of its arguments."""

    def __init__(self, text: str, operands: Sequence[NumberType | str]) -> None:
        """`operands` has the type of each argument (ulong for a pointer), or a string's text.

        A format that cannot show its arguments is an `UnsupportedError`, to which the caller adds
        the source line.
        """
        self.mismatch: tuple[str, str] | None = None
        """If a device may print something else, these are the words and the fix of a finding."""
        self._pieces: list[str | tuple[_Conversion, int]] = []
        position = used = 0
        for match in _SPECIFIER.finditer(text):
            self._pieces.append(text[position : match.start()])
            position = match.end()
            if match["letter"] == "%":
                self._pieces.append("%")
                continue
            if used == len(operands):
                raise UnsupportedError(f"printf has no argument for `{match[0]}`")
            operand = operands[used]
            conversion = _parse(match, operand)
            self.mismatch = self.mismatch or _length_mismatch(match, operand) or _stray_part(match)
            literal = isinstance(operand, str)
            self._pieces.append(conversion.show(operand) if literal else (conversion, used))
            used += 1
        self._pieces.append(text[position:])

    def show(self, values: Sequence[Any], count: int) -> list[str]:
        """Return the text that each of `count` lanes prints. A string has a value too, unused."""
        columns = [
            [piece] * count
            if isinstance(piece, str)
            else _column(piece[0], values[piece[1]], count)
            for piece in self._pieces
        ]
        return ["".join(row) for row in zip(*columns, strict=True)]


def _column(conversion: _Conversion, value: Any, count: int) -> list[str]:
    components = [np.broadcast_to(each, (count,)).tolist() for each in components_of(value)]
    return [",".join(map(conversion.show, lane)) for lane in zip(*components, strict=True)]
