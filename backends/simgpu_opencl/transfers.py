"""Copies and fills, each as the cheapest commands that OpenCL has for its shape."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from simgpu.backend.operands import Window, byte_span
from simgpu_opencl.handles import CLMemory, CLQueue
from simgpu_opencl.strided import StridedCopies

After = Sequence[cl.Event] | None
_FILL_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


def scratch(context: cl.Context, nbytes: int) -> CLMemory:
    """Return memory that the driver frees once it is dropped and its commands are over."""
    return CLMemory(cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes), nbytes)


def _is_rect(window: Window, axes: int) -> bool:
    """Say whether the last `axes` axes have pitches that OpenCL accepts."""
    shape, strides = window.shape[-axes:], window.strides[-axes:]
    rows = strides[-2] >= shape[-1]
    return rows and (
        axes == 2 or (strides[0] >= shape[1] * strides[1] and not strides[0] % strides[1])
    )


def _rects(device: Window, host: Window) -> Iterator[tuple[int, int, int]]:
    """Yield the offsets of each rect copy, and how many axes it takes."""
    if len(device.shape) == 1:
        yield device.offset, host.offset, 1
        return
    fits = (
        n for n in (3, 2) if n <= len(device.shape) and _is_rect(device, n) and _is_rect(host, n)
    )
    axes = next(fits, 1)
    for index in itertools.product(*map(range, device.shape[:-axes])):
        first, second = (
            side.offset + sum(i * stride for i, stride in zip(index, side.strides, strict=False))
            for side in (device, host)
        )
        yield first, second, axes


@functools.lru_cache(maxsize=256)
def _period(pattern: bytes) -> int:
    """Return the shortest size that OpenCL can fill with and that makes up `pattern`, or 0."""
    return next((n for n in _FILL_SIZES if pattern == pattern[:n] * (len(pattern) // n)), 0)


def _origin(offset: int, pitches: Sequence[int]) -> tuple[int, ...]:
    """Spell an offset in bytes, rows and slices, since some drivers refuse an x past the row."""
    origin = []
    for pitch in reversed(pitches):
        whole, offset = divmod(offset, pitch)
        origin.append(whole)
    return offset, *reversed(origin)


class Transfers:
    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self.strided = StridedCopies(context)

    def on_device(self, queue: CLQueue, dst: Window, src: Window, after: After) -> cl.Event:
        if len(dst.shape) > 1:
            return self.strided.copy(queue.queue, dst, src, after)
        return cl.enqueue_copy(
            queue.queue,
            dst.memory.buffer,
            src.memory.buffer,
            byte_count=dst.shape[0],
            src_offset=src.offset,
            dst_offset=dst.offset,
            wait_for=after,
        )

    def with_host(
        self, queue: CLQueue, device: Window, host: Window, after: After, *, download: bool
    ) -> list[cl.Event]:
        """Return the events of one or more commands, of which the last waits for the others."""
        events = []
        for device_offset, host_offset, axes in _rects(device, host):
            options: dict[str, Any]
            if axes == 1:
                array = host.memory[host_offset : host_offset + host.shape[-1]]
                options = {"src_offset" if download else "dst_offset": device_offset}
            else:
                stop = byte_span(host_offset, host.shape[-axes:], host.strides[-axes:])[1]
                array = host.memory[host_offset:stop]
                pitches = device.strides[-2 : -axes - 1 : -1]
                options = {
                    "buffer_origin": _origin(device_offset, pitches),
                    "host_origin": (0, 0, 0),
                    "region": device.shape[: -axes - 1 : -1],
                    "buffer_pitches": pitches,
                    "host_pitches": host.strides[-2 : -axes - 1 : -1],
                }
            ends = (array, device.memory.buffer) if download else (device.memory.buffer, array)
            event = cl.enqueue_copy(
                queue.queue, *ends, is_blocking=False, wait_for=after, **options
            )
            queue.host_copies.append((event, array, download))
            events.append(event)
            after = None if queue.in_order else [event]
        return events

    def fill(self, queue: CLQueue, dst: Window, pattern: bytes, after: After) -> cl.Event:
        length, period = len(pattern), _period(pattern)
        if period and len(dst.shape) == 1 and dst.offset % period == 0:
            # Some drivers are several times slower with a pattern of one byte.
            if period < 4 and (dst.offset | dst.shape[0]) % 4 == 0:
                pattern, period = pattern[:period] * (4 // period), 4
            return cl.enqueue_fill_buffer(
                queue.queue,
                dst.memory.buffer,
                np.frombuffer(pattern[:period], np.uint8),
                dst.offset,
                dst.shape[0],
                after,
            )
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        source = CLMemory(cl.Buffer(self._context, flags, hostbuf=pattern), length)
        shape = (*dst.shape[:-1], dst.shape[-1] // length, length)
        cut = Window(dst.memory, dst.offset, shape, (*dst.strides[:-1], length, 1))
        repeated = Window(source, 0, shape, (0,) * len(dst.shape) + (1,))
        return self.strided.copy(queue.queue, cut, repeated, after)
