"""Checks Python values and dtypes against the declared types of a kernel's parameters."""

from __future__ import annotations

import functools
import math
import numbers
import re
import struct
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import numpy as np

from simgpu.backend.signature import ImageFormat, Param, Sampler
from simgpu.core.kernels.structs import census, members_of, scalar_of, struct_matches
from simgpu.core.validate import dtype_text
from simgpu.errors import shown


class Mismatch(Exception):
    """What is wrong with one argument. The kernel adds which one it is."""


def _wrong_layout(given: np.dtype[Any], param: Param) -> Mismatch:
    assert param.dtype is not None
    name = param.type_name.rstrip("*")
    return Mismatch(
        f"has the layout {dtype_text(param.dtype)}, but got {dtype_text(given)};"
        f' use simgpu.dtype_of(program, "{name}")'
    )


def check_pointee(param: Param, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Refuse a buffer whose elements the kernel would misread."""
    declared = param.dtype
    if declared is None or (declared.kind in "iu" and declared.itemsize == 1):
        return
    if declared.base.fields is not None:
        # A struct of one scalar type with no padding, such as a complex number, is a vector.
        if dtype.kind == "c":
            count = declared.base.itemsize / scalar_of(dtype)[1]
            if census(declared.base) == {scalar_of(dtype): count}:
                return
        if not struct_matches(dtype, declared.base):
            raise _wrong_layout(dtype, param)
        return
    if census(dtype).keys() != {scalar_of(declared.base)}:
        raise Mismatch(
            f"points at {declared.base}, but the buffer holds {dtype_text(dtype)};"
            f" make it with dtype=np.{declared.base}, or reinterpret it with buf.view(...)"
        )
    per_element = dtype.itemsize // declared.base.itemsize
    triples = per_element == 3 or (per_element == 1 and len(shape) > 1 and shape[-1] == 3)
    if param.width == 3 and (triples or math.prod(shape) * per_element % 4):
        raise Mismatch(
            f"steps by {declared.itemsize} bytes (3 values and one of padding), but the buffer"
            f" of shape {shape} holds packed triples of {3 * declared.base.itemsize} bytes;"
            " give it a last axis of 4, or take a scalar pointer and use vload3"
        )


def _scalar_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, numbers.Real | np.bool_):
        raise Mismatch(f"takes a number, not {type(value).__name__}")
    if dtype.kind == "f":
        try:
            with np.errstate(over="raise", under="ignore"):
                return np.array(value).astype(dtype).tobytes()
        except (FloatingPointError, OverflowError):
            raise Mismatch(f"cannot hold {shown(value)}") from None
    if not isinstance(value, numbers.Integral | np.bool_):
        raise Mismatch(f"takes an integer, not {shown(value)}; convert it with int(...)")
    info = np.iinfo(dtype)
    if not info.min <= int(value) <= info.max:
        raise Mismatch(f"holds {info.min} to {info.max}, not {shown(int(value))}")
    return np.array(int(value), dtype).tobytes()


def value_bytes(param: Param, value: Any) -> bytes:
    """Convert an argument that is passed by value."""
    declared = param.dtype
    typed = isinstance(value, np.generic | np.ndarray)
    if declared is None:
        if not typed:
            raise Mismatch("has a type whose size is unknown; pass a NumPy scalar of that type")
        return bytes(value.tobytes())
    if typed and value.dtype.fields is not None and value.size == 1:
        if not struct_matches(value.dtype, declared):
            raise _wrong_layout(value.dtype, param)
        return bytes(value.tobytes())
    if isinstance(value, complex | np.complexfloating) and census(declared).total() == 2:
        value = (value.real, value.imag)
    if declared.fields is None and not declared.shape:
        return _scalar_bytes(value, declared)
    if declared.fields is not None:
        return _aggregate_bytes(value, declared)
    if _length(value) != param.width:
        raise Mismatch(f"takes a tuple of {param.width} numbers, not {shown(value)}")
    return _aggregate_bytes(value, declared)


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0 else None


def _aggregate_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    """Convert nested tuples, member by member."""
    if dtype.fields is None and not dtype.shape:
        return _scalar_bytes(value, dtype)
    count = dtype.shape[0] if dtype.shape else len(dtype.names or ())
    if _length(value) is None:
        raise Mismatch(f"takes a NumPy scalar of its dtype, or a tuple of {count} members")
    if len(value) != count and (dtype.shape, len(value)) != ((4,), 3):  # a 3-vector is stored as 4
        raise Mismatch(f"takes {count} values where it got {len(value)}")
    members = members_of(dtype)
    if dtype.shape:
        inner = np.dtype((dtype.base, dtype.shape[1:]))
        members = [(inner, index * inner.itemsize) for index in range(count)]
    pairs = zip(value, members, strict=False)
    parts = [(start, _aggregate_bytes(item, member)) for item, (member, start) in pairs]
    result = bytearray(dtype.itemsize)
    for start, part in parts:
        result[start : start + len(part)] = part
    return bytes(result)


def converter(param: Param) -> Callable[[Any], bytes]:
    """Return `value_bytes` for one parameter, with a short cut for Python's own numbers."""
    dtype = param.dtype
    code = None if dtype is None else _STRUCT_CODES.get((dtype.kind, dtype.itemsize))
    if dtype is None or code is None:
        return functools.partial(value_bytes, param)
    pack, plain = struct.Struct(f"={code}").pack, float if dtype.kind == "f" else int

    def convert(value: Any) -> bytes:
        # An int that no double holds would be rounded twice on its way to a float.
        if type(value) is plain or (type(value) is int and abs(value) <= 2**53):
            try:
                return pack(value)
            except (struct.error, OverflowError):
                pass
        elif type(value) is dtype.type:
            return bytes(value.data)
        return value_bytes(param, value)

    return convert


# They go by kind and size, since NumPy's own codes for the integers differ from system to system.
_STRUCT_CODES = {
    (kind, struct.calcsize(f"={code}")): code
    for kind, codes in (("i", "bhiq"), ("u", "BHIQ"), ("f", "efd"))
    for code in codes
}
_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}


