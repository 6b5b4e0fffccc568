"""Allocators and memory pools, which bin and reissue blocks exactly when PyOpenCL's do."""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.calls import Finalized, entry
from simgpu.compat.pyopencl.context import Context
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned
from simgpu.compat.pyopencl.flags import check_creation
from simgpu.compat.pyopencl.memory import Buffer, MemoryObjectHolder, Storage, with_room
from simgpu.compat.pyopencl.queues import CommandQueue, checked
from simgpu.errors import caller_site


def bitlog2(number: int) -> int:
    return max(unsigned(number, "the number").bit_length() - 1, 0)


class AllocatorBase:
    @entry("Allocator")
    def __init__(self, context: Context, mem_flags: int = cl.mem_flags.READ_WRITE) -> None:
        if mem_flags & (cl.mem_flags.USE_HOST_PTR | cl.mem_flags.COPY_HOST_PTR):
            raise Refusal("INVALID_VALUE", "cannot specify USE_HOST_PTR or COPY_HOST_PTR flags")
        check_creation(unsigned(mem_flags, "mem_flags"), None)
        self._context, self._flags = expect(context, Context, "context"), mem_flags

    def __call__(self, size: int) -> Buffer | None:
        return Buffer(self._context, self._flags, size) if unsigned(size, "size") else None


class DeferredAllocator(AllocatorBase):
    pass


class ImmediateAllocator(AllocatorBase):
    def __init__(self, queue: CommandQueue, mem_flags: int = cl.mem_flags.READ_WRITE) -> None:
        super().__init__(checked(queue)._context, mem_flags)


class Bins:
    """A size belongs to the bin of its leading bits, and gets the largest size of that bin."""

    def __init__(self, leading_bits_in_bin_id: int = 4) -> None:
        self._bits = unsigned(leading_bits_in_bin_id, "leading_bits_in_bin_id")

    def bin_number(self, size: int) -> int:
        exponent = bitlog2(size)
        leading = int(size) << self._bits >> exponent
        return exponent << self._bits | leading % (1 << self._bits)

    def alloc_size(self, bin_nr: int) -> int:
        exponent, mantissa = divmod(bin_nr, 1 << self._bits)
        smallest = ((1 << self._bits) + mantissa) << exponent >> self._bits
        return smallest + max((1 << exponent >> self._bits) - 1, 0)


class TestMemoryPool(Bins):
    """PyOpenCL's own tests use it to try sizes that no device has."""

    def allocate(self, size: int) -> None:
        if self.alloc_size(self.bin_number(size)) < size:
            raise RuntimeError(f"the bin of {size} bytes is too small")


class PooledBuffer(MemoryObjectHolder):
    def bind_to_queue(self, queue: CommandQueue) -> None:
        """Only shared virtual memory is bound to a queue."""

    def unbind_from_queue(self) -> None:
        """Only shared virtual memory is bound to a queue."""


def _free_blocks(bins: dict[int, list[Storage]]) -> None:
    while bins:
        for block in bins.popitem()[1]:
            block.free(caller_site())


class MemoryPool(Bins, Finalized):
    def __init__(self, allocator: AllocatorBase, leading_bits_in_bin_id: int = 4) -> None:
        super().__init__(leading_bits_in_bin_id)
        self._allocator = expect(allocator, AllocatorBase, "allocator")
        if isinstance(allocator, DeferredAllocator):
            message = "Memory pools expect non-deferred semantics from their allocators."
            warnings.warn(message, stacklevel=2)
        self._session = allocator._context._session
        self._bins: defaultdict[int, list[Storage]] = defaultdict(list)
        self._holding = True
        self._active: dict[Storage, Storage] = {}
        """The block behind each buffer that is handed out."""

    @property
    def held_blocks(self) -> int:
        return sum(map(len, list(self._bins.values())))

    @property
    def active_blocks(self) -> int:
        return len(self._active)

    @property
    def active_bytes(self) -> int:
        return sum(storage.usable for storage in list(self._active))

    @property
    def managed_bytes(self) -> int:
        groups = [list(self._active.values()), *self._bins.values()]
        return sum(block.size for blocks in groups for block in blocks)

    def _block(self, size: int) -> Storage:
        context, flags = self._allocator._context, self._allocator._flags
        if held := self._bins[self.bin_number(size)]:
            self._session.reissued.update((held[-1].site, caller_site()))
            return held.pop()
        nbytes = self.alloc_size(self.bin_number(size))
        if nbytes > self._session.room:
            _free_blocks(self._bins)
        return Storage.allocate(context, flags, nbytes)

    @entry("memory_pool::allocate")
    def allocate(self, size: int) -> PooledBuffer:
        size, site = unsigned(size, "size"), caller_site()
        with self._session.commands.lock:
            block = with_room(lambda: self._block(size))
            # The new owner finds it never written, but races with what the last one left pending.
            handle = self._session.audit.recycle(block.handle, block.size, site)
            storage = Storage(block.context, block.flags, block.size, handle)
            storage.usable, storage.on_free, block.site = size, self._take_back, site
            self._active[storage] = block
        return PooledBuffer._around(storage)

    __call__ = allocate

    def _take_back(self, storage: Storage) -> None:
        self._bins[self.bin_number(storage.usable)].append(self._active.pop(storage))
        if not self._holding:
            _free_blocks(self._bins)

    @entry("memory_pool::free_held")
    def free_held(self) -> None:
        self._session.commands.locked(_free_blocks, self._bins)

    def stop_holding(self) -> None:
        self._holding = False
        self.free_held()

    def _dropped(self) -> Callable[[], Any] | None:
        return functools.partial(_free_blocks, self._bins) if "_bins" in vars(self) else None
