"""Checks the sizes of a launch against the kernel and the device."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Literal

from simgpu.backend.contract import Limits
from simgpu.backend.features import NON_UNIFORM_GROUPS
from simgpu.backend.operands import NDRange
from simgpu.backend.signature import Signature, Sizes
from simgpu.core.validate import integers
from simgpu.errors import ArgumentError, shown

_SIZE_T = 1 << 63
_UNEVEN = ", or build with -cl-std=CL3.0, which lets the last group be smaller"
Rule = Literal["global_size", "offset", "local_size", "axis_limit"]


class SizeError(ArgumentError):
    """The sizes of a launch are wrong. `rule` says how, for callers with codes of their own."""

    def __init__(self, message: str, rule: Rule = "local_size") -> None:
        super().__init__(message)
        self.rule = rule


def plain_sizes(value: Any, what: str) -> Sizes | None:
    """Return the user's sizes as plain ints, in which form equal values mean the same."""
    return None if value is None else integers(value, what)


def _sizes(value: int | Sizes, what: Rule, least: int, axes: int | None = None) -> Sizes:
    sizes = integers(value, what)
    given = partial(shown, sizes[0] if len(sizes) == 1 else sizes)
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise SizeError(f"{what} must be one to three sizes from {least} up, not {given()}", what)
    if max(sizes) >= _SIZE_T or (what != "offset" and math.prod(sizes) >= _SIZE_T):
        raise SizeError(f"{what} must stay below 2**63, and {given()} does not", what)
    if axes not in (None, len(sizes)):
        raise SizeError(f"{what} {sizes} must have {axes} axes, as global_size has", what)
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
            raise SizeError(
                f"kernel `{signature.name}` requires the local size {required}, not {group}"
            )
    if group is None:
        return NDRange(total, None, start)
    for axis, (size, limit) in enumerate(zip(group, limits.max_work_item_sizes, strict=False)):
        if size > limit:
            raise SizeError(
                f"local_size {group} has {size} on axis {axis},"
                f" where the device's limit is {limit}",
                "axis_limit",
            )
    if math.prod(group) > limits.max_work_group_size:
        raise SizeError(
            f"local_size {group} makes groups of {math.prod(group)} work-items, but the device's"
            f" limit is {limits.max_work_group_size}"
        )
    uneven = any(size % step for size, step in zip(total, group, strict=True))
    if uneven and not signature.non_uniform:
        rounded = tuple(-(-size // step) * step for size, step in zip(total, group, strict=True))
        raise SizeError(
            f"local_size {group} does not divide global_size {total};"
            f" round it up to {rounded} and guard the surplus work-items"
            + (_UNEVEN if NON_UNIFORM_GROUPS in limits.simulated_extensions else "")
        )
    return NDRange(total, group, start)
