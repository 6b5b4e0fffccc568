"""One launch of a compiled kernel: its memory, its chunks, and its seeded orders."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simgpu.backend.signature import ImageFormat, Local, Sampler, Sizes
from simgpu.clc.ir import GLOBAL_FENCE, LOCAL_FENCE
from simgpu.errors import UnsupportedError
from simgpu.lanes.exec.binding import MemoryObject, windows
from simgpu.lanes.findings import CheckSite, Reports
from simgpu.lanes.flow.watchdog import Progress, Stopped
from simgpu.lanes.intrinsics.copies import Copies
from simgpu.lanes.intrinsics.images import texels
from simgpu.lanes.intrinsics.images.unit import sampler_bits
from simgpu.lanes.launch import Footprint, Image, Launch, Outcome, Pointer
from simgpu.lanes.memory.segments import (
    FRESH,
    REGION_SHIFT,
    MemoryRegion,
    Segment,
    Touched,
    Views,
    address_of,
)
from simgpu.lanes.races.clock import ITEM_BITS, Clock
from simgpu.lanes.races.history import History
from simgpu.lanes.values.affine import DType, Value
from simgpu.lanes.values.geometry import Chunk, Indices, Lanes, cut

# Enough lanes to hide the cost of a call into NumPy, and few enough for values to stay in cache.
CHUNK_LANES = 1 << 14
_CHUNK_BYTES = 1 << 25
_MAX_GROUP_BYTES = 1 << 30
_MAX_GROUP_SIZE = 1 << ITEM_BITS - 1


@dataclass(frozen=True)
class Code:
    """A kernel as a Python function of the lanes and of one value for each parameter."""

    name: str
    function: Callable[..., None]
    source: str
    sites: tuple[CheckSite, ...]
    params: tuple[MemoryObject | tuple[DType, int], ...]
    """A home, or the type and the number of the components of a value."""
    variables: tuple[MemoryObject, ...]
    written: frozenset[int]
    """The regions that a store may reach."""
    shortcuts: bool
    """Whether to keep ids linear, and to run contended loops in waves."""


class Run:
    """The state of a launch. Generated code reaches it through the lanes."""

    chunk: Chunk
    everyone: Lanes
    progress: Progress
    copies: Copies
    fuel: int
    """Loop turns until the next review."""
    alone: Lanes | None = None
    """The lane that has cursors."""

    def __init__(self, code: Code, launch: Launch) -> None:
        self.code, self.launch = code, launch
        self.track = launch.track_unspecified
        self.reports = Reports(code.name, code.sites, launch)
        self.printed: list[str] = []
        self.regions: dict[int, MemoryRegion] = {}
        self.images: dict[int, ImageFormat] = {}
        padding = (1,) * (3 - len(launch.global_size))
        self.sizes: dict[str, Sizes] = {
            "global_size": launch.global_size + padding,
            "local_size": launch.local_size + padding,
            "global_offset": launch.offset + (0,) * len(padding),
        }
        pairs = zip(self.sizes["global_size"], self.sizes["local_size"], strict=True)
        self.sizes["num_groups"] = tuple(size // max(local, 1) for size, local in pairs)
        self.shared = math.prod(launch.global_size) > 1
        """Whether there are work-items to race with."""
        self.clocks = {LOCAL_FENCE: Clock(local=True), GLOBAL_FENCE: Clock(local=False)}
        self.histories: dict[int, list[History]] = {LOCAL_FENCE: [], GLOBAL_FENCE: []}
        self.scratch = [(home, home.size) for home in code.variables if home.data is None]
        self.aliases: Indices | None = None
        self.values: list[Value] = []
        self._bind()

    def _bind(self) -> None:
        pointers: list[tuple[MemoryObject, Pointer]] = []
        for param, argument in zip(self.code.params, self.launch.args, strict=True):
            if not isinstance(param, MemoryObject):
                if isinstance(argument, Sampler):
                    self.values.append(np.uint64(sampler_bits(argument)))
                else:
                    assert isinstance(argument, bytes), argument
                    self.values += list(np.frombuffer(argument, param[0], param[1]))
                continue
            offset = 0
            if isinstance(argument, Image):
                texels.layout(argument.format)
                self.images[param.number] = argument.format
                argument = argument.pixels
            if isinstance(argument, Pointer):
                pointers.append((param, argument))
                offset = argument.offset
            elif isinstance(argument, Local):
                self.scratch.append((param, argument.nbytes))
            elif isinstance(argument, bytes):
                self._add_constant(param, argument)
            self.values.append(np.uint64(argument is not None and address_of(param.number, offset)))
        for home in self.code.variables:
            if home.data is not None:
                self._add_constant(home, home.data)
        self._bind_pointers(pointers)

    def _add_constant(self, home: MemoryObject, data: bytes) -> None:
        memory = Segment(np.frombuffer(data, np.uint8), 0)
        region = MemoryRegion(home, memory, address_of(home.number), 0, len(data))
        region.restrict("is constant")
        self.regions[home.number] = region

    def _bind_pointers(self, pointers: list[tuple[MemoryObject, Pointer]]) -> None:
        self.windows = windows(pointers)
        for window in self.windows:
            for home, region in window.regions():
                self.regions[home.number] = region
                if home.number in self.code.written and not region.read_only:
                    region.memory.frozen = False
                if self.launch.footprints:
                    bounds = (region.low, region.high)
                    region.touched = (Touched(*bounds), Touched(*bounds))
            if self.shared and not window.memory.frozen:
                self._watch(window.memory, GLOBAL_FENCE)

        firsts = {id(pointer.block): home.number for home, pointer in reversed(pointers)}
        if len(firsts) < len(pointers):
            self.aliases = np.zeros(len(self.code.params) + 2, np.int64)
            for home, pointer in pointers:
                self.aliases[home.number] = home.number - firsts[id(pointer.block)] << REGION_SHIFT

    def _watch(self, memory: Segment, fence: int) -> None:
        memory.history = History(memory, self.clocks[fence], self.reports, self.code.shortcuts)
        self.histories[fence].append(memory.history)

    def execute(self) -> Outcome:
        chunks = self._chunks()
        ended = False
        try:
            with np.errstate(all="ignore"):
                for chunk in chunks:
                    self._start(chunk)
                    try:
                        self.code.function(self.everyone, *self.values)
                    finally:
                        self._end(last=chunk is chunks[-1])
            ended = True
        except Stopped:
            pass
        finally:
            for window in self.windows:
                window.close(self.reports, ended)
                window.memory.history = None
        outcome = Outcome(list(self.reports.found.values()), {}, "".join(self.printed))
        for number, region in self.regions.items():
            if region.touched is not None:
                read, written = region.touched
                outcome.footprints[number - 1] = Footprint(read.result(), written.result())
        vars(self).clear()  # the lanes point back here, and a cycle would keep the blocks alive
        return outcome

    def _chunks(self) -> list[Chunk]:
        if not math.prod(self.launch.global_size):
            return []
        group_size = math.prod(self.launch.local_size)
        nbytes = sum(size * (1 if h.space == "local" else group_size) for h, size in self.scratch)
        if group_size > _MAX_GROUP_SIZE or nbytes > _MAX_GROUP_BYTES:
            raise UnsupportedError(
                f"a work-group of kernel `{self.code.name}` has {group_size} work-items and "
                f"{nbytes:,} bytes of private and local memory; the simulator's limits are "
                f"{_MAX_GROUP_SIZE} and {_MAX_GROUP_BYTES:,}. Use a smaller local size"
            )
        most = max(1, min(CHUNK_LANES // group_size, _CHUNK_BYTES // max(nbytes, 1)))
        chunks = cut(self.sizes["local_size"], self.sizes["num_groups"], most)
        if len(chunks) > 1:
            random.Random(self.launch.seed).shuffle(chunks)
        return chunks

    def _start(self, chunk: Chunk) -> None:
        layout = chunk.layout
        self.chunk = chunk
        self.everyone = Lanes(self, layout.lane.offsets, full=True)
        self.progress = Progress(layout.count, self.launch.step_limit, self.code.shortcuts)
        self.fuel = self.progress.stride
        self.copies = Copies()
        self._turns: Indices | None = None
        for clock in self.clocks.values():
            clock.start(chunk)
        for home, size in self.scratch:
            local = home.space == "local"
            copies = layout.group if local else layout.lane
            # Copies that are a multiple of the cache's stride apart would evict each other.
            distance = -(-size // 8) * 8 + (64 if size % 512 == 0 and not local else 0)
            memory = Segment(np.zeros((copies.span + 1) * distance, np.uint8), FRESH)
            memory.shape, memory.frozen = (size, distance), False
            region = MemoryRegion(home, memory, address_of(home.number), 0, size)
            region.instances = copies.scaled(distance) if copies.span else None
            self.regions[home.number] = region
            if local and layout.group_size > 1:
                self._watch(memory, LOCAL_FENCE)

    def drop_cursors(self) -> None:
        """Cursors and their lane point at each other, which would keep memory alive."""
        if self.alone is not None:
            self.alone.cursors = None
        self.alone = None

    def _end(self, last: bool) -> None:
        self.drop_cursors()
        for history in self.histories[LOCAL_FENCE]:
            history.settle(last=True)
            history.memory.history = None
        self.histories[LOCAL_FENCE] = []
        for history in self.histories[GLOBAL_FENCE]:
            history.settle(last)

    def fence(self, fence: int, groups: Indices | None) -> None:
        """Order the accesses to one space in some groups of the chunk, or in all."""
        for history in self.histories[fence]:
            if fence == LOCAL_FENCE and groups is None:
                history.close_epoch()
            else:
                history.settle(last=False)
        self.clocks[fence].advance(groups)

    @functools.cached_property
    def word(self) -> Views:
        """Room for one scalar, through which it changes type quickly."""
        return Views(np.zeros(8, np.uint8))

    @functools.cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.launch.seed % 2**64)

    @functools.cached_property
    def nudges(self) -> np.random.Generator:
        return np.random.default_rng(abs(self.launch.nudge))

    def turns(self, lanes: Lanes) -> Indices:
        """Return for each lane its place in the seeded order of atomic operations."""
        if self._turns is None:
            self._turns = self._random.permutation(self.everyone.count)
        return self._turns[lanes.ids]

    def group_turns(self, lanes: Lanes) -> Indices:
        """Return for each lane the place of its group in a seeded order."""
        return self.turns(self.everyone)[lanes.offsets(self.chunk.layout.group)]
