"""The error for a name that nothing declares, with what its author probably meant."""

from __future__ import annotations

import re

from simgpu.clc.dialect import C_2, FP16, GENERIC
from simgpu.clc.options import Options
from simgpu.clc.semantics import library
from simgpu.clc.source import Position

# Names that this front end knows of but lacks, by what provides them.
_LACKING = {
    "OpenCL 2.0's pipes": r"\w*(read|write)_pipe|get_pipe_\w+|pipe|\w*reserve_id(_t)?",
    "OpenCL 2.0's device-side enqueue": r"""enqueue_(kernel|marker)|get_default_queue|ndrange_\w+
        |queue_t|clk_event_t|get_kernel_\w+|(retain|release|is_valid)_event|create_user_event""",
    "an extension": r"""(sub|work)_group_\w+|bit_reverse
        |bitfield_(insert|extract_\w+)""",
    "an image extension": r"image2d_\w*(depth|msaa)\w*_t",
    "a vendor's extension": r"(amd|intel|arm|qcom)_\w+",
    "a compiler's extension": r"""__builtin_\w+|(__)?asm(__)?|__u?int128(_t)?|_Generic
        |_Complex|_Atomic|_Alignas|__auto_type|__has_\w+|__COUNTER__|__signed(__)?|_Noreturn""",
}
# These are no built-in functions, and the table of those has no row for them.
_NEEDS = {
    **dict.fromkeys((*library.LATER_TYPES, "CLK_IMAGE_MEM_FENCE", "ATOMIC_VAR_INIT"), C_2),
    **{name: feature for name, (_, feature) in library.LATER_CONSTANTS.items()},
    **dict.fromkeys(("generic", "to_global", "to_local", "to_private", "get_fence"), GENERIC),
    **dict.fromkeys(("HALF_MAX", "HALF_MIN", "HALF_EPSILON"), FP16),
}

_FROM_CUDA = {
    "__global__": "`__kernel`",
    "__device__": "a plain function, with no qualifier",
    "__host__": "a plain function, with no qualifier",
    "__forceinline__": "`inline`",
    "__shared__": "`__local`",
    "__constant__": "`__constant`",
    "__launch_bounds__": "`__attribute__((reqd_work_group_size(x, y, z)))`",
    "threadIdx": "`get_local_id(0)` for .x, with 1 for .y and 2 for .z",
    "blockIdx": "`get_group_id(0)` for .x; the index of a thread in the grid is `get_global_id(0)`",
    "blockDim": "`get_local_size(0)` for .x, with 1 for .y and 2 for .z",
    "gridDim": "`get_num_groups(0)` for .x, with 1 for .y and 2 for .z",
    "__syncthreads": "`barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)`",
    "__threadfence": "`mem_fence(CLK_GLOBAL_MEM_FENCE)`",
    "__threadfence_block": "`mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)`",
    "atomicExch": "`atomic_xchg`",
    "atomicCAS": "`atomic_cmpxchg`",
    "__ldg": "a plain load, through a pointer to `const __global`",
    "__popc": "`popcount`",
    "__popcll": "`popcount`",
    "__clz": "`clz`",
    "__mul24": "`mul24`",
    "__umul24": "`mul24`",
    "__mulhi": "`mul_hi`",
    "__umulhi": "`mul_hi`",
    "__fdividef": "`native_divide`",
    "__saturatef": "`clamp(x, 0.0f, 1.0f)`",
    "__float_as_int": "`as_int`",
    "__float_as_uint": "`as_uint`",
    "__int_as_float": "`as_float`",
    "__uint_as_float": "`as_float`",
    "tex2D": "`read_imagef`",
    "assert": "the simulator's `SIMGPU_ASSERT`",
}
# What the first group of a pattern matches goes into the name of a built-in, if there is one.
_CUDA_PATTERNS = {r"atomic([A-Z][a-z]+)": "atomic_{}", r"__(\w+)f": "native_{}", r"(\w+)f": "{}"}
_WARP_NAMES = r"warpSize|__(shfl|ballot|any|all)\w*|__syncwarp|__activemask"


def unknown_name(options: Options, name: str, what: str, pos: Position) -> Exception:
    """Return the error for an undeclared name, which is used as a `what`."""
    feature = _NEEDS.get(name) or library.missing_feature(name, options.features)
    if feature and feature not in options.features:
        return options.lacking(feature, f"'{name}'", pos)
    for provider, pattern in _LACKING.items():
        if re.fullmatch(pattern, name, re.VERBOSE):
            return pos.unsupported(f"'{name}' is from {provider}, which the simulator lacks")
    if advice := _instead_of_cuda(name, called=what == "function"):
        return pos.error(f"unknown {what} '{name}', which is CUDA's; {advice}")
    return pos.error(f"unknown {what} '{name}'")


def _instead_of_cuda(name: str, called: bool) -> str | None:
    if name in _FROM_CUDA:
        return f"in OpenCL C, use {_FROM_CUDA[name]}"
    if re.fullmatch(_WARP_NAMES, name):
        return (
            "OpenCL C 1.2 has no warps, so share values through __local memory and a barrier; "
            "or use sub_group_shuffle and its like, where the device has sub-groups"
        )
    if name.startswith("make_") and name[5:] in library.NAMED_TYPES:
        return f"in OpenCL C, use `({name[5:]})(...)`"
    for pattern, template in _CUDA_PATTERNS.items() if called else ():
        match = re.fullmatch(pattern, name)
        if match and library.is_builtin(ours := template.format(match[1].lower())):
            return f"in OpenCL C, use `{ours}`"
    return None
