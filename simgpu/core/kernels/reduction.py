"""Kernels that map each element to a value, and combine all the values into one.

Each work-group folds one contiguous span and then a tree in local memory, and a second launch of
one group does the same to the groups' results. No atomic is used, and the order of the operations
depends only on the count and the group size, so a sum of floats is the same in every run.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from simgpu.core.buffer import Buffer
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.explicit.queue import Queue
from simgpu.core.kernels.indexed import IndexedKernel
from simgpu.core.kernels.program import Built, Options, build
from simgpu.core.kernels.structs import struct_matches
from simgpu.core.managed.view import new_view
from simgpu.core.stream.events import After
from simgpu.core.validate import dtype_text, plain_dtype
from simgpu.errors import ArgumentError

_MAX_GROUP = 256
_MAX_GROUPS = 2048
_MIN_TURNS = 16
"""Each work-item folds at least this many elements, which pays for its group's tree."""

_C_TYPES = {
    np.dtype(code): name
    for code, name in {
        "?": "uchar",
        "i1": "char",
        "u1": "uchar",
        "i2": "short",
        "u2": "ushort",
        "i4": "int",
        "u4": "uint",
        "i8": "long",
        "u8": "ulong",
        "f4": "float",
        "f8": "double",
        "c8": "float2",
        "c16": "double2",
    }.items()
}
_FP64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"

# Each text of the user's has its own lines, so that messages show it alone.
_TEMPLATE = """\
{pragma}
#line 1 "preamble"
{preamble}
#line 1 "<reduction>"
typedef {type} simgpu_value;
simgpu_value simgpu_neutral(void) {{ return {cast}(
#line 1 "neutral"
{neutral}
); }}
simgpu_value simgpu_reduce(simgpu_value a, simgpu_value b) {{ return {cast}(
#line 1 "reduce"
{reduce}
); }}
#line 1 "<reduction>"
void simgpu_fold(__local simgpu_value *simgpu_tree, simgpu_value simgpu_mine,
                 __global simgpu_value *simgpu_out) {{
    const int simgpu_me = get_local_id(0);
    simgpu_tree[simgpu_me] = simgpu_mine;
    for (int simgpu_gap = {group} / 2; simgpu_gap > 0; simgpu_gap /= 2) {{
        barrier(CLK_LOCAL_MEM_FENCE);
        if (simgpu_me < simgpu_gap) simgpu_tree[simgpu_me] =
            simgpu_reduce(simgpu_tree[simgpu_me], simgpu_tree[simgpu_me + simgpu_gap]);
    }}
    if (simgpu_me == 0) simgpu_out[get_group_id(0)] = simgpu_tree[0];
}}
__kernel void reduction_end(__global const simgpu_value *simgpu_parts, const int simgpu_count,
                            __global simgpu_value *simgpu_out) {{
    __local simgpu_value simgpu_tree[{group}];
    simgpu_value simgpu_mine = simgpu_neutral();
    for (int i = get_local_id(0); i < simgpu_count; i += {group})
        simgpu_mine = simgpu_reduce(simgpu_mine, simgpu_parts[i]);
    simgpu_fold(simgpu_tree, simgpu_mine, simgpu_out);
}}
#line 1 "arguments"
__kernel void reduction({parameters},
    const ulong simgpu_count, const ulong simgpu_span, __global simgpu_value *simgpu_out) {{
    __local simgpu_value simgpu_tree[{group}];
    simgpu_value simgpu_mine = simgpu_neutral();
    const {index} simgpu_start = get_group_id(0) * simgpu_span;
    const {index} simgpu_stop =
        simgpu_start + simgpu_span < simgpu_count ? simgpu_start + simgpu_span : simgpu_count;
    for ({index} i = simgpu_start + get_local_id(0); i < simgpu_stop; i += {group}) {{
        const simgpu_value simgpu_mapped = {cast}(
#line 1 "map"
{map}
        );
#line 1 "<reduction>"
        simgpu_mine = simgpu_reduce(simgpu_mine, simgpu_mapped);
    }}
    simgpu_fold(simgpu_tree, simgpu_mine, simgpu_out);
}}
"""


