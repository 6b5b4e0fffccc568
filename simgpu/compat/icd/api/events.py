"""Events, waits, and the commands that only wait."""

import ctypes

from simgpu.compat.icd import data, handles
from simgpu.compat.icd.abi import After, Int, Pointer, UInt, objects_at, routine
from simgpu.compat.icd.api import objects
from simgpu.driver import callbacks, commands, events
from simgpu.driver.contexts import Context
from simgpu.driver.events import Event, UserEvent
from simgpu.driver.queues import Queue
from simgpu.errors import Finding, caller_site, site_line

objects.define("Event", Event)
objects.define_query("clGetEventProfilingInfo", Event, Event.profiling_info)


def may_block(blocking: int = True) -> bool:
    """Return `blocking`, and report a call that blocks inside a callback."""
    if blocking and callbacks.is_calling_back():
        site, summary = caller_site(), "a callback makes a blocking call, which may never return"
        fix = "use the non-blocking form with another callback, or wake a thread of your own"
        details = (site_line("blocks", site),)
        handles.report(Finding("api-misuse", summary, details, fix, site, cause="callback"))
    return bool(blocking)


def _listed(count: int, listed: int) -> list[Event]:
    return objects_at(data.needed(count and listed, "the list of events"), count, Event)


@routine
def clFinish(queue: Queue) -> None:
    may_block()
    queue.finish()


@routine
def clWaitForEvents(count: UInt, listed: Pointer) -> None:
    may_block()
    events.wait_for(_listed(count, listed))


@routine
def clCreateUserEvent(context: Context) -> Event:
    return UserEvent(context)


@routine
def clSetUserEventStatus(event: UserEvent, status: Int) -> None:
    event.set_status(status)


@routine
def clSetEventCallback(event: Event, status: Int, notify: Pointer, user: Pointer) -> None:
    call = data.callback(data.needed(notify, "the callback"), user, ctypes.c_size_t, ctypes.c_int32)
    event.add_callback(status, lambda reached: call(event.address, reached))


@routine
def clEnqueueMarkerWithWaitList(queue: Queue, after: After) -> Event:
    return commands.marker(queue, after)


@routine
def clEnqueueBarrierWithWaitList(queue: Queue, after: After) -> Event:
    return commands.barrier(queue, after)


@routine
def clEnqueueMarker(queue: Queue, event_out: Pointer) -> None:
    data.put(data.needed(event_out, "the event"), handles.address_of(commands.marker(queue, ())))


@routine
def clEnqueueBarrier(queue: Queue) -> None:
    commands.barrier(queue, ()).release()


@routine
def clEnqueueWaitForEvents(queue: Queue, count: UInt, listed: Pointer) -> None:
    commands.barrier(queue, _listed(count, listed)).release()
