"""Shared virtual memory."""

import ctypes

from simgpu.compat.icd import data, handles
from simgpu.compat.icd.abi import After, Bits, Pointer, Size, UInt, routine
from simgpu.compat.icd.api.events import may_block
from simgpu.driver import svm, transfers
from simgpu.driver.constants import kernel_exec_info
from simgpu.driver.contexts import Context
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.events import Event
from simgpu.driver.kernels import Kernel
from simgpu.driver.queues import Queue


@routine
def clSVMAlloc(context: Context, flags: Bits, size: Size, alignment: UInt) -> Pointer:
    memory = svm.allocate(context, flags, size, alignment)
    handles.address_of(memory)  # so that it is listed if it is still held at the end
    return memory.base


@routine
def clSVMFree(context: Context, address: Pointer) -> None:
    if address:
        svm.free(context, address)


@routine
def clEnqueueSVMFree(
    queue: Queue, count: UInt, listed: Pointer, notify: Pointer, user: Pointer, after: After
) -> Event:
    data.check_list(count, listed, "pointers")
    addresses = data.words(listed, count) if count else ()
    if not notify:
        return svm.enqueue_free(queue, addresses, after)
    call = data.callback(notify, user, ctypes.c_size_t, ctypes.c_uint32, ctypes.c_void_p)
    kept = (ctypes.c_size_t * count)(*addresses)
    return svm.enqueue_free(queue, addresses, after, lambda: call(queue.address, count, kept))


@routine
def clEnqueueSVMMemcpy(
    queue: Queue, blocking: UInt, dst: Pointer, src: Pointer, size: Size, after: After
) -> Event:
    to, origin = (svm.Address(end, data.host_memory(end)) for end in (dst, src))
    return svm.copy(queue, to, origin, size, after, may_block(blocking))


@routine
def clEnqueueSVMMemFill(
    queue: Queue, address: Pointer, pattern: Pointer, pattern_size: Size, size: Size, after: After
) -> Event:
    transfers.check_pattern(pattern_size, 0, size)
    unit = ctypes.string_at(data.needed(pattern, "the pattern"), pattern_size)
    return svm.fill(queue, address, unit, size, after)


@routine
def clEnqueueSVMMap(
    queue: Queue, blocking: UInt, flags: Bits, address: Pointer, size: Size, after: After
) -> Event:
    return svm.map(queue, address, size, flags, after, may_block(blocking))


@routine
def clEnqueueSVMUnmap(queue: Queue, address: Pointer, after: After) -> Event:
    return svm.unmap(queue, address, after)


@routine
def clEnqueueSVMMigrateMem(
    queue: Queue, count: UInt, listed: Pointer, sizes: Pointer, flags: Bits, after: After
) -> Event:
    return svm.migrate(queue, data.words(listed, count, "the list of pointers"), flags, after)


@routine
def clSetKernelArgSVMPointer(kernel: Kernel, index: UInt, address: Pointer) -> None:
    kernel.set_svm_argument(index, address)


@routine
def clSetKernelExecInfo(kernel: Kernel, name: UInt, size: Size, value: Pointer) -> None:
    context = kernel.program.context
    svm.require(context)
    data.needed(value, "the value")
    if name == kernel_exec_info.SVM_PTRS and not size % handles.WORD:
        addresses = filter(None, data.words(value, size // handles.WORD))
        kernel.reachable = [svm.pointer(context, address).memory for address in addresses]
    elif name != kernel_exec_info.SVM_FINE_GRAIN_SYSTEM or size != 4:
        raise Refusal("INVALID_VALUE", "give SVM_PTRS whole pointers, or the other name a cl_bool")
    elif ctypes.c_uint32.from_address(value).value:
        raise Unsupported("fine-grained SVM", "allocate coarse-grained SVM, and map it")
