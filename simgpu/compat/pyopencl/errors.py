"""PyOpenCL's exceptions, and the conversions of arguments that its extension module makes."""

from __future__ import annotations

import operator
from typing import Any, TypeVar

import simgpu.errors
from simgpu.driver.constants import status_code
from simgpu.driver.errors import Refusal, Unsupported

T = TypeVar("T")


class ErrorRecord:
    """The argument of an exception. PyOpenCL makes its text, `code` and `routine` from it."""

    def __init__(self, routine: str, code: int, msg: str = "") -> None:
        self._routine, self._code, self._msg = routine, code, msg

    def routine(self) -> str:
        return self._routine

    def code(self) -> int:
        return self._code

    def what(self) -> str:
        return self._msg

    def is_out_of_memory(self) -> bool:
        return status_code.OUT_OF_HOST_MEMORY <= self._code <= _NO_ROOM


class Error(Exception):
    pass


class MemoryError(Error):
    pass


class LogicError(Error):
    pass


class RuntimeError(Error):
    pass


class UnsupportedError(LogicError, simgpu.errors.UnsupportedError):
    """Both kinds, so that a program that probes for a feature falls back, as on a driver."""


_NO_ROOM = status_code.MEM_OBJECT_ALLOCATION_FAILURE
_LOGGED = ("BUILD_PROGRAM_FAILURE", "INVALID_BUILD_OPTIONS")


def error_for(refusal: Refusal, routine: str) -> Error:
    if isinstance(refusal, Unsupported):
        return UnsupportedError(ErrorRecord("simgpu", refusal.code, refusal.why))
    # PyOpenCL itself adds the log to the message of a failed build.
    why = "" if routine == "clBuildProgram" and refusal.name in _LOGGED else refusal.why
    record = ErrorRecord(routine, refusal.code, why)
    if refusal.code == _NO_ROOM:
        return MemoryError(record)
    return (LogicError if refusal.code <= status_code.INVALID_VALUE else RuntimeError)(record)


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def unsigned(value: Any, what: str) -> int:
    """Convert as the extension module converts a `size_t`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < 1 << 64:
        raise TypeError(f"{what} must be an integer from 0 up, not {value!r}")
    return number


def unsigned_tuple(values: Any, what: str) -> tuple[int, ...]:
    if not hasattr(values, "__iter__"):
        raise TypeError(f"{what} must be a tuple of integers, as in ({values!r},)")
    return tuple(unsigned(value, f"each item of {what}") for value in values)


def padded(values: Any, what: str, default: int, length: int = 3) -> tuple[int, ...]:
    numbers = unsigned_tuple(() if values is None else values, what)
    if len(numbers) > length:
        raise Refusal("INVALID_VALUE", f"{what} has more than {length} components")
    return numbers + (default,) * (length - len(numbers))
