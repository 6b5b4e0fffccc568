"""a crop outlives the handle that owned its memory

The crop points into the parent's allocation, but does not own it. When the function returns, the
parent goes and frees the memory under the crop. Letting every handle free its memory only trades
this for a double free, and letting none do so for a leak.

Every view keeps the storage alive, and the storage owns the device memory. It is freed with the
last view, whichever that is.
"""

import numpy as np

import simgpu


class Owner:
    """A toy buffer, which frees its memory when it is dropped."""

    def __init__(self, memory: simgpu.Memory) -> None:
        self.memory = memory

    def __del__(self) -> None:
        self.memory.free()


def wrong(ctx: simgpu.Context) -> object:
    def last_half() -> simgpu.Memory:
        image = Owner(ctx.device.alloc(32))
        ctx.device.queue.fill(image.memory, np.int32(7))
        return image.memory[16:]

    crop, result = last_half(), np.zeros(4, np.int32)
    ctx.device.queue.copy(result, crop).wait()
    return result


def fixed(ctx: simgpu.Context) -> object:
    def last_half() -> simgpu.Buffer:
        image = ctx.empty(8, np.int32)
        image.fill(7)
        return image[4:]

    crop = last_half()
    result, held = crop.numpy(), ctx.stats.live_bytes
    del crop
    return f"{result}; {held} bytes are live with the crop, and {ctx.stats.live_bytes} without"
