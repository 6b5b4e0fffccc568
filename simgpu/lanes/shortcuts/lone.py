"""Running a loop one lane at a time, on Python's own integers, which are several times faster.

Floats stay NumPy's scalars, which round as the arrays do. The generated function reaches memory
through *ports*: plain views of a region, for which Python's own index checks do most of the work.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from simgpu.lanes.allocation import PADDING, UNWRITTEN, Bytes
from simgpu.lanes.flow.divergence import merge, narrow
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.indexing import ONES
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.memory.shadow import FRESH
from simgpu.lanes.shortcuts.conflicts import Logged
from simgpu.lanes.shortcuts.plans import LonePlan
from simgpu.lanes.shortcuts.transaction import Declined, Savepoint, Transaction
from simgpu.lanes.sites import AccessSite, DType
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Indices
from simgpu.lanes.values.taint import WORDS, Tainted

FAULTS = (Declined, IndexError, ZeroDivisionError)
"""The generated function declines a turn that raises one of these."""
FUEL = 1 << 17
"""A call of it may run this many turns of inner loops."""

# An entry of the log has the number of a port above these bits, and an element in them.
_PORT_SHIFT = 32
# Within this many bytes, an index that is in range cannot have wrapped around.
_LARGEST_REGION = 1 << 30


class Ending(enum.Enum):
    """Why the generated function stopped before a turn."""

    PAUSED = enum.auto()
    LEFT = enum.auto()
    DECLINED = enum.auto()


class Suspect:
    """Holds a tainted value, which may be copied. Any other use of it declines the turn."""

    __slots__ = ("value",)

    def __init__(self, value: Tainted) -> None:
        self.value = value


def decline(*args: Any, **options: Any) -> NoReturn:
    raise Declined


_OPERATORS = "add sub mul truediv floordiv mod and or xor lshift rshift"
_METHODS = "bool index int float neg invert abs eq ne lt le gt ge array array_ufunc"
for _name in (*_METHODS.split(), *(side + x for x in _OPERATORS.split() for side in ("", "r"))):
    setattr(Suspect, f"__{_name}__", decline)


def sound(value: Value) -> Value:
    """Return an operand or a result of the general code's functions, unless it is tainted."""
    if type(value) is Tainted or type(value) is Suspect:
        raise Declined
    return value


def all_sound(values: Values) -> list[Any]:
    """Return the results of a function of the general code, in the form that is used here."""
    return [_native(sound(value)) for value in values]


class _Port(NamedTuple):
    site: AccessSite
    region: MemoryRegion
    first: int
    """The view starts at this element of the segment."""
    position: int


