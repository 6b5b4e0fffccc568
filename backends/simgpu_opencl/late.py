"""Uploads from an array that an earlier command has yet to write.

NVIDIA's driver reads up to 64 KiB of pageable memory as the upload is enqueued, whatever the upload
waits for. So such an upload is enqueued only once its turn has come, by a thread of its own, and a
user event stands for it in its queue.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

import pyopencl as cl

from simgpu_opencl.handles import CLQueue
from simgpu_opencl.transfers import After


def upload_late(queue: CLQueue, after: After, upload: Callable[[CLQueue], cl.Event]) -> cl.Event:
    """Return the event of an upload that `upload` enqueues when all that it waits for is over."""
    native = queue.queue
    side = CLQueue(cl.CommandQueue(native.context, native.device), queue.alignment)
    turn, over = cl.enqueue_marker(native, after), cl.UserEvent(native.context)
    native.flush()

    def work() -> None:
        status = cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
        try:
            turn.wait()
            upload(side).wait()
            status = cl.command_execution_status.COMPLETE
        except cl.Error:
            pass  # the status tells whoever waits
        finally:
            over.set_status(status)

    threading.Thread(target=work, name="simgpu-upload").start()
    return cl.enqueue_marker(native, [over])
