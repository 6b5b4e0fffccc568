"""Buffers, and what they share with images and pooled blocks."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.contexts import Context
from simgpu.compat.pyopencl.errors import expect, unsigned
from simgpu.compat.pyopencl.hostarrays import array_over, dtype_of, host_bytes, host_memory
from simgpu.compat.pyopencl.objects import Wrapper, inner
from simgpu.driver import calls
from simgpu.driver import constants as cl
from simgpu.driver import flags as rules
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.memory import Memory, create_buffer

M = TypeVar("M", bound=Memory)


def with_room(allocate: Callable[[], M]) -> M:
    """Collect garbage before giving up, as PyOpenCL does."""
    try:
        return allocate()
    except Refusal as refusal:
        if refusal.code != cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
            raise
    gc.collect()
    calls.drain()
    return allocate()


class MemoryObjectHolder(Wrapper[Memory]):
    @property
    def _simgpu_owner(self) -> object:
        """A trace finds the variables that name an allocation by this."""
        return self._inner.allocation

    @entry("MemoryObject.free")
    def release(self) -> None:
        if not self._holding:
            raise Refusal("INVALID_VALUE", "trying to double-unref mem object")
        self._holding = False
        self._inner.release()

    @entry("clGetMemObjectInfo")
    def get_info(self, param: int) -> Any:
        if param == cl.mem_info.HOST_PTR:
            raise Refusal("INVALID_VALUE", "use get_host_array to get the host pointer")
        return super().get_info(param)

    @entry("MemoryObject.get_host_array")
    def get_host_array(self, shape: Any, dtype: Any, order: str = "C") -> NDArray[Any]:
        host = self._inner.host
        if host is None:
            raise Refusal("INVALID_VALUE", "only a live USE_HOST_PTR buffer has a host array")
        return array_over(self, host, shape, dtype, order, None)


class MemoryObject(MemoryObjectHolder):
    _wraps = Memory
    hostbuf: object = None

    def _own_on(self, memory: Memory, hostbuf: object) -> None:
        self._own(memory)
        memory.uploaded = dtype_of(hostbuf)
        if memory.flags & cl.mem_flags.USE_HOST_PTR:
            self.hostbuf = hostbuf


class Buffer(MemoryObject, wraps=Memory):
    @staticmethod
    def _suits(inner: Memory) -> bool:
        return inner.image is None

    @entry("create_buffer")
    def __init__(
        self,
        context: Context,
        flags: int,
        size: int = 0,
        hostbuf: object = None,
        *,
        properties: object = None,
    ) -> None:
        owner = inner(context, Context, "context")
        if properties:
            raise Unsupported("buffer properties", "leave them out")
        flags, size, host = unsigned(flags, "flags"), unsigned(size, "size"), None
        if hostbuf is not None:
            data = host_bytes(hostbuf, writable=rules.writes_host_array(flags))
            size, host = size or data.size, host_memory(data)
        self._own_on(with_room(lambda: create_buffer(owner, flags, size, host)), hostbuf)

    @entry("clCreateSubBuffer")
    def get_sub_region(self, origin: int, size: int, flags: int = 0) -> Buffer:
        numbers = unsigned(flags, "flags"), unsigned(origin, "origin"), unsigned(size, "size")
        return Buffer._owning(self._inner.sub_buffer(*numbers))

    @entry("Buffer.__getitem__")
    def __getitem__(self, key: slice) -> Buffer:
        start, stop, step = expect(key, slice, "the index").indices(self._inner.size)
        if step != 1 or stop <= start:
            raise Refusal("INVALID_VALUE", "a slice of a buffer must have step 1 and not be empty")
        return self.get_sub_region(start, stop - start)


def memory_in(holder: object) -> Memory:
    return inner(holder, MemoryObjectHolder, "the memory object")
