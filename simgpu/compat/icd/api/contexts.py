"""The platform, devices, contexts and queues."""

import ctypes
from collections.abc import Sequence

from simgpu.compat.icd import data, handles, wording
from simgpu.compat.icd.abi import Bits, Pointer, Size, UInt, objects_at, routine
from simgpu.compat.icd.api import objects
from simgpu.core.tracing.native import assigned_name
from simgpu.driver import constants as cl
from simgpu.driver import devices, queues
from simgpu.driver.contexts import Context, Properties, platform_in
from simgpu.driver.devices import Device, Platform
from simgpu.driver.errors import Refusal
from simgpu.driver.queues import Queue
from simgpu.errors import caller_site

objects.define("Device", Device)
objects.define_counting("DeviceEXT", Device)
objects.define("Context", Context)
objects.define("CommandQueue", Queue)


def _list(items: Sequence[object], room: int, out: int, count_out: int) -> None:
    data.needed(out or count_out, "the list, like its length,")
    data.reply_list(items, room, out, count_out)


@routine
def clGetPlatformIDs(room: UInt, out: Pointer, count_out: Pointer) -> None:
    _list([devices.platform()], room, out, count_out)


routine(clGetPlatformIDs, "clIcdGetPlatformIDsKHR")


@routine
def clGetPlatformInfo(
    platform: Platform | None, query: UInt, room: Size, out: Pointer, size_out: Pointer
) -> None:
    data.reply((platform or devices.platform()).info(query), query, room, out, size_out)


@routine
def clGetDeviceIDs(
    platform: Platform | None, type: Bits, room: UInt, out: Pointer, count_out: Pointer
) -> None:
    chosen = platform or devices.platform()
    _list(chosen.devices_of(type), room, out, count_out)
    chosen.some_devices_of(type)


@routine
def clCreateSubDevices(
    device: Device, properties: Pointer, room: UInt, out: Pointer, count_out: Pointer
) -> None:
    device.partition()


routine(clCreateSubDevices, "clCreateSubDevicesEXT")


@routine
def clUnloadCompiler() -> None:
    """It is only a hint."""


@routine
def clUnloadPlatformCompiler(platform: Platform) -> None:
    """It is only a hint."""


def _properties(address: int) -> Properties:
    return [
        (name, handles.lookup(value, Platform) if name == cl.context_properties.PLATFORM else value)
        for name, value in data.properties(address)
    ]


def _context(chosen: Sequence[Device], properties: Properties, notify: int, user: int) -> Context:
    tell = data.callback(notify, user, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_size_t)
    context = Context.create(chosen, properties, wording.reword)
    context.closes_at_once = True
    context.machine.hosting.expect_native_threads()
    if tell is not None:
        context.machine.notify = lambda text: tell(text.encode(errors="replace"), 0, 0)
    return context


@routine
def clCreateContext(
    properties: Pointer, count: UInt, listed: Pointer, notify: Pointer, user: Pointer
) -> Context:
    pairs = _properties(properties)
    chosen = objects_at(data.needed(listed, "the list of devices"), count, Device)
    return _context(chosen, pairs, notify, user)


@routine
def clCreateContextFromType(
    properties: Pointer, type: Bits, notify: Pointer, user: Pointer
) -> Context:
    pairs = _properties(properties)
    chosen = (platform_in(pairs) or devices.platform()).some_devices_of(type)
    return _context(chosen, pairs, notify, user)


@routine
def clSetContextDestructorCallback(context: Context, notify: Pointer, user: Pointer) -> None:
    context.devices[0].require("clSetContextDestructorCallback")
    call = data.callback(data.needed(notify, "the callback"), user, ctypes.c_size_t)
    context.on_delete.append(lambda _: call(context.address))


def _queue_names(context: Context) -> list[str]:
    """Only a trace looks up the line of every call, so only then is a name worth the time."""
    is_traced = context.machine.stream.observer is not None
    name = assigned_name(caller_site()) if is_traced else None
    return [name] if name else []


@routine
def clCreateCommandQueue(context: Context, device: Device, flags: Bits) -> Queue:
    return Queue.create(context, device, flags, _queue_names(context))


@routine
def clCreateCommandQueueWithProperties(
    context: Context, device: Device, properties: Pointer
) -> Queue:
    pairs = data.properties(properties)
    queue = Queue.create(context, device, queues.flags_in(pairs), _queue_names(context))
    queue.properties = [*(item for pair in pairs for item in pair), 0] if properties else []
    return queue


@routine
def clSetCommandQueueProperty(queue: Queue, flags: Bits, enable: UInt, old_out: Pointer) -> None:
    data.put(old_out, queue.flags)
    if queue.flags & flags != flags * bool(enable):
        raise Refusal("INVALID_QUEUE_PROPERTIES", "a queue keeps the properties that it was given")


@routine
def clFlush(queue: Queue) -> None:
    queue.flush()
