"""Checks the sizes of a launch against the kernel and the device."""

from __future__ import annotations

import math
from typing import Any

from simgpu.backend.contract import Limits
from simgpu.backend.operands import NDRange
from simgpu.backend.signature import Signature, Sizes
from simgpu.core.layout import integers
from simgpu.errors import ArgumentError

_SIZE_T = 1 << 63


def _sizes(value: Any, what: str, least: int, axes: int | None = None) -> Sizes:
    sizes = integers(value, what)
    if not 1 <= len(sizes) <= 3 or min(sizes) < least or math.prod(sizes) >= _SIZE_T:
        raise ArgumentError(f"{what} must be one to three sizes from {least} up, not {value!r}")
    if axes not in (None, len(sizes)):
        raise ArgumentError(f"{what} {sizes} must have {axes} axes, as global_size has")
    return sizes


def check_sizes(
    signature: Signature, limits: Limits, global_size: Any, local_size: Any, offset: Any
) -> NDRange:
    """Return the sizes as tuples. A global size may still be zero."""
    total = _sizes(global_size, "global_size", 0)
    start = None if offset is None else _sizes(offset, "offset", 0, len(total))
    group = None if local_size is None else _sizes(local_size, "local_size", 1, len(total))
    if (required := signature.required_local_size) is not None:
        group = group or required[: len(total)]
        if (*group, 1, 1)[:3] != required:
            raise ArgumentError(
                f"kernel `{signature.name}` requires the local size {required}, not {group}"
            )
    if group is None:
        return NDRange(total, None, start)
    for axis, (size, limit) in enumerate(zip(group, limits.max_work_item_sizes, strict=False)):
        if size > limit:
            raise ArgumentError(
                f"local_size {group} has {size} on axis {axis}, where the device's limit is {limit}"
            )
    if math.prod(group) > limits.max_work_group_size:
        raise ArgumentError(
            f"local_size {group} makes groups of {math.prod(group)} work-items, but the device's"
            f" limit is {limits.max_work_group_size}"
        )
    if any(size % step for size, step in zip(total, group, strict=True)):
        rounded = tuple(-(-size // step) * step for size, step in zip(total, group, strict=True))
        raise ArgumentError(
            f"local_size {group} does not divide global_size {total};"
            f" round it up to {rounded} and guard the surplus work-items"
        )
    return NDRange(total, group, start)
