"""What all OpenCL objects have: an address, and answers to info queries."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from simgpu.compat.pyopencl.calls import Unique
from simgpu.compat.pyopencl.constants import Group, names
from simgpu.compat.pyopencl.errors import Refusal, unsigned, unsupported
from simgpu.errors import caller_site

_DISPATCH_ENTRIES = 256
_by_address: weakref.WeakValueDictionary[int, Addressed] = weakref.WeakValueDictionary()


def _stop_native_call() -> None:
    site = caller_site()
    sys.stdout.flush()
    print(
        f"simgpu: {site} hands the int_ptr of a simulated object to native code, which the"
        " simulator cannot run; use a real driver for this program",
        file=sys.stderr,
        flush=True,
    )
    os._exit(2)  # no exception can pass through the native frames


@functools.cache
def _dispatch_table() -> ctypes.Array[Any]:
    routine = ctypes.CFUNCTYPE(None)
    return (routine * _DISPATCH_ENTRIES)(*[routine(_stop_native_call)] * _DISPATCH_ENTRIES)


class Addressed(Unique):
    """An object with an `int_ptr`.

    An OpenCL loader calls through a table that the first word of each object points to. Ours
    leads to a message, where a made-up address would lead to a segmentation fault.
    """

    @functools.cached_property
    def _first_word(self) -> ctypes.c_void_p:
        word = ctypes.c_void_p(ctypes.addressof(_dispatch_table()))
        _by_address[ctypes.addressof(word)] = self
        return word

    @property
    def int_ptr(self) -> int:
        return ctypes.addressof(self._first_word)

    @classmethod
    def from_int_ptr(cls, int_ptr_value: int, retain: bool = True) -> Any:
        found = _by_address.get(unsigned(int_ptr_value, "int_ptr_value"))
        if not isinstance(found, cls):
            raise unsupported("native pointers", "pass the int_ptr of a live PyOpenCL object")
        return found


def answer(group: Group, param: int, answers: Mapping[str, Any]) -> Any:
    """Look up an info query. An answer that is a function is worked out only when asked for."""
    name = names(group).get(unsigned(param, "the query"), str(param))
    if name not in answers:
        raise Refusal("INVALID_VALUE", f"this OpenCL 1.2 object has no {group.__name__}.{name}")
    found = answers[name]
    return found() if callable(found) else found
