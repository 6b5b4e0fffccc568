"""Finds the devices that a selector names."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from simgpu import config
from simgpu.backend import features
from simgpu.backend.contract import DeviceInfo, Limits
from simgpu.errors import BackendError, shown
from simgpu_opencl.driver import Process, translated

_INSTALL = (
    "install your GPU's driver, or one for the CPU with: sudo apt-get install pocl-opencl-icd"
    " (or: conda install -c conda-forge pocl)"
)
_TYPES = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}


def platforms() -> list[list[cl.Device]]:
    """Return the devices of each platform that has any."""
    Process.check()
    Process.started = True
    found: list[list[cl.Device]] = []
    try:
        with config.exported(config.real_drivers()):  # the loader reads them at its first call
            listed = cl.get_platforms()
    except cl.Error:
        return found
    for platform in listed:
        try:
            devices = platform.get_devices()
        except cl.Error:
            continue
        if devices and devices not in found:  # one platform can be listed twice
            found.append(devices)
    return found


def _matches(device: cl.Device, selector: str) -> bool:
    if selector in _TYPES:
        return bool(device.type & _TYPES[selector])
    return selector in f"{device.name}\n{device.platform.name}".lower()


def select(selector: str) -> list[cl.Device]:
    """Return all matching devices of the first platform that has one. By default, GPUs first."""
    available = platforms()
    if not available:
        raise BackendError(f"no OpenCL driver was found; {_INSTALL}")
    for wanted in [selector.lower()] if selector else ["gpu", ""]:
        for devices in available:
            if chosen := [device for device in devices if _matches(device, wanted)]:
                return chosen
    names = ", ".join(repr(device.name.strip()) for devices in available for device in devices)
    raise BackendError(
        f"no OpenCL device matches {shown(selector)}; there are: {names}. Choose one, or {_INSTALL}"
    )


def context_for(selector: str) -> cl.Context:
    try:
        return cl.Context(select(selector))
    except cl.Error as error:
        raise translated(error, "make a context") from None


def describe(devices: list[cl.Device]) -> list[DeviceInfo]:
    """The driver moves data within a context by itself, so any two devices can be peers."""
    return [
        DeviceInfo(device.name.strip(), _limits(device), frozenset(range(len(devices))) - {index})
        for index, device in enumerate(devices)
    ]


def _optional(device: cl.Device, query: str, default: Any) -> Any:
    """Return the answer to a query that a driver, or pyopencl's build, may lack."""
    try:
        return getattr(device, query)
    except (cl.Error, AttributeError):
        return default


def _features(device: cl.Device, major: int) -> set[str]:
    """Return the optional features of OpenCL 3.0 that a device of any version has."""
    if major < 3:
        return set(features.OPENCL_2) if major == 2 else set()
    found = {feature.name for feature in _optional(device, "opencl_c_features", ())}
    if _optional(device, "svm_capabilities", 0):
        found.add(features.SVM)
    if _optional(device, "non_uniform_work_group_support", False):
        found.add(features.NON_UNIFORM_GROUPS)
    return found


def _warp_size(device: cl.Device) -> int:
    for query in ("warp_size_nv", "wavefront_width_amd", "preferred_work_group_size_multiple"):
        size: int = _optional(device, query, 0)
        if 0 < size <= 128 and size & (size - 1) == 0:
            return size
    return Limits.warp_size


def _limits(device: cl.Device) -> Limits:
    # The query is deprecated since OpenCL 2.0.
    unified = bool(_optional(device, "host_unified_memory", device.type & cl.device_type.CPU))
    major = int(device.version.split()[1].partition(".")[0])
    listed = {*device.extensions.split(), *_features(device, major)}
    return Limits(
        global_memory=device.global_mem_size,
        max_allocation=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
        constant_memory=device.max_constant_buffer_size,
        alignment=device.mem_base_addr_align // 8,
        max_work_group_size=device.max_work_group_size,
        max_work_item_sizes=tuple(device.max_work_item_sizes[:3]),
        fp64="cl_khr_fp64" in device.extensions,
        unified_memory=unified,
        compute_units=device.max_compute_units,
        opencl="1.2" if major < 2 else "3.0",
        extensions=frozenset(listed - features.DOUBLE),
        warp_size=_warp_size(device),
    )
