"""Coarse-grained shared virtual memory (SVM).

An allocation is a buffer on host memory of the driver's own, which a device caches as it does that
of `USE_HOST_PTR`. The program knows it only by addresses, and kernels see the same addresses.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simgpu.backend import features
from simgpu.backend.operands import Bytes, Window
from simgpu.core.stream.commands import Command
from simgpu.driver import flags as rules
from simgpu.driver import maps, transfers
from simgpu.driver.commands import WaitList, submit
from simgpu.driver.constants import svm_mem_flags
from simgpu.driver.contexts import Context
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.events import Event
from simgpu.driver.memory import HostMemory, Memory
from simgpu.driver.queues import Queue
from simgpu.driver.transfers import Side
from simgpu.errors import NOWHERE, Finding, caller_site, site_line

_LARGEST_TYPE = 128
_FINE_GRAINED = svm_mem_flags.SVM_FINE_GRAIN_BUFFER | svm_mem_flags.SVM_ATOMICS


class Svm(Memory):
    noun = "SVM allocation"

    def __init__(self, context: Context, flags: int, data: Bytes) -> None:
        super().__init__(context, flags, context.heap.share(data))
        self.data = data
        self.base: int = data.ctypes.data
        self.unmapped_by: Command | None = None


class SvmPointer(NamedTuple):
    memory: Svm
    start: int

    def side(self, nbytes: int) -> Side:
        if self.start + nbytes > self.memory.usable and not self.memory.deleted:
            summary = (
                f"a command is given {nbytes:,} bytes from byte {self.start:,} of an SVM"
                f" allocation, which has {self.memory.usable:,}"
            )
            made = site_line("allocated", self.memory.site)
            raise _misuse(self.memory.context, summary, "give a size that fits", made)
        return Side(self.memory, Window.flat(self.memory.allocation.handle, self.start, nbytes))


class Address(NamedTuple):
    """A pointer that may be to SVM or to ordinary memory of the host."""

    value: int
    host: HostMemory


def require(context: Context) -> None:
    for device in context.devices:
        device.require("shared virtual memory (SVM)", features.SVM)


def allocate(context: Context, flags: int, size: int, alignment: int) -> Svm:
    require(context)
    if flags & _FINE_GRAINED:
        raise Unsupported("fine-grained SVM", "allocate coarse-grained SVM, and map it")
    if flags & ~sum((svm_mem_flags.READ_WRITE, svm_mem_flags.READ_ONLY, svm_mem_flags.WRITE_ONLY)):
        raise Refusal("INVALID_VALUE", f"SVM has no such flags as {flags:#x}")
    rules.check_valid(flags)
    if alignment.bit_count() > 1:
        raise Refusal("INVALID_VALUE", f"the alignment {alignment} is no power of two")
    context.heap.check_room(size)
    alignment = max(alignment, _LARGEST_TYPE)
    block = np.empty(size + alignment, np.uint8)
    memory = Svm(context, flags, block[-block.ctypes.data % alignment :][:size])
    context.shared.add(memory.data, memory)
    return memory


def _misuse(context: Context, summary: str, fix: str, *details: str) -> Refusal:
    """Report a bad pointer, with which a driver would crash or do harm, and return the refusal."""
    site = caller_site()
    details = (site_line("called", site), *details)
    context.machine.report(Finding("api-misuse", summary, details, fix, site, cause="svm-pointer"))
    return Refusal("INVALID_VALUE", summary)


def _find(context: Context, address: int) -> SvmPointer | None:
    memory = context.shared.at(address)
    return None if memory is None else SvmPointer(memory, address - memory.base)


def pointer(context: Context, address: int) -> SvmPointer:
    """Return what an address points to, even if that was freed."""
    require(context)
    if not address:
        raise Refusal("INVALID_VALUE", "the SVM pointer is null")
    if found := _find(context, address):
        return found
    fix = "allocate it as SVM in this context; the device cannot reach ordinary host memory"
    raise _misuse(context, "a pointer that must be to SVM is not", fix)


# Commands


def copy(
    queue: Queue, dst: Address, src: Address, nbytes: int, wait_list: WaitList, blocking: bool
) -> Event:
    require(queue.context)
    if not (dst.value and src.value):
        raise Refusal("INVALID_VALUE", "a pointer is null")
    if abs(dst.value - src.value) < nbytes:
        raise Refusal("MEM_COPY_OVERLAP", "the source and the destination share bytes")
    if not nbytes:
        return submit(queue, wait_list, "SVM_MEMCPY", (), None, blocking=blocking)
    used, windows, places, source = [], [], [], None
    for end in (dst, src):
        if found := _find(queue.context, end.value):
            used.append(found.memory)
            windows.append(found.side(nbytes).window)
        else:
            windows.append(Window.flat(source := end.host(nbytes), 0, nbytes))
        places.append(queue.device.index if found else None)
    route, enqueue = (places[1], places[0]), queue.machine.stream.copy
    work = functools.partial(enqueue, dst=windows[0], src=windows[1], route=route)
    return submit(queue, wait_list, "SVM_MEMCPY", used, work, blocking=blocking, source=source)


def fill(queue: Queue, address: int, pattern: bytes, nbytes: int, wait_list: WaitList) -> Event:
    target = pointer(queue.context, address)
    transfers.check_pattern(len(pattern), target.start, nbytes)
    return transfers.fill(queue, "SVM_MEMFILL", target.side(nbytes), pattern, wait_list)


def map(
    queue: Queue, address: int, nbytes: int, flags: int, wait_list: WaitList, blocking: bool
) -> Event:
    target = pointer(queue.context, address)
    if not nbytes:
        raise Refusal("INVALID_VALUE", "a map cannot be empty")
    return maps.Mapping(queue, *target.side(nbytes), flags).open("SVM_MAP", wait_list, blocking)


def unmap(queue: Queue, address: int, wait_list: WaitList) -> Event:
    memory = pointer(queue.context, address).memory
    if memory.deleted:
        return submit(queue, wait_list, "SVM_UNMAP", [memory], None)
    event = maps.at(memory, address).close(queue, wait_list, "SVM_UNMAP")
    memory.unmapped_by = event.command
    return event


def migrate(queue: Queue, addresses: Sequence[int], flags: int, wait_list: WaitList) -> Event:
    """Memory migrates by itself, and keeps its contents whatever the flags allow."""
    used = [pointer(queue.context, address).memory for address in addresses]
    transfers.check_migration(used, flags)
    return submit(queue, wait_list, "SVM_MIGRATE_MEM", used, None)


# Freeing


def free(context: Context, address: int, after: Command | None = None) -> None:
    """Free an allocation now, or as if after a command. Neither waits for anything."""
    memory, start = pointer(context, address)
    site, made = caller_site(), site_line("allocated", memory.site)
    if start:
        summary = f"the pointer that is freed is {start:,} bytes into its SVM allocation"
        raise _misuse(context, summary, "free the pointer that the allocation gave", made)
    if memory.deleted:
        first = memory.released_at or NOWHERE
        details = (site_line("freed", site), site_line("first freed", first), made)
        summary, fix = "an SVM allocation is freed twice", "free each allocation once"
        twice = Finding("double-free", summary, details, fix, site, other_site=first, cause="svm")
        context.machine.report(twice)
        return
    _check_idle(memory, after)
    context.heap.free(memory.allocation)
    memory.release()
    while memory.maps:  # each holds the object through which it was made
        if isinstance(mapping := memory.maps.pop(), maps.Mapping):
            mapping.is_open = False
            mapping.memory.let_go()
    context.shared.retire(memory.data)


def _check_idle(memory: Svm, after: Command | None) -> None:
    """An unmap is exempt: nearly every program frees right after one, and drivers allow for it."""
    machine = memory.machine
    with machine.stream.lock:
        users = [each for commands in memory.users.values() for each in commands]
        pending = [
            each
            for each in machine.stream.unfinished(users)
            if each is not memory.unmapped_by
            and not (after and machine.hosting.precedes(each.handle, after.handle))
        ]
    if pending:
        site, used = caller_site(), machine.hosting.site_of(pending[0].handle)
        summary = "SVM is freed while a command that uses it may still be pending"
        details = (
            site_line("freed", site),
            site_line("the command was enqueued", used),
            site_line("allocated", memory.site),
        )
        machine.report(
            Finding("use-after-free", summary, details, site=site, other_site=used, cause="svm")
        )


def enqueue_free(
    queue: Queue,
    addresses: Sequence[int],
    wait_list: WaitList,
    instead: Callable[[], object] | None = None,
) -> Event:
    """With `instead`, that function is called in the command's turn, and does the freeing."""
    require(queue.context)
    event = submit(queue, wait_list, "SVM_FREE", (), None)
    for address in filter(None, addresses):
        if instead is None:
            free(queue.context, address, event.command)
        elif found := _find(queue.context, address):
            _check_idle(found.memory, event.command)
            found.memory.users.clear()
    if instead is not None:
        queue.machine.callbacks.add([event.command], instead)
    return event
