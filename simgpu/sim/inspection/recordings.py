"""What launches started from, kept within a bound on memory, and their replay."""

from __future__ import annotations

import dataclasses
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from simgpu import config
from simgpu.errors import ArgumentError, UnsupportedError
from simgpu.lanes import CompiledKernel
from simgpu.lanes.allocation import Allocation, Bytes
from simgpu.lanes.launch import Argument, Image, Inspect, Launch, Outcome, Pointer, pointer_in
from simgpu.sim.contents import Contents
from simgpu.sim.memory import SimMemory

# This is about what the records of one launch take, apart from the bytes of its arguments.
_OVERHEAD = 4096
_NOTHING = np.empty(0, np.uint8)


class Droppable(Protocol):
    def drop(self) -> int:
        """Let go of what is kept, and return how many bytes that frees."""


class Budget:
    """Drops the oldest of what is kept, to stay within a limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._used = 0
        self._kept: deque[Droppable] = deque()

    def add(self, item: Droppable, nbytes: int) -> None:
        self._kept.append(item)
        self._used += nbytes
        while self._used > self.limit and self._kept:
            self._used -= self._kept.popleft().drop()

    def refusal(self, what: str) -> ArgumentError:
        return ArgumentError(
            f"the record of {what} was dropped, since record=True keeps only the latest"
            f" {self.limit >> 20:,} MiB; ask sooner, use smaller buffers, or raise"
            f" {config.variable('record_mib')}"
        )


def _moved(launch: Launch, to: Callable[[Allocation], Allocation]) -> Launch:
    """Return the same launch on other allocations."""

    def moved(argument: Argument) -> Argument:
        if isinstance(argument, Image):
            return Image(pointer(argument.pixels), argument.format)
        return pointer(argument) if isinstance(argument, Pointer) else argument

    def pointer(old: Pointer) -> Pointer:
        return dataclasses.replace(old, allocation=to(old.allocation))

    return dataclasses.replace(launch, args=tuple(map(moved, launch.args)))


def _like(allocation: Allocation, data: Bytes) -> Allocation:
    """Return an allocation with the same address."""
    twin = Allocation(data)
    twin.serial = allocation.serial
    return twin


class Recording:
    """One launch. Make it just before the launch runs."""

    def __init__(
        self,
        kernel: CompiledKernel,
        launch: Launch,
        memories: Iterable[SimMemory],
        budget: Budget,
        what: str,
    ) -> None:
        self._kernel, self._budget, self._what = kernel, budget, what
        self._checksum: int | None = None
        self._independent = False
        """No work-group saw what another did, so one can be replayed without the others."""
        pointers = list(filter(None, map(pointer_in, launch.args)))
        self._sizes = {each.allocation.serial: each.allocation.data.size for each in pointers}
        self._own = _OVERHEAD + sum(each.owned.size for each in pointers if each.owned is not None)
        memory_of = {memory.allocation: memory for memory in memories}
        contents = {
            memory_of[each.allocation].contents(each.offset, each.nbytes): each.allocation.serial
            for each in pointers
        }
        quiet = dataclasses.replace(launch, footprints=False, left_to_driver=None, on_progress=None)
        self._kept: tuple[Launch, dict[Contents, int]] | None = None
        if self._own + sum(each.nbytes for each in contents) <= budget.limit:
            self._kept = _moved(quiet, lambda old: _like(old, _NOTHING)), contents
            fresh = sum(each.nbytes for each in contents if not each.users)
            for each in contents:
                each.users += 1
            budget.add(self, self._own + fresh)

    def ended(self, launch: Launch, outcome: Outcome) -> None:
        """Hear how the launch itself ended."""
        raced = any(finding.kind == "data-race" for finding in outcome.findings)
        self._independent = not (self._kernel.has_atomics or raced or outcome.stopped)
        if not (self._independent or outcome.stopped):
            self._checksum = self._sum_of(launch)

    def _sum_of(self, launch: Launch) -> int:
        total = 0
        for position, argument in enumerate(launch.args):
            if self._kernel.may_write(position) and (each := pointer_in(argument)):
                total = zlib.crc32(each.allocation.data[each.offset :][: each.nbytes].data, total)
        return total

    def drop(self) -> int:
        kept, self._kept = self._kept, None
        assert kept is not None
        for each in kept[1]:
            each.users -= 1
        return self._own + sum(each.nbytes for each in kept[1] if not each.users)

    def replay(self, asked: Inspect) -> Outcome:
        """Run the launch again, on copies of what it started from."""
        if (kept := self._kept) is None:
            raise self._budget.refusal(self._what)
        launch, contents = kept
        copies: dict[int, Allocation] = {}

        def copy_of(old: Allocation) -> Allocation:
            if old.serial not in copies:  # the pages that nothing is restored to stay untouched
                copies[old.serial] = _like(old, np.zeros(self._sizes[old.serial], np.uint8))
            return copies[old.serial]

        # With counters, the lanes take other turns, and so they must again.
        inspect = asked._replace(counters=launch.inspect.counters, repeatable=True)
        launch = _moved(dataclasses.replace(launch, inspect=inspect), copy_of)
        for each, serial in contents.items():
            each.restore(copies[serial])
        outcome = self._kernel.replay(launch, alone=self._independent)
        if self._checksum is not None and self._checksum != self._sum_of(launch):
            raise UnsupportedError(
                f"a replay of {self._what} gives other results, since its atomics or its races come"
                " in another order; use printf, or `simgpu run --watch`, which follows the launch"
            )
        return outcome
