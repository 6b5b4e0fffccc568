"""How a Python function becomes a function of OpenCL's C API.

Its annotations give the C types. A parameter whose type is an object of the driver gets the object
of the handle. If it returns an object, the C function has a further parameter for the error code.
If its last parameter is `After`, the C function has a wait list and an event in that place.
"""

from __future__ import annotations

import _thread
import ctypes
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from simgpu.compat.icd import handles, sites
from simgpu.driver import calls, delivery
from simgpu.driver.constants import status_code
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.events import Event
from simgpu.driver.objects import Counted, Object
from simgpu.errors import NOWHERE, Error, UnsupportedError, caller_site

F = TypeVar("F", bound=Callable[..., Any])
Int = Annotated[int, ctypes.c_int32]
UInt = Annotated[int, ctypes.c_uint32]
Size = Annotated[int, ctypes.c_size_t]
Bits = Annotated[int, ctypes.c_uint64]
Pointer = Annotated[int, ctypes.c_size_t]
After = Annotated[Sequence[Event], "a wait list"]
Mapped = tuple[Event, int]
"""A map returns its event, and the pointer."""

ROUTINES: dict[str, Routine] = {}
_LOOKUPS = ("clGet", "clIcd")
"""Programs probe with these, and expect some to fail."""
_libm = ctypes.PyDLL("libm.so.6")
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)


class DefaultArithmetic:
    """Puts aside the thread's rounding, traps and flush-to-zero, which NumPy would obey."""

    __slots__ = ("_saved",)

    def __enter__(self) -> None:
        self._saved = (ctypes.c_uint64 * 8)()
        _libm.fegetenv(self._saved)
        _libm.fesetenv(_DEFAULT_ENVIRONMENT)

    def __exit__(self, *error: object) -> None:
        _libm.fesetenv(self._saved)


class _Handle(NamedTuple):
    """A parameter that is a handle."""

    position: int
    kind: type[Object]
    may_be_null: bool


class Routine:
    """One function of the C API."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self._function = function
        annotations = inspect.get_annotations(function, eval_str=True)
        result, params = annotations.pop("return"), list(annotations.values())
        self._enqueues = params[-1:] == [After]
        self._returns_pointer = result is Pointer
        self._has_code = result == Mapped or (result not in (None, Pointer) and not self._enqueues)
        self._releases = name.startswith("clRelease")
        self._handles: list[_Handle] = []
        self.c_params: list[Any] = []
        for position, param in enumerate(params[: len(params) - self._enqueues]):
            if hasattr(param, "__metadata__"):
                self.c_params.append(param.__metadata__[0])
            else:
                kind, *null = get_args(param) or (param,)
                self._handles.append(_Handle(position, kind, bool(null)))
                self.c_params.append(ctypes.c_size_t)
        self.c_params += [ctypes.c_uint32, ctypes.c_size_t, ctypes.c_size_t] * self._enqueues
        self.c_params += [ctypes.c_size_t] * self._has_code
        self.c_result = (
            ctypes.c_size_t if self._has_code or self._returns_pointer else ctypes.c_int32
        )

    def __call__(self, *given: Any, ending: Callable[[], bool] = sys.is_finalizing) -> int:
        if ending():  # libraries release their objects as Python unloads them
            return 0
        args = list(given)
        code_out = args.pop() if self._has_code else 0
        outer, sites.thread.site = sites.thread.site, NOWHERE
        try:
            with DefaultArithmetic():
                result, code = self._call(args)
        except BaseException as error:
            result, code = 0, self._failed(error)
        finally:
            sites.thread.site = outer
        if code_out:
            ctypes.c_int32.from_address(code_out).value = code
        return result if self._has_code or self._returns_pointer else code

    def _call(self, args: list[Any]) -> tuple[int, int]:
        """Return the handle or the pointer that the call gives, and its code."""
        outermost, owner = calls.enter(), None
        try:
            for position, kind, may_be_null in self._handles:
                handle = args[position]
                if handle or not may_be_null:
                    args[position] = handles.lookup(handle, kind, releasing=self._releases)
                    owner = owner or args[position]
                else:
                    args[position] = None
            if self._enqueues:
                return self._enqueue(args), 0
            result = self._function(*args)
            return handles.address_of(result) if isinstance(result, Object) else result or 0, 0
        except Refusal as refusal:
            self._refused(refusal, owner)
            return handles.address_of(refusal.result) if refusal.result else 0, refusal.code
        finally:
            if outermost:
                calls.leave()

    def _enqueue(self, args: list[Any]) -> int:
        *args, count, listed, event_out = args
        if bool(count) != bool(listed):
            raise Refusal("INVALID_EVENT_WAIT_LIST", "a wait list and its length go together")
        after = objects_at(listed, count, Event, "INVALID_EVENT_WAIT_LIST")
        result = self._function(*args, after)
        event, pointer = result if self._has_code else (result, 0)
        if event_out:
            ctypes.c_size_t.from_address(event_out).value = handles.address_of(event)
        else:
            event.release()
        return int(pointer)

    def _refused(self, refusal: Refusal, owner: object) -> None:
        """A C program may not look at the code, and cannot see the reason, so the run says both."""
        if self.name.startswith(_LOOKUPS) or refusal.name == "DEVICE_NOT_FOUND":
            return
        code = "" if isinstance(refusal, Unsupported) else f"CL_{refusal.name}: "
        delivery.remark("refused", f"{self.name} at {caller_site()}: {code}{refusal.why}")
        if isinstance(owner, Counted) and owner.machine.notify is not None:
            owner.machine.notify(f"{self.name}: {code}{refusal.why}")

    def _failed(self, error: BaseException) -> int:
        """Deal with what is no refusal, and return the code for it."""
        if isinstance(
            error, KeyboardInterrupt
        ):  # it has to strike again, in the program's own code
            threading.Timer(0.01, _thread.interrupt_main).start()
        elif isinstance(error, Error):
            delivery.remark("failed", f"{self.name} at {caller_site()}: {error}")
        else:
            text = "".join(traceback.format_exception(error)).rstrip()
            delivery.remark("failed", f"{self.name} at {caller_site()}: {text}")
        if isinstance(error, MemoryError):
            return status_code.OUT_OF_HOST_MEMORY
        unsupported = isinstance(error, UnsupportedError)
        return status_code.INVALID_OPERATION if unsupported else status_code.OUT_OF_RESOURCES


def routine(function: F, name: str = "") -> F:
    """Make a function the one of the C API that has its name, or `name`."""
    ROUTINES[name or function.__name__] = Routine(name or function.__name__, function)
    return function


T = TypeVar("T", bound=Object)


def objects_at(address: int, count: int, kind: type[T], code: str = "") -> list[T]:
    if not count:
        return []
    words = (ctypes.c_size_t * count).from_address(address)
    return [handles.lookup(word, kind, code) for word in words]
