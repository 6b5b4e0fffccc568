"""The rules of `mem_flags`."""

from __future__ import annotations

from simgpu.driver.constants import mem_flags, names
from simgpu.driver.errors import Refusal

_KERNEL_ACCESS = mem_flags.READ_WRITE | mem_flags.WRITE_ONLY | mem_flags.READ_ONLY
_HOST_ACCESS = mem_flags.HOST_WRITE_ONLY | mem_flags.HOST_READ_ONLY | mem_flags.HOST_NO_ACCESS
_TAKES_ARRAY = mem_flags.USE_HOST_PTR | mem_flags.COPY_HOST_PTR
_PLACEMENT = _TAKES_ARRAY | mem_flags.ALLOC_HOST_PTR
_EXCLUSIVE = (
    _KERNEL_ACCESS,
    _HOST_ACCESS,
    _TAKES_ARRAY,
    mem_flags.USE_HOST_PTR | mem_flags.ALLOC_HOST_PTR,
)
# What a sub-buffer may not ask for, by the flag of its parent.
_WIDER = {
    mem_flags.WRITE_ONLY: mem_flags.READ_WRITE | mem_flags.READ_ONLY,
    mem_flags.READ_ONLY: mem_flags.READ_WRITE | mem_flags.WRITE_ONLY,
    mem_flags.HOST_WRITE_ONLY: mem_flags.HOST_READ_ONLY,
    mem_flags.HOST_READ_ONLY: mem_flags.HOST_WRITE_ONLY,
    mem_flags.HOST_NO_ACCESS: mem_flags.HOST_READ_ONLY | mem_flags.HOST_WRITE_ONLY,
}


def _spelled(flags: int) -> str:
    return " | ".join(name for bit, name in sorted(names(mem_flags).items()) if flags & bit)


def check_valid(flags: int) -> None:
    if unknown := flags & ~(_KERNEL_ACCESS | _HOST_ACCESS | _PLACEMENT):
        raise Refusal("INVALID_VALUE", f"a memory object has no flag {unknown:#x}")
    for group in _EXCLUSIVE:
        if (flags & group).bit_count() > 1:
            raise Refusal("INVALID_VALUE", f"{_spelled(flags & group)} exclude each other")


def check_creation(flags: int, has_host_memory: bool) -> None:
    check_valid(flags)
    if has_host_memory != bool(flags & _TAKES_ARRAY):
        raise Refusal(
            "INVALID_HOST_PTR", "host memory goes together with USE_HOST_PTR or COPY_HOST_PTR"
        )


def writes_host_array(flags: int) -> bool:
    return bool(flags & mem_flags.USE_HOST_PTR and flags & _KERNEL_ACCESS & ~mem_flags.READ_ONLY)


def inherit(parent: int, asked: int) -> int:
    """Return the flags of a sub-buffer, or of an image over a buffer."""
    check_valid(asked)
    if asked & _PLACEMENT:
        raise Refusal("INVALID_VALUE", f"{_spelled(asked & _PLACEMENT)} is the parent's to decide")
    for flag, wider in _WIDER.items():
        if parent & flag and asked & wider:
            why = f"the parent is {_spelled(flag)}, so a part cannot be {_spelled(asked & wider)}"
            raise Refusal("INVALID_VALUE", why)
    for group in (_KERNEL_ACCESS, _HOST_ACCESS, _PLACEMENT):
        if not asked & group:
            asked |= parent & group
    return asked


def check_host_access(flags: int, *, writes: bool) -> None:
    other_way = mem_flags.HOST_READ_ONLY if writes else mem_flags.HOST_WRITE_ONLY
    if barred := flags & (other_way | mem_flags.HOST_NO_ACCESS):
        verb = "write" if writes else "read"
        raise Refusal("INVALID_OPERATION", f"the host cannot {verb} {_spelled(barred)} memory")
