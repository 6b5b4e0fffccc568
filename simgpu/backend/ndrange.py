"""Choosing a local size where the caller leaves it open."""

from __future__ import annotations

from simgpu.backend.contract import Limits
from simgpu.backend.signature import Signature, Sizes

# Drivers differ widely in the size that they prefer, so the seed picks one of these.
_PREFERRED_GROUPS = (256, 64, 1024, 32, 512, 128)


def group_limit(signature: Signature, limits: Limits) -> int:
    """Return how many work-items a group of this kernel is sure to be allowed."""
    return min(
        signature.max_work_group_size or limits.max_work_group_size, limits.max_work_group_size
    )


def choose_local_size(
    global_size: Sizes, signature: Signature, limits: Limits, seed: int = 0
) -> Sizes:
    """Return a legal local size, as long as it can be along the first axis."""
    room = min(_PREFERRED_GROUPS[seed % len(_PREFERRED_GROUPS)], group_limit(signature, limits))
    chosen = []
    for size, limit in zip(global_size, limits.max_work_item_sizes, strict=False):
        chosen.append(next(n for n in range(min(room, limit, size), 0, -1) if size % n == 0))
        room //= chosen[-1]
    return tuple(chosen)
