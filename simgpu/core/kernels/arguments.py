"""What a caller can say about a kernel argument: `read`, `out`, `strided` and `local`."""

from __future__ import annotations

from simgpu.backend.operands import Mode
from simgpu.backend.signature import Local
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.memory import ByteRange, Memory
from simgpu.core.handle import PublicHandle, record_of
from simgpu.core.managed.view import View
from simgpu.core.validate import integer
from simgpu.errors import ArgumentError


class Promise(PublicHandle[View | ByteRange]):
    """A pointer argument, and what the caller says about it."""

    __slots__ = ("mode", "strided", "target")

    def __init__(self, target: Buffer | Memory, mode: Mode | None, strided: bool = False) -> None:
        self.target = target
        self.mode = mode
        self.strided = strided
        if isinstance(target, Memory):
            self._record = record_of(target)
        else:  # launch plans go by the key, so it has to tell one promise from another
            view = record_of(target)
            key = (view.key, mode, strided)
            self._record = View(view.manager, view.storage, view.layout, view.dtype, key)


def _promise(argument: Buffer | Memory | Promise, name: str, mode: Mode | None) -> Promise:
    if isinstance(argument, Buffer | Memory):
        return Promise(argument, mode)
    if not isinstance(argument, Promise):
        raise ArgumentError(
            f"simgpu.{name}() takes a Buffer, not {type(argument).__name__}; use ctx.array"
        )
    if mode is not None and argument.mode not in (None, mode):
        raise ArgumentError("an argument cannot be both simgpu.read and simgpu.out")
    return Promise(argument.target, mode or argument.mode, argument.strided)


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
    return Promise(target, promise.mode, strided=True)


def local(nbytes: int) -> Local:
    """Give a `__local` pointer argument this many bytes in each work-group."""
    nbytes = integer(nbytes, "the size of local memory")
    if nbytes < 1:
        raise ArgumentError(f"local memory needs at least one byte, not {nbytes}")
    return Local(nbytes)
