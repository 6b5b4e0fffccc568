"""The layouts of a program's types, which a driver reports only by name."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from simgpu import clc
from simgpu.clc.dialect import Target
from simgpu.errors import Error, UnsupportedError

if TYPE_CHECKING:
    from simgpu.clc import ir

T = TypeVar("T")

_SCALARS = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "long": "i8",
    "ulong": "u8",
    "half": "f2",
    "float": "f4",
    "double": "f8",
}
_BUILT_IN = re.compile(rf"({'|'.join(_SCALARS)})(2|3|4|8|16)?")
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:if|elif).*", re.MULTILINE)
_DEFINITION = re.compile(r"#[ \t]*define[ \t]+(\w+)")
_FOREIGN_MACRO = re.compile(r"\b(?!__OPENCL|__ENDIAN|__IMAGE|__FAST|cl_khr_fp64)(?:__|cl_)\w+")


def built_in_type(name: str) -> tuple[np.dtype[Any], int] | None:
    """Return the layout and the width of a scalar or vector type."""
    match = _BUILT_IN.fullmatch(name)
    if match is None:
        return None
    width = int(match[2] or 1)
    shape = () if width == 1 else (4 if width == 3 else width,)
    return np.dtype((_SCALARS[match[1]], shape)), width


class SourceTypes:
    """Asks our own front end, which runs only once a typedef or a struct needs it."""

    def __init__(self, source: str, options: Sequence[str], name: str, target: Target) -> None:
        self._source, self._options, self._name, self._target = source, options, name, target

    def _compile(self, macros: Sequence[str]) -> ir.Program:
        options = [*(f"-D{macro}=1" for macro in macros), *self._options]
        return clc.compile_source(
            self._source, options=options, name=self._name, target=self._target
        )

    @functools.cached_property
    def _readings(self) -> list[ir.Program] | Error:
        """The source as we read it, and as it reads with each compiler's macro that it tests."""
        try:
            readings = [self._compile(())]
        except Error as error:
            return error
        tested = _FOREIGN_MACRO.findall("\n".join(_CONDITION.findall(self._source)))
        for macro in sorted({*tested} - {*_DEFINITION.findall(self._source)}):
            with contextlib.suppress(Error):  # such a branch is for another language
                readings.append(self._compile([macro]))
        return readings

    def ask(self, question: Callable[[ir.Program], T]) -> T:
        """Return the answer on which all readings agree, or raise `UnsupportedError`."""
        if isinstance(self._readings, Error):
            reason = str(self._readings)
        else:
            first, *others = map(question, self._readings)
            if all(type(other) is type(first) and other == first for other in others):
                return first
            reason = "they depend on the compiler's own macros"
        raise UnsupportedError(
            f"the driver builds {self._name}, but simgpu cannot read its types: {reason}"
        )
