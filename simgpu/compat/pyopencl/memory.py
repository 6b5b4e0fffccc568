"""Memory objects: what a `cl_mem` is, and the Python objects that hold references to one."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any, Self

from numpy.typing import NDArray

from simgpu.backend.operands import Bytes, Handle, Window
from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl import flags as rules
from simgpu.compat.pyopencl.calls import Finalized, entry, run_chores
from simgpu.compat.pyopencl.context import Context
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned, unsupported
from simgpu.compat.pyopencl.hostarrays import array_over, host_bytes
from simgpu.compat.pyopencl.objects import Addressed, answer
from simgpu.errors import Finding, Site, caller_site

_flags = cl.mem_flags


class Storage(Addressed):
    """A `cl_mem`. Holders, maps and sub-buffers count as references; kernel arguments do not."""

    def __init__(
        self, context: Context, flags: int, size: int, handle: Handle, parent: Storage | None = None
    ) -> None:
        self.context = context
        self.flags = flags
        self.size = self.usable = size
        """Kernels may touch `usable` bytes: of a pool's block, only what was asked for."""
        self.handle = handle
        self.parent = parent
        self.offset = 0
        self.site = caller_site()
        self.freed_at: Site | None = None
        self.references = 0
        self.host: Bytes | None = None
        """The array of `USE_HOST_PTR`."""
        self.maps: list[tuple[range, bool]] = [] if parent is None else parent.maps
        """The bytes of the allocation that each open map has, and whether it may write them."""
        self.image: Any = None
        self.on_free: Callable[[Storage], None] = _give_back if parent is None else _leave_parent

    @classmethod
    def allocate(cls, context: Context, flags: int, size: int, data: Bytes | None = None) -> Self:
        session = context._session
        largest = min(device._limits.max_allocation for device in context._devices)
        if not 0 < size <= largest:
            raise Refusal("INVALID_BUFFER_SIZE", f"{size} bytes; it must be from 1 to {largest}")
        device, site = context._devices[0]._index, caller_site()
        with session.commands.lock:
            if size > session.room:
                why = f"{size} bytes are asked for, and the context has {session.room} left"
                raise Refusal("MEM_OBJECT_ALLOCATION_FAILURE", why)
            session.room -= size
        if data is not None and flags & _flags.USE_HOST_PTR:
            storage = cls(context, flags, size, session.backend.use_host(device, data, site))
            storage.host = data
            session.lent[storage] = None
            return storage
        kind: Any = "host" if flags & _flags.ALLOC_HOST_PTR else "shared"
        storage = cls(context, flags, size, session.backend.allocate(device, size, kind, site))
        if data is not None:  # it is there from the start, so it is no command
            storage.handle.write(storage.window(0, size), data, 0)
        return storage

    def check_alive(self) -> None:
        if self.freed_at is not None:
            raise Refusal("INVALID_MEM_OBJECT", f"the buffer was released at {self.freed_at}")

    def part(self, flags: int, offset: int, size: int) -> Storage:
        part = Storage(self.context, flags, size, self.handle, self)
        part.offset = self.offset + offset
        part.host = None if self.host is None else self.host[offset : offset + size]
        self.retain()
        return part

    def retain(self) -> None:
        with self.context._session.commands.lock:
            self.references += 1

    def release(self, site: Site) -> None:
        with self.context._session.commands.lock:
            self.references -= 1
            if not self.references:
                self.free(site)

    def free(self, site: Site) -> None:
        if self.freed_at is None:
            self.freed_at = site
            self.on_free(self)
            self.handle = self.host = None

    def window(self, offset: int, nbytes: int) -> Window:
        if offset + nbytes > self.size:
            why = f"bytes {offset} to {offset + nbytes - 1} are not within a buffer of {self.size}"
            raise Refusal("INVALID_VALUE", why)
        return Window.flat(self.handle, self.offset + offset, nbytes)

    def admit(self, command: str) -> bool:
        """Say whether a command may use it; a driver would crash where it may not."""
        if (freed := self.freed_at) is None:
            return True
        site = caller_site()
        details = (
            f"{command} at {site}   {site.text}",
            f"released or dropped at {freed}   {freed.text}",
            f"allocated at {self.site}   {self.site.text}",
        )
        summary = "a command is enqueued on a buffer that was released"
        finding = Finding("use-after-free", summary, details, site=site, other_site=freed)
        self.context._session.commands.findings.report(finding)
        return False


def _give_back(storage: Storage) -> None:
    session = storage.context._session
    session.room += storage.size
    session.lent.pop(storage, None)
    session.backend.free(storage.handle)


def _leave_parent(storage: Storage) -> None:
    assert storage.parent is not None and storage.freed_at is not None
    storage.parent.release(storage.freed_at)


