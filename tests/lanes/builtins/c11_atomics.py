"""Every atomic function of C11 on every type, with the specification read step by step."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simgpu.clc.types import SCALARS
from tests.lanes.builtins.values import EDGES, argument, ulps_apart

HELD = ("int", "uint", "long", "ulong", "half", "float", "double")
_ITEMS = EDGES**2


class _Call(NamedTuple):
    text: str
    expected: Callable

    def __str__(self):
        return self.text


def _same_bits(a, b):
    return a.view(f"u{a.itemsize}") == b.view(f"u{b.itemsize}")


def _calls(element):
    """Yield C that sets `r`, and what that and the object then are, given `a` and `b`."""
    is_float = SCALARS[element].kind == "f"
    updates = {"add": operator.add, "sub": operator.sub, "min": np.fmin, "max": np.fmax}
    if not is_float:
        updates |= {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
    for tail, order in (
        ("(", ")"),
        ("_explicit(", ", memory_order_relaxed)"),
        ("_explicit(", ", memory_order_seq_cst, memory_scope_work_group)"),
    ):
        yield f"r = atomic_load{tail}p{order}", lambda a, b: (a, a)
        yield f"atomic_store{tail}p, b{order}; r = b", lambda a, b: (b, b)
        yield f"r = atomic_exchange{tail}p, b{order}", lambda a, b: (a, b)
        for name, function in updates.items():
            yield f"r = atomic_fetch_{name}{tail}p, b{order}", lambda a, b, f=function: (a, f(a, b))
    yield "atomic_init(p, b); r = b", lambda a, b: (b, b)
    if element != "half":
        five, six = map(SCALARS[element].dtype.type, (5, 6))
        yield (
            f"r = b; if (atomic_compare_exchange_strong(p, &r, ({element})5)) r = 6",
            lambda a, b: (np.where(_same_bits(a, b), six, a), np.where(_same_bits(a, b), five, a)),
        )


def calls_on(element):
    return [_Call(*each) for each in _calls(element)]


@np.errstate(all="ignore")
def disagreements(machine, element, part=slice(None)):
    """Return the calls on which a machine breaks the specification."""
    calls, (a, b) = calls_on(element)[part], (argument(element, n)[:_ITEMS] for n in (0, 1))
    lines = [
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable",
        f"kernel void k(global atomic_{element} *objects, global {element} *out,",
        f"  global const {element} *operands) {{",
        f"size_t i = get_global_id(0); {element} r, b = operands[i];",
        f"global atomic_{element} *p = objects + i;",
        *(f"{text}; out[i] = r; p += {_ITEMS}, i += {_ITEMS};" for text, _ in calls),
        "}",
    ]
    objects = np.tile(a, (len(calls), 1))
    result = machine("\n".join(lines)).run("k", [objects, np.zeros_like(objects), b], _ITEMS, 64)
    assert not result.findings, result.findings[0]
    wrong = []
    for (text, expected), left, returned in zip(calls, *result.arrays[:2], strict=True):
        for got, want in zip((returned, left), expected(a, b), strict=True):
            differs = ulps_apart(got, want) > 0
            if "min" in text or "max" in text:  # either zero will do
                differs &= got != want
            if len(at := np.flatnonzero(differs)):
                at = at[0]
                wrong.append(f"{text} on {element}: {got[at]}, not {want[at]}, for {a[at], b[at]}")
    return wrong
