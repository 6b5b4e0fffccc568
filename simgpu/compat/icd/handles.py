"""The addresses by which C knows the driver's objects.

A handle is the address of a word that points to the dispatch table. The loader reads that word
before we can look at the handle, so it stays readable for good. The handle of a deleted object is
reused only after many others, and until then says where the object was made and released.
"""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from typing import NamedTuple, TypeVar

from simgpu.driver import machine
from simgpu.driver.errors import Refusal
from simgpu.driver.objects import Counted, Object
from simgpu.errors import NOWHERE, Finding, Site, caller_site, site_line

T = TypeVar("T", bound=Object)
WORD = ctypes.sizeof(ctypes.c_void_p)
TABLE_ENTRIES = 256
_BLOCK = 1024
_QUARANTINE = 16384

_calloc = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)(
    ("calloc", ctypes.CDLL(None))
)
TABLE: int = _calloc(TABLE_ENTRIES, WORD)
"""The dispatch table. Libraries use it as they are unloaded, when Python's own memory is gone."""


class _Grave(NamedTuple):
    kind: type[Counted]
    made: Site
    released: Site


_lock = threading.RLock()
_alive: dict[int, Object] = {}
_graves: dict[int, _Grave] = {}
_buried: deque[int] = deque()
_unused: list[int] = []


def address_of(object: Object) -> int:
    if not object.address:
        with _lock:
            if not object.address:
                _alive[address := _new_address()] = object
                object.address = address
                if isinstance(object, Counted) and object.deleted:
                    _bury(object)
                elif isinstance(object, Counted):
                    object.on_delete.append(_bury)
    return object.address


def _new_address() -> int:
    if len(_buried) > _QUARANTINE:
        del _graves[_buried[0]]
        return _buried.popleft()
    if not _unused:
        block = _calloc(_BLOCK, WORD)
        (ctypes.c_size_t * _BLOCK).from_address(block)[:] = [TABLE] * _BLOCK
        _unused.extend(reversed(range(block, block + _BLOCK * WORD, WORD)))
    return _unused.pop()


def _bury(object: Counted) -> None:
    with _lock:
        del _alive[object.address]
        _graves[object.address] = _Grave(type(object), object.site, object.released_at or NOWHERE)
        _buried.append(object.address)


def alive(address: int) -> Object | None:
    return _alive.get(address)


def held() -> list[Counted]:
    """Return the objects to which the program still has a reference."""
    return [each for each in list(_alive.values()) if isinstance(each, Counted) and each.references]


def lookup(address: int, kind: type[T], code: str = "", *, releasing: bool = False) -> T:
    """Return the object of a handle. A bad one is a finding, unless it is only null."""
    found = _alive.get(address)
    if isinstance(found, kind):
        return found
    grave = _graves.get(address)
    if not address:
        why = f"the {kind.noun} is null"
    elif grave is not None and issubclass(grave.kind, kind):
        why = report_released(grave.kind.noun, grave.made, grave.released, releasing=releasing)
    else:
        other = found.noun if found else grave and f"released {grave.kind.noun}"
        given = f"the handle of some {other}" if other else "no handle at all"
        why = f"what is passed as the {kind.noun} is {given}"
        site = caller_site()
        fix = "pass the handle that OpenCL returned; clSetKernelArg takes that handle's address"
        report(Finding("api-misuse", why, (site_line("called", site),), fix, site, cause="handle"))
    raise Refusal(code or kind.invalid, why)


def report_released(noun: str, made: Site, released: Site, *, releasing: bool) -> str:
    site = caller_site()
    kind, verb = ("double-free", "released") if releasing else ("use-after-free", "used")
    summary = f"this {noun} is {verb} after its last reference was released"
    details = (site_line(verb, site), site_line("released", released), site_line("made", made))
    report(Finding(kind, summary, details, site=site, other_site=released, cause="released"))
    return summary


def report(finding: Finding) -> None:
    """Report what belongs to no context, or to one that is gone."""
    if machine.latest is not None:
        machine.latest.report(finding)
