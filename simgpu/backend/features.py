"""The extensions and the optional features of OpenCL 3.0 that the simulator has.

A profile lists what its device has. Kernels and host code are offered the part of that list which
is in this table, so a captured profile may name extensions that the simulator lacks.
"""

from __future__ import annotations

from collections.abc import Iterable

VERSIONS = ("1.2", "3.0")
LARGEST_WARP = 128
"""A ballot has a bit for no more work-items than this."""

BASIC = frozenset(
    {
        "cl_khr_3d_image_writes",
        "cl_khr_byte_addressable_store",
        "cl_khr_global_int32_base_atomics",
        "cl_khr_global_int32_extended_atomics",
        "cl_khr_int64_base_atomics",
        "cl_khr_int64_extended_atomics",
        "cl_khr_local_int32_base_atomics",
        "cl_khr_local_int32_extended_atomics",
    }
)
"""What a device has if nothing says otherwise."""

DOUBLE = frozenset({"cl_khr_fp64", "__opencl_c_fp64"})
"""These follow the key `fp64`."""

EXTENSIONS = BASIC | {
    "cl_ext_float_atomics",
    "cl_intel_required_subgroup_size",
    "cl_intel_subgroups",
    "cl_intel_subgroups_char",
    "cl_intel_subgroups_long",
    "cl_intel_subgroups_short",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_integer_dot_product",
    "cl_khr_subgroup_ballot",
    "cl_khr_subgroup_clustered_reduce",
    "cl_khr_subgroup_extended_types",
    "cl_khr_subgroup_non_uniform_arithmetic",
    "cl_khr_subgroup_non_uniform_vote",
    "cl_khr_subgroup_shuffle",
    "cl_khr_subgroup_shuffle_relative",
    "cl_khr_subgroups",
}

NON_UNIFORM_GROUPS = "non_uniform_work_groups"
SVM = "coarse_grain_svm"
HOST_FEATURES = frozenset({NON_UNIFORM_GROUPS, SVM})
"""What OpenCL 3.0 reports by a query of the device, with no macro."""

DOT_INPUTS = frozenset(f"__opencl_c_integer_dot_product_input_4x8bit{x}" for x in ("", "_packed"))
C_FEATURES = frozenset(
    {
        "__opencl_c_3d_image_writes",
        "__opencl_c_atomic_order_acq_rel",
        "__opencl_c_atomic_order_seq_cst",
        "__opencl_c_atomic_scope_all_devices",
        "__opencl_c_atomic_scope_device",
        "__opencl_c_fp64",
        "__opencl_c_generic_address_space",
        "__opencl_c_images",
        "__opencl_c_int64",
        *DOT_INPUTS,
        "__opencl_c_program_scope_global_variables",
        "__opencl_c_read_write_images",
        "__opencl_c_subgroups",
        "__opencl_c_work_group_collective_functions",
    }
)
"""The feature macros of OpenCL C 3.0."""

NEED_3_0 = C_FEATURES | HOST_FEATURES
KNOWN = EXTENSIONS | NEED_3_0


OPENCL_2 = NEED_3_0 - DOUBLE - DOT_INPUTS - {"__opencl_c_subgroups"}
"""What every device of OpenCL 2.0 has."""


def offered(listed: Iterable[str], opencl: str, fp64: bool) -> frozenset[str]:
    """Return what the simulator offers on a device that lists these extensions and features."""
    names = (frozenset(listed) - DOUBLE) | (DOUBLE if fp64 else frozenset())
    if opencl == "1.2":
        return names & EXTENSIONS
    return (names | {"__opencl_c_images", "__opencl_c_int64"}) & KNOWN