def image_format(param: Param, dtype: np.dtype[Any], shape: tuple[int, ...]) -> ImageFormat:
    """Read a buffer's shape as an image's, in NumPy's order, with an optional axis of channels."""
    found = re.search(r"image([123])d(_array)?", param.type_name)
    rank = int(found[1]) + bool(found[2]) if found else 0
    channels = shape[-1] if len(shape) == rank + 1 else 1
    if not found or len(shape) not in (rank, rank + 1) or channels not in _ORDERS or 0 in shape:
        raise Mismatch(
            f"takes a buffer with {rank} axes, and optionally a last one of 2 or 4 channels,"
            f" not shape {shape}"
        )
    kind, bits = dtype.kind, 8 * dtype.itemsize
    normalized = param.texel == "f" and bits < 32
    names = {
        ("f", 32): "FLOAT",
        ("f", 16): "HALF_FLOAT",
        **{("i", n): f"SNORM_INT{n}" if normalized else f"SIGNED_INT{n}" for n in (8, 16, 32)},
        **{("u", n): f"UNORM_INT{n}" if normalized else f"UNSIGNED_INT{n}" for n in (8, 16, 32)},
    }
    if (kind, bits) not in names or not dtype.isnative:
        raise Mismatch(
            f"holds float32, float16 or integers of up to 32 bits, not {dtype_text(dtype)}"
        )
    texel = "f" if normalized else {"f": "f", "i": "i", "u": "ui"}[kind]
    if param.texel not in (None, texel):
        raise Mismatch(
            f"is used with read_image{param.texel} or write_image{param.texel}, which are not"
            f" defined for {dtype}; convert the buffer, or use the functions that end in {texel}"
        )
    return ImageFormat(shape[:rank][::-1], _ORDERS[channels], names[kind, bits])


_SAMPLER_HINTS = get_type_hints(Sampler)
_SAMPLER_FLAGS: dict[str, tuple[str, Any]] = {
    "CLK_NORMALIZED_COORDS_TRUE": ("normalized", True),
    "CLK_NORMALIZED_COORDS_FALSE": ("normalized", False),
    **{f"CLK_ADDRESS_{m}": ("addressing", m) for m in get_args(_SAMPLER_HINTS["addressing"])},
    **{f"CLK_FILTER_{m}": ("filter", m) for m in get_args(_SAMPLER_HINTS["filter"])},
}


def sampler_from(value: Any) -> Sampler:
    """Read a sampler that is spelled as in OpenCL C."""
    flags = [flag.strip() for flag in value.split("|", 8)] if isinstance(value, str) else [""]
    settings = dict(_SAMPLER_FLAGS[flag] for flag in flags if flag in _SAMPLER_FLAGS)
    if len(settings) != len(flags):
        raise Mismatch(
            f'takes text such as "CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR", not {shown(value)}'
        )
    sampler = Sampler(**settings)
    if sampler.addressing.endswith("REPEAT") and not sampler.normalized:
        raise Mismatch("can repeat only with CLK_NORMALIZED_COORDS_TRUE")
    return sampler
