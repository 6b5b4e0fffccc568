"""Reads and writes of views by the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.memcpy import copy_array
from simgpu.backend.operands import Bytes, Mode
from simgpu.core.layout import region_of
from simgpu.core.managed.coherence import Checkpoint
from simgpu.core.managed.storage import HOST, OpenBlock
from simgpu.core.managed.view import View
from simgpu.core.stream.commands import CommandQueue
from simgpu.core.validate import writes_leave_no_trace
from simgpu.errors import Site, caller_site
from simgpu.insight.steps import Origin
from simgpu.interrupts import uninterrupted
from simgpu.region import Region, hull

T = TypeVar("T")


def prefetch(view: View, queue: CommandQueue | None) -> None:
    """Start to bring a view to the host. This needs the lock."""
    storage, coherence = view.storage, view.manager.coherence
    region = region_of(view.layout, storage.grid)[0]
    storage.check_blocks(region, False, on_host=True)
    coherence.to_host(storage, region, "to() asked for it", queue)
    coherence.defragment(storage)


def _fetch(view: View, mode: Mode) -> Region:
    """Start the copies that the host needs before it touches a view as `mode` says."""
    storage, manager = view.storage, view.manager
    region, exact = region_of(view.layout, storage.grid)
    if region:
        storage.check_blocks(region, mode != "r", on_host=True)
        manager.host_sides.check_kept(storage, region)
        manager.coherence.defragment(storage)
        if mode != "w":
            why = "the host reads data that is current only on a device"
            manager.coherence.to_host(storage, region, why)
        elif not exact:
            why = "the host writes a view with gaps, which have to be current too"
            manager.coherence.to_host(storage, region, why)
    return region


def _await_copies(view: View, region: Region, mode: Mode) -> Bytes:
    """Stall until no copy is in the way, and return the storage's host array."""
    stream, sides = view.manager.stream, view.manager.host_sides
    host = sides.array(view.storage)
    if region:
        pending = sides.history(view.storage).conflicts(hull(region), mode != "r", None)
        why = "a copy still uses these bytes"
        stream.require(pending, "the host needs the result of a copy" if mode == "r" else why)
        if mode != "w" and stream.backend.integrity is not None:
            stream.backend.integrity.check_host(view.layout.window(host))
    return host


def _locked(view: View, work: Callable[[], T]) -> T:
    stream = view.manager.stream
    if view.storage.external is not None:
        stream.locked(view.storage.refresh)
    return stream.locked(work)


def _tell_backend(view: View, *, all_written: bool) -> None:
    audit = view.manager.stream.backend.audit
    if audit is not None and view.layout.nbytes:
        window = view.layout.window(view.storage.host)
        if all_written:
            audit.written(window)
        view.manager.host_sides.accept(view.storage, window)


def log_write(view: View, site: Site | None = None, before: Bytes | None = None) -> None:
    """Tell `origin` that the host has written a view, or those bytes that differ from `before`."""
    log = view.manager.stream.write_log
    if log is not None and view.layout.nbytes:
        log.host_wrote(view.layout.window(view.storage.host), "host", site or caller_site(), before)


def origin(view: View) -> Origin:
    """Return what last wrote the only element of a view."""
    stream, storage = view.manager.stream, view.storage
    inspection = stream.inspection("buf.origin()")
    # What an open block has written is known only when it ends.
    storage.check_blocks(region_of(view.layout, storage.grid)[0], False, on_host=False)
    value = read(view)[()]
    return inspection.origin(view.layout.window(storage.host), value, storage.site)


def read(view: View) -> NDArray[Any]:
    """Return a copy of a view as it was at one moment of the call."""
    storage = view.storage
    region: Region = ()
    version = None

    def work() -> NDArray[Any]:
        nonlocal region, version
        # What was fetched before the wait will do, even if a kernel has written the view since.
        # Else a thread that launches without pause could keep this one from ever finishing.
        if version != storage.host_version:
            region, version = _fetch(view, "r"), storage.host_version
        source = view.on(_await_copies(view, region, "r"))
        result = view.manager.host_memory.for_result(source.shape, view.dtype)
        copy_array(result, source)
        return result

    result = _locked(view, work)
    view.manager.stream.findings.deliver()  # the backend may object to what was read
    return result


def write(view: View, values: NDArray[Any], then: Callable[[], None] | None = None) -> None:
    """Overwrite a view with `values` of its own shape and dtype. `then` is part of that step."""
    storage = view.storage

    def store(region: Region, host: Bytes) -> None:
        storage.host_version += 1
        copy_array(view.on(host), values)
        view.manager.coherence.written(storage, region, HOST)
        _tell_backend(view, all_written=True)
        log_write(view)
        if then is not None:
            then()

    def work() -> None:
        nonlocal values
        region = _fetch(view, "w")
        host = _await_copies(view, region, "w")
        if np.may_share_memory(values, host):  # the step has to be safe to repeat
            values = values.copy()
        uninterrupted(store, region, host)
        storage.publish()

    _locked(view, work)


class HostLoan:
    """The host's own memory of a view, lent for a `with` block."""

    def __init__(self, view: View, mode: Mode) -> None:
        self._view = view
        self._mode = mode
        self._held: tuple[OpenBlock, Checkpoint, Bytes] | None = None
        self._before: Bytes | None = None
        """With `record=True`, what the view held as the block began."""

    def begin(self) -> NDArray[Any]:
        array = self._view.on(_locked(self._view, self._hold))
        array.flags.writeable = self._mode != "r"
        self._view.manager.stream.findings.deliver()
        return array

    def _hold(self) -> Bytes:
        view, storage, manager = self._view, self._view.storage, self._view.manager
        region = _fetch(view, self._mode)
        host = _await_copies(view, region, self._mode)
        block = OpenBlock(region, self._mode != "r", caller_site(), on_host=True)
        if block.writes:
            if manager.stream.write_log is not None and region:
                self._before = view.layout.window(host).view(host).copy()
            host = manager.host_sides.lend(storage)
        self._held = block, manager.coherence.checkpoint(storage, region), host
        storage.blocks += (block,)
        if block.writes:
            storage.host_version += 1
            manager.coherence.written(storage, region, HOST)
        return host

    def end(self, failed: bool) -> None:
        if self._held is None:
            return
        view, storage, manager = self._view, self._view.storage, self._view.manager
        block, before, lent = self._held
        storage.close_block(block)
        if not manager.stream.closed:
            if self._mode == "w" and failed:
                manager.coherence.unwrite(storage, before, HOST)
            if block.writes and block.region:
                sure = self._mode == "w" or writes_leave_no_trace(view.dtype)
                _tell_backend(view, all_written=sure and not failed)
                whole = self._mode == "w" and not failed
                log_write(view, block.site, None if whole else self._before)
                manager.host_sides.watch_kept(storage, lent, block.region, block.site)
            storage.publish()
        self._held = self._before = None
