"""Reading and writing what the pointers of a call point to."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

from simgpu.backend import foreign
from simgpu.backend.operands import Bytes
from simgpu.clc import decode_source
from simgpu.compat.icd import handles
from simgpu.driver.errors import Refusal
from simgpu.driver.formats import Format
from simgpu.driver.memory import HostMemory
from simgpu.driver.objects import Object
from simgpu.driver.queries import NameVersion, number_bytes
from simgpu.errors import Finding, caller_site, site_line

_NAME_BYTES = 64


def needed(address: int, what: str) -> int:
    if not address:
        raise Refusal("INVALID_VALUE", f"{what} is null")
    return address


def words(address: int, count: int, what: str = "an array") -> tuple[int, ...]:
    """Read an array of sizes or of pointers."""
    return tuple((ctypes.c_size_t * count).from_address(needed(address, what)))


def check_list(count: int, address: int, what: str) -> None:
    if bool(count) != bool(address):
        raise Refusal("INVALID_VALUE", f"the list of {what} and its length go together")


def properties(address: int) -> list[tuple[int, int]]:
    """Read pairs of a name and a value, up to a zero."""
    pairs = []
    for at in itertools.count(address, 2 * handles.WORD) if address else ():
        if not words(at, 1)[0]:
            break
        name, value = words(at, 2)
        pairs.append((name, value))
    return pairs


def text(address: int) -> str:
    return decode_source(ctypes.string_at(address)) if address else ""


def host_memory(address: int) -> HostMemory:
    """Return the program's memory at a pointer, which is not touched by that."""

    def first(nbytes: int) -> Bytes:
        data = foreign.at(needed(address, "the host pointer"), nbytes)
        if foreign.is_gone(data):
            site, why = caller_site(), f"the program has no {nbytes:,} bytes at the host pointer"
            fix = "pass memory that is allocated, and as large as the size that goes with it"
            details = (site_line("called", site),)
            handles.report(Finding("api-misuse", why, details, fix, site, cause="host-pointer"))
            raise Refusal("INVALID_VALUE", why)
        return data

    return first


def put(address: int, value: int, c_type: Any = ctypes.c_size_t) -> None:
    """Store a result, if the program has asked for it."""
    if address:
        c_type.from_address(address).value = value


def _encoded(value: Any, width: int) -> bytes:
    match value:
        case bytes():
            return value
        case str():
            return value.encode(errors="replace") + b"\0"
        case NameVersion(version, name):
            return _encoded(version, 4) + name.encode().ljust(_NAME_BYTES, b"\0")
        case Format():
            return _encoded(list(value), 4)
        case list():
            return b"".join(_encoded(item, width) for item in value)
        case Object() | None:
            return _encoded(handles.address_of(value) if value else 0, handles.WORD)
    return (int(value) % (1 << 8 * width)).to_bytes(width, "little")


def reply(answer: Any, query: int, room: int, value_out: int, size_out: int) -> None:
    """Hand over the answer to an info query."""
    data = _encoded(answer, number_bytes(query))
    if value_out:
        if room < len(data):
            raise Refusal("INVALID_VALUE", f"the answer has {len(data)} bytes, not {room}")
        ctypes.memmove(value_out, data, len(data))
    put(size_out, len(data))


def reply_list(items: Sequence[Any], room: int, items_out: int, count_out: int) -> None:
    """Hand over as many handles or formats as there is room for, and say how many there are."""
    if items_out and not room:
        raise Refusal("INVALID_VALUE", "the list has room for no entry")
    if items_out:
        data = _encoded(list(items[:room]), 4)
        ctypes.memmove(items_out, data, len(data))
    put(count_out, len(items), ctypes.c_uint32)


def callback(address: int, user_data: int, *c_params: Any) -> Any:
    """Return the program's function with its last argument bound, or None if there is none."""
    if not address:
        if user_data:
            raise Refusal("INVALID_VALUE", "there is user data, but no callback")
        return None
    function = ctypes.CFUNCTYPE(None, *c_params, ctypes.c_size_t)(address)
    return lambda *args: function(*args, user_data)
