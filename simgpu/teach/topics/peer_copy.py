"""a direct copy between devices works only where they have a link

This machine has two pairs of devices, with a link inside each pair and none between them. The toy
works from device 0 to device 1, as it would on any two-card workstation. From device 0 to device
2 there is no direct way: the data has to go down to the host and up again, with a wait in
between.

A Buffer picks the route for each move: direct between peers, and else through the host.
"""

import numpy as np

import simgpu

PROFILES = ("islands",)


def move(memory: simgpu.Memory, source: simgpu.Device, target: simgpu.Device) -> simgpu.Memory:
    """A toy transfer, which always copies directly."""
    if target.can_access_peer(source):
        target.enable_peer_access(source)
    moved = target.alloc(memory.nbytes)
    target.queue.copy(moved, memory)
    return moved


def wrong(ctx: simgpu.Context) -> object:
    first, result = ctx.devices[0], np.zeros((2, 4), np.int32)
    with first.alloc(16) as source:
        first.queue.fill(source, np.int32(7)).wait()
        for row, device in zip(result, ctx.devices[1:3], strict=True):
            with move(source, first, device) as moved:
                device.queue.copy(row, moved).wait()
    return result.tolist()


def fixed(ctx: simgpu.Context) -> object:
    data, routes = ctx.empty(4, np.int32), []
    data.fill(7, queue=ctx.devices[0].queue)
    for device in ctx.devices[1:3]:
        data.to(device)
        routes.append(
            f"{ctx.stats.bytes_between_devices} direct, {ctx.stats.bytes_to_host} by host"
        )
    return f"{data.numpy()}; bytes so far: {', then '.join(routes)}"
