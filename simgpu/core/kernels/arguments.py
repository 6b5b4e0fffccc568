"""What a caller can say about a kernel argument: `read`, `out`, `strided` and `local`."""

from __future__ import annotations

from typing import NamedTuple

from simgpu.backend.operands import Mode
from simgpu.backend.signature import Local
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.memory import Memory
from simgpu.core.validate import integer
from simgpu.errors import ArgumentError


class Promise(NamedTuple):
    """A pointer argument, and what the caller says about it."""

    target: Buffer | Memory
    mode: Mode | None = None
    strided: bool = False


def _promise(argument: Buffer | Memory | Promise, name: str, mode: Mode | None) -> Promise:
    if isinstance(argument, Buffer | Memory):
        return Promise(argument, mode)
    if not isinstance(argument, Promise):
        raise ArgumentError(
            f"simgpu.{name}() takes a Buffer, not {type(argument).__name__}; use ctx.array"
        )
    if mode is not None and argument.mode not in (None, mode):
        raise ArgumentError("an argument cannot be both simgpu.read and simgpu.out")
    return argument._replace(mode=mode or argument.mode)


def read(buffer: Buffer | Memory | Promise) -> Promise:
    """Promise that the kernel does not write this argument, though its pointer is not const."""
    return _promise(buffer, "read", "r")


def out(buffer: Buffer | Memory | Promise) -> Promise:
    """Promise that the kernel writes every element before it reads it, so nothing is uploaded."""
    return _promise(buffer, "out", "w")


def strided(buffer: Buffer | Promise) -> Promise:
    """Pass a view with its own strides, for a kernel that takes pitches."""
    promise = _promise(buffer, "strided", None)
    target = promise.target
    if not isinstance(target, Buffer):
        raise ArgumentError("a Memory has no strides; pass it as it is")
    if any(step < 0 and n > 1 for n, step in zip(target.shape, target.strides, strict=True)):
        raise ArgumentError(
            "simgpu.strided() needs positive strides, since the pointer is the view's lowest"
            " address; pass a reversed view as it is"
        )
    return promise._replace(strided=True)


def local(nbytes: int) -> Local:
    """Give a `__local` pointer argument this many bytes in each work-group."""
    nbytes = integer(nbytes, "the size of local memory")
    if nbytes < 1:
        raise ArgumentError(f"local memory needs at least one byte, not {nbytes}")
    return Local(nbytes)
