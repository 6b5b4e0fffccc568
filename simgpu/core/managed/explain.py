"""Describes a view for `Buffer.explain()` and for notebooks. It only reads state."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simgpu.core.layout import Layout, region_of
from simgpu.core.managed.storage import HOST, LOST, PATTERN, Storage, device_bit
from simgpu.report import records
from simgpu.report.residency import Residency, as_html, as_text


@functools.cache
def place_names(places: int) -> records.Places:
    """Turn the bits of a storage's validity into the names that reports use."""
    devices = {device_bit(n): records.device_name(n) for n in range(places.bit_length())}
    names = {HOST: records.HOST, **devices, PATTERN: records.FILL, LOST: records.LOST}
    return tuple(name for bit, name in names.items() if places & bit)


def _residency(storage: Storage, layout: Layout, dtype: np.dtype[Any]) -> Residency:
    runtime = storage.runtime
    region, exact = region_of(layout, storage.grid)
    title = f"Buffer {layout.shape} {dtype}"
    if (*layout.shape, layout.itemsize) != storage.grid or not layout.is_dense:
        title += f", a view of the {storage.grid[:-1]} buffer"
    return Residency(
        f"{title} made at {storage.site}",
        storage.grid,
        [(box, place_names(places)) for box, places in storage.validity.within(region)],
        exact,
        (records.HOST, *map(records.device_name, range(len(runtime.limits)))),
        runtime.commands.closed,
    )


def explain_text(storage: Storage, layout: Layout, dtype: np.dtype[Any]) -> str:
    return as_text(_residency(storage, layout, dtype))


def explain_html(storage: Storage, layout: Layout, dtype: np.dtype[Any]) -> str:
    return as_html(_residency(storage, layout, dtype))
