"""Checking the promise of `restrict`.

While a `restrict` pointer is in scope, what is accessed through it must not also be accessed
through another pointer, unless both only read. Only accesses that may go to the same object are
logged, so a kernel whose arguments do not overlap usually gets no step at all.
"""

from __future__ import annotations

import enum
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.definitions import Definitions
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import (
    Access,
    BeginRestrict,
    Body,
    Call,
    EndRestrict,
    Expr,
    Op,
    Opcode,
    Reg,
    Step,
    method,
)
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.launch import Launch
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import AccessKind, AccessSite, CheckSite
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Chunk, Indices, Lanes
from simgpu.lanes.values.taint import plain

_UNIT = "restrict"
_FEWEST_TO_CHECK = 1 << 17


class _Basis(enum.Flag):
    """What a pointer may be based on."""

    NOTHING = 0
    RESTRICTED = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True, eq=False)
class _Promise:
    """One `restrict` pointer, and the accesses in its scope that may break its promise."""

    check: CheckSite
    of_kernel: bool
    accesses: list[AccessSite]
    restricted: list[bool]
    """This says for each access whether it goes through the pointer."""
    cell: int


class _Logged(NamedTuple):
    """One of the accesses of a promise."""

    check: CheckSite
    promise: _Promise
    number: int


@dataclass(frozen=True)
class RestrictCheck(Probe):
    """Logs the accesses that may break a promise."""

    per_function = True

    overlaps: frozenset[frozenset[int]] = frozenset()
    """In this launch, the arguments with each set of numbers overlap in memory."""

    def on_source(self, kernel: LoweredKernel) -> None:
        every_step = list(steps.walk(kernel.body))
        if not any(isinstance(step, BeginRestrict) for step in every_step):
            return
        points_to, definitions = PointsTo(kernel), Definitions(kernel)
        added: dict[Step, Body] = {}
        for body in [kernel.body, *(inner for step in every_step for inner in steps.bodies(step))]:
            for position, begin in enumerate(body):
                if isinstance(begin, BeginRestrict):
                    inside = _scope(begin.pointer, body[position + 1 :])
                    suspects = self._suspects(begin.pointer, inside, points_to, definitions)
                    _add_steps(begin, suspects, added)
        if added:
            kernel.units[_UNIT] = _Unit
            steps.replace_steps(kernel.body, lambda x: [*added[x], x] if x in added else None)

    def _suspects(
        self, pointer: Reg, inside: list[Step], points_to: PointsTo, definitions: Definitions
    ) -> dict[Access, bool]:
        """Return the accesses that may conflict, and whether each goes through the pointer."""
        objects = {object.number for object in points_to.of(pointer)}
        objects.update(*(overlap for overlap in self.overlaps if overlap & objects))
        near = [
            step
            for step in inside
            if isinstance(step, Access) and step.site.kind is not AccessKind.REWRITE
            if not objects.isdisjoint(object.number for object in points_to.of(step.args[0]))
        ]
        bases = _Bases(pointer, inside, points_to, definitions) if near[1:] else None
        found = {step: bases.of(step.args[0]) for step in near} if bases else {}
        sure = {
            x: basis for x, basis in found.items() if basis in (_Basis.RESTRICTED, _Basis.OTHER)
        }
        if len(set(sure.values())) < 2 or not any(step.site.writes for step in sure):
            return {}
        return {step: basis is _Basis.RESTRICTED for step, basis in sure.items()}


def _scope(pointer: Reg, following: Body) -> list[Step]:
    """Return the steps up to the end of a pointer's scope."""

    def lasts(step: Step) -> bool:
        return not (isinstance(step, EndRestrict) and step.pointer is pointer)

    return list(steps.walk(list(itertools.takewhile(lasts, following))))


def _add_steps(begin: BeginRestrict, suspects: dict[Access, bool], added: dict[Step, Body]) -> None:
    if not suspects:
        return
    assert begin.pointer.declared is not None
    sites = [step.site for step in suspects]
    cell = min(site.size for site in sites)
    promise = _Promise(begin.pointer.declared, begin.of_kernel, sites, [*suspects.values()], cell)
    added[begin] = [Call(begin.at, (), (), Opcode.PROBE, method(_UNIT, _Unit.begin, promise))]
    for number, step in enumerate(suspects):
        callee = method(_UNIT, _Unit.log, _Logged(step.site.check, promise, number))
        added.setdefault(step, []).append(Call(step.at, (), step.args[:1], Opcode.PROBE, callee))


