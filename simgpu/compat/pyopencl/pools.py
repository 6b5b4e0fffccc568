"""Allocators and memory pools, which bin and reissue blocks exactly when PyOpenCL's do."""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from simgpu.compat.pyopencl.calls import Finalized, entry
from simgpu.compat.pyopencl.contexts import Context
from simgpu.compat.pyopencl.errors import expect, unsigned
from simgpu.compat.pyopencl.memory import Buffer, MemoryObjectHolder, with_room
from simgpu.compat.pyopencl.objects import pythonic
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.compat.pyopencl.wording import Wording
from simgpu.driver import constants as cl
from simgpu.driver.errors import Refusal
from simgpu.driver.flags import check_creation
from simgpu.driver.memory import Memory, create_buffer
from simgpu.errors import caller_site


def bitlog2(number: int) -> int:
    return max(unsigned(number, "the number").bit_length() - 1, 0)


class AllocatorBase:
    @entry("Allocator")
    def __init__(self, context: Context, mem_flags: int = cl.mem_flags.READ_WRITE) -> None:
        if mem_flags & (cl.mem_flags.USE_HOST_PTR | cl.mem_flags.COPY_HOST_PTR):
            raise Refusal("INVALID_VALUE", "cannot specify USE_HOST_PTR or COPY_HOST_PTR flags")
        check_creation(unsigned(mem_flags, "mem_flags"), False)
        self._context, self._flags = expect(context, Context, "context"), mem_flags

    def __call__(self, size: int) -> Buffer | None:
        return Buffer(self._context, self._flags, size) if unsigned(size, "size") else None


class DeferredAllocator(AllocatorBase):
    pass


class ImmediateAllocator(AllocatorBase):
    def __init__(self, queue: CommandQueue, mem_flags: int = cl.mem_flags.READ_WRITE) -> None:
        super().__init__(pythonic(usable(queue).context), mem_flags)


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


def _free_blocks(bins: dict[int, list[Memory]]) -> None:
    while bins:
        for block in bins.popitem()[1]:
            block.release()


class MemoryPool(Bins, Finalized):
    def __init__(self, allocator: AllocatorBase, leading_bits_in_bin_id: int = 4) -> None:
        super().__init__(leading_bits_in_bin_id)
        self._allocator = expect(allocator, AllocatorBase, "allocator")
        if isinstance(allocator, DeferredAllocator):
            message = "Memory pools expect non-deferred semantics from their allocators."
            warnings.warn(message, stacklevel=2)
        self._context = allocator._context._inner
        self._stream = self._context.machine.stream
        self._bins: defaultdict[int, list[Memory]] = defaultdict(list)
        self._holding = True
        self._active: dict[Memory, Memory] = {}
        """The block behind each buffer that is handed out."""

    @property
    def held_blocks(self) -> int:
        return sum(map(len, list(self._bins.values())))

    @property
    def active_blocks(self) -> int:
        return len(self._active)

    @property
    def active_bytes(self) -> int:
        return sum(lease.usable for lease in list(self._active))

    @property
    def managed_bytes(self) -> int:
        groups = [list(self._active.values()), *self._bins.values()]
        return sum(block.size for blocks in groups for block in blocks)

    def _block(self, size: int) -> Memory:
        if held := self._bins[self.bin_number(size)]:
            if isinstance(wording := self._stream.findings.reword, Wording):
                wording.reissued.update((held[-1].allocation.site, caller_site()))
            return held.pop()
        nbytes = self.alloc_size(self.bin_number(size))
        if nbytes > self._context.heap.room:
            _free_blocks(self._bins)
        return create_buffer(self._context, self._allocator._flags, nbytes, None)

    @entry("memory_pool::allocate")
    def allocate(self, size: int) -> PooledBuffer:
        size = unsigned(size, "size")
        with self._stream.lock:
            block = with_room(lambda: self._block(size))
            lease = block.reissued(size)
            lease.on_delete.append(self._take_back)
            self._active[lease] = block
        return PooledBuffer._owning(lease)

    __call__ = allocate

    def _take_back(self, lease: Memory) -> None:
        with self._stream.lock:
            self._bins[self.bin_number(lease.usable)].append(self._active.pop(lease))
            if not self._holding:
                _free_blocks(self._bins)

    @entry("memory_pool::free_held")
    def free_held(self) -> None:
        self._stream.locked_at_once(_free_blocks, self._bins)

    def stop_holding(self) -> None:
        self._holding = False
        self.free_held()

    def _dropped(self) -> Callable[[], Any] | None:
        return functools.partial(_free_blocks, self._bins) if "_bins" in vars(self) else None
