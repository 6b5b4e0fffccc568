"""Describes a view for `Buffer.explain()` and for notebooks. It only reads state."""

from __future__ import annotations

import functools

from simgpu.core.layout import region_of
from simgpu.core.managed.storage import HOST, LOST, PATTERN, device_bit
from simgpu.core.managed.view import View
from simgpu.report import records
from simgpu.report.residency import Residency


@functools.cache
def place_names(places: int) -> records.Places:
    """Turn the bits of a storage's validity into the names that reports use."""
    devices = {device_bit(n): records.device_name(n) for n in range(places.bit_length())}
    names = {HOST: records.HOST, **devices, PATTERN: records.FILL, LOST: records.LOST}
    return tuple(name for bit, name in names.items() if places & bit)


def describe(view: View) -> Residency:
    storage, layout = view.storage, view.layout
    region, exact = region_of(layout, storage.grid)
    title = f"Buffer {layout.shape} {view.dtype}"
    if (*layout.shape, layout.itemsize) != storage.grid or not layout.is_dense:
        title += f", a view of the {storage.grid[:-1]} buffer"
    return Residency(
        f"{title} made at {storage.site}",
        storage.grid,
        [(box, place_names(places)) for box, places in storage.validity.within(region)],
        exact,
        (records.HOST, *map(records.device_name, range(len(view.manager.limits)))),
        view.manager.stream.closed,
    )
