"""The platform and its devices, as a profile describes them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from simgpu import config
from simgpu.backend import features
from simgpu.backend.contract import DeviceInfo, Limits
from simgpu.backend.profile import load_profile, shipped_with
from simgpu.driver import constants as cl
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.objects import Object
from simgpu.driver.queries import Answers, NameVersion, packed_version

QUEUE_PROPERTIES = (
    cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    | cl.command_queue_properties.PROFILING_ENABLE
)
_FP_CONFIG = sum(
    getattr(cl.device_fp_config, name)
    for name in ("DENORM", "INF_NAN", "ROUND_TO_NEAREST", "ROUND_TO_ZERO", "ROUND_TO_INF", "FMA")
)
_TYPES = sum(cl.names(cl.device_type)) - cl.device_type.ALL
_FLOAT_ATOMICS = 0x70007
_BOTH_INPUTS = 3
"""Loads and stores, sums, and minima and maxima, in global and in local memory."""


def _driver_version() -> str:
    from importlib.metadata import version

    return version("simgpu")


COMMON: dict[str, Any] = {
    "TYPE": cl.device_type.GPU,
    "VENDOR": "simgpu",
    "VENDOR_ID": 0,
    "OPENCL_C_VERSION": "OpenCL C 1.2 simgpu",
    "DRIVER_VERSION": functools.cache(_driver_version),
    "PROFILE": "FULL_PROFILE",
    "AVAILABLE": 1,
    "COMPILER_AVAILABLE": 1,
    "LINKER_AVAILABLE": 1,
    "ENDIAN_LITTLE": 1,
    "ADDRESS_BITS": 64,
    "MAX_CLOCK_FREQUENCY": 1000,
    "MAX_WORK_ITEM_DIMENSIONS": 3,
    "MAX_PARAMETER_SIZE": 4096,
    "MAX_CONSTANT_ARGS": 8,
    "MIN_DATA_TYPE_ALIGN_SIZE": 128,
    "SINGLE_FP_CONFIG": _FP_CONFIG | cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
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
    "IMAGE_PITCH_ALIGNMENT": 0,
    "IMAGE_BASE_ADDRESS_ALIGNMENT": 0,
}
"""The answers that a profile has no say in."""


def _versioned(names: Sequence[str], major: int = 1) -> list[NameVersion]:
    return [NameVersion(packed_version(major, 0), name) for name in names]


def _of_any_version(limits: Limits) -> Answers:
    has = limits.simulated_extensions.__contains__
    widths = dict.fromkeys(("CHAR", "SHORT", "INT", "LONG", "FLOAT"), 1)
    widths |= {"HALF": int(has("cl_khr_fp16")), "DOUBLE": int(limits.fp64)}
    return {
        "VERSION": f"OpenCL {limits.opencl} simgpu",
        "EXTENSIONS": " ".join(sorted(filter(has, features.EXTENSIONS))),
        "MAX_COMPUTE_UNITS": limits.compute_units,
        "GLOBAL_MEM_SIZE": limits.global_memory,
        "MAX_MEM_ALLOC_SIZE": limits.max_allocation,
        "LOCAL_MEM_SIZE": limits.local_memory,
        "MAX_CONSTANT_BUFFER_SIZE": limits.constant_memory,
        "MEM_BASE_ADDR_ALIGN": 8 * limits.alignment,
        "MAX_WORK_GROUP_SIZE": limits.max_work_group_size,
        "MAX_WORK_ITEM_SIZES": lambda: list(limits.max_work_item_sizes),
        "HOST_UNIFIED_MEMORY": int(limits.unified_memory),
        "SVM_CAPABILITIES": cl.device_svm_capabilities.COARSE_GRAIN_BUFFER * has(features.SVM),
        "SUB_GROUP_SIZES_INTEL": lambda: [limits.warp_size],
        "SINGLE_FP_ATOMIC_CAPABILITIES_EXT": _FLOAT_ATOMICS * has("cl_ext_float_atomics"),
        "DOUBLE_FP_ATOMIC_CAPABILITIES_EXT": (
            _FLOAT_ATOMICS * has("cl_ext_float_atomics") * limits.fp64
        ),
        "HALF_FP_ATOMIC_CAPABILITIES_EXT": (
            _FLOAT_ATOMICS * has("cl_ext_float_atomics") * has("cl_khr_fp16")
        ),
        "INTEGER_DOT_PRODUCT_CAPABILITIES_KHR": _BOTH_INPUTS * has("cl_khr_integer_dot_product"),
        **{f"{name}_FP_CONFIG": _FP_CONFIG * widths[name] for name in ("HALF", "DOUBLE")},
        **{f"PREFERRED_VECTOR_WIDTH_{name}": width for name, width in widths.items()},
        **{f"NATIVE_VECTOR_WIDTH_{name}": width for name, width in widths.items()},
    }


def _of_3_0(limits: Limits) -> Answers:
    has, atomic = limits.simulated_extensions.__contains__, cl.device_atomic_capabilities
    optional = ("ORDER_ACQ_REL", "ORDER_SEQ_CST", "SCOPE_DEVICE", "SCOPE_ALL_DEVICES")
    atomics = atomic.ORDER_RELAXED | atomic.SCOPE_WORK_GROUP
    atomics |= sum(getattr(atomic, x) for x in optional if has(f"__opencl_c_atomic_{x.lower()}"))
    variables = limits.max_allocation * has("__opencl_c_program_scope_global_variables")
    sub_groups = -(-limits.max_work_group_size // limits.warp_size) * has("__opencl_c_subgroups")
    versions = [(1, 0), (1, 1), (1, 2), (3, 0)]
    absent = """QUEUE_ON_DEVICE_PROPERTIES QUEUE_ON_DEVICE_PREFERRED_SIZE QUEUE_ON_DEVICE_MAX_SIZE
        MAX_ON_DEVICE_QUEUES MAX_ON_DEVICE_EVENTS MAX_PIPE_ARGS PIPE_MAX_ACTIVE_RESERVATIONS
        PIPE_MAX_PACKET_SIZE PIPE_SUPPORT DEVICE_ENQUEUE_CAPABILITIES
        PREFERRED_PLATFORM_ATOMIC_ALIGNMENT PREFERRED_GLOBAL_ATOMIC_ALIGNMENT
        PREFERRED_LOCAL_ATOMIC_ALIGNMENT SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS"""
    return {
        **dict.fromkeys(absent.split(), 0),
        "NUMERIC_VERSION": packed_version(3, 0),
        "IL_VERSION": "",
        "ILS_WITH_VERSION": list,
        "BUILT_IN_KERNELS_WITH_VERSION": list,
        "LATEST_CONFORMANCE_VERSION_PASSED": "v0000-01-01-00",
        "EXTENSIONS_WITH_VERSION": lambda: _versioned(sorted(filter(has, features.EXTENSIONS))),
        "OPENCL_C_FEATURES": lambda: _versioned(sorted(filter(has, features.C_FEATURES)), 3),
        "OPENCL_C_ALL_VERSIONS": lambda: [
            NameVersion(packed_version(*version), "OpenCL C") for version in versions
        ],
        "ATOMIC_MEMORY_CAPABILITIES": atomics,
        "ATOMIC_FENCE_CAPABILITIES": atomics | atomic.ORDER_ACQ_REL | atomic.SCOPE_WORK_ITEM,
        "MAX_GLOBAL_VARIABLE_SIZE": variables,
        "GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE": variables,
        "MAX_READ_WRITE_IMAGE_ARGS": 64 * has("__opencl_c_read_write_images"),
        "MAX_NUM_SUB_GROUPS": sub_groups,
        "NON_UNIFORM_WORK_GROUP_SUPPORT": int(has(features.NON_UNIFORM_GROUPS)),
        "PREFERRED_WORK_GROUP_SIZE_MULTIPLE": limits.warp_size,
        "WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT": int(
            has("__opencl_c_work_group_collective_functions")
        ),
        "GENERIC_ADDRESS_SPACE_SUPPORT": int(has("__opencl_c_generic_address_space")),
    }


class Platform(Object):
    noun, invalid, queries = "platform", "INVALID_PLATFORM", cl.platform_info

    def __init__(self, profile: str, described: Sequence[DeviceInfo]) -> None:
        self.profile = profile
        self.devices = [Device(self, index, info) for index, info in enumerate(described)]

    def answers(self) -> Answers:
        version = max(device.limits.opencl for device in self.devices)
        answers: dict[str, Any] = {
            "PROFILE": "FULL_PROFILE",
            "VERSION": f"OpenCL {version} simgpu",
            "NAME": "simgpu",
            "VENDOR": "simgpu",
            "EXTENSIONS": "cl_khr_icd",
            "ICD_SUFFIX_KHR": "SIM",
        }
        if version != "1.2":
            answers["HOST_TIMER_RESOLUTION"] = 0
            answers["NUMERIC_VERSION"] = packed_version(3, 0)
            answers["EXTENSIONS_WITH_VERSION"] = _versioned(["cl_khr_icd"])
        return answers

    def devices_of(self, device_type: int) -> list[Device]:
        """Return the devices of a type, which may be none."""
        if device_type != cl.device_type.ALL and (device_type & ~_TYPES or not device_type):
            raise Refusal("INVALID_DEVICE_TYPE", f"{device_type:#x} is no device type")
        if device_type & cl.device_type.GPU:
            return list(self.devices)
        return self.devices[:1] if device_type & cl.device_type.DEFAULT else []

    def some_devices_of(self, device_type: int) -> list[Device]:
        if devices := self.devices_of(device_type):
            return devices
        raise Refusal("DEVICE_NOT_FOUND", "every simulated device is of the type GPU")


class Device(Object):
    noun, invalid, queries = "device", "INVALID_DEVICE", cl.device_info

    def __init__(self, platform: Platform, index: int, info: DeviceInfo) -> None:
        self.platform = platform
        self.index = index
        self.limits = limits = info.limits
        self._answers = {
            **COMMON,
            **_of_any_version(limits),
            **(_of_3_0(limits) if limits.opencl != "1.2" else {}),
            "NAME": info.name,
            "PLATFORM": platform,
        }

    def answers(self) -> Answers:
        return self._answers

    def partition(self) -> None:
        raise Refusal("INVALID_VALUE", "the simulator has no sub-devices; use the profile quad")

    def require(self, what: str, feature: str | None = None) -> None:
        """Refuse `what` unless the device has a feature, or with none has OpenCL 3.0."""
        if feature is None and self.limits.opencl == "1.2":
            need, others = 'opencl = "3.0"', ["modern"]
        elif feature is not None and feature not in self.limits.simulated_extensions:
            need, others = f'"{feature}" among its extensions', shipped_with(feature)
        else:
            return
        raise Unsupported(
            f"{what} on the profile {self.platform.profile}",
            f"that needs a profile with {need}, such as {others[0]}",
        )


@functools.cache
def _platform(profile: str) -> Platform:
    return Platform(profile, load_profile(profile).devices)


def platform() -> Platform:
    """Return the one platform, whose devices are those of the current profile."""
    return _platform(config.profile())
