"""Ten floats go round a ring of devices: one way that is a bug, and three that are right.

For four OpenCL devices with no GPU, set POCL_DEVICES="pthread pthread pthread pthread".
"""

import contextlib

import numpy as np

import simgpu

DATA = np.arange(10, dtype=np.float32)


def explicit_ring(kind, permit):
    """Each queue copies its own device's block to the next device's."""
    with simgpu.Context(profile="quad") as ctx, contextlib.ExitStack() as cleanup:
        devices = ctx.devices
        # The ring ends in a second block of the first device.
        route = [*devices, devices[0]]
        blocks = [cleanup.enter_context(device.alloc(DATA.nbytes, kind)) for device in route]
        event = devices[0].queue.copy(blocks[0], DATA)
        for index, device in enumerate(devices):
            if permit and device.can_access_peer(route[index + 1]):
                device.enable_peer_access(route[index + 1])
            event = device.queue.copy(blocks[index + 1], blocks[index], after=[event])
        result = np.zeros_like(DATA)
        devices[0].queue.copy(result, blocks[-1], after=[event]).wait()
        if ctx.findings:  # `simgpu run` collects findings, where a plain run raises them
            raise simgpu.HazardError(ctx.findings[0])
        return result


def managed_ring(profile):
    with simgpu.Context(profile=profile) as ctx:
        buf = ctx.array(DATA)
        for device in [*ctx.devices, ctx.device]:
            buf = buf.copy(queue=device.queue)
        print(f"  on {profile}, {ctx.stats.bytes_between_devices} bytes went device to device")
        return buf.numpy()


try:
    explicit_ring("device", permit=False)
    print("no permission was missed: this machine has one device, or the finding is allowed")
except simgpu.HazardError as error:
    print(error, end="\n\n")

for title, ring in {
    "with permission": lambda: explicit_ring("device", permit=True),
    "with shared memory": lambda: explicit_ring("shared", permit=False),
    "with Buffers": lambda: managed_ring("quad"),
    "with Buffers, where only some devices are linked": lambda: managed_ring("islands"),
}.items():
    print(title)
    assert (ring() == DATA).all()
    print("  the data came back")