def with_room(allocate: Callable[[], Storage]) -> Storage:
    """Collect garbage before giving up, as PyOpenCL does."""
    try:
        return allocate()
    except Refusal as refusal:
        if refusal.code != cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
            raise
    gc.collect()
    run_chores()
    return allocate()


class MemoryObjectHolder(Finalized):
    _storage: Storage
    _holding = False

    @classmethod
    def _around(cls, storage: Storage) -> Self:
        holder = cls.__new__(cls)
        holder._hold(storage)
        return holder

    def _hold(self, storage: Storage) -> None:
        storage.retain()
        self._storage, self._holding = storage, True

    def _dropped(self) -> Callable[[], object] | None:
        return functools.partial(self._storage.release, caller_site()) if self._holding else None

    @entry("MemoryObject.free")
    def release(self) -> None:
        if not self._holding:
            raise Refusal("INVALID_VALUE", "trying to double-unref mem object")
        self._holding = False
        self._storage.release(caller_site())

    @property
    def int_ptr(self) -> int:
        return self._storage.int_ptr

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryObjectHolder) and other._storage is self._storage

    def __hash__(self) -> int:
        return hash(self._storage)

    @entry("clGetMemObjectInfo")
    def get_info(self, param: int) -> Any:
        storage, parent = self._storage, self._storage.parent
        answers = {
            "TYPE": storage.image.type if storage.image else cl.mem_object_type.BUFFER,
            "FLAGS": storage.flags,
            "SIZE": storage.size,
            "MAP_COUNT": len(storage.maps),
            "REFERENCE_COUNT": storage.references,
            "CONTEXT": storage.context,
            "ASSOCIATED_MEMOBJECT": lambda: parent and Buffer._around(parent),
            "OFFSET": storage.offset,
        }
        return answer(cl.mem_info, param, answers)

    @entry("MemoryObject.get_host_array")
    def get_host_array(self, shape: Any, dtype: Any, order: str = "C") -> NDArray[Any]:
        host = self._storage.host
        if host is None:
            raise Refusal("INVALID_VALUE", "only a live USE_HOST_PTR buffer has a host array")
        return array_over(self, host, shape, dtype, order, None)


class MemoryObject(MemoryObjectHolder):
    hostbuf: object = None

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> MemoryObject:
        from simgpu.compat.pyopencl.images import Image

        storage = Storage.from_int_ptr(int_ptr_value)
        return Image._around(storage) if storage.image else Buffer._around(storage)


class Buffer(MemoryObject):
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
        expect(context, Context, "context")
        if properties:
            raise unsupported("buffer properties, which are OpenCL 3", "leave them out")
        flags, size = unsigned(flags, "flags"), unsigned(size, "size")
        rules.check_creation(flags, hostbuf)
        data = None
        if hostbuf is not None:
            data = host_bytes(hostbuf, writable=rules.writes_host_array(flags))
            if size > data.size:
                raise Refusal("INVALID_VALUE", "specified size is greater than host buffer size")
            size = size or data.size
            data = data[:size]
        self._hold(with_room(lambda: Storage.allocate(context, flags, size, data)))
        if flags & _flags.USE_HOST_PTR:
            self.hostbuf = hostbuf

    @entry("clCreateSubBuffer")
    def get_sub_region(self, origin: int, size: int, flags: int = 0) -> Buffer:
        storage = self._storage
        origin, size = unsigned(origin, "origin"), unsigned(size, "size")
        if storage.parent is not None:
            raise Refusal("INVALID_MEM_OBJECT", "sub-buffers do not nest; cut it from the parent")
        storage.check_alive()
        flags = rules.inherit(storage.flags, unsigned(flags, "flags"))
        if not size:
            raise Refusal("INVALID_BUFFER_SIZE", "a sub-buffer cannot be empty")
        storage.window(origin, size)
        alignment = min(device._limits.alignment for device in storage.context._devices)
        if origin % alignment:
            why = f"the origin {origin} is no multiple of {alignment} bytes"
            raise Refusal("MISALIGNED_SUB_BUFFER_OFFSET", f"{why} (mem_base_addr_align / 8)")
        return Buffer._around(storage.part(flags, origin, size))

    @entry("Buffer.__getitem__")
    def __getitem__(self, key: slice) -> Buffer:
        start, stop, step = expect(key, slice, "the index").indices(self._storage.size)
        if step != 1 or stop <= start:
            raise Refusal("INVALID_VALUE", "a slice of a buffer must have step 1 and not be empty")
        return self.get_sub_region(start, stop - start)


def buffer_storage(holder: object) -> Storage:
    storage = expect(holder, MemoryObjectHolder, "the buffer")._storage
    if storage.image is not None:
        raise Refusal("INVALID_MEM_OBJECT", "this is an image, where a buffer is needed")
    return storage
