"""Sets a kernel's arguments and enqueues it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from simgpu.backend.operands import Argument, Image, NDRange, Range, Window
from simgpu.backend.signature import Local, Sampler
from simgpu.errors import UnsupportedError
from simgpu.interrupts import uninterrupted
from simgpu_opencl.handles import CLQueue
from simgpu_opencl.private import create_image, set_object
from simgpu_opencl.program import UNSET, CLKernel
from simgpu_opencl.transfers import After, Transfers, scratch

_Step = Callable[[After], cl.Event]
_IMAGE_TYPES = {
    "image1d_t": cl.mem_object_type.IMAGE1D,
    "image2d_t": cl.mem_object_type.IMAGE2D,
    "image3d_t": cl.mem_object_type.IMAGE3D,
    "image1d_array_t": cl.mem_object_type.IMAGE1D_ARRAY,
    "image2d_array_t": cl.mem_object_type.IMAGE2D_ARRAY,
}


class Detours:
    """The arguments that OpenCL cannot take in place, which are copied in and out for a launch."""

    def __init__(self, context: cl.Context, transfers: Transfers, queue: CLQueue) -> None:
        self.before: list[_Step] = []
        self.afterwards: list[_Step] = []
        self._context = context
        self._transfers = transfers
        self._queue = queue

    def copy_back(self, event: cl.Event) -> cl.Event:
        for step in self.afterwards:
            event = step([event])
        return event

    def unaligned(self, args: Sequence[Argument]) -> dict[int, cl.Buffer]:
        """Return a copy for each range that a sub-buffer cannot start at, by argument position."""
        ranges = {index: arg for index, arg in enumerate(args) if isinstance(arg, Range)}
        alignment = self._queue.alignment
        for one, other in itertools.combinations(ranges.values(), 2):
            if (
                one.memory is other.memory
                and one[:3] != other[:3]
                and (one.offset % alignment or other.offset % alignment)
                and one.offset < other.offset + other.nbytes
                and other.offset < one.offset + one.nbytes
                and not one.mode == other.mode == "r"
            ):
                raise UnsupportedError(
                    f"two arguments overlap, and one is not at a multiple of {alignment} bytes,"
                    " which OpenCL cannot express; pass one range and an index"
                )
        copies: dict[object, cl.Buffer] = {}
        for span in ranges.values():
            if span.offset % alignment and span[:3] not in copies:
                written = any(r[:3] == span[:3] and r.mode != "r" for r in ranges.values())
                copies[span[:3]] = self._copy_of(span, written)
        return {index: copies[span[:3]] for index, span in ranges.items() if span[:3] in copies}

    def _copy_of(self, span: Range, written: bool) -> cl.Buffer:
        home = Window.flat(span.memory, span.offset, span.nbytes)
        transfers, queue = self._transfers, self._queue

        def copied(source: Window) -> Window:
            copy = Window.flat(scratch(self._context, span.nbytes), 0, span.nbytes)
            self.before.append(lambda after: transfers.on_device(queue, copy, source, after))
            return copy

        now = copied(home)
        if written:
            buffers = now.memory.buffer, copied(now).memory.buffer
            self.afterwards.append(
                functools.partial(transfers.strided.merge, queue.queue, home, *buffers)
            )
        return now.memory.buffer

    def image(self, argument: Image, type_name: str) -> cl.Image:
        (memory, offset, _, mode, _), layout = argument
        kind = _IMAGE_TYPES.get(type_name.split()[-1])
        if kind is None:
            raise UnsupportedError(f"the opencl backend cannot pass {type_name}; use image1d_t")
        description = cl.ImageDescriptor()
        description.image_type = kind
        layered = "array" in type_name
        description.shape = (*layout.size[: len(layout.size) - layered], 0, 0)[:3]
        description.array_size = layout.size[-1] if layered else 0
        description.pitches = (0, 0)
        description.num_mip_levels = description.num_samples = 0
        description.buffer = None
        pixel = cl.ImageFormat(
            getattr(cl.channel_order, layout.order), getattr(cl.channel_type, layout.channel_type)
        )
        flags = cl.mem_flags.READ_WRITE
        if pixel not in cl.get_supported_image_formats(self._context, flags, kind):
            raise UnsupportedError(
                f"this device has no {layout.order} {layout.channel_type} images; use 4 channels"
            )
        image = create_image(self._context, flags, pixel, description)
        region = (*layout.size, 1, 1)[:3]
        where: dict[str, Any] = {"offset": offset, "origin": (0, 0, 0), "region": region}
        queue, buffer = self._queue.queue, memory.buffer
        if mode != "w":
            self.before.append(
                lambda after: cl.enqueue_copy(queue, image, buffer, wait_for=after, **where)
            )
        if mode != "r":
            self.afterwards.append(
                lambda after: cl.enqueue_copy(queue, buffer, image, wait_for=after, **where)
            )
        return image


class Launcher:
    def __init__(self, context: cl.Context, transfers: Transfers) -> None:
        self._context = context
        self._transfers = transfers
        self._samplers: dict[Sampler, cl.Sampler] = {}

    def launch(
        self,
        queue: CLQueue,
        kernel: CLKernel,
        args: Sequence[Argument],
        sizes: NDRange,
        after: After,
    ) -> cl.Event:
        native, last = kernel.kernel, kernel.last
        held: tuple[Any, ...] = ()
        for index, arg in enumerate(args):
            if arg is last[index]:
                continue
            last[index] = UNSET  # until the driver is known to have the new one
            if type(arg) is bytes:
                kernel.set_bytes(index, arg)
            elif type(arg) is Range and not arg.offset and index not in kernel.constants:
                native.set_arg(index, arg.memory.buffer)
            elif isinstance(arg, Image) or (
                isinstance(arg, Range) and arg.offset % queue.alignment
            ):
                return self._launch_with_detours(queue, kernel, args, sizes, after)
            else:
                held += (self._native(arg, index in kernel.constants),)
                set_object(native, index, held[-1])
                if type(arg) is Range:  # its sub-buffer may not outlive this launch
                    continue
            last[index] = arg
        global_size, local_size, offset = sizes
        return cl.enqueue_nd_range_kernel(
            queue.queue, native, global_size, local_size, offset, after
        )

    def _native(self, arg: Argument, constant: bool) -> Any:
        if isinstance(arg, Range):
            # Drivers hold the whole buffer object to the limit on constant memory.
            return arg.memory.part(arg.offset, arg.nbytes, exact=constant)
        if isinstance(arg, Local):
            return cl.LocalMemory(arg.nbytes)
        if isinstance(arg, Sampler):
            if arg not in self._samplers:
                addressing = getattr(cl.addressing_mode, arg.addressing)
                filtering = getattr(cl.filter_mode, arg.filter)
                self._samplers[arg] = cl.Sampler(
                    self._context, arg.normalized, addressing, filtering
                )
            return self._samplers[arg]
        return arg

    def _launch_with_detours(
        self,
        queue: CLQueue,
        kernel: CLKernel,
        args: Sequence[Argument],
        sizes: NDRange,
        after: After,
    ) -> cl.Event:
        detours = Detours(self._context, self._transfers, queue)
        natives: dict[int, Any] = detours.unaligned(args)
        kernel.forget_arguments()
        for index, (arg, param) in enumerate(zip(args, kernel.signature.params, strict=True)):
            if isinstance(arg, Image):
                natives[index] = detours.image(arg, param.type_name)
            elif index not in natives:
                natives[index] = self._native(arg, index in kernel.constants)
            set_object(kernel.kernel, index, natives[index])
        for step in detours.before:
            after = [step(after)]
        try:
            event = cl.enqueue_nd_range_kernel(queue.queue, kernel.kernel, *sizes, after)
        except cl.Error:
            raise
        except BaseException:  # it may be enqueued, and copying back is harmless if it is not
            if not any(isinstance(arg, Image) and arg.pixels.mode == "w" for arg in args):
                detours.copy_back(cl.enqueue_marker(queue.queue))
            raise
        return uninterrupted(detours.copy_back, event)
