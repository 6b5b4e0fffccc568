"""What a kernel's parameters accept."""

from __future__ import annotations

import struct
from typing import Any

from simgpu.backend.signature import Local, Param, Sampler
from simgpu.compat.pyopencl import images
from simgpu.compat.pyopencl.constants import mem_flags
from simgpu.compat.pyopencl.errors import Refusal, unsigned
from simgpu.compat.pyopencl.formats import KINDS
from simgpu.compat.pyopencl.hostarrays import host_bytes
from simgpu.compat.pyopencl.memory import MemoryObjectHolder, Storage
from simgpu.core.kernels.binding import declaration

Value = Storage | Local | Sampler | bytes | None
_POINTER_SIZE = 8
_TAKES = {
    "global": "a Buffer or None",
    "constant": "a Buffer or None",
    "local": "a LocalMemory",
    "image": "an Image",
    "sampler": "a Sampler",
    "value": "a NumPy scalar",
}
_WRONG_KIND = {"image": "INVALID_MEM_OBJECT", "sampler": "INVALID_SAMPLER"}


class LocalMemory:
    def __init__(self, size: int) -> None:
        self.size = unsigned(size, "size")


def packed(typechar: bytes, number: Any) -> bytes:
    """Convert a number for a kernel that was given `set_scalar_arg_dtypes`."""
    code = typechar.decode()
    try:
        if code in "cbB":  # the extension module takes any int for these, and cuts it down
            return struct.pack("<i", number)[:1]
        return struct.pack(code, number)
    except (struct.error, TypeError) as error:
        raise RuntimeError(f"{number!r} does not fit the argument's type: {error}") from None


def _mismatch(code: str, param: Param, got: str) -> Refusal:
    return Refusal(code, f"`{declaration(param)}` takes {_TAKES[param.kind]}, not {got}")


def _image(param: Param, storage: Storage) -> Storage:
    kind = KINDS[storage.image.type].type_name
    if kind != param.type_name:
        raise Refusal("INVALID_ARG_VALUE", f"`{declaration(param)}` is given an {kind}")
    if storage.flags & (mem_flags.WRITE_ONLY if param.const else mem_flags.READ_ONLY):
        access = "read" if param.const else "write"
        why = f"`{param.name}` is {access}_only, which the image's mem_flags forbid"
        raise Refusal("INVALID_ARG_VALUE", why)
    return storage


def _plain(param: Param, arg: object) -> bytes:
    try:
        data = arg if isinstance(arg, bytes) else host_bytes(arg).tobytes()
    except (TypeError, ValueError):
        hint = ""
        if hasattr(arg, "base_data"):
            hint = " (perhaps you meant to pass 'array.data' instead of the array itself?)"
        raise _mismatch("INVALID_VALUE", param, type(arg).__name__ + hint) from None
    if param.kind != "value":
        code = "INVALID_MEM_OBJECT" if len(data) == _POINTER_SIZE else "INVALID_ARG_SIZE"
        code = "INVALID_ARG_VALUE" if param.kind == "local" else code
        raise _mismatch(code, param, type(arg).__name__)
    if param.dtype is not None and len(data) != param.dtype.itemsize:
        why = f"`{declaration(param)}` has {param.dtype.itemsize} bytes, but is given {len(data)}"
        raise Refusal("INVALID_ARG_SIZE", why)
    return data


def convert(param: Param, arg: object) -> Value:
    """Check an argument. As on a driver, a wrong type of the right width is taken as it is."""
    pointer = param.kind in ("global", "constant")
    if isinstance(arg, MemoryObjectHolder):
        storage = arg._storage
        if pointer and storage.image is None:
            return storage
        if param.kind == "image" and storage.image is not None:
            return _image(param, storage)
    elif isinstance(arg, LocalMemory):
        if param.kind == "local":
            if not arg.size:
                raise Refusal("INVALID_ARG_SIZE", "a LocalMemory cannot be empty")
            return Local(arg.size)
    elif isinstance(arg, images.Sampler):
        if param.kind == "sampler":
            return arg._inner
    elif arg is not None:
        return _plain(param, arg)
    elif pointer:
        return None
    code = _WRONG_KIND.get(param.kind, "INVALID_ARG_VALUE")
    if param.kind == "value" and param.dtype is not None and param.dtype.itemsize != _POINTER_SIZE:
        code = "INVALID_ARG_VALUE" if isinstance(arg, LocalMemory) else "INVALID_ARG_SIZE"
    raise _mismatch(code, param, type(arg).__name__)
