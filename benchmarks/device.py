"""The managed level on an OpenCL device, beside hand-written PyOpenCL on the same device."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.reduction
import pyopencl.tools

import simgpu
from benchmarks.timing import duration, race_on_a_gpu, table
from examples import pipelines
from simgpu_opencl.devices import select

SOURCE = """
__kernel void add(__global float *out, __global const float *a, __global const float *b) {
    size_t i = get_global_id(0);
    out[i] = a[i] + b[i];
}
__kernel void axpy(__global float *out, __global const float *a, __global const float *b, float k) {
    size_t i = get_global_id(0);
    out[i] = k * a[i] + b[i];
}
__kernel void touch(__global float *p) { p[get_global_id(0)] += 1; }
"""
LAUNCHES = 2000
REPEATS = 20
BIG = 1 << 26  # floats in 256 MiB


class Bench:
    """Each measurement yields rows of: work, our seconds, the peer, its seconds, the target.

    The context has `timing=False` and the peer's queue has no profiling, unless a row says so.
    """

    def __init__(self, ctx):
        self.ctx, self.program = ctx, ctx.program(SOURCE)
        self.context = cl.Context(select("")[:1])
        self.queue = cl.CommandQueue(self.context)
        self.add = cl.Kernel(cl.Program(self.context, SOURCE).build(), "add")
        self.add.set_scalar_arg_dtypes([None] * 3)
        self.pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))

    def dirty(self, buffer):
        """Leave all of a buffer current only on the device, at the cost of a tiny launch."""
        self.program.touch(buffer, global_size=64).wait()

    def launches(self):
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        with simgpu.Context("opencl") as timed:
            yield from self._launches(self.ctx, self.queue, "`timing=False`", "a plain queue")
            queue = cl.CommandQueue(self.context, properties=profiling)
            yield from self._launches(timed, queue, "timed", "a profiling queue")

    def _launches(self, ctx, queue, ours_is, theirs_is):
        """Three resident buffers and a changing scalar. Both sides keep their event."""
        axpy, raw_axpy = ctx.program(SOURCE).axpy, cl.Kernel(self.add.program, "axpy")
        raw_axpy.set_scalar_arg_dtypes([None, None, None, np.float32])
        out, a, b = (ctx.zeros(1024) for _ in range(3))
        arrays = [cla.zeros(queue, 1024, np.float32, allocator=self.pool) for _ in range(3)]
        x, y, z = (array.data for array in arrays)

        def ours():
            for turn in range(LAUNCHES):
                event = axpy(out, a, b, turn / 2, global_size=1024)
            event.wait()

        def raw():
            for turn in range(LAUNCHES):
                event = raw_axpy(queue, (1024,), None, x, y, z, turn / 2)
            event.wait()

        def operation():
            for _ in range(LAUNCHES):
                arrays[1] + arrays[2]
            queue.finish()

        times = race_on_a_gpu(ours, raw, operation, rounds=15)
        mine, kept, array = (time / LAUNCHES for time in times)
        yield f"launch, {ours_is}", mine, f"kept kernel on {theirs_is}", kept, "at most 1.6"
        yield f"launch, {ours_is}", mine, f"`a + b` with a pool on {theirs_is}", array, "under 1"

    def pipeline(self):
        ctx, program, shape = self.ctx, self.ctx.program(pipelines.SOURCE), (pipelines.SIZE,) * 2
        expected = pipelines.expected(1, 2)

        def ours():
            assert (pipelines.fixed(ctx, program, 1, 2).numpy() == expected).all()

        def theirs():
            older, newer = (
                cla.empty(self.queue, shape, np.int32, allocator=self.pool).fill(n) for n in (1, 2)
            )
            for _ in range(2, pipelines.STAGES):
                older, newer = newer, older + newer
            assert (newer.get() == expected).all()

        mine, peer = race_on_a_gpu(ours, theirs, rounds=101)
        yield "30-stage pipeline", mine, "`pyopencl.array` with a pool", peer, "at most 1.1"
        ctx.pool.enabled = False
        [uncached] = race_on_a_gpu(ours, rounds=31)
        ctx.pool.enabled = True
        yield "30-stage pipeline", mine, "ourselves, with no cache", uncached, ""

    def pinned(self):
        queue, flags = self.queue, cl.mem_flags
        buffer, device = self.ctx.zeros(BIG), cl.Buffer(self.context, flags.READ_WRITE, 4 * BIG)
        staging = cl.Buffer(self.context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, 4 * BIG)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        host, _ = cl.enqueue_map_buffer(queue, staging, access, 0, BIG, np.float32)
        buffer.numpy()

        def up():
            with buffer.host("w") as array:
                array[0] = 1
            buffer.to(self.ctx.device)
            self.ctx.finish()

        def down():
            self.dirty(buffer)
            with buffer.host("r") as array:
                assert array[0] > 1

        for way, ours, ends in (("up", up, (device, host)), ("down", down, (host, device))):
            mine, raw = race_on_a_gpu(ours, lambda ends=ends: cl.enqueue_copy(queue, *ends))
            yield f"256 MiB {way} through `host()`", mine, "raw pinned copy", raw, "at most 1.11"

    def pageable(self):
        ctx, data = self.ctx, np.random.default_rng(0).random(BIG, np.float32)

        def up(make):
            make(data).to(ctx.device)
            ctx.finish()

        mine, wrapped, peer = race_on_a_gpu(
            lambda: up(ctx.array),
            lambda: up(ctx.wrap),
            lambda: cla.to_device(self.queue, data, allocator=self.pool).finish(),
        )
        yield "256 MiB, `array()` then `to()`", mine, "`to_device`", peer, "under 1"
        yield "256 MiB, `wrap()` then `to()`", wrapped, "`to_device`", peer, ""
        buffer, array = ctx.array(data).reshape(8192, 8192), cla.to_device(self.queue, data)

        def down(view):
            self.dirty(buffer)
            return view.numpy()

        mine, peer = race_on_a_gpu(lambda: down(buffer), array.get)
        yield "256 MiB, `numpy()`", mine, "`get`", peer, "under 1"
        [crop] = race_on_a_gpu(lambda: down(buffer[4000:4256, 4000:4256]), rounds=51)
        assert (down(buffer)[1:] == data.reshape(8192, 8192)[1:]).all()
        yield "256² crop of 8192², dirtied anew", crop, "`get` of the whole", peer, "at most 0.01"

    def bandwidth(self):
        buffers = [self.ctx.zeros(BIG + 1024) for _ in range(3)]
        arrays = [cla.zeros(self.queue, BIG, np.float32) for _ in range(3)]

        def ours(start):
            views = [buffer[start : start + BIG] for buffer in buffers]
            for _ in range(REPEATS):
                self.program.add(simgpu.out(views[0]), *views[1:], global_size=BIG)
            self.ctx.finish()

        def raw():
            for _ in range(REPEATS):
                self.add(self.queue, (BIG,), None, *(array.data for array in arrays))
            self.queue.finish()

        times = race_on_a_gpu(lambda: ours(1024), lambda: ours(1), raw, rounds=5)
        aligned, unaligned, peer = (seconds / REPEATS for seconds in times)
        yield "add, three aligned 256 MiB views", aligned, "raw kernel", peer, "at most 1.05"
        yield "add, three unaligned 256 MiB views", unaligned, "raw kernel", peer, ""

    def reductions(self):
        """A dot product whose result the host reads, as a convergence test does."""
        arguments = "__global const float *x, __global const float *y"
        ours = self.ctx.reduction(arguments, "x[i] * y[i]", "a + b", "0", np.float32)
        theirs = cl.reduction.ReductionKernel(
            self.context, np.float32, "0", "a + b", "x[i] * y[i]", arguments
        )
        for power in (10, 16, 20, 23, 26):
            data = np.random.default_rng(0).random((2, 1 << power), np.float32)
            buffers = [self.ctx.array(row) for row in data]
            arrays = [cla.to_device(self.queue, row, allocator=self.pool) for row in data]
            np.testing.assert_allclose(float(ours(*buffers)), theirs(*arrays).get(), rtol=1e-4)
            mine, peer = race_on_a_gpu(
                lambda buffers=buffers: ours(*buffers).item(),
                lambda arrays=arrays: theirs(*arrays, allocator=self.pool).get(),
                rounds=101 if power < 23 else 21,
            )
            work = f"dot product of 2^{power} floats, read"
            yield work, mine, "`ReductionKernel` with a pool", peer, "at most 1.2"


def main():
    with simgpu.Context("opencl", timing=False) as ctx:
        print(f"Device: {ctx.device.name}\n")
        bench = Bench(ctx)
        parts = (
            bench.launches,
            bench.pipeline,
            bench.pinned,
            bench.pageable,
            bench.bandwidth,
            bench.reductions,
        )
        rows = [
            (work, duration(mine), peer, duration(theirs), f"{mine / theirs:.3g}", target)
            for part in parts
            for work, mine, peer, theirs, target in part()
        ]
    table(("work", "simgpu", "peer", "its time", "ratio", "target"), rows)


if __name__ == "__main__":
    main()
