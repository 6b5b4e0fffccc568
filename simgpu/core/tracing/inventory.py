"""The buffers and memories of a traced context, and which of them a command's operands are.

The stream speaks only of the backend's handles, so this finds the way back from a handle to the
user's buffer or memory. It keeps neither alive. Every method needs the context's lock.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from simgpu.backend.operands import Argument, Handle, Image, NDRange, Range, Window, byte_span
from simgpu.backend.signature import Local, Param
from simgpu.core.handle import PublicHandle
from simgpu.core.layout import Layout, region_of
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import Replica, Storage
from simgpu.core.managed.view import View
from simgpu.core.stream.commands import Operands
from simgpu.core.tracing.native import assigned_name
from simgpu.core.tracing.variables import Reader, attributes
from simgpu.errors import caller_frame, caller_site
from simgpu.region import Box, Region, Shape, hull
from simgpu.report.records import (
    HOST,
    BufferRecord,
    MemoryRecord,
    Operand,
    Recording,
    Ref,
    device_name,
)
from simgpu.report.residency import box_text

_MAX_ROWS = 256
_MAX_BOXES_NAMED = 3


class Inventory:
    """`now` gives the number of the next step."""

    def __init__(self, manager: MemoryManager, now: Callable[[], int]) -> None:
        self._manager = manager
        self._now = now
        self._reader = Reader()
        self._buffers: list[BufferRecord] = []
        self._memories: list[MemoryRecord] = []
        self._refs: weakref.WeakKeyDictionary[Any, Ref] = weakref.WeakKeyDictionary()
        """By storage, and by the owner of an allocation."""
        self._dropped: dict[int, int] = {}
        self._given: set[Ref] = set()
        """Those whose names the user has chosen."""
        self._explicit: dict[int, tuple[Handle, Ref]] = {}
        """The allocations that are not freed, by the identity of their handles."""
        self._handle_ids: dict[Ref, int] = {}
        self._addresses: dict[Ref, int] = {}
        self._replicas: dict[int, weakref.ref[Storage]] = {}
        """By the identity of a handle, the storage that had it last."""
        self._open_maps: dict[tuple[Ref, int, str], list[Operand]] = {}

    # What there is

    def _name(self, given: str | None, ref: Ref) -> str:
        if given is not None:
            self._given.add(ref)
            return given
        kind = "memory" if ref.explicit else "buffer"
        return self._reader.target(caller_frame()) or f"{kind} {ref.number + 1}"

    def add_buffer(self, storage: Storage) -> Ref:
        ref = Ref(False, len(self._buffers))
        name = self._name(storage.name, ref)
        self._buffers.append(BufferRecord(name, storage.grid, storage.site, self._now()))
        self._refs[storage] = ref
        dropped, now = self._dropped, self._now
        weakref.finalize(storage, lambda: dropped.setdefault(ref.number, now()))
        return ref

    def add_memory(
        self,
        owner: object,
        handle: Handle,
        nbytes: int,
        device: int,
        kind: str,
        *,
        filled: bool = False,
        address: int | None = None,
        name: str | None = None,
    ) -> None:
        if (ref := self._refs.get(owner)) is not None:
            self._memories[ref.number] = replace(self._memories[ref.number], filled=filled)
            return
        ref = Ref(True, len(self._memories))
        facts = (self._name(name, ref), nbytes, kind, device, caller_site(), self._now())
        unified = self._manager.limits[device].unified_memory
        self._memories.append(MemoryRecord(*facts, filled, unified))
        self._refs[owner] = ref  # last, so that no interruption leaves a ref with no record
        if handle is not None:
            self._explicit[id(handle)], self._handle_ids[ref] = (handle, ref), id(handle)
        if address is not None:
            self._addresses[ref] = address

    def free(self, owner: object) -> None:
        if (ref := self._refs.get(owner)) is not None:
            self._memories[ref.number] = replace(self._memories[ref.number], dropped=self._now())
            self._explicit.pop(self._handle_ids.pop(ref, 0), None)

    def records(self) -> tuple[tuple[BufferRecord, ...], tuple[MemoryRecord, ...]]:
        """Return the buffers and the memories. `with_final_names` is yet to be applied."""
        buffers = tuple(
            replace(each, dropped=self._dropped.get(number))
            for number, each in enumerate(self._buffers)
        )
        return buffers, tuple(self._memories)

    # Variables

    def variables(self) -> tuple[tuple[Ref, str], ...]:
        """Return what the running line calls each buffer and memory, if that is not its name."""
        if (frame := caller_frame()) is None:
            return ()
        best: dict[Ref, tuple[tuple[bool, bool], str]] = {}
        for name, value, mentioned in self._reader.variables(frame):
            if (ref := self._whole(value)) is not None and ref not in self._given:
                own = (self._memories if ref.explicit else self._buffers)[ref.number].name
                if ref not in best or (mentioned, name == own) > best[ref][0]:
                    best[ref] = (mentioned, name == own), name
        return tuple((ref, name) for ref, ((_, own), name) in best.items() if not own)

    def _whole(self, value: Any) -> Ref | None:
        """Return the buffer or memory that `value` stands for, unless it is only a part of one."""
        kind = type(value)
        if issubclass(kind, PublicHandle):
            record: Any = getattr(value, "_record", None)
            if isinstance(record, View):
                whole = record.layout.nbytes == record.storage.nbytes
                return self._refs.get(record.storage) if whole else None
            if (owner := getattr(record, "allocation", None)) is not None:
                return self._refs.get(owner) if record.nbytes == owner.nbytes else None
        elif str(kind.__module__).startswith(("pyopencl", "simgpu.")):
            value = attributes(value).get("base_data", value)  # an array stands for its buffer
            if hasattr(type(value), "_simgpu_owner") or "_simgpu_owner" in attributes(value):
                owner = getattr(value, "_simgpu_owner", None)
                return None if owner is None else self._refs.get(owner)
        return None

    # Operands

    def uses(self, owners: Iterable[object]) -> tuple[Operand, ...]:
        """Describe the memory of a command that was refused."""
        refs = dict.fromkeys(self._refs.get(owner) for owner in owners)
        return tuple(Operand("uses", "", ref) for ref in refs if ref is not None)

    def stray(self, operands: Iterable[Operand], start: int, stop: int) -> Operand | None:
        """Return the part of a lent array, among `operands`, that has these host addresses."""
        for ref in (operand.ref for operand in operands if operand.ref in self._addresses):
            assert ref is not None
            offset = start - self._addresses[ref]
            if 0 <= offset < self._memories[ref.number].nbytes:
                window = Window.flat(None, offset, stop - start)
                return self._in_memory("to", ref, window, "w")._replace(place=HOST)
        return None

    def operands(self, given: Operands) -> tuple[Operand, ...]:
        result, arrays = [], []
        for role, value in given:
            name = role if isinstance(role, str) else role.name
            value = value.pixels if isinstance(value, Image) else value
            if isinstance(value, Range):
                result.append(self._on_device(name, value.window, value.mode))
            elif not isinstance(value, Window):
                result.append(Operand(name, _value_text(value, role)))
            elif value.on_host:
                arrays.append(len(result))
                result.append(Operand(name, "a host array", mode=_MODES[name], place=HOST))
            else:
                result.append(self._on_device(name, value, _MODES[name]))
        for index in arrays:  # a managed buffer is copied only to and from its own host array
            other = result[1 - index]
            if other.ref is not None and not other.ref.explicit:
                result[index] = other._replace(
                    role=result[index].role, mode=result[index].mode, place=HOST
                )
        return tuple(result)

    def of_buffer(
        self, role: str, storage: Storage, region: Region, mode: str, place: str, exact: bool = True
    ) -> Operand:
        text = _region_text(region, storage.grid)
        text = text if exact else f"{text} with gaps"
        return Operand(role, text, self._refs.get(storage), region, mode, place)

    def _on_device(self, role: str, window: Window, mode: str) -> Operand:
        if id(window.memory) in self._explicit:
            return self._paired(
                self._in_memory(role, self._explicit[id(window.memory)][1], window, mode), window
            )
        flight = self._manager.access.in_flight
        for item in flight.placed.values() if flight and role not in _MODES else ():
            if item.packed is not None and item.packed.handle is window.memory:
                return self._view(role, item.replica, item.use.layout, mode)
        if (replica := self._replica(window.memory)) is None:
            return Operand(role, "a packed copy", mode=mode)
        *shape, itemsize = window.shape
        layout = Layout(window.offset + replica.start, tuple(shape), window.strides[:-1], itemsize)
        return self._view(role, replica, layout, mode)

    def _view(self, role: str, replica: Replica, layout: Layout, mode: str) -> Operand:
        storage = replica()
        assert storage is not None
        # An axis that is broadcast reads the same elements again.
        shape = tuple(
            n if step else 1 for n, step in zip(layout.shape, layout.strides, strict=True)
        )
        region, exact = region_of(layout._replace(shape=shape), storage.grid)
        return self.of_buffer(role, storage, region, mode, device_name(replica.device), exact)

    def _replica(self, handle: Handle) -> Replica | None:
        known = self._replicas.get(id(handle))
        storage = known and known()
        for replica in itertools.chain(
            storage.replicas if storage else (),
            *map(reversed, self._manager.residency.by_age),  # a new one comes first
            self._external_replicas(),
        ):
            if replica.allocation.handle is handle and (storage := replica()) is not None:
                self._replicas[id(handle)] = weakref.ref(storage)
                return replica
        return None

    def _external_replicas(self) -> Iterable[Replica]:
        for storage in list(self._refs):
            if isinstance(storage, Storage) and storage.external is not None:
                yield from storage.replicas

    def _in_memory(self, role: str, ref: Ref, window: Window, mode: str) -> Operand:
        memory = self._memories[ref.number]
        start, stop = byte_span(window.offset, window.shape, window.strides)
        region: Region = (((start, stop), (0, 1)),)
        text = "" if window.nbytes == memory.nbytes else f"[{start}:{stop}]"
        if stop - start > window.nbytes:
            rows, width = math.prod(window.shape[:-1]), window.shape[-1]
            text = f"[{start}:{stop}], {rows:,} rows of {width:,} bytes"
            region = _rows(window) if rows <= _MAX_ROWS else region
        place = HOST if memory.kind == "host" else device_name(memory.device)
        return Operand(role, text, ref, region, mode, place)

    def _paired(self, operand: Operand, window: Window) -> Operand:
        """An unmap has only a size, so it takes its bytes from the newest open map like it."""
        if operand.ref is None or operand.role not in ("maps", "unmaps"):
            return operand
        maps = self._open_maps.setdefault((operand.ref, window.nbytes, operand.mode), [])
        if operand.role == "maps":
            maps.append(operand._replace(place=HOST))
            return maps[-1]
        return maps.pop()._replace(role="unmaps", place=operand.place) if maps else operand


_MODES = {"from": "r", "to": "w"}


def with_final_names(recording: Recording) -> Recording:
    """Name what native code has made, and number the buffers and memories that share a name.

    Looking up a line of native code is slow, so this runs outside the context's lock.
    """
    sites = {each.site for each in recording.memories}
    native = {site: assigned_name(site) for site in sites if site.resolved() is not site}
    memories = [replace(x, name=native.get(x.site) or x.name) for x in recording.memories]
    counts = Counter(each.name for each in recording.buffers)
    counts.update(each.name for each in memories)
    turns = {name: itertools.count(1) for name, count in counts.items() if count > 1}

    def distinct(name: str) -> str:
        return f"{name} #{next(turns[name])}" if name in turns else name

    buffers = tuple(replace(each, name=distinct(each.name)) for each in recording.buffers)
    steps = list(recording.steps)
    for buffer in buffers:
        steps[buffer.created] = replace(steps[buffer.created], label=f"create {buffer.name}")
    named = tuple(replace(each, name=distinct(each.name)) for each in memories)
    return replace(recording, buffers=buffers, memories=named, steps=tuple(steps))


def _rows(window: Window) -> Region:
    axes = zip(window.shape[:-1], window.strides, strict=False)
    starts = itertools.product(*([n * step for n in range(count)] for count, step in axes))
    offsets = sorted({window.offset + sum(start) for start in starts})
    return tuple(((offset, offset + window.shape[-1]), (0, 1)) for offset in offsets)


def _region_text(region: Region, grid: Shape) -> str:
    boxes: Iterable[Box] = region if len(region) <= _MAX_BOXES_NAMED else [hull(region)]
    text = " ".join(box_text(box, grid) for box in boxes)
    if len(region) > _MAX_BOXES_NAMED:
        return f"{text} in {len(region):,} pieces"
    return "" if text == "[...]" else text


def _value_text(value: Argument | NDRange, param: Param | str) -> str:
    if isinstance(value, NDRange):
        total, group, offset = (sizes and " × ".join(map(str, sizes)) for sizes in value)  # noqa: RUF001
        groups = f" in groups of {group}" if group else ""
        return f"{total} work-items{groups}{f', from {offset}' if offset else ''}"
    if isinstance(value, Local):
        return f"{value.nbytes:,} bytes of local memory"
    if not isinstance(value, bytes):
        return "NULL" if value is None else "a sampler"
    if isinstance(param, str) or param.dtype is None or param.dtype.itemsize != len(value):
        return f"{len(value)} bytes"
    values = np.frombuffer(value, param.dtype.base)[: param.width]
    text = ", ".join(map(str, values))[:200]
    return f"({text})" if len(values) > 1 else text