class _Bases:
    """Says whether an address in the scope of a `restrict` pointer is based on that pointer."""

    def __init__(
        self, pointer: Reg, inside: list[Step], points_to: PointsTo, definitions: Definitions
    ) -> None:
        self._pointer, self._points_to = pointer, points_to
        own = set(inside)
        setters = [(reg, step) for step in inside for reg in step.targets if reg.dtype == ADDRESS]
        self._regs = {
            reg: _Basis.OTHER if definitions.is_set_outside(reg, own) else _Basis.NOTHING
            for reg, _ in setters
        }
        before = None
        while before != self._regs:
            before = dict(self._regs)
            for reg, step in setters:
                # A pointer that comes out of memory may be based on anything.
                is_copy = isinstance(step, steps.Set)
                self._regs[reg] |= self.of(step.args[0]) if is_copy else ~_Basis.NOTHING

    def of(self, expr: Expr) -> _Basis:
        if expr is self._pointer:
            return _Basis.RESTRICTED
        if not self._points_to.of(expr):
            return _Basis.NOTHING
        if not isinstance(expr, Op):
            return self._regs.get(expr, _Basis.OTHER) if isinstance(expr, Reg) else _Basis.OTHER
        basis = _Basis.NOTHING
        for arg in expr.args[:1] if expr.opcode is Opcode.OFFSET else expr.args:
            basis |= self.of(arg)
        return basis


class _Log:
    """The accesses of one chunk under one promise."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk
        self.entries = np.zeros(chunk.shape.count, np.int64)
        """Each entry to the scope has a number, and this is each lane's latest."""
        self.entry_count = 0
        self.rows: list[Indices] = []
        """Each has four rows: the entry, the cell, the number of the access, and the lane."""
        self.size = 0
        self.check_at = _FEWEST_TO_CHECK


class _Unit(ProbeUnit):
    def __init__(self, launch: Launch, machine: Machine) -> None:
        super().__init__(launch, machine)
        self._logs: dict[_Promise, _Log] = {}

    def begin(self, lanes: Lanes, promise: _Promise) -> None:
        log = self._logs.get(promise) or self._logs.setdefault(promise, _Log(lanes.chunk))
        if not promise.of_kernel:
            log.entries[lanes.ids] = log.entry_count + np.arange(lanes.count)
            log.entry_count += lanes.count

    def log(self, lanes: Lanes, logged: _Logged, pointer: Value) -> None:
        promise, log = logged.promise, self._logs[logged.promise]
        address = plain(self.machine.memory.canonical(lanes, pointer))
        rows = np.empty(
            (4, promise.accesses[logged.number].nbytes // promise.cell, lanes.count), np.int64
        )
        rows[0], rows[2], rows[3] = log.entries[lanes.ids], logged.number, lanes.ids
        rows[1] = (address // promise.cell).astype(np.int64) + np.arange(rows.shape[1])[:, None]
        log.rows.append(rows.reshape(4, -1))
        log.size += rows[0].size + 32
        if log.size > log.check_at:
            self._check(promise, log)

    def end_chunk(self) -> None:
        for promise, log in self._logs.items():
            if log.rows:
                self._check(promise, log)
        self._logs = {}

    def _check(self, promise: _Promise, log: _Log) -> None:
        """Report the conflicts in a log, and keep only the rows that can be in another."""
        rows = np.concatenate(log.rows, axis=1)
        rows = rows[:, np.lexsort(rows[2::-1])]
        rows = rows[:, np.diff(rows[:3], prepend=-1).any(axis=0)]
        places = np.diff(rows[:2], prepend=-1).any(axis=0).cumsum() - 1
        restricted = np.array(promise.restricted)[rows[2]]
        writes = np.array([site.writes for site in promise.accesses])[rows[2]]
        ours, others, written = (
            np.bincount(places, x) > 0 for x in (restricted, ~restricted, writes)
        )
        broken = (ours & others & written)[places]
        if broken.any():
            place = places == places[broken.argmax()]
            writer = (place & writes).argmax()
            rival = (place & (restricted != restricted[writer])).argmax()
            self._report(promise, log.chunk, rows[:, [writer, rival]], len(set(places[broken])))
        log.rows = [rows[:, (rows[0] == log.entries[rows[3]]) & ~broken]]
        log.size = log.rows[0].shape[1]
        log.check_at = max(2 * log.size, _FEWEST_TO_CHECK)

    def _report(self, promise: _Promise, chunk: Chunk, pair: Indices, times: int) -> None:
        findings = self.machine.findings
        writer, rival = (promise.accesses[number].check for number in pair[2])
        if findings.repeats("undefined-result", writer, times):
            return
        item, name = chunk.work_item(int(pair[3, 0])), promise.check.name
        summary = (
            f"{item} writes a place that is accessed both through `{name}`, which is declared "
            "restrict, and through another pointer"
        )
        fix = f"pass memory that does not overlap, or drop `restrict` from `{name}` and its like"
        details = [*writer.quote(), *rival.quote(), *promise.check.quote()]
        findings.add(
            "undefined-result", writer, item, summary, fix, details, cause="restrict", variable=name
        )
