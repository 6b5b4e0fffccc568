"""Info queries: looking up an answer, and the C type that it has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from simgpu.driver import constants as cl
from simgpu.driver.errors import Refusal

Answers = Mapping[str, Any]
"""The answers by the query's name. One that is a function is worked out only when asked for."""


class NameVersion(NamedTuple):
    version: int
    name: str


def packed_version(major: int, minor: int) -> int:
    return major << 22 | minor << 12


# A number is a `cl_uint` or a `cl_int`, except in these, whose types have eight bytes.
_WIDE = {
    cl.platform_info: "HOST_TIMER_RESOLUTION",
    cl.device_info: """TYPE MAX_WORK_GROUP_SIZE MAX_WORK_ITEM_SIZES MAX_MEM_ALLOC_SIZE
        IMAGE2D_MAX_WIDTH IMAGE2D_MAX_HEIGHT IMAGE3D_MAX_WIDTH IMAGE3D_MAX_HEIGHT IMAGE3D_MAX_DEPTH
        IMAGE_MAX_BUFFER_SIZE IMAGE_MAX_ARRAY_SIZE MAX_PARAMETER_SIZE SINGLE_FP_CONFIG
        DOUBLE_FP_CONFIG HALF_FP_CONFIG GLOBAL_MEM_CACHE_SIZE GLOBAL_MEM_SIZE
        MAX_CONSTANT_BUFFER_SIZE LOCAL_MEM_SIZE PROFILING_TIMER_RESOLUTION EXECUTION_CAPABILITIES
        QUEUE_PROPERTIES PARTITION_PROPERTIES PARTITION_AFFINITY_DOMAIN PARTITION_TYPE
        PRINTF_BUFFER_SIZE MAX_GLOBAL_VARIABLE_SIZE GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE
        QUEUE_ON_DEVICE_PROPERTIES SVM_CAPABILITIES ATOMIC_MEMORY_CAPABILITIES
        ATOMIC_FENCE_CAPABILITIES PREFERRED_WORK_GROUP_SIZE_MULTIPLE DEVICE_ENQUEUE_CAPABILITIES
        SINGLE_FP_ATOMIC_CAPABILITIES_EXT DOUBLE_FP_ATOMIC_CAPABILITIES_EXT
        HALF_FP_ATOMIC_CAPABILITIES_EXT SUB_GROUP_SIZES_INTEL
        INTEGER_DOT_PRODUCT_CAPABILITIES_KHR""",
    cl.context_info: "PROPERTIES",
    cl.command_queue_info: "PROPERTIES PROPERTIES_ARRAY",
    cl.mem_info: "FLAGS SIZE HOST_PTR OFFSET PROPERTIES",
    cl.image_info: "ELEMENT_SIZE ROW_PITCH SLICE_PITCH WIDTH HEIGHT DEPTH ARRAY_SIZE",
    cl.sampler_info: "PROPERTIES",
    cl.program_info: "BINARY_SIZES NUM_KERNELS",
    cl.program_build_info: "GLOBAL_VARIABLE_TOTAL_SIZE",
    cl.kernel_arg_info: "TYPE_QUALIFIER",
    cl.kernel_work_group_info: " ".join(cl.names(cl.kernel_work_group_info).values()),
    cl.kernel_sub_group_info: " ".join(cl.names(cl.kernel_sub_group_info).values()),
    cl.profiling_info: " ".join(cl.names(cl.profiling_info).values()),
}
_WIDE_QUERIES = {getattr(group, name) for group, names in _WIDE.items() for name in names.split()}


def number_bytes(query: int) -> int:
    """Return the size in C of each number in the answer to a query."""
    return 8 if query in _WIDE_QUERIES else 4


def answer(group: cl.Group, query: int, answers: Answers) -> Any:
    """Return a number, a string, an object or None, or a list of them."""
    name = cl.names(group).get(query, hex(query))
    if name not in answers:
        raise Refusal("INVALID_VALUE", f"this object has no {group.__name__}.{name}")
    found = answers[name]
    return found() if callable(found) else found
