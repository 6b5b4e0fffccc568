"""Allocators and memory pools, which bin and reissue blocks exactly when PyOpenCL's do."""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from simgpu.compat.pyopencl.calls import Finalized, entry
from simgpu.compat.pyopencl.contexts import Context
from simgpu.compat.pyopencl.errors import expect, unsigned
from simgpu.compat.pyopencl.memory import Buffer, MemoryObjectHolder, with_room
from simgpu.compat.pyopencl.objects import pythonic
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.compat.pyopencl.wording import Wording
from simgpu.driver import constants as cl
from simgpu.driver import contexts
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


class _Block(Protocol):
    size: int

    def release(self) -> object: ...


B = TypeVar("B", bound=_Block)


def _free_blocks(bins: dict[int, list[B]]) -> None:
    while bins:
        for block in bins.popitem()[1]:
            block.release()


class Pool(Bins, Finalized, Generic[B]):
    """What the pools of buffers and of shared virtual memory have in common."""

    def __init__(self, context: contexts.Context, leading_bits_in_bin_id: int) -> None:
        super().__init__(leading_bits_in_bin_id)
        self._context = context
        self._stream = context.machine.stream
        self._bins: defaultdict[int, list[B]] = defaultdict(list)
        self._holding = True
        self._active: dict[B, int] = {}
        """The blocks that are handed out, each with the size that was asked for."""

    @property
    def held_blocks(self) -> int:
        return sum(map(len, list(self._bins.values())))

    @property
    def active_blocks(self) -> int:
        return len(self._active)

    @property
    def active_bytes(self) -> int:
        return sum(list(self._active.values()))

    @property
    def managed_bytes(self) -> int:
        groups = [list(self._active), *self._bins.values()]
        return sum(block.size for blocks in groups for block in blocks)

    def _new_block(self, nbytes: int) -> B:
        raise NotImplementedError

    def _reissue(self, block: B) -> None:
        """A block is about to get another owner."""

    def _hand_out(self, size: int) -> B:
        with self._stream.lock:
            if held := self._bins[self.bin_number(size)]:
                self._reissue(held[-1])
                block = held.pop()
            else:
                nbytes = self.alloc_size(self.bin_number(size))
                if nbytes > self._context.heap.room:
                    _free_blocks(self._bins)
                block = self._new_block(nbytes)
            self._active[block] = size
            return block

    def _take_back(self, block: B) -> None:
        with self._stream.lock:
            self._bins[self.bin_number(self._active.pop(block))].append(block)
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


class MemoryPool(Pool[Memory]):
    def __init__(self, allocator: AllocatorBase, leading_bits_in_bin_id: int = 4) -> None:
        self._allocator = expect(allocator, AllocatorBase, "allocator")
        super().__init__(allocator._context._inner, leading_bits_in_bin_id)
        if isinstance(allocator, DeferredAllocator):
            message = "Memory pools expect non-deferred semantics from their allocators."
            warnings.warn(message, stacklevel=2)

    def _new_block(self, nbytes: int) -> Memory:
        return create_buffer(self._context, self._allocator._flags, nbytes, None)

    def _reissue(self, block: Memory) -> None:
        if isinstance(wording := self._stream.findings.reword, Wording):
            wording.reissued.update((block.allocation.site, caller_site()))

    @entry("memory_pool::allocate")
    def allocate(self, size: int) -> PooledBuffer:
        size = unsigned(size, "size")
        with self._stream.lock:
            block = with_room(lambda: self._hand_out(size))
            lease = block.reissued(size)
            lease.on_delete.append(lambda _: self._take_back(block))
        return PooledBuffer._owning(lease)

    __call__ = allocate