class Ports:
    """Opens memory to the generated function, for one lane after the other."""

    def __init__(self, transaction: Transaction, plan: LonePlan) -> None:
        self._transaction, self._plan = transaction, plan
        self.position = 0
        """This is the lane whose turn it is."""
        self.undo = transaction.undo
        self.log: list[int] = []
        self._ports: list[_Port] = []
        self._open: dict[tuple[AccessSite, int, int], tuple[int, Any, Any, int]] = {}
        self._word = np.zeros(8, np.uint8)

    def by_tag(
        self, site: AccessSite, pointer: int, only: bool = False
    ) -> tuple[int, Any, Any, int]:
        """Return the address at which the views start, the views of data and shadow, and a code.

        The shadow's is None if all is written. Unless the code is 0, it is added to each index
        that goes into the log.
        """
        key = (site, pointer >> TAG_SHIFT, self.position)
        if key not in self._open:
            region = self._transaction.region(site, pointer, only)
            if region.low % site.align or region.size > _LARGEST_REGION:
                raise Declined
            start, segment = self._start_of(region), region.segment
            part = slice(start, start + region.size - region.size % site.size)
            data, bits, code = segment.data[part], None, 0
            forgets = self._plan.forgets and region.object.space == "private"
            if not segment.shadow.clean or forgets or (self._plan.clobbers and not segment.frozen):
                bits = _view(segment.shadow.lend(region.size).data[part], WORDS[site.size])
            if self._transaction.is_watched(region):
                self._ports.append(_Port(site, region, start // site.size, self.position))
                code = len(self._ports) << _PORT_SHIFT
            view = _view(data, site.dtype)
            self._open[key] = region.origin + region.low - site.shift, view, bits, code
        return self._open[key]

    def by_pointer(self, site: AccessSite, pointer: int) -> tuple[int, Any, Any, int]:
        """Do as `by_tag`, but return first the element that the pointer names."""
        origin, view, bits, code = self.by_tag(site, pointer, only=True)
        at = pointer - origin
        if (at - site.phase) % site.align or abs(at) > _LARGEST_REGION // 2:
            raise Declined
        return at // site.size, view, bits, code

    def forget(self, address: int) -> None:
        region = self._transaction.space.regions[address >> TAG_SHIFT]
        start, bits = self._start_of(region), region.segment.shadow.lend(0).data
        part = slice(start, start + region.size)
        self.undo.append((bits, part, bits[part].copy()))
        bits[part] = FRESH

    def clobber(self, bits: Any, element: int) -> None:
        """Make an element the padding of a 3-vector, unless it was never written."""
        if not (old := bits[element]) & ONES[bits.itemsize] * UNWRITTEN:
            self.undo.append((bits, element, old))
            bits[element] = ONES[bits.itemsize] * PADDING

    def canonical(self) -> Callable[[int], int]:
        space = self._transaction.space
        return (lambda x: int(space.canonical(np.uint64(x)))) if space.has_aliases else int

    def bitcast(self, source: DType, target: DType) -> Callable[[Any], Any]:
        into, out_of = _view(self._word, source), _view(self._word, target)

        def bitcast(value: Any) -> Any:
            into[0] = value
            return out_of[0]

        return bitcast

    def close(self) -> None:
        """Move the log to the transaction."""
        if not self.log:
            return
        log = np.array(self.log, np.int64)
        numbers = log >> _PORT_SHIFT
        order = numbers.argsort(kind="stable")
        ends = numbers.take(order).searchsorted(np.arange(len(self._ports) + 1), "right").tolist()
        elements = log.take(order) & (1 << _PORT_SHIFT) - 1
        for (site, region, first, position), start, end in zip(
            self._ports, ends, ends[1:], strict=False
        ):
            if start < end:
                own = _without_runs(elements[start:end]) + first
                keys, bounds = np.full(len(own), position), (int(own.min()), int(own.max()))
                self._transaction.log.append(Logged(site, region, keys, own, *bounds))

    def _start_of(self, region: MemoryRegion) -> int:
        if region.instances is None:
            return region.low
        return int(self._transaction.lanes.offsets(region.instances)[self.position])


def _view(data: Bytes, dtype: DType) -> Any:
    """Return a view whose items are NumPy's floats, or Python's integers."""
    buffer: Any = data.data
    return data.view(dtype) if dtype.kind == "f" else buffer.cast(dtype.char)


def _without_runs(elements: Indices) -> Indices:
    kept: Indices = elements[np.append(True, elements[1:] != elements[:-1])]
    return kept


def _native(value: Value) -> Any:
    if type(value) is Tainted:
        return Suspect(value)
    return value if value.dtype.kind == "f" else value.item()


class Round(NamedTuple):
    """What some lanes did in one transaction."""

    values: Values
    turns: Indices
    all_turns: Indices
    """These include the turns of inner loops."""
    endings: list[Ending]


def run_round(
    transaction: Transaction, plan: LonePlan, values: Values, order: list[int], most: int, fuel: int
) -> Round:
    """Let each lane in `order` take up to `most` turns, and up to `fuel` of its inner loops.

    A lane pauses at the end of the turn in which it has taken `most` of those.
    """
    lanes, ports = transaction.lanes, Ports(transaction, plan)
    turns, all_turns = np.zeros((2, lanes.count), np.int64)
    places: list[Indices | slice] = [slice(None)]
    columns, endings = [[values[at]] for at, _ in plan.changed], []
    for position in order:
        ports.position, place = position, np.array([position])
        own = narrow(lanes, place, values)[1:] if lanes.count > 1 else map(_scalar, values)
        ending, (taken, left, undo, log, *changed) = plan.function(
            ports, most, fuel, fuel - most, *map(_native, own)
        )
        transaction.roll_back(Savepoint(undo, 0))
        del ports.log[log:]
        turns[position], all_turns[position] = taken, taken + fuel - left
        endings.append(ending)
        places.append(place)
        for column, (_, dtype), x in zip(columns, plan.changed, changed, strict=True):
            column.append(x.value if type(x) is Suspect else dtype.type(x))
    ports.close()
    results = list(values)
    for column, (at, _) in zip(columns, plan.changed, strict=True):
        results[at] = merge(lanes, places, column) if lanes.count > 1 else column[-1]
    return Round(results, turns, all_turns, endings)


def _scalar(value: Value) -> Value:
    """Return the value of the only lane, which may still be an array of one element."""
    if type(value) is Tainted:
        return Tainted(_scalar(value.value), _scalar(value.taint))
    return value[0] if value.ndim else value
