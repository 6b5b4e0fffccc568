"""Checks of the plain values that users pass. Each is quick, however large the value is."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simgpu.backend.operands import Bytes, Mode
from simgpu.errors import ArgumentError, Error, HostMemoryError, shown
from simgpu.region import Shape

MAX_AXES = 64
"""This is NumPy's own limit."""
_MAX_BITS = 1024
_SMALL = 1 << 29


def integer(value: Any, what: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, not {shown(value)}") from None
    if number.bit_length() > _MAX_BITS:
        raise ArgumentError(f"{what} is impossibly large: {shown(number)}")
    return number


def positive(value: Any, what: str) -> int:
    number = integer(value, what)
    if number < 1:
        raise ArgumentError(f"{what} must be at least 1, not {number}")
    return number


def entries(values: Any, what: str) -> Sequence[Any]:
    """Return the entries of a sequence that has one for each axis, or a lone value as such."""
    if not (isinstance(values, tuple | list | range) or getattr(values, "ndim", 0) == 1):
        return (values,)
    head: Sequence[Any] = values[: MAX_AXES + 1]
    if len(head) > MAX_AXES:
        raise ArgumentError(f"{what} has more than {MAX_AXES} entries, which is NumPy's limit")
    return head


def integers(values: Any, what: str) -> Shape:
    """Accept one integer, or one for each axis. The result has only plain ints."""
    if type(values) is int and 0 <= values < _SMALL:
        return (values,)
    if type(values) is tuple and len(values) <= MAX_AXES:
        for value in values:
            if type(value) is not int or not -_SMALL < value < _SMALL:
                break
        else:
            return values
    given = entries(values, what)
    what = what if given and given[0] is values else f"each entry of {what}"
    return tuple([integer(value, what) for value in given])


def check_shape(shape: Shape, itemsize: int) -> None:
    """Refuse a shape that NumPy could not give an array, even one that is empty."""
    if len(shape) > MAX_AXES:
        raise ArgumentError(f"a buffer has at most {MAX_AXES} axes, as in NumPy, not {len(shape)}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * itemsize > sys.maxsize:
        raise ArgumentError(f"the shape {shown(shape)} has a negative or an impossibly large size")


def check_mode(mode: Any) -> Mode:
    if not isinstance(mode, str) or mode not in ("r", "w", "rw"):
        raise ArgumentError(f'the mode must be "r", "w" or "rw", not {shown(mode)}')
    return mode  # type: ignore[return-value]


def flag(value: Any, what: str) -> bool:
    try:
        return bool(value)
    except ValueError:
        raise ArgumentError(f"{what} must be True or False, not {shown(value)}") from None


def dtype_text(dtype: np.dtype[Any], depth: int = 2) -> str:
    """Describe a dtype with the offsets of its fields, briefly even if it is vast."""
    if dtype.shape:
        return f"{dtype_text(dtype.base, depth)}{list(dtype.shape)}"
    if dtype.fields is None or dtype.names is None:
        return str(dtype)
    members = [
        f"{name} at {dtype.fields[name][1]}: {dtype_text(dtype[name], depth - 1)}"
        for name in dtype.names[: 16 if depth else 0]
    ]
    members += ["..."] * (len(members) < len(dtype.names))
    return f"{{{', '.join(members)}}} of {dtype.itemsize} bytes"


def plain_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return a dtype whose bytes mean the same on a device."""
    try:
        result = np.dtype(dtype)
    except (TypeError, ValueError, OverflowError, SyntaxError, RecursionError):
        raise ArgumentError(f"{shown(dtype)} is no dtype; pass one such as np.float32") from None
    if result.hasobject or not result.itemsize:
        raise ArgumentError(f"a device cannot hold {dtype_text(result)}; use a dtype of numbers")
    return result


def as_array(value: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """Convert as `np.asarray` does."""
    try:
        return np.asarray(value, dtype)
    except Error:
        raise
    except MemoryError as error:
        raise HostMemoryError.of(error) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise _unfit(value, dtype, error) from None


def imported(value: Any) -> Any:
    """Return another library's array as NumPy's if it offers DLPack, and else `value` itself."""
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack__"):
        return value
    # Only NumPy 2.1 and later can ask a producer to copy from its device, and not all can do it.
    failure = None
    for options in ({}, {"device": "cpu"}):
        try:
            return np.from_dlpack(value, **options)  # type: ignore[arg-type]
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            failure = failure or error
    if hasattr(value, "__array__"):
        return value
    raise ArgumentError(
        f"cannot read this {type(value).__name__} through DLPack ({failure!s:.200});"
        " copy it to the host with its own library first"
    )


def optional_name(name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name):
        raise ArgumentError(f'name must be text such as "image", not {shown(name)}')
    return name


def converted(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert as an assignment to a NumPy array does."""
    if not isinstance(value, np.generic):
        return as_array(value, dtype)
    result = np.empty((), dtype)
    try:
        result[()] = value  # as a scalar it is range-checked, but as an array it would wrap
    except (TypeError, ValueError, OverflowError) as error:
        raise _unfit(value, dtype, error) from None
    return result


def _unfit(value: Any, dtype: np.dtype[Any] | None, error: Exception) -> ArgumentError:
    target = "an array" if dtype is None else dtype_text(dtype)
    return ArgumentError(f"cannot store this {type(value).__name__} as {target}: {error!s:.200}")


def pattern_of(value: Any, dtype: np.dtype[Any]) -> bytes:
    """Return the bytes of the one element that a fill repeats."""
    element = converted(value, dtype)
    if element.size != 1:
        raise ArgumentError(
            f"a fill takes one value, not shape {element.shape}; assign it with buf[...] = value"
        )
    return element.tobytes()


def host_bytes(array: Any, what: str, *, writable: bool) -> Bytes:
    """Return the bytes of the user's array, with no copy."""
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"{what} must be a NumPy array, not {type(array).__name__}")
    plain_dtype(array.dtype)
    if not array.flags.c_contiguous:
        raise ArgumentError(f"{what} must be contiguous in C order; use np.ascontiguousarray")
    if writable and not array.flags.writeable:
        raise ArgumentError(f"{what} is read-only; pass a writable array, such as array.copy()")
    return np.asarray(array).reshape(-1).view(np.uint8)


def writes_leave_no_trace(dtype: np.dtype[Any]) -> bool:
    """Say whether an element that the host wrote may well equal the poison that was there."""
    return dtype.base.itemsize < 4 or dtype.base.fields is not None
