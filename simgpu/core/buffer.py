"""The managed level: a `Buffer` is a window on a storage, and nothing more."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simgpu.backend.operands import Mode
from simgpu.core.explicit.device import Device
from simgpu.core.explicit.memory import check_mode, plain_dtype
from simgpu.core.layout import Layout, integer, integers, same_elements, share_bytes
from simgpu.core.managed import assign, host_access
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import HOST, Storage, only_on_devices
from simgpu.core.stream.scope import Scope
from simgpu.errors import ArgumentError, caller_site
from simgpu.region import RegionMap

if TYPE_CHECKING:
    from simgpu.core.explicit.queue import Queue


class Buffer:
    """An array that is current wherever it is used. Get one from a `Context`."""

    __slots__ = ("__weakref__", "_dtype", "_layout", "_storage", "_whole")

    def __init__(self, storage: Storage, layout: Layout, dtype: np.dtype[Any], whole: bool) -> None:
        self._storage = storage
        self._layout = layout
        self._dtype = dtype
        self._whole = whole  # all of a storage that is not empty, in its own order

    def _view(self, layout: Layout, dtype: np.dtype[Any] | None = None) -> Buffer:
        whole = 0 < layout.nbytes == self._storage.nbytes and layout.is_dense
        return Buffer(self._storage, layout, self._dtype if dtype is None else dtype, whole)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def strides(self) -> tuple[int, ...]:
        return self._layout.strides

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return math.prod(self._layout.shape)

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a buffer with no axes has no len(); read it with buf.numpy()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Buffer]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise ArgumentError("a Buffer is neither true nor false; test buf.numpy() or buf.size")

    def __contains__(self, value: object) -> NoReturn:
        raise ArgumentError("`in` would have to read the Buffer; search buf.numpy()")

    def __repr__(self) -> str:
        flags = [name for name in ("host_dirty", "device_dirty") if getattr(self, name)]
        return f"<simgpu.Buffer {' '.join([str(self.shape), str(self._dtype), *flags])}>"

    # Views, which move no data

    def __getitem__(self, key: Any) -> Buffer:
        if isinstance(key, str):
            return self._field(key)
        return self._view(self._layout.indexed(key))

    def _field(self, name: str) -> Buffer:
        fields: Any = self._dtype.fields or {}
        if name not in fields:
            raise ArgumentError(f"a buffer of {self._dtype} has no field {name!r}")
        dtype, offset = fields[name][:2]
        outer, inner = self._layout, Layout.dense(dtype.shape, dtype.base.itemsize)
        shape, strides = outer.shape + inner.shape, outer.strides + inner.strides
        return self._view(Layout(outer.offset + offset, shape, strides, inner.itemsize), dtype.base)

    def __copy__(self) -> Buffer:
        return self._view(self._layout)

    def crop(self, axis: int, start: int, extent: int) -> Buffer:
        """Return `extent` elements along `axis`, from `start` on."""
        axis = self._layout.axis(axis)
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
        return self._view(self._layout.transposed(order))

    def reshape(self, *shape: Any) -> Buffer:
        """Return a view of another shape; refused where NumPy would have to copy."""
        wanted = integers(shape[0] if len(shape) == 1 else shape, "the shape")
        return self._view(self._layout.reshaped(wanted))

    def view(self, dtype: DTypeLike) -> Buffer:
        """Return the same bytes as another dtype."""
        new = plain_dtype(dtype)
        layout = self._layout.with_itemsize(new.itemsize)
        if new.shape:
            inner = Layout.dense(new.shape, new.base.itemsize)
            shape, strides = layout.shape + inner.shape, layout.strides + inner.strides
            layout = Layout(layout.offset, shape, strides, inner.itemsize)
        return self._view(layout, new.base)

    @property
    def real(self) -> Buffer:
        return self._part(0) if self._dtype.kind == "c" else self.__copy__()

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Buffer:
        if self._dtype.kind != "c":
            raise ArgumentError(f"a buffer of {self._dtype} has no imaginary part to view")
        return self._part(1)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def _part(self, index: int) -> Buffer:
        dtype = np.empty(0, self._dtype).real.dtype
        offset = self._layout.offset + index * dtype.itemsize
        return self._view(self._layout._replace(offset=offset, itemsize=dtype.itemsize), dtype)

    # Data

    def numpy(self) -> NDArray[Any]:
        """Return a current copy."""
        return host_access.read(self._storage, self._layout, self._dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:  # NumPy's protocol asks for a ValueError
            raise ValueError("a Buffer is read without a copy only in `with buf.host('r')`")
        array = self.numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def host(self, mode: Mode = "rw") -> AbstractContextManager[NDArray[Any]]:
        """Open the host's own memory for a `with` block, with no copy.

        "r" is read-only; "w" promises to overwrite all of it, and fetches nothing.
        """
        view = (self._storage, self._layout, self._dtype)
        return Scope(functools.partial(host_access.open_block, *view, check_mode(mode)))

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        storage, layout = target._storage, target._layout
        if not (
            isinstance(value, Buffer)
            and value._storage.runtime is storage.runtime
            and value._dtype == target._dtype
        ):
            values = value.numpy() if isinstance(value, Buffer) else value
            assign.store(storage, layout, assign.converted(values, target._dtype))
            return
        if value._storage is storage and layout.nbytes and value.nbytes:
            if same_elements(layout, value._layout.broadcast(layout.shape)):
                storage.runtime.commands.check_open()
                return
            if share_bytes(layout, value._layout):
                value = value.copy()
        assign.copy(storage, layout, value._storage, value._layout, None)

    def fill(self, value: Any, *, queue: Queue | None = None) -> None:
        """Set every element, on the queue's device."""
        pattern = assign.pattern_of(value, self._dtype)
        assign.fill(self._storage, self._layout, pattern, self._storage.runtime.queue_from(queue))

    def copy(self, *, queue: Queue | None = None) -> Buffer:
        """Return a dense buffer with a storage of its own."""
        runtime = self._storage.runtime
        chosen = None if queue is None else runtime.queue_from(queue)
        result = new_buffer(runtime, self.shape, self._dtype)
        assign.copy(result._storage, result._layout, self._storage, self._layout, chosen)
        return result

    def __deepcopy__(self, memo: object) -> Buffer:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a Buffer belongs to its context and cannot be pickled; use buf.numpy()"
        )

    def to(self, place: Device | str, *, queue: Queue | None = None) -> Buffer:
        """Start to make the view current on a device or on "host", and return it."""
        storage, runtime = self._storage, self._storage.runtime
        chosen = None if queue is None else runtime.queue_from(queue)
        if isinstance(place, str) and place == "host":
            why = "to() asked for it"
            runtime.commands.locked(host_access.prefetch, storage, self._layout, why, chosen)
            return self
        if not isinstance(place, Device) or place._runtime is not runtime:
            raise ArgumentError(f'to() takes "host" or a device of this context, not {place!r}')
        if chosen is not None and chosen.device != place._index:
            raise ArgumentError(
                f"queue= is on device {chosen.device}, but the data is to go to {place._index};"
                " pass a queue of that device"
            )
        assign.upload(storage, self._layout, chosen or runtime.queues[place._index])
        return self

    # State, which reading never changes

    def explain(self) -> str:
        """Say where each region is current, and what a read would move."""
        from simgpu.core.managed.explain import explain_text

        return explain_text(self._storage, self._layout, self._dtype)

    def _repr_html_(self) -> str:
        from simgpu.core.managed.explain import explain_html

        return explain_html(self._storage, self._layout, self._dtype)

    @property
    def device_dirty(self) -> bool:
        """Whether some element of this view is current only on a device."""
        return any(map(only_on_devices, self._storage.states(self._layout)))

    @property
    def host_dirty(self) -> bool:
        """Whether some element of this view is current only on the host."""
        return HOST in self._storage.states(self._layout)

    @property
    def has_device_allocation(self) -> bool:
        """Whether some device has memory for a part of this view."""
        start, stop = self._layout.span
        return bool(self.nbytes) and any(
            replica.start < stop and start < replica.stop for replica in self._storage.replicas
        )


