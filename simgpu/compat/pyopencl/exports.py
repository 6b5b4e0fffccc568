"""Everything that `pyopencl._cl` exports, by the names that it has there."""

from __future__ import annotations

from typing import Any, NoReturn

from simgpu.compat.pyopencl import (
    contexts,
    errors,
    events,
    images,
    kernels,
    maps,
    memory,
    pools,
    programs,
    queues,
    sharing,
    svm,
    transfers,
)
from simgpu.driver import constants
from simgpu.driver.errors import Unsupported
from simgpu.driver.queries import NameVersion

_GL = ("OpenGL sharing", "use a real driver")
_ENQUEUE = ("device-side enqueue", "enqueue from the host")
_TIMERS = ("timers", "profile events")
_SPIR_V = ("SPIR-V", "build from OpenCL C source")
_REFUSED = {
    "Pipe": ("pipes", "use a Buffer"),
    "DevicePointerEXT": ("native device pointers", "pass the Buffer itself"),
    "_create_program_with_il": _SPIR_V,
    "enqueue_copy_buffer_p2p_amd": ("AMD's peer copies", "use enqueue_copy"),
}
GL_NAMES = dict.fromkeys(
    (
        "GLBuffer",
        "GLRenderBuffer",
        "GLTexture",
        "enqueue_acquire_gl_objects",
        "enqueue_release_gl_objects",
    ),
    _GL,
)


def refused(name: str, reason: tuple[str, str]) -> Any:
    """Return a class, or a function, that only says what is missing."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        what = f"{reason[0]}, which {name.lstrip('_')} needs"
        raise errors.error_for(Unsupported(what, reason[1]), name)

    if not name[0].isupper():
        return refuse
    return type(name, (), {"__init__": refuse, "get_pipe_info": refuse})


class DeviceTopologyAmd:
    __slots__ = ("bus", "device", "function", "type")

    def __init__(self, bus: int = 0, device: int = 0, function: int = 0) -> None:
        self.bus, self.device, self.function = bus, device, function
        self.type = constants.device_topology_type_amd.PCIE


_CLASSES: tuple[type, ...] = (
    kernels.LocalMemory,
    contexts.Context,
    contexts.Device,
    contexts.Platform,
    DeviceTopologyAmd,
    errors.Error,
    errors.LogicError,
    errors.MemoryError,
    errors.RuntimeError,
    events.Event,
    events.NannyEvent,
    events.UserEvent,
    images.ImageFormat,
    images.Image,
    images.ImageDescriptor,
    images.Sampler,
    kernels.Kernel,
    maps.MemoryMap,
    memory.Buffer,
    memory.MemoryObject,
    memory.MemoryObjectHolder,
    pools.AllocatorBase,
    pools.DeferredAllocator,
    pools.ImmediateAllocator,
    pools.MemoryPool,
    pools.PooledBuffer,
    queues.CommandQueue,
    programs.program_kind,
    svm.PooledSVM,
    svm.SVM,
    svm.SVMAllocation,
    svm.SVMAllocator,
    svm.SVMPointer,
    svm.SVMPool,
    *(group for group in vars(constants).values() if isinstance(group, constants.Group)),
)

_REFUSED_METHODS: dict[tuple[type, str], tuple[str, str]] = {
    (contexts.Context, "set_default_device_command_queue"): _ENQUEUE,
    (contexts.Device, "device_and_host_timer"): _TIMERS,
    (contexts.Device, "host_timer"): _TIMERS,
    (programs.Program, "set_specialization_constant"): _SPIR_V,
}
for (_kind, _method), _reason in _REFUSED_METHODS.items():
    setattr(_kind, _method, refused(_method, _reason))
for _kind in _CLASSES:
    _kind.__module__ = "pyopencl._cl"

EXPORTS: dict[str, object] = {
    **{kind.__name__: kind for kind in _CLASSES},
    **{name: refused(name, reason) for name, reason in _REFUSED.items()},
    "_simgpu_bridge": sharing.SimulatedBridge,
    "NameVersion": NameVersion,
    "_ErrorRecord": errors.ErrorRecord,
    "_Program": programs.Program,
    "_TestMemoryPool": pools.TestMemoryPool,
    "get_cl_header_version": lambda: (3, 0),
    "have_gl": lambda: False,
    "_sizeof_size_t": lambda: 8,
    "bitlog2": pools.bitlog2,
    "get_platforms": contexts.get_platforms,
    "get_supported_image_formats": images.get_supported_image_formats,
    "unload_platform_compiler": contexts.unload_platform_compiler,
    "wait_for_events": events.wait_for_events,
    "enqueue_fill_image": images.fill_image,
    "enqueue_map_buffer": maps.map_buffer,
    "enqueue_map_image": maps.map_image,
    "enqueue_migrate_mem_objects": transfers.migrate_mem_objects,
    "enqueue_nd_range_kernel": kernels.enqueue_nd_range_kernel,
    "_enqueue_barrier": events.enqueue_barrier,
    "_enqueue_barrier_with_wait_list": events.enqueue_barrier,
    "_enqueue_wait_for_events": events.enqueue_barrier,
    "_enqueue_marker": events.enqueue_marker,
    "_enqueue_marker_with_wait_list": events.enqueue_marker,
    "_enqueue_read_buffer": transfers.read_buffer,
    "_enqueue_write_buffer": transfers.write_buffer,
    "_enqueue_copy_buffer": transfers.copy_buffer,
    "_enqueue_read_buffer_rect": transfers.read_buffer_rect,
    "_enqueue_write_buffer_rect": transfers.write_buffer_rect,
    "_enqueue_copy_buffer_rect": transfers.copy_buffer_rect,
    "_enqueue_fill_buffer": transfers.fill_buffer,
    "_enqueue_svm_map": svm.map,
    "_enqueue_svm_unmap": svm.unmap,
    "_enqueue_svm_memcpy": svm.memcpy,
    "_enqueue_svm_memfill": svm.memfill,
    "_enqueue_svm_migrate_mem": svm.migrate_mem,
    "_enqueue_read_image": images.read_image,
    "_enqueue_write_image": images.write_image,
    "_enqueue_copy_image": images.copy_image,
    "_enqueue_copy_image_to_buffer": images.copy_image_to_buffer,
    "_enqueue_copy_buffer_to_image": images.copy_buffer_to_image,
}
