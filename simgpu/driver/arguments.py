"""What a kernel's parameters accept, and which arguments are accepted but are of another type."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend.signature import Local, Param
from simgpu.core.kernels.binding import declaration
from simgpu.driver.constants import mem_flags
from simgpu.driver.errors import Refusal
from simgpu.driver.formats import KINDS, Geometry
from simgpu.driver.images import Sampler
from simgpu.driver.memory import Memory
from simgpu.driver.svm import SvmPointer

POINTER_BYTES = 8
_TAKES = {
    "global": "a buffer or none",
    "constant": "a buffer or none",
    "local": "a size of local memory",
    "image": "an image",
    "sampler": "a sampler",
    "value": "a value of a fixed size",
}
_FORBIDDING = {
    "read_only": mem_flags.WRITE_ONLY,
    "write_only": mem_flags.READ_ONLY,
    "read_write": mem_flags.READ_ONLY | mem_flags.WRITE_ONLY,
}
_WRONG_KIND = {"image": "INVALID_MEM_OBJECT", "sampler": "INVALID_SAMPLER"}


class Plain(NamedTuple):
    """An argument that is passed by value."""

    data: bytes
    dtype: np.dtype[Any] | None = None
    """Its type on the host, where a face knows that."""


Value = Memory | SvmPointer | Sampler | Local | Plain | None


def mismatch(code: str, param: Param, got: str) -> Refusal:
    return Refusal(code, f"`{declaration(param)}` takes {_TAKES[param.kind]}, not {got}")


def image_access(param: Param) -> str:
    return "read_write" if param.read_write else "read_only" if param.const else "write_only"


def _check_image(param: Param, image: Memory, geometry: Geometry) -> None:
    kind = KINDS[geometry.type].type_name
    if kind != param.type_name:
        raise Refusal("INVALID_ARG_VALUE", f"`{declaration(param)}` is given an {kind}")
    if image.flags & _FORBIDDING[access := image_access(param)]:
        why = f"`{param.name}` is {access}, which the image's flags forbid"
        raise Refusal("INVALID_ARG_VALUE", why)


def _check_plain(param: Param, nbytes: int) -> None:
    if param.kind != "value":
        code = _WRONG_KIND.get(param.kind, "INVALID_MEM_OBJECT")
        code = code if nbytes == POINTER_BYTES else "INVALID_ARG_SIZE"
        code = "INVALID_ARG_VALUE" if param.kind == "local" else code
        raise mismatch(code, param, f"a value of {nbytes} bytes")
    if param.dtype is not None and nbytes != param.dtype.itemsize:
        why = f"`{declaration(param)}` has {param.dtype.itemsize} bytes, but is given {nbytes}"
        raise Refusal("INVALID_ARG_SIZE", why)


def check(param: Param, value: Value) -> None:
    """Refuse what a driver refuses. It takes a wrong type of the right width as it is."""
    is_pointer = param.kind in ("global", "constant")
    match value:
        case Plain(data):
            return _check_plain(param, len(data))
        case Memory(image=None) | SvmPointer() | None if is_pointer:
            return None
        case Memory(image=Geometry() as geometry) if param.kind == "image":
            return _check_image(param, value, geometry)
        case Sampler() if param.kind == "sampler":
            return None
        case Local(nbytes) if param.kind == "local":
            if not nbytes:
                raise Refusal("INVALID_ARG_SIZE", "local memory cannot be empty")
            return None
    code = _WRONG_KIND.get(param.kind, "INVALID_ARG_VALUE")
    narrow = param.dtype is not None and param.dtype.itemsize != POINTER_BYTES
    if param.kind == "value" and narrow and not isinstance(value, Local):
        code = "INVALID_ARG_SIZE"
    if isinstance(value, Memory):
        raise mismatch(code, param, "an image" if value.image else "a buffer")
    others = {Sampler: "a sampler", Local: "a size", SvmPointer: "an SVM pointer"}
    raise mismatch(code, param, others.get(type(value), "none"))


@functools.lru_cache(maxsize=256)
def _element(dtype: np.dtype[Any] | None) -> np.dtype[Any] | None:
    """Return the one type of all the numbers in a scalar, a vector or a struct, if there is one."""
    if dtype is None:
        return None
    if dtype.fields:
        members = {_element(field[0]) for field in dtype.fields.values()}
        return members.pop() if len(members) == 1 else None
    if dtype.subdtype:
        return _element(dtype.base)
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}")
    return dtype if dtype.kind in "fiu" else None


def misread_value(param: Param, value: Plain, *, guess: bool) -> str | None:
    """Describe an argument whose bytes are surely another number in the kernel.

    Integers may differ in sign or be packed, and zero is zero in every type. With `guess`, a value
    of no known type counts if it is a subnormal, as the bytes of any small integer are.
    """
    declared = param.dtype
    if declared is None or not any(value.data):
        return None
    if value.dtype is None:
        if not guess or declared.kind != "f" or declared.itemsize < 4:
            return None
        if not 0 < np.frombuffer(value.data, declared)[0] < np.finfo(declared).tiny:
            return None
        return f"what looks like the integer {int.from_bytes(value.data, 'little')}"
    ours, theirs = _element(value.dtype), _element(declared)
    if ours is None or theirs is None or ours == theirs or "f" not in ours.kind + theirs.kind:
        return None
    if theirs.itemsize == 2 and ours.kind != "f":  # C has no half, so hosts pass its bits
        return None
    return f"the {value.dtype} {np.frombuffer(value.data, value.dtype)[0]!s}"


def misreads_array(param: Param, uploaded: np.dtype[Any] | None) -> bool:
    """Say whether a pointer reads an array as other numbers. Signs and raw bytes do not count."""
    ours, theirs = _element(uploaded), _element(param.dtype)
    if ours is None or theirs is None or 1 in (ours.itemsize, theirs.itemsize):
        return False
    return (ours.kind == "f", ours.itemsize) != (theirs.kind == "f", theirs.itemsize)
