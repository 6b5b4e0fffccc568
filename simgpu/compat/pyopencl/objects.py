"""The Python object around each object of the driver. It owns one reference, as in PyOpenCL."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self, TypeVar

from simgpu.compat.pyopencl.calls import Finalized, entry
from simgpu.compat.pyopencl.errors import expect, unsigned
from simgpu.driver.errors import Unsupported
from simgpu.driver.objects import Object

T = TypeVar("T", bound=Object)
_wrappers: list[type[Wrapper[Any]]] = []


class Wrapper(Finalized, Generic[T]):
    _inner: T
    _holding = False
    _wraps: ClassVar[type[Object]]

    def __init_subclass__(cls, wraps: type[Object] | None = None, query: str = "") -> None:
        """`query` is the OpenCL routine behind `get_info`."""
        if wraps is not None:
            cls._wraps = wraps
            _wrappers.append(cls)
        if query:
            cls.get_info = entry(query)(cls.get_info)  # type: ignore[method-assign]

    @staticmethod
    def _suits(inner: Any) -> bool:
        """Say whether this class is the one for an object, where several wrap its kind."""
        return True

    @classmethod
    def _owning(cls, inner: T) -> Self:
        """Return a wrapper that takes over the caller's reference."""
        wrapper = cls.__new__(cls)
        wrapper._own(inner)
        return wrapper

    def _own(self, inner: T) -> None:
        self._inner, self._holding = inner, True

    def _dropped(self) -> Callable[[], object] | None:
        return self._inner.release if self._holding else None

    def get_info(self, param: int) -> Any:
        return pythonic(self._inner.info(unsigned(param, "the query")))

    @property
    def int_ptr(self) -> int:
        """The object's handle in the C API, which native code may use."""
        from simgpu.compat.icd import dispatch, handles

        dispatch.fill()
        return handles.address_of(self._inner)

    @classmethod
    @entry("from_int_ptr")
    def from_int_ptr(cls, int_ptr_value: int, retain: bool = True) -> Any:
        from simgpu.compat.icd import handles

        found = handles.alive(unsigned(int_ptr_value, "int_ptr_value"))
        if not isinstance(found, cls._wraps):
            raise Unsupported("native pointers", "pass the handle of a live simulated object")
        return pythonic(found, retain=retain)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wrapper) and other._inner is self._inner

    def __hash__(self) -> int:
        return hash(self._inner)


def pythonic(value: Any, *, retain: bool = True) -> Any:
    """Return an answer of the driver as PyOpenCL gives it."""
    if isinstance(value, Object):
        kind = next(x for x in _wrappers if isinstance(value, x._wraps) and x._suits(value))
        return kind._owning(value.retain() if retain else value)
    if isinstance(value, list):
        return [pythonic(item) for item in value]
    return value


def inner(value: object, kind: type[Wrapper[T]], what: str) -> T:
    return expect(value, kind, what)._inner
