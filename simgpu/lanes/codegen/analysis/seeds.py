"""Finding the plain reads whose sole use is to seed a compare-and-swap loop.

Such a read may miss another work-item's atomic update and do no harm, since the swap then fails
and is tried again. The value is followed forward through the kernel. It may flow into the swap and
into the test of whether the swap won. Where the swap has won, the value was right and may be used
for anything. Any other use leaves the read an ordinary one.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.definitions import Definitions
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.ops import binary, copied, truth_in
from simgpu.lanes.codegen.steps import (
    Access,
    Body,
    Expr,
    If,
    Lit,
    Loop,
    Op,
    Opcode,
    Reg,
    Set,
    Step,
    number,
)
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import AccessKind, AtomicOp


class _Holds(enum.Flag):
    """What a register or a private byte may hold, on some path."""

    NOTHING = 0
    UNTESTED = enum.auto()
    """The value comes from the read, and no swap has tested it."""
    TESTED = enum.auto()
    """The latest swap has tested it, and nothing has looked at how that went."""
    STALE = enum.auto()
    """It may be wrong, and no swap will tell."""
    RESULT = enum.auto()
    """It is what the latest swap returned."""
    WON = enum.auto()
    """It is true if the latest swap won."""
    LOST = enum.auto()


_UNCONFIRMED = _Holds.UNTESTED | _Holds.TESTED
_FROM_READ = _UNCONFIRMED | _Holds.STALE
_OUTCOME = _Holds.WON | _Holds.LOST

State = dict[Hashable, _Holds]
"""A key is a register, or a private object and a byte of it. The byte None stands for any."""


class _OtherUse(Exception):
    """The read does more than seed a swap."""


def is_swap(step: Step) -> bool:
    return isinstance(step, Access) and step.site.atomic is AtomicOp.CMPXCHG


def find_seeds(kernel: LoweredKernel, points_to: PointsTo, definitions: Definitions) -> None:
    """Change the kind of each read that only seeds a swap to `SEED`."""
    loops = [step for step in steps.walk(kernel.body) if isinstance(step, Loop)]
    swaps = {step for loop in loops for step in steps.walk(loop.body) if is_swap(step)}
    seeded: dict[Access, list[Step]] = {}
    for read in _expected_reads(kernel.body, swaps, points_to) if swaps else ():
        flow = _Flow(read, swaps, points_to, definitions)
        try:
            flow.run(kernel.body, {})
        except _OtherUse:
            continue
        seeded[read] = list(flow.swaps)
    for read, its_swaps in seeded.items():
        addresses = {definitions.original(step.args[0]) for step in (read, *its_swaps)}
        address = addresses.pop()
        if addresses or (isinstance(address, Reg) and not definitions.is_set_once(address)):
            _check_address(kernel, read, its_swaps)
        read.site = dataclasses.replace(read.site, kind=AccessKind.SEED)


def _expected_reads(body: Body, swaps: set[Step], points_to: PointsTo) -> list[Access]:
    """Return the reads of shared memory that a swap may expect a copy of."""
    sources: dict[object, list[object]] = defaultdict(list)
    for step in steps.walk(body):
        if isinstance(step, Set):
            sources[step.targets[0]].append(copied(step.args[0]))
        elif isinstance(step, Access) and step.site.kind is AccessKind.READ:
            for reg in step.targets:
                sources[reg] += points_to.private(step) or [step]
        elif isinstance(step, Access) and step.site.kind is AccessKind.WRITE:
            for variable in points_to.private(step):
                sources[variable] += map(copied, step.args[1:])
    pending: list[object] = [copied(swap.args[1]) for swap in swaps]
    seen = set(pending)
    while pending:
        new = set(sources[pending.pop()]) - seen
        seen |= new
        pending += new
    return [step for step in steps.walk(body) if isinstance(step, Access) and step in seen]


def _check_address(kernel: LoweredKernel, read: Access, swaps: list[Step]) -> None:
    """Add steps that make the read again, as an ordinary one, where a swap goes elsewhere."""
    seed, null, plain_read = Reg(ADDRESS, "seed"), number(ADDRESS, 0), read.site
    kernel.body.insert(0, Set(kernel.at, (seed,), (null,)))

    def checked(step: Step) -> Body | None:
        if step is read:
            return [Set(step.at, (seed,), step.args), step]
        if step not in swaps:
            return None
        elsewhere = binary("&", binary("!=", seed, null), binary("!=", seed, step.args[0]))
        again = Access(read.at, tuple(Reg(reg.dtype) for reg in read.targets), (seed,), plain_read)
        test = If(step.at, (), (elsewhere,), kernel.site(step.at, "used"), [again], [])
        return [test, Set(step.at, (seed,), (null,)), step]

    steps.replace_steps(kernel.body, checked)


def _union(holds: Iterable[_Holds]) -> _Holds:
    return functools.reduce(operator.or_, holds, _Holds.NOTHING)


def _joined(first: State | None, second: State | None) -> State | None:
    if first is None or second is None:
        return second if first is None else first
    return first | {key: holds | first.get(key, holds) for key, holds in second.items()}


def _changed(state: State, old: _Holds, new: _Holds) -> State:
    """Return a state in which whatever held any of `old` holds `new` instead."""
    changed = {key: holds & ~old | new if holds & old else holds for key, holds in state.items()}
    return {key: holds for key, holds in changed.items() if holds}


class _Flow:
    """Follows the value of one read along every path, by abstract interpretation."""

    def __init__(
        self, read: Access, candidates: set[Step], points_to: PointsTo, definitions: Definitions
    ) -> None:
        self._read, self._candidates = read, candidates
        self._points_to, self._definitions = points_to, definitions
        self._exits: dict[steps.Scope, State | None] = {}
        self._decided: dict[Step, _Holds] = {}
        """A branch on the value decides what happens inside these constructs."""
        self.swaps: dict[Step, None] = {}
        """These swaps expect the value."""

    def run(self, body: Body, state: State | None) -> State | None:
        """Return the state at the end of `body`, or None if no path gets there."""
        for step in body:
            if state is None:
                break
            if isinstance(step, steps.Exit):
                self._exits[step.scope], state = _joined(self._exits.get(step.scope), state), None
            elif isinstance(step, steps.Scope):
                state = _joined(self.run(step.body, state), self._exits.pop(step, None))
                state = self._after(step, state)
            elif isinstance(step, Loop):
                while (again := _joined(state, self.run(step.body, state))) != state:
                    state = again
                state = None
            elif isinstance(step, If):
                state = self._after(step, self._branch(step, state))
            elif state or step is self._read:
                state = self._simple(step, dict(state))
        return state

    def _branch(self, step: If, state: State) -> State | None:
        condition, sides = self._of(step.args[0], state), [state, state]
        if condition & _FROM_READ:
            return self._speculated(step, state, condition & _FROM_READ)
        if condition & _OUTCOME in (_Holds.WON, _Holds.LOST):
            won = _changed(state, _UNCONFIRMED, _Holds.NOTHING)
            lost = _changed(state, _Holds.TESTED, _Holds.STALE)
            sides = [won, lost] if bool(condition & _Holds.WON) == step.sense else [lost, won]
        return _joined(self.run(step.first, sides[0]), self.run(step.second, sides[1]))

    def _speculated(self, step: If, state: State, holds: _Holds) -> State | None:
        """Follow a branch on the value, which may only compute what the swap is to store."""
        # A branch that jumps decides everything up to where the jump lands.
        for each in steps.walk([step]):
            if isinstance(each, steps.Exit):
                self._decided[each.scope] = self._decided.get(each.scope, holds) | holds
        self._decided[step] = holds
        return _joined(self.run(step.first, state), self.run(step.second, state))

    def _after(self, construct: Step, state: State | None) -> State | None:
        """If the value decided a construct, make all that it sets depend on the value."""
        holds = self._decided.pop(construct, None)
        if holds is None:
            return state
        result = dict(state or {})
        for step in steps.walk([construct]):
            if self._has_effect(step):
                raise _OtherUse
            keys: list[Hashable] = list(step.targets)
            if isinstance(step, Access):
                keys += [key for at in range(len(step.args) - 1) for key in self._bytes(step, at)]
            result.update((key, result.get(key, holds) | holds) for key in keys)
        return None if state is None else result

    def _has_effect(self, step: Step) -> bool:
        if isinstance(step, Access):
            return step.site.writes and not self._points_to.private(step)
        harmless = (Opcode.BUILTIN, Opcode.SUBSCRIPT, Opcode.IMAGE_READ)
        return isinstance(step, steps.Call) and step.opcode not in harmless

    def _simple(self, step: Step, state: State) -> State:
        args = [self._of(arg, state) for arg in step.args]
        result = args[0] if isinstance(step, Set) else _union(args) & _FROM_READ
        if step is self._read:
            state, result = _changed(state, _UNCONFIRMED, _Holds.STALE), _Holds.UNTESTED
        elif step in self._candidates and args[1] & _Holds.UNTESTED:
            if args[0] & _FROM_READ or args[2] & _Holds.STALE:
                raise _OtherUse
            self.swaps[step] = None
            state = _changed(state, _Holds.TESTED, _Holds.STALE)
            state, result = _changed(state, _Holds.UNTESTED, _Holds.TESTED), _Holds.RESULT
        elif self._has_effect(step):
            if result:
                raise _OtherUse
        elif isinstance(step, Access) and self._points_to.private(step):
            return self._private(step, state, args)
        for reg in step.targets:
            _assign(state, reg, result)
        return state

    def _bytes(self, step: Access, position: int) -> list[Hashable]:
        """Return the keys of the private bytes that one element of an access may be in."""
        known, size = self._definitions.constant_address(step.args[0]), step.site.size
        if known is None:
            return [(object, None) for object in self._points_to.private(step)]
        return [(known[0], known[1] + position * size + byte) for byte in range(size)]

    def _private(self, step: Access, state: State, args: list[_Holds]) -> State:
        """Follow values into private memory and out of it, as a union takes them."""
        address, objects = args[0] & _FROM_READ, self._points_to.private(step)
        exact = self._definitions.constant_address(step.args[0]) is not None
        for position, reg in enumerate(step.targets):
            keys = self._bytes(step, position)
            found = (
                holds
                for key, holds in state.items()
                if isinstance(key, tuple) and key[0] in objects
                if not exact or key[1] is None or key in keys
            )
            _assign(state, reg, _union(found) | address)
        for position, holds in enumerate(args[1:]):
            for key in self._bytes(step, position):
                _assign(state, key, holds | address | (holds if exact else state.get(key, holds)))
        return state

    def _of(self, expr: Expr, state: State) -> _Holds:
        expr = copied(truth_in(expr) or expr)
        if not isinstance(expr, Op):
            return state.get(expr, _Holds.NOTHING)
        args = [self._of(arg, state) for arg in expr.args]
        if expr.opcode in (Opcode.EQUAL, Opcode.NOT_EQUAL, Opcode.XOR):
            equal = expr.opcode is Opcode.EQUAL
            if isinstance(constant := expr.args[1], Lit) and args[0] & _OUTCOME:
                keeps = equal == bool(constant.value)
                return args[0] if keeps else args[0] ^ _OUTCOME
            for result, expected in (args, args[::-1]):
                if result & _Holds.RESULT and expected & _Holds.TESTED and expr.dtype == steps.BOOL:
                    return (_Holds.WON if equal else _Holds.LOST) | expected & _Holds.STALE
        return _union(args) & _FROM_READ


def _assign(state: State, key: Hashable, holds: _Holds) -> None:
    if holds:
        state[key] = holds
    else:
        state.pop(key, None)
