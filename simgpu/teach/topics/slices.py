"""a dirty flag on each handle loses what is written through a slice

The kernel wrote through the slice, and the slice's own flag says so. The parent's flag is another
variable, so the parent believes that its host copy is current, and never downloads. Every command
is legal, so there is nothing to report: the answer is just old.

One shared flag would mend this program but not the next: with one half newer on the host and the
other on the device, a copy in either direction destroys data.

State belongs to the storage, region by region, and a Buffer is only a window on it. Only the half
that the kernel wrote comes back.
"""

import numpy as np

import simgpu


class Handle:
    """A toy buffer: a host array, device memory, and a flag that says which is newer."""

    def __init__(self, host: np.ndarray, memory: simgpu.Memory) -> None:
        self.host, self.memory, self.device_dirty = host, memory, False

    def first(self, count: int) -> "Handle":
        return Handle(self.host[:count], self.memory[: count * self.host.itemsize])

    def read(self, queue: simgpu.Queue) -> np.ndarray:
        if self.device_dirty:
            queue.copy(self.host, self.memory).wait()
        return self.host


def wrong(ctx: simgpu.Context) -> object:
    ones = ctx.elementwise("int *a", "a[i] = 1")
    with ctx.device.alloc(32) as memory:
        whole = Handle(np.zeros(8, np.int32), memory)
        half = whole.first(4)
        ones(half.memory)
        half.device_dirty = True
        return whole.read(ctx.device.queue)


def fixed(ctx: simgpu.Context) -> object:
    ones = ctx.elementwise("int *a", "a[i] = 1")
    whole = ctx.array(np.zeros(8, np.int32))
    ones(whole[:4])
    return f"{whole.numpy()}, having downloaded {ctx.stats.bytes_to_host} of {whole.nbytes} bytes"
