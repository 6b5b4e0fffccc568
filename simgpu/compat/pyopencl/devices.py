"""The platform and its devices, as a profile describes them."""

from __future__ import annotations

import functools
from importlib.metadata import version
from typing import Any, NoReturn

from simgpu import config
from simgpu.backend.contract import DeviceInfo
from simgpu.backend.profile import load_profile
from simgpu.clc.options import Options
from simgpu.clc.preprocess.predefined import predefined_macros
from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned
from simgpu.compat.pyopencl.objects import Addressed, answer

_VERSION = "OpenCL 1.2 simgpu"
QUEUE_PROPERTIES = (
    cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    | cl.command_queue_properties.PROFILING_ENABLE
)
_FP_CONFIG = sum(
    getattr(cl.device_fp_config, name)
    for name in ("DENORM", "INF_NAN", "ROUND_TO_NEAREST", "ROUND_TO_ZERO", "ROUND_TO_INF", "FMA")
)
_VECTOR_WIDTHS = {"CHAR": 1, "SHORT": 1, "INT": 1, "LONG": 1, "FLOAT": 1, "HALF": 0}

COMMON = {
    "TYPE": cl.device_type.GPU,
    "VENDOR": "simgpu",
    "VENDOR_ID": 0,
    "VERSION": _VERSION,
    "OPENCL_C_VERSION": "OpenCL C 1.2 simgpu",
    "DRIVER_VERSION": functools.partial(version, "simgpu"),
    "PROFILE": "FULL_PROFILE",
    "AVAILABLE": 1,
    "COMPILER_AVAILABLE": 1,
    "LINKER_AVAILABLE": 1,
    "ENDIAN_LITTLE": 1,
    "ADDRESS_BITS": 64,
    "MAX_COMPUTE_UNITS": 132,
    "MAX_CLOCK_FREQUENCY": 1000,
    "MAX_WORK_ITEM_DIMENSIONS": 3,
    "MAX_PARAMETER_SIZE": 4096,
    "MAX_CONSTANT_ARGS": 8,
    "MIN_DATA_TYPE_ALIGN_SIZE": 128,
    "SINGLE_FP_CONFIG": _FP_CONFIG | cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
    "HALF_FP_CONFIG": 0,
    "GLOBAL_MEM_CACHE_TYPE": cl.device_mem_cache_type.READ_WRITE_CACHE,
    "GLOBAL_MEM_CACHELINE_SIZE": 128,
    "GLOBAL_MEM_CACHE_SIZE": 1 << 20,
    "LOCAL_MEM_TYPE": cl.device_local_mem_type.LOCAL,
    "ERROR_CORRECTION_SUPPORT": 0,
    "PROFILING_TIMER_RESOLUTION": 1,
    "EXECUTION_CAPABILITIES": cl.device_exec_capabilities.KERNEL,
    "QUEUE_PROPERTIES": QUEUE_PROPERTIES,
    "PRINTF_BUFFER_SIZE": 1 << 20,
    "PREFERRED_INTEROP_USER_SYNC": 1,
    "BUILT_IN_KERNELS": "",
    "SVM_CAPABILITIES": 0,
    "REFERENCE_COUNT": 1,
    "PARENT_DEVICE": None,
    "PARTITION_MAX_SUB_DEVICES": 0,
    "PARTITION_PROPERTIES": lambda: [0],
    "PARTITION_AFFINITY_DOMAIN": lambda: [0],
    "PARTITION_TYPE": list,
    "IMAGE_SUPPORT": 1,
    "MAX_SAMPLERS": 16,
    "MAX_READ_IMAGE_ARGS": 128,
    "MAX_WRITE_IMAGE_ARGS": 8,
    "IMAGE2D_MAX_WIDTH": 16384,
    "IMAGE2D_MAX_HEIGHT": 16384,
    "IMAGE3D_MAX_WIDTH": 2048,
    "IMAGE3D_MAX_HEIGHT": 2048,
    "IMAGE3D_MAX_DEPTH": 2048,
    "IMAGE_MAX_BUFFER_SIZE": 1 << 27,
    "IMAGE_MAX_ARRAY_SIZE": 2048,
    **{f"PREFERRED_VECTOR_WIDTH_{name}": width for name, width in _VECTOR_WIDTHS.items()},
    **{f"NATIVE_VECTOR_WIDTH_{name}": width for name, width in _VECTOR_WIDTHS.items()},
}
"""The answers that a profile has no say in."""


@functools.cache
def _extensions(fp64: bool) -> str:
    """Those for which the compiler defines a macro, so that host and kernel agree."""
    return " ".join(sorted(n for n in predefined_macros(Options(fp64)) if n.startswith("cl_khr_")))


class Platform(Addressed):
    def __init__(self, profile: str) -> None:
        self._profile = profile
        described = load_profile(profile).devices
        self._devices = [Device(self, index, info) for index, info in enumerate(described)]

    @entry("clGetPlatformInfo")
    def get_info(self, param: int) -> Any:
        answers = {
            "PROFILE": "FULL_PROFILE",
            "VERSION": _VERSION,
            "NAME": "simgpu",
            "VENDOR": "simgpu",
            "EXTENSIONS": "",
        }
        return answer(cl.platform_info, param, answers)

    @entry("clGetDeviceIDs")
    def get_devices(self, device_type: int = cl.device_type.ALL) -> list[Device]:
        if unsigned(device_type, "device_type") & cl.device_type.GPU:
            return list(self._devices)
        return self._devices[:1] if device_type & cl.device_type.DEFAULT else []


class Device(Addressed):
    def __init__(self, platform: Platform, index: int, info: DeviceInfo) -> None:
        self._platform = platform
        self._index = index
        self._limits = limits = info.limits
        self._answers = COMMON | {
            "NAME": info.name,
            "PLATFORM": platform,
            "EXTENSIONS": lambda: _extensions(limits.fp64),
            "GLOBAL_MEM_SIZE": limits.global_memory,
            "MAX_MEM_ALLOC_SIZE": limits.max_allocation,
            "LOCAL_MEM_SIZE": limits.local_memory,
            "MAX_CONSTANT_BUFFER_SIZE": limits.constant_memory,
            "MEM_BASE_ADDR_ALIGN": 8 * limits.alignment,
            "MAX_WORK_GROUP_SIZE": limits.max_work_group_size,
            "MAX_WORK_ITEM_SIZES": lambda: list(limits.max_work_item_sizes),
            "HOST_UNIFIED_MEMORY": int(limits.unified_memory),
            "DOUBLE_FP_CONFIG": _FP_CONFIG * limits.fp64,
            "PREFERRED_VECTOR_WIDTH_DOUBLE": int(limits.fp64),
            "NATIVE_VECTOR_WIDTH_DOUBLE": int(limits.fp64),
        }

    @entry("clGetDeviceInfo")
    def get_info(self, param: int) -> Any:
        return answer(cl.device_info, param, self._answers)

    @entry("clCreateSubDevices")
    def create_sub_devices(self, properties: object) -> NoReturn:
        raise Refusal("INVALID_VALUE", "the simulator has no sub-devices; use the profile quad")


_platform = functools.cache(Platform)


def get_platforms() -> list[Platform]:
    return [_platform(config.profile())]


def unload_platform_compiler(platform: Platform) -> None:
    """It is only a hint."""
    expect(platform, Platform, "platform")
