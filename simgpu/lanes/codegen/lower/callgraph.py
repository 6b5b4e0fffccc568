"""Which calls of a kernel are inlined, and what those that stay calls may do.

Inlining gives the fastest code and the sharpest checks, so a kernel of ordinary size has every call
inlined. In a larger one, only small functions are.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from simgpu.clc import ir, limits, types
from simgpu.lanes.sites import Effects

# Both count statements. Compiling the first takes a few seconds.
ORDINARY_KERNEL, SMALL_FUNCTION = 8_000, 24
# A loop around a compare-and-swap is recognised only if all its parts are in one function.
_SMALL_NEAR_ATOMICS = 200

# The first pattern that fits says what a built-in does. One that writes nothing needs no entry.
_EFFECTS = {
    r"get_(local|group)_id": Effects.GROUP_IDS,
    r"get_(local_size|num_groups)": Effects.GROUP_SIZES,
    r"barrier": Effects.BARRIER,
    r"atomic_(add|sub|inc|dec|min|max|and|or|xor|xchg|cmpxchg)": Effects.ATOMIC | Effects.STORE,
    r"vstore.*|write_image.*|fract|frexp|lgamma_r|modf|remquo|sincos": Effects.STORE,
    r"(read_|write_)?mem_fence|prefetch": Effects.NONE,
    r"async_.*": Effects.COPY | Effects.UNKNOWN,
    r".*(group|local|atomic).*": Effects.UNKNOWN,
}


class _Size(NamedTuple):
    inlined: int
    """The function has this many statements if all its calls are inlined."""
    certain: int
    """Every call of it runs at least this many."""


def statements_in(body: ir.Block) -> Iterator[ir.Stmt]:
    stack = list(body)
    while stack:
        statement = stack.pop()
        if not isinstance(statement, ir.Reached):
            yield statement
            stack += [inner for inner in ir.children(statement) if isinstance(inner, ir.Stmt)]


def root_of(place: ir.Expr) -> ir.Expr:
    """Return the variable or the dereference of which a place is a part."""
    while isinstance(place, ir.Member | ir.Index | ir.Swizzle):
        place = place.base
    return place


@functools.cache
def _effects_of_builtin(name: str, writes: bool) -> Effects:
    found = (effects for pattern, effects in _EFFECTS.items() if re.fullmatch(pattern, name))
    return next(found, Effects.UNKNOWN if writes else Effects.NONE)


def _own_effects(node: ir.Expr | ir.Stmt) -> Effects:
    if isinstance(node, ir.Builtin | ir.Effect):
        return _effects_of_builtin(node.name, isinstance(node, ir.Effect))
    if isinstance(node, ir.Var) and node.variable.space not in ("private", "constant"):
        return Effects.UNKNOWN  # only the kernel knows where such a variable is
    if isinstance(node, ir.Assign) and isinstance(root := root_of(node.target), ir.Deref):
        pointer = root.pointer.type
        if not (isinstance(pointer, types.Pointer) and pointer.space == "private"):
            return Effects.STORE
    return Effects.NONE


class CallGraph:
    """The functions that one kernel reaches."""

    def __init__(self, kernel: ir.Function, may_stay: bool) -> None:
        """Unless calls `may_stay`, all are inlined. A kernel that is then too large is refused."""
        self._callees: dict[ir.Function, list[ir.Function]] = {}
        self._own: dict[ir.Function, int] = {}
        self._sizes: dict[ir.Function, _Size] = {}
        """A function comes after all that it calls."""
        self.effects: dict[ir.Function, Effects] = {}
        self.staying: set[ir.Function] = set()
        """Calls of these stay calls."""
        size, certain = self._measure(kernel)
        if may_stay and size > ORDINARY_KERNEL:
            size = self._choose(kernel)
        if certain > limits.CERTAIN_STATEMENTS:
            raise kernel.pos.unsupported(
                f"every work-item of kernel `{kernel.name}` would run at least {certain:,} "
                f"statements, since its calls multiply; the limit is {limits.CERTAIN_STATEMENTS:,}"
            )
        if size - self._own[kernel] > limits.INLINED_STATEMENTS:
            why = (
                "functions that use sub-groups, asynchronous copies, C11 atomics or variables of "
                "the program are always inlined"
                if may_stay
                else "one of this launch's checks needs every call inlined"
            )
            raise kernel.pos.unsupported(
                f"with its calls inlined, kernel `{kernel.name}` has {size:,} statements, and the "
                f"simulator's limit is {limits.INLINED_STATEMENTS:,}; {why}"
            )

    @property
    def private_bytes(self) -> int:
        """About this much memory goes to a work-item that makes every call which stays one."""
        return sum(
            variable.type.size
            for function in (self._sizes if self.staying else ())
            for variable in function.variables
            if variable.address_taken or isinstance(variable.type, types.Array | types.Struct)
        )

    def _measure(self, function: ir.Function) -> _Size:
        if function in self._sizes:
            return self._sizes[function]
        callees = self._callees[function] = []
        own, certain, returned = 0, 0, False
        for outer in function.body:
            if isinstance(outer, ir.Call) and not returned:
                certain += 1 + self._measure(outer.function).certain
            for statement in statements_in((outer,)):
                own += 1
                returned |= isinstance(statement, ir.Return)
                if isinstance(statement, ir.Call):
                    callees.append(statement.function)
        self._own[function] = inlined = own
        for callee in callees:
            inlined += self._measure(callee).inlined
        self._sizes[function] = _Size(inlined, certain)
        return self._sizes[function]

    def _choose(self, kernel: ir.Function) -> int:
        """Fill in `effects` and `staying`, and return the size that the kernel then has."""
        near_atomics: set[ir.Function] = set()
        for function in self._sizes:
            found = set(map(_own_effects, ir.walk(*function.body)))
            found.update(self.effects[callee] for callee in self._callees[function])
            self.effects[function] = functools.reduce(operator.or_, found, Effects.NONE)
            if Effects.ATOMIC in self.effects[function]:
                near_atomics.update(self._callees[function])
        # The unit for copies must hear of every barrier, and only the kernel's steps tell it.
        inlined = Effects.UNKNOWN
        if Effects.COPY in self.effects[kernel]:
            inlined |= Effects.BARRIER
        sizes: dict[ir.Function, int] = {}
        for function in self._sizes:
            inside = (sizes[each] for each in self._callees[function] if each not in self.staying)
            sizes[function] = self._own[function] + sum(inside)
            small = _SMALL_NEAR_ATOMICS if function in near_atomics else SMALL_FUNCTION
            if (
                sizes[function] > small
                and function is not kernel
                and not self.effects[function] & inlined
            ):
                self.staying.add(function)
        return sizes[kernel]
