"""The public `Buffer`, which is a handle on a view of a storage."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simgpu.backend.operands import Mode
from simgpu.core.explicit.device import Device
from simgpu.core.explicit.queue import Queue, queue_from
from simgpu.core.handle import PublicHandle, record_of
from simgpu.core.layout import Layout
from simgpu.core.managed import assign, host_access
from simgpu.core.managed.explain import describe
from simgpu.core.managed.storage import HOST, only_on_devices
from simgpu.core.managed.view import View
from simgpu.core.stream.commands import CommandQueue
from simgpu.core.stream.loans import Scope
from simgpu.core.validate import (
    check_mode,
    converted,
    dtype_text,
    integer,
    integers,
    pattern_of,
    plain_dtype,
)
from simgpu.errors import ArgumentError, shown
from simgpu.insight.steps import Origin
from simgpu.report.residency import as_html, as_text


class _Unsized(ArgumentError, TypeError):
    """Also a TypeError, which is what Python expects of an object with no length."""


class _NeedsCopy(ArgumentError, ValueError):
    """Also a ValueError, which is what NumPy's protocol asks for."""


class _NotOneElement(ArgumentError, TypeError, ValueError):
    """Also what NumPy raises: a ValueError from `item`, and a TypeError from `float`."""


class _NotShared(ArgumentError, BufferError):
    """Also a BufferError, which is what DLPack asks for."""


