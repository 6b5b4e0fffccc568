"""Shared virtual memory: pointers, allocations, their pools and their commands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import GenericAlias
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Bytes
from simgpu.compat.pyopencl.calls import Finalized, entry
from simgpu.compat.pyopencl.contexts import Context
from simgpu.compat.pyopencl.errors import expect, unsigned
from simgpu.compat.pyopencl.events import Event, WaitList, listed
from simgpu.compat.pyopencl.hostarrays import array_over, host_bytes, host_memory
from simgpu.compat.pyopencl.memory import with_room
from simgpu.compat.pyopencl.objects import inner
from simgpu.compat.pyopencl.pools import Pool
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.driver import commands, svm, transfers
from simgpu.driver import constants as cl
from simgpu.driver.errors import Refusal

_NOTHING: Bytes = np.empty(0, np.uint8)


class SVMPointer:
    _data = _NOTHING

    @property
    def svm_ptr(self) -> int:
        return int(self._data.ctypes.data) if self._data.size else 0

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def buf(self) -> NDArray[np.uint8]:
        return array_over(_Keeper(self), self._data, self.size, np.uint8, "C", None)


class _Keeper:
    """The base of an array, which keeps its memory allocated."""

    def __init__(self, pointer: SVMPointer) -> None:
        self.pointer, self.data = pointer, pointer._data


class SVM(SVMPointer):
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, mem: object, /) -> None:
        self.mem, self._data = mem, host_bytes(mem)


class _Block:
    """An allocation, and the queue in whose order it is freed or handed on, if there is one."""

    def __init__(self, memory: svm.Svm | None, queue: CommandQueue | None) -> None:
        self.memory, self.queue = memory, queue
        self.size = 0 if memory is None else memory.size

    def bind(self, queue: CommandQueue | None) -> None:
        """What is pending on the old queue comes before all that is enqueued from now on."""
        if self.queue is not None and queue is None:
            self.queue._inner.finish()
        elif self.queue is not None and queue is not None and queue != self.queue:
            behind = commands.marker(self.queue._inner, ())
            commands.marker(queue._inner, [behind]).release()
            behind.release()
        self.queue = queue

    def release(self) -> None:
        memory, self.memory = self.memory, None
        if memory is None:
            return
        if self.queue is None or memory.machine.stream.closed:
            svm.free(memory.context, memory.base)
        else:
            svm.enqueue_free(self.queue._inner, [memory.base], ()).release()


def _in_order(queue: CommandQueue | None) -> CommandQueue | None:
    if queue is not None and not usable(queue).inner.in_order:
        raise Refusal("INVALID_VALUE", "SVM can be bound only to a queue that is in order")
    return None if queue is None else CommandQueue._owning(queue._inner.retain())


class _Owner(SVMPointer, Finalized):
    _block: _Block
    _give_up: Callable[[], object] | None = None

    def _own(self, block: _Block, size: int, give_up: Callable[[], object]) -> None:
        self._block, self._give_up = block, give_up
        if block.memory is not None:
            self._data = block.memory.data[:size]
            self._simgpu_owner = block.memory.allocation

    def _take(self) -> Callable[[], object]:
        give_up, self._give_up = self._give_up, None
        if give_up is None and self.size:
            raise Refusal("INVALID_VALUE", "trying to double-unref svm allocation")
        return give_up or self._block.release

    def _dropped(self) -> Callable[[], object] | None:
        return self._give_up

    @property
    def _queue(self) -> CommandQueue | None:
        return self._block.queue

    @entry("SVMAllocation.release")
    def release(self) -> None:
        self._take()()

    @entry("SVMAllocation.bind_to_queue")
    def bind_to_queue(self, queue: CommandQueue) -> None:
        self._block.bind(_in_order(expect(queue, CommandQueue, "queue")))

    @entry("SVMAllocation.unbind_from_queue")
    def unbind_from_queue(self) -> None:
        self._block.bind(None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Owner) and other.svm_ptr == self.svm_ptr

    def __hash__(self) -> int:
        return self.svm_ptr


class SVMAllocation(_Owner):
    @entry("clSVMAlloc")
    def __init__(
        self,
        context: Context,
        size: int,
        alignment: int,
        flags: int,
        queue: CommandQueue | None = None,
    ) -> None:
        block = SVMAllocator(context, alignment, flags, queue)._block(unsigned(size, "size"))
        self._own(block, size, block.release)

    @entry("clEnqueueSVMFree")
    def enqueue_release(
        self, queue: CommandQueue | None = None, wait_for: WaitList = None
    ) -> Event:
        if (queue := queue or self._queue) is None:
            raise Refusal("INVALID_VALUE", "the allocation is bound to no queue, so pass one")
        where, after = usable(queue), listed(wait_for)
        self._take()
        return Event._owning(svm.enqueue_free(where, [self.svm_ptr], after))


class SVMAllocator:
    @entry("SVMAllocator")
    def __init__(
        self,
        context: Context,
        alignment: int = 0,
        flags: int = cl.svm_mem_flags.READ_WRITE,
        queue: CommandQueue | None = None,
    ) -> None:
        svm.require(inner(context, Context, "context"))
        self._context, self._queue = context, _in_order(queue)
        self._alignment, self._flags = unsigned(alignment, "alignment"), unsigned(flags, "flags")

    def _block(self, size: int) -> _Block:
        asked = self._context._inner, self._flags, size, self._alignment
        return _Block(with_room(lambda: svm.allocate(*asked)) if size else None, self._queue)

    def __call__(self, size: int) -> SVMAllocation:
        return SVMAllocation(self._context, size, self._alignment, self._flags, self._queue)


class PooledSVM(_Owner):
    def enqueue_release(self) -> None:
        self.release()


class SVMPool(Pool[_Block]):
    def __init__(self, allocator: SVMAllocator, leading_bits_in_bin_id: int = 4) -> None:
        self._allocator = expect(allocator, SVMAllocator, "allocator")
        super().__init__(allocator._context._inner, leading_bits_in_bin_id)

    def _new_block(self, nbytes: int) -> _Block:
        return self._allocator._block(nbytes)

    @entry("memory_pool::allocate")
    def __call__(self, size: int) -> PooledSVM:
        pooled, size = PooledSVM(), unsigned(size, "size")
        block = self._hand_out(size) if size else self._new_block(0)
        pooled._own(
            block, size, functools.partial(self._take_back, block) if size else block.release
        )
        block.bind(self._allocator._queue)
        if (memory := block.memory) is not None:
            memory.usable = size
            if memory.users and block.queue is not None:  # its new owner finds it never written
                undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
                transfers.migrate(block.queue._inner, [memory], undefined, ()).release()
        return pooled


def _pointer(value: object, what: str) -> SVMPointer:
    return expect(value, SVMPointer, what)


def _size(asked: int | None, *pointers: SVMPointer) -> int:
    sizes = {pointer.size for pointer in pointers}
    if asked is None and len(sizes) > 1:
        raise Refusal("INVALID_VALUE", "sizes of source and destination buffer do not match")
    if asked is not None and unsigned(asked, "the size") > min(sizes):
        raise Refusal("INVALID_VALUE", f"{asked} bytes are asked for, of {min(sizes)}")
    return min(sizes) if asked is None else int(asked)


@entry("clEnqueueSVMMemcpy")
def memcpy(
    queue: CommandQueue,
    is_blocking: bool,
    dst: SVMPointer,
    src: SVMPointer,
    wait_for: WaitList = None,
    byte_count: int | None = None,
) -> Event:
    ends = _pointer(dst, "dst"), _pointer(src, "src")
    nbytes = _size(byte_count, *ends)
    if not dst._data.flags.writeable:
        raise ValueError("buffer source array is read-only")
    to, origin = (svm.Address(end._data.ctypes.data, host_memory(end._data)) for end in ends)
    return Event._owning(svm.copy(usable(queue), to, origin, nbytes, listed(wait_for), is_blocking))


@entry("clEnqueueSVMMemFill")
def memfill(
    queue: CommandQueue,
    dst: SVMPointer,
    pattern: object,
    byte_count: int | None = None,
    wait_for: WaitList = None,
) -> Event:
    unit, nbytes = host_bytes(pattern).tobytes(), _size(byte_count, _pointer(dst, "dst"))
    return Event._owning(svm.fill(usable(queue), dst.svm_ptr, unit, nbytes, listed(wait_for)))


@entry("clEnqueueSVMMap")
def map(
    queue: CommandQueue,
    is_blocking: bool,
    flags: int,
    pointer: SVMPointer,
    wait_for: WaitList = None,
    size: int | None = None,
) -> Event:
    asked = _pointer(pointer, "svm").svm_ptr, _size(size, pointer), unsigned(flags, "flags")
    return Event._owning(svm.map(usable(queue), *asked, listed(wait_for), is_blocking))


@entry("clEnqueueSVMUnmap")
def unmap(queue: CommandQueue, pointer: SVMPointer, wait_for: WaitList = None) -> Event:
    address = _pointer(pointer, "svm").svm_ptr
    return Event._owning(svm.unmap(usable(queue), address, listed(wait_for)))


@entry("clEnqueueSVMMigrateMem")
def migrate_mem(
    queue: CommandQueue,
    svms: Iterable[SVMPointer],
    flags: int | None = None,
    wait_for: WaitList = None,
) -> Event:
    addresses = [_pointer(each, "each of svms").svm_ptr for each in svms]
    return Event._owning(svm.migrate(usable(queue), addresses, flags or 0, listed(wait_for)))
