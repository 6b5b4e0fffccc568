"""Host memory without a map looks right on an integrated GPU, and is stale on a discrete one."""

import numpy as np

import simgpu

SOURCE = """__kernel void twice(__global int *out, __global const int *in) {
    out[get_global_id(0)] = 2 * in[get_global_id(0)];
}"""


def without_maps(ctx):
    source, result = np.full(1024, 1, np.int32), np.zeros(1024, np.int32)
    twice = ctx.program(SOURCE).twice
    with ctx.device.use_host(source) as src, ctx.device.use_host(result) as dst:
        twice(dst, src, global_size=1024).wait()
        source[:] = 21  # wrong: the device may keep its copy
        twice(dst, src, global_size=1024).wait()
        host_sees = result[0]  # wrong: the result may still be on the device
        computed = np.zeros(1, np.int32)
        ctx.device.queue.copy(computed, dst[:4]).wait()
        twice(dst, src, global_size=1024)  # wrong: this result is never fetched
    print(f"  no maps:   the kernel computed {computed[0]}, the host sees {host_sees}")


def with_maps(ctx):
    source, result = np.full(1024, 1, np.int32), np.zeros(1024, np.int32)
    queue = ctx.device.queue
    with ctx.device.use_host(source) as src, ctx.device.use_host(result) as dst:
        with queue.map(src, "w", np.int32) as array:
            array[:] = 21
        ctx.program(SOURCE).twice(dst, src, global_size=1024)
        with queue.map(dst, "r", np.int32) as array:
            print(f"  with maps: the host sees {array[0]}")
            assert (array == 42).all()


for profile in ("discrete", "integrated"):
    with simgpu.Context(profile=profile, on_finding="collect") as ctx:
        print(ctx.device.name)
        with_maps(ctx)
        assert not ctx.findings
        without_maps(ctx)
    print("  findings: ", ", ".join(finding.kind for finding in ctx.findings) or "none")