class Blueprint(NamedTuple):
    """All that new storages of one shape and dtype have in common."""

    layout: Layout
    dtype: np.dtype[Any]
    nbytes: int
    validity: RegionMap


def blueprint(shape: Any, dtype: DTypeLike | None, places: int) -> Blueprint:
    """Check the user's shape and dtype. All of the storage starts as current in `places`."""
    element = plain_dtype(np.float32 if dtype is None else dtype)
    extents = integers(shape, "the shape") + element.shape
    layout = Layout.dense(extents, element.base.itemsize)
    if min(extents, default=0) < 0 or layout.nbytes > sys.maxsize:
        raise ArgumentError(f"the shape {extents} has a negative or an impossibly large size")
    grid = (*extents, layout.itemsize)
    return Blueprint(layout, element.base, layout.nbytes, RegionMap(grid, places))


_known_blueprint = functools.lru_cache(maxsize=1024, typed=True)(blueprint)


def new_buffer(runtime: MemoryManager, shape: Any, dtype: Any, places: int = 0) -> Buffer:
    """Return all of a new storage, which has no memory yet."""
    try:
        layout, element, nbytes, validity = _known_blueprint(shape, dtype, places)
    except TypeError:  # a list cannot be a key
        layout, element, nbytes, validity = blueprint(shape, dtype, places)
    storage = Storage(runtime, nbytes, validity, caller_site(3))
    commands = runtime.commands
    if commands.closed or commands.recorder is not None:
        with commands.lock:
            commands.check_open()
            if commands.recorder is not None:
                commands.recorder.changed(storage)
    return Buffer(storage, layout, element, nbytes > 0)
