"""The record behind a `Buffer`: a window on a storage, and nothing more."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Bytes, Mode
from simgpu.core.layout import Layout
from simgpu.core.managed.device_access import Packing, Use
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import Storage
from simgpu.core.managed.wrapped import Lease
from simgpu.core.validate import check_shape, integers, optional_name
from simgpu.errors import caller_site


class View:
    """It never changes. All state belongs to the storage."""

    __slots__ = ("dtype", "key", "layout", "lease", "manager", "storage")

    def __init__(
        self,
        manager: MemoryManager,
        storage: Storage,
        layout: Layout,
        dtype: np.dtype[Any],
        key: object,
        lease: Lease | None = None,
    ) -> None:
        self.manager = manager
        self.storage = storage
        self.layout = layout
        self.dtype = dtype
        self.key = key
        """Views with the same key have the same context, layout and dtype."""
        self.lease = lease

    def derive(self, layout: Layout, dtype: np.dtype[Any] | None = None) -> View:
        """Return another view of the same storage."""
        dtype = self.dtype if dtype is None else dtype
        if len(layout.shape) > len(self.layout.shape) or 0 in layout.shape:
            check_shape(layout.shape, layout.itemsize)
        key = self.manager.view_key(layout, dtype)
        return View(self.manager, self.storage, layout, dtype, key, self.lease)

    def use(self, mode: Mode, packing: Packing = "dense") -> Use:
        return Use(self.storage, self.layout, mode, packing)

    def on(self, host: Bytes) -> NDArray[Any]:
        """Return the view's elements in `host`, which stands for the whole storage."""
        layout = self.layout
        if not layout.nbytes:
            return np.empty(layout.shape, self.dtype)
        return np.ndarray(layout.shape, self.dtype, host, layout.offset, layout.strides)


def new_view(
    manager: MemoryManager, shape: Any, dtype: Any, places: int = 0, name: Any = None
) -> View:
    """Return all of a new storage, which has no memory yet and is current in `places`."""
    shape = integers(shape, "the shape")
    try:
        layout, element, key, nbytes, validity = manager.blueprint(shape, dtype, places)
    except TypeError:  # a dtype that is spelled as a list cannot be a key
        layout, element, key, nbytes, validity = manager.blueprint.__wrapped__(shape, dtype, places)
    storage = Storage(nbytes, validity, caller_site(3))
    if name is not None:
        storage.name = optional_name(name)
    if manager.stream.closed:
        manager.stream.check_open()
    if manager.coherence.observer is not None:
        manager.stream.locked_at_once(manager.coherence.observer.changed, storage)
    return View(manager, storage, layout, element, key)
