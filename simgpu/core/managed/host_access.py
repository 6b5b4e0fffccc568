"""Reads and writes of managed storages by the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.memcpy import copy_array
from simgpu.backend.operands import Mode
from simgpu.core.explicit.memory import writes_leave_no_trace
from simgpu.core.layout import Layout, region_of
from simgpu.core.managed import hot
from simgpu.core.managed.device_access import check_blocks
from simgpu.core.managed.storage import HOST, OpenBlock, Replica, Storage
from simgpu.core.stream.commands import CommandQueue
from simgpu.core.stream.scope import Leave
from simgpu.errors import caller_site
from simgpu.region import Box, Region, hull

T = TypeVar("T")
_READ = "the host reads data that is current only on a device"


def prefetch(storage: Storage, layout: Layout, why: str, queue: CommandQueue | None = None) -> None:
    """Start to bring a view to the host. Needs the lock."""
    region = region_of(layout, storage.grid)[0]
    storage.cool()
    check_blocks(storage, region, False, on_host=True)
    storage.runtime.coherence.to_host(storage, region, why, queue)
    storage.runtime.coherence.defragment(storage)


def _acquire(storage: Storage, layout: Layout, mode: Mode) -> Region:
    """Stall until the host may touch the view as `mode` says. Needs the lock."""
    region, exact = region_of(layout, storage.grid)
    if not region:
        return region
    storage.cool()
    check_blocks(storage, region, mode != "r", on_host=True)
    coherence = storage.runtime.coherence
    coherence.defragment(storage)
    if mode != "w":
        coherence.to_host(storage, region, _READ)
    elif not exact:
        why = "the host writes a view with gaps, which have to be current too"
        coherence.to_host(storage, region, why)
    pending = storage.host_side()[1].conflicts(hull(region), mode != "r", None)
    why = "the host needs the result of a copy" if mode == "r" else "a copy still uses these bytes"
    storage.runtime.commands.require(pending, why)
    return region


def _locked(storage: Storage, work: Callable[..., T], *args: Any) -> T:
    commands = storage.runtime.commands
    if storage.external:
        commands.locked(storage.refresh)
    return commands.locked(work, *args)


def _tell_backend(storage: Storage, layout: Layout, *, all_written: bool) -> None:
    audit = storage.runtime.backend.audit
    if audit is not None and layout.nbytes:
        window = layout.window(storage.host)
        if all_written:
            audit.written(window)
        if storage.guard is not None:
            storage.guard.accept(window)


def read(storage: Storage, layout: Layout, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a current copy of a view."""
    runtime = storage.runtime
    everything = storage.exclusive and layout.nbytes == storage.nbytes
    event = runtime.commands.locked(hot.download, storage, _READ) if everything else None
    if event is None:
        _locked(storage, _acquire, storage, layout, "r")
    else:
        runtime.commands.wait([event])
    view = storage.host_view(layout, dtype)
    pooled = runtime.pageable.take(view.nbytes) if runtime.pageable is not None else None
    result = (
        np.empty(view.shape, dtype) if pooled is None else np.ndarray(view.shape, dtype, pooled)
    )
    copy_array(result, view)
    return result


def write(storage: Storage, layout: Layout, values: NDArray[Any]) -> None:
    """Overwrite a view with `values` of its own shape and dtype."""

    def work() -> None:
        region = _acquire(storage, layout, "w")
        copy_array(storage.host_view(layout, values.dtype), values)
        storage.runtime.coherence.written(storage, region, HOST)
        _tell_backend(storage, layout, all_written=True)
        storage.publish()

    _locked(storage, work)


def open_block(
    storage: Storage, layout: Layout, dtype: np.dtype[Any], mode: Mode
) -> tuple[NDArray[Any], Leave]:
    """Lend the host's memory of a view."""
    commands, coherence = storage.runtime.commands, storage.runtime.coherence

    def enter() -> tuple[OpenBlock, list[tuple[Box, int]], tuple[Replica, ...]]:
        region = _acquire(storage, layout, mode)
        block = OpenBlock(region, mode != "r", caller_site(), on_host=True)
        before = storage.validity.within(region)
        if block.writes:
            coherence.written(storage, region, HOST)
        storage.blocks += (block,)
        return block, before, storage.replicas

    def leave(error: BaseException | None) -> None:
        with commands.lock:
            storage.close_block(block)
            if commands.closed:
                return
            if mode == "w" and error is not None and storage.replicas == replicas:
                coherence.unwrite(storage, before, HOST)
            if block.writes:
                sure = mode == "w" or writes_leave_no_trace(dtype)
                _tell_backend(storage, layout, all_written=sure and error is None)
            storage.publish()

    block, before, replicas = _locked(storage, enter)
    array = storage.host_view(layout, dtype)
    array.flags.writeable = block.writes
    return array, leave