def _c_type(level: ExplicitLevel, dtype: np.dtype[Any], preamble: str, options: Options) -> str:
    """Return the name of the C type of a result. A struct has to be a typedef of the preamble."""
    if dtype in _C_TYPES:
        return _C_TYPES[dtype]
    if dtype.fields is None or dtype.names is None:
        raise ArgumentError(
            f"a reduction cannot give {dtype_text(dtype)}; use bool, an integer, float32, float64,"
            " a complex type or a struct"
        )
    program = build(level, f"{preamble}\n__kernel void simgpu_probe() {{}}", options, "preamble")
    fitting: dict[str, np.dtype[Any]] = {}
    for name in re.findall(r"[A-Za-z_]\w*", preamble):
        declared = program.program.dtype_of(name)
        if declared is not None and declared.fields and struct_matches(dtype, declared):
            fitting[name] = declared
    if not fitting:
        raise ArgumentError(
            f"preamble= has no typedef of a struct with the layout {dtype_text(dtype)}; add one"
        )
    return max(fitting, key=lambda name: fitting[name].names == dtype.names)


def _group_size(level: ExplicitLevel, itemsize: int) -> int:
    """Return the largest power of two, up to the usual size, that every device can run."""
    most = min(
        min(
            limits.max_work_group_size,
            limits.max_work_item_sizes[0],
            limits.local_memory // itemsize,
        )
        for limits in level.manager.limits
    )
    return 1 << max(min(most, _MAX_GROUP), 1).bit_length() - 1


class Reduction:
    """A kernel that is sized by its first buffer, and gives one value."""

    def __init__(
        self,
        level: ExplicitLevel,
        arguments: str,
        map: str,
        reduce: str,
        neutral: str,
        dtype: DTypeLike,
        preamble: str,
        options: Options,
    ) -> None:
        if not all(isinstance(text, str) for text in (arguments, map, reduce, neutral, preamble)):
            raise ArgumentError(
                'reduction takes text, as in ("const float *x", "x[i]", "a + b", "0", np.float32)'
            )
        self._manager = level.manager
        self._dtype = plain_dtype(dtype)
        self._group = _group_size(level, self._dtype.itemsize)
        name = _c_type(level, self._dtype, preamble, options)
        parts = {
            "pragma": _FP64 if name.startswith("double") else "",
            "cast": "(bool)" if self._dtype.kind == "b" else "",
            "type": name,
            "group": self._group,
            "preamble": preamble,
            "map": map,
            "reduce": reduce,
            "neutral": neutral,
        }

        def built(parameters: str, index: str) -> Built:
            source = _TEMPLATE.format(parameters=parameters, index=index, **parts)
            return build(level, source, options, "<reduction>")

        self._first = IndexedKernel("reduction", arguments, built)
        self._last = self._first.built.kernel("reduction_end")

    def __repr__(self) -> str:
        return f"<simgpu reduction {self._first} to {dtype_text(self._dtype)}>"

    def __call__(self, *args: Any, queue: Queue | None = None, after: After = ()) -> Buffer:
        """Enqueue the reduction, and return its result as a buffer of shape `()`."""
        count, group = self._first.count(args), self._group
        span = group * max(-(-count // (group * _MAX_GROUPS)), _MIN_TURNS)
        groups = max(-(-count // span), 1)
        result = parts = Buffer(new_view(self._manager, (), self._dtype))
        if groups > 1:
            parts = Buffer(new_view(self._manager, groups, self._dtype, name="partial results"))
        first, size = self._first.reaching(count + group), groups * group
        first(
            *args, count, span, parts, global_size=size, local_size=group, queue=queue, after=after
        )
        if groups > 1:
            self._last(parts, groups, result, global_size=group, local_size=group, queue=queue)
        return result
