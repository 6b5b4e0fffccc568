"""Checks Python values and dtypes against the declared types of a kernel's parameters."""

from __future__ import annotations

import math
import numbers
import re
from typing import Any, get_args, get_type_hints

import numpy as np

from simgpu.backend.signature import ImageFormat, Param, Sampler


class Mismatch(Exception):
    """What is wrong with one argument. The kernel adds which one it is."""


def _leaves(dtype: np.dtype[Any], offset: int = 0) -> list[tuple[int, str, int, int]]:
    """Return the offset, class, size and count of each run of scalars."""
    base, count = dtype.base, math.prod(dtype.shape)
    if base.fields is None:
        if base.kind == "c":
            return [(offset, "float", base.itemsize // 2, 2 * count)]
        kind = {"f": "float", "i": "int", "u": "int", "b": "int", "S": "int"}.get(base.kind, "")
        if base.kind == "S":
            return [(offset, kind, 1, base.itemsize * count)]
        return [(offset, kind if base.isnative else "swapped", base.itemsize, count)]
    fields = [base.fields[name][:2] for name in base.names or ()]
    return [
        leaf
        for index in range(count)
        for field, start in fields
        for leaf in _leaves(field, offset + index * base.itemsize + start)
    ]


def _scalars(dtype: np.dtype[Any]) -> set[tuple[int, str, int]]:
    return {
        (offset + index * size, kind, size)
        for offset, kind, size, count in _leaves(dtype)
        for index in range(count)
    }


def _struct_matches(given: np.dtype[Any], declared: np.dtype[Any]) -> bool:
    """Say whether each declared member is there, and all else that is given lies in padding."""
    if given.itemsize != declared.itemsize:
        return False
    mine, theirs = _scalars(given), _scalars(declared)
    taken = {offset + byte for offset, _, size in theirs for byte in range(size)}
    covered = {offset + byte for offset, _, size in mine for byte in range(size)}
    # A union's members overlap, so one of them may stand for all.
    union = len(taken) < sum(size for _, _, size in theirs)
    starts = all(offset in covered for offset, *_ in _leaves(declared))
    return (starts or union) and all(leaf in theirs or leaf[0] not in taken for leaf in mine)


def describe(dtype: np.dtype[Any]) -> str:
    if dtype.fields is None:
        return str(dtype)
    members = (f"{name} at {dtype.fields[name][1]}: {dtype[name]}" for name in dtype.names or ())
    return f"{{{', '.join(members)}}} of {dtype.itemsize} bytes"


def _wrong_layout(given: np.dtype[Any], param: Param) -> Mismatch:
    assert param.dtype is not None
    name = param.type_name.rstrip("*")
    return Mismatch(
        f"has the layout {describe(param.dtype)}, but got {describe(given)};"
        f' use simgpu.dtype_of(program, "{name}")'
    )


def check_pointee(param: Param, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Refuse a buffer whose elements the kernel would misread."""
    declared = param.dtype
    if (
        declared is None
        or (declared == dtype and param.width != 3)
        or (declared.kind in "iu" and declared.itemsize == 1)
    ):
        return
    if declared.base.fields is not None:
        wanted = {leaf[1:] for leaf in _scalars(declared.base)}
        # A struct of one scalar type with no padding, such as a complex number, is a vector.
        packed = sum(size for *_, size in _scalars(declared.base)) == declared.base.itemsize
        as_vector = packed and len(wanted) == 1 and dtype.kind == "c"
        if as_vector and wanted == {leaf[1:3] for leaf in _leaves(dtype)}:
            return
        if not _struct_matches(dtype, declared.base):
            raise _wrong_layout(dtype, param)
        return
    wanted_kind = _leaves(declared)[0][1:3]
    leaves = _leaves(dtype)
    if {leaf[1:3] for leaf in leaves} != {wanted_kind}:
        raise Mismatch(
            f"points at {declared.base}, but the buffer holds {dtype};"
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
            raise Mismatch(f"cannot hold {value}") from None
    if not isinstance(value, numbers.Integral | np.bool_):
        raise Mismatch(f"takes an integer, not {value!r}; convert it with int(...)")
    info = np.iinfo(dtype)
    if not info.min <= int(value) <= info.max:
        raise Mismatch(f"holds {info.min} to {info.max}, not {value}")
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
        if not _struct_matches(value.dtype, declared):
            raise _wrong_layout(value.dtype, param)
        return bytes(value.tobytes())
    if isinstance(value, complex | np.complexfloating) and len(_scalars(declared)) == 2:
        value = (value.real, value.imag)
    if declared.fields is None and not declared.shape:
        return _scalar_bytes(value, declared)
    if declared.fields is not None:
        return _aggregate_bytes(value, declared)
    if _length(value) != param.width:
        raise Mismatch(f"takes a tuple of {param.width} numbers, not {value!r}")
    return _aggregate_bytes(value, declared)


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0 else None


def _aggregate_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    """Convert nested tuples, member by member."""
    if dtype.fields is not None:
        members = [dtype.fields[name][:2] for name in dtype.names or ()]
    elif dtype.shape:
        inner = np.dtype((dtype.base, dtype.shape[1:]))
        members = [(inner, index * inner.itemsize) for index in range(dtype.shape[0])]
    else:
        return _scalar_bytes(value, dtype)
    sizes = (3, 4) if dtype.shape == (4,) else (len(members),)  # a 3-vector is stored as 4
    if _length(value) is None:
        raise Mismatch(f"takes a NumPy scalar of its dtype, or a tuple of {len(members)} members")
    if len(value) not in sizes:
        raise Mismatch(f"takes {len(members)} values where it got {len(value)}")
    result = bytearray(dtype.itemsize)
    for item, (member, start) in zip(value, members, strict=False):
        result[start : start + member.itemsize] = _aggregate_bytes(item, member)
    return bytes(result)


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
        raise Mismatch(f"holds float32, float16 or integers of up to 32 bits, not {dtype}")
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
    flags = [flag.strip() for flag in value.split("|")] if isinstance(value, str) else [""]
    settings = dict(_SAMPLER_FLAGS[flag] for flag in flags if flag in _SAMPLER_FLAGS)
    if len(settings) != len(flags):
        raise Mismatch(f'takes text such as "CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR", not {value!r}')
    sampler = Sampler(**settings)
    if sampler.addressing.endswith("REPEAT") and not sampler.normalized:
        raise Mismatch("can repeat only with CLK_NORMALIZED_COORDS_TRUE")
    return sampler
