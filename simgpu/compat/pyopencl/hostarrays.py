"""Host memory on its way into the stand-in as bytes, and out of it as arrays."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Bytes, byte_span
from simgpu.compat.pyopencl.errors import unsigned_tuple
from simgpu.driver.errors import Refusal
from simgpu.driver.memory import HostMemory


def host_bytes(source: Any, *, writable: bool = False) -> Bytes:
    """Return the bytes of anything with a buffer, in memory order and with no copy."""
    if isinstance(source, np.ndarray):
        if not source.flags.forc:
            raise ValueError("ndarray is not contiguous")
        dense = np.asarray(source if source.flags.c_contiguous else source.T)
        data = dense.reshape(-1).view(np.uint8)
    else:
        data = np.frombuffer(source, np.uint8)
    if writable and not data.flags.writeable:
        raise ValueError("buffer source array is read-only")
    return data


def host_memory(data: Bytes) -> HostMemory:
    """PyOpenCL does not check that an array is large enough, but we can."""

    def enough(nbytes: int) -> Bytes:
        if nbytes > data.size:
            why = f"the call needs {nbytes} bytes of a {data.size}-byte array"
            raise Refusal("INVALID_VALUE", why)
        return data

    return enough


def dtype_of(source: object) -> np.dtype[Any] | None:
    return source.dtype if isinstance(source, np.ndarray | np.generic) else None


def shape_of(shape: Any) -> tuple[int, ...]:
    return unsigned_tuple(shape if hasattr(shape, "__iter__") else (shape,), "shape")


def strides_of(shape: tuple[int, ...], itemsize: int, order: str, given: Any) -> tuple[int, ...]:
    if given is not None:
        return unsigned_tuple(given, "strides")
    if order.upper() not in ("C", "F"):
        raise ValueError(f'order must be "C" or "F", not {order!r}')
    step = 1 if order.upper() == "F" else -1
    return tuple(itertools.accumulate(shape[::step], operator.mul, initial=itemsize))[:-1][::step]


def array_over(
    owner: Any, data: Bytes, shape: Any, dtype: Any, order: str, strides: Any
) -> NDArray[Any]:
    """Return an array on `data` whose `base` is `owner`, which must keep `data` alive."""
    element, extents = np.dtype(dtype), shape_of(shape)
    if element.hasobject:
        raise TypeError(f"device memory cannot hold {element}")
    steps = strides_of(extents, element.itemsize, order, strides)
    needed = byte_span(0, (*extents, element.itemsize), (*steps, 1))[1]
    if needed > data.size:
        why = f"with this shape and these strides the array spans {needed} bytes, of {data.size}"
        raise Refusal("INVALID_VALUE", f"{why} that the host may use")
    view = np.ndarray(extents, element, data, 0, steps)
    owner.__array_interface__ = view.__array_interface__ | {"descr": view.dtype}
    try:
        return np.asarray(owner)
    finally:
        del owner.__array_interface__