class Buffer(PublicHandle[View]):
    """An array that is current wherever it is used. Get one from a `Context`."""

    __slots__ = ("__weakref__",)

    def _derive(self, layout: Layout, dtype: np.dtype[Any] | None = None) -> Buffer:
        return Buffer(self._record.derive(layout, dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._record.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._record.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        return self._record.layout.strides

    @property
    def ndim(self) -> int:
        return len(self._record.layout.shape)

    @property
    def size(self) -> int:
        return math.prod(self._record.layout.shape)

    @property
    def nbytes(self) -> int:
        return self._record.layout.nbytes

    def __len__(self) -> int:
        if not self.shape:
            raise _Unsized("a buffer with no axes has no len(); read it with buf.numpy()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Buffer]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise ArgumentError("a Buffer is neither true nor false; test buf.numpy() or buf.size")

    def __contains__(self, value: object) -> NoReturn:
        raise ArgumentError("`in` would have to read the Buffer; search buf.numpy()")

    def _compared(self, other: object, compare: Callable[[Any, Any], Any]) -> Any:
        if not isinstance(other, numbers.Number | np.generic | np.ndarray | list | tuple):
            return NotImplemented  # Python then compares identities
        values = self.numpy()
        try:
            return compare(values, other)
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(
                f"cannot compare a buffer of shape {self.shape} with {shown(other)}: {error}"
            ) from None

    def __eq__(self, other: object) -> Any:
        """Compare values with a number or an array, as NumPy does. Buffers compare by identity."""
        return self._compared(other, operator.eq)

    def __ne__(self, other: object) -> Any:
        return self._compared(other, operator.ne)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        flags = [name for name in ("host_dirty", "device_dirty") if getattr(self, name)]
        return f"<simgpu.Buffer {' '.join([str(self.shape), str(self.dtype), *flags])}>"

    # Views, which move no data

    def __getitem__(self, key: Any) -> Buffer:
        if isinstance(key, str):
            return self._field(key)
        return self._derive(self._record.layout.indexed(key))

    def _field(self, name: str) -> Buffer:
        fields: Any = self.dtype.fields or {}
        if name not in fields:
            raise ArgumentError(f"a buffer of {dtype_text(self.dtype)} has no field {shown(name)}")
        dtype, offset = fields[name][:2]
        return self._derive(self._record.layout.member(dtype, offset), dtype.base)

    def __copy__(self) -> Buffer:
        return self._derive(self._record.layout)

    def crop(self, axis: int, start: int, extent: int) -> Buffer:
        """Return `extent` elements along `axis`, from `start` on."""
        axis = self._record.layout.axis(axis)
        start, extent = integer(start, "start"), integer(extent, "extent")
        if start < 0 or extent < 0 or start + extent > self.shape[axis]:
            raise ArgumentError(
                f"a crop of {extent} from {start} leaves axis {axis},"
                f" which has {self.shape[axis]} elements"
            )
        return self[(slice(None),) * axis + (slice(start, start + extent),)]

    @property
    def T(self) -> Buffer:
        return self.transpose()

    def transpose(self, *axes: Any) -> Buffer:
        if not axes or axes[0] is None:
            axes = tuple(reversed(range(self.ndim)))
        order = integers(axes[0] if len(axes) == 1 else axes, "the axes")
        return self._derive(self._record.layout.transposed(order))

    def reshape(self, *shape: Any) -> Buffer:
        """Return a view of another shape; refused where NumPy would have to copy."""
        wanted = integers(shape[0] if len(shape) == 1 else shape, "the shape")
        return self._derive(self._record.layout.reshaped(wanted))

    def view(self, dtype: DTypeLike) -> Buffer:
        """Return the same bytes as another dtype."""
        new = plain_dtype(dtype)
        layout = self._record.layout.with_itemsize(new.itemsize)
        return self._derive(layout.member(new), new.base)

    @property
    def real(self) -> Buffer:
        return self._part(0) if self.dtype.kind == "c" else self.__copy__()

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Buffer:
        if self.dtype.kind != "c":
            raise ArgumentError(
                f"a buffer of {dtype_text(self.dtype)} has no imaginary part to view"
            )
        return self._part(1)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def _part(self, index: int) -> Buffer:
        dtype = np.empty(0, self.dtype).real.dtype
        offset = self._record.layout.offset + index * dtype.itemsize
        return self._derive(
            self._record.layout._replace(offset=offset, itemsize=dtype.itemsize), dtype
        )

    # Data

    def numpy(self) -> NDArray[Any]:
        """Return a current copy."""
        return host_access.read(self._record)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise _NeedsCopy("a Buffer is read without a copy only in `with buf.host('r')`")
        array = self.numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Export a current copy in the host's memory."""
        if copy is False:
            raise _NotShared("a Buffer is read without a copy only in `with buf.host('r')`")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def item(self) -> Any:
        """Return the only element, as a Python value."""
        if self.size != 1:
            raise _NotOneElement(
                f"only a buffer of one element is a number, and this has shape {self.shape};"
                " index it first, or use buf.numpy()"
            )
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def host(self, mode: Mode = "rw") -> AbstractContextManager[NDArray[Any]]:
        """Open the host's own memory for a `with` block, with no copy.

        "r" is read-only; "w" promises to overwrite all of it, and fetches nothing.
        """
        loan = functools.partial(host_access.HostLoan, self._record, check_mode(mode))
        return Scope(self._record.manager.loans, loan)

    def __setitem__(self, key: Any, value: Any) -> None:
        target = record_of(self[key])
        if isinstance(value, Buffer):
            source = record_of(value)
            if source.manager is target.manager and source.dtype == target.dtype:
                assign.assign(target, source)
                return
            value = value.numpy()
        assign.store(target, converted(value, target.dtype))

    def _queue(self, queue: Queue | None) -> CommandQueue | None:
        return None if queue is None else queue_from(self._record.manager.stream, queue)

    def fill(self, value: Any, *, queue: Queue | None = None) -> None:
        """Set every element, on the queue's device."""
        view = self._record
        assign.fill(view, pattern_of(value, view.dtype), queue_from(view.manager.stream, queue))

    def copy(self, *, queue: Queue | None = None) -> Buffer:
        """Return a dense buffer with a storage of its own."""
        return Buffer(assign.duplicate(self._record, self._queue(queue)))

    def __deepcopy__(self, memo: object) -> Buffer:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a Buffer belongs to its context and cannot be pickled; use buf.numpy()"
        )

    def to(self, place: Device | str, *, queue: Queue | None = None) -> Buffer:
        """Start to make the view current on a device or on "host", and return it."""
        view, chosen = self._record, self._queue(queue)
        stream = view.manager.stream
        if isinstance(place, str) and place == "host":
            stream.locked(host_access.prefetch, view, chosen)
            return self
        if not isinstance(place, Device) or record_of(place).level.stream is not stream:
            raise ArgumentError(
                f'to() takes "host" or a device of this context, not {shown(place)}'
            )
        device = record_of(place).number
        if chosen is not None and chosen.device != device:
            raise ArgumentError(
                f"queue= is on device {chosen.device}, but the data is to go to {device};"
                " pass a queue of that device"
            )
        chosen = chosen or stream.default_queues[device]
        stream.locked(view.manager.access.prepare_upload(view.storage, view.layout, chosen))
        return self

    def origin(self, *index: Any) -> Origin:
        """Return what last wrote one element, in a `Context(record=True)`. This reads it."""
        element = self[index[0] if len(index) == 1 else index]
        if element.shape:
            raise ArgumentError(
                f"origin() takes one integer for each axis of a buffer of shape {self.shape},"
                f" not {shown(index)}"
            )
        return host_access.origin(record_of(element))

    # State, which reading never changes

    def explain(self) -> str:
        """Say where each region is current, and what a read would move."""
        return as_text(describe(self._record))

    def _repr_html_(self) -> str:
        return as_html(describe(self._record))

    @property
    def device_dirty(self) -> bool:
        """Whether some element of this view is current only on a device."""
        return any(map(only_on_devices, self._record.storage.states(self._record.layout)))

    @property
    def host_dirty(self) -> bool:
        """Whether some element of this view is current only on the host."""
        return HOST in self._record.storage.states(self._record.layout)

    @property
    def has_device_allocation(self) -> bool:
        """Whether some device has memory for a part of this view."""
        view = self._record
        return bool(self.nbytes) and any(
            view.storage.replicas_within(device, *view.layout.span)
            for device in range(len(view.manager.limits))
        )
