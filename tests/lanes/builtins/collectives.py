"""Every work-group and sub-group function, with the specification read lane by lane."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simgpu.clc.types import SCALARS
from tests.lanes.builtins.values import argument

# The last sub-group of each group is short.
SIZE, GROUP, ITEMS = 8, 28, 112
WIDE = ("int", "uint", "long", "ulong", "half", "float", "double")
ACTIVE = np.random.default_rng(0).random(ITEMS) < 0.6
PICKS = np.random.default_rng(1).integers(0, 4, ITEMS).astype(np.uint32)


class Lane(NamedTuple):
    """A work-item's rank in its team, and what the members that make the call pass, by rank."""

    rank: int
    size: int
    x: dict
    pick: int


class Collective(NamedTuple):
    call: str
    """This is C, over `x`, `y` (which is `x` of a neighbour) and `pick`."""
    expected: Callable
    """Given a `Lane`, this returns the result, or None where there is no defined one."""
    values: str = "edges"
    some: bool = False
    """Only the `ACTIVE` work-items make the call."""
    defined: str = "1"
    """This is C for where there is a result."""

    def __str__(self):
        return self.call


def inputs(element):
    """Return edge values, such as have one order, and such as give one sum or product."""
    dtype, rng = SCALARS[element].dtype, np.random.default_rng(2)
    edges = rng.choice(argument(element, 0)[:64], ITEMS)
    truths = (rng.random(ITEMS) < np.repeat(rng.choice([0, 0.5, 1, 1], ITEMS // 4), 4)) * 3
    values = {"edges": edges, "ordered": edges, "exact": edges, "truths": truths.astype(dtype)}
    if dtype.kind == "f":
        values["ordered"] = np.where(np.isnan(edges) | (edges == 0), dtype.type(1), edges)
        values["exact"] = rng.choice([-2, -1, 0.5, 1, 2], ITEMS).astype(dtype)
    return values


def _operations(dtype):
    limits = np.array([-np.inf, np.inf]) if dtype.kind == "f" else None
    lowest, highest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if limits is None else limits
    found = {
        "add": (operator.add, 0, "exact"),
        "min": (min, highest, "ordered"),
        "max": (max, lowest, "ordered"),
        "mul": (operator.mul, 1, "exact"),
    }
    if dtype.kind != "f":
        found |= {"and": (operator.and_, ~dtype.type(0), "edges")}
        found |= {"or": (operator.or_, 0, "edges"), "xor": (operator.xor, 0, "edges")}
    if dtype == np.int32:
        for name, identity in (("and", 1), ("or", 0), ("xor", 0)):
            logical = lambda a, b, f=found[name][0]: f(bool(a), bool(b))  # noqa: E731
            found[f"logical_{name}"] = (logical, identity, "truths")
    return found


_REACHES = {
    "reduce": lambda lane, rank: True,
    "scan_inclusive": lambda lane, rank: rank <= lane.rank,
    "scan_exclusive": lambda lane, rank: rank < lane.rank,
}


def _combined(function, identity, takes_part, lane):
    values = (x for rank, x in lane.x.items() if takes_part(lane, rank))
    return functools.reduce(function, values, lane.x[lane.rank].dtype.type(identity))


def _arithmetic(element):
    for name, (function, identity, values) in _operations(SCALARS[element].dtype).items():
        truth = "!!" * name.startswith("logical")
        for reach, takes_part in _REACHES.items():
            expected = functools.partial(_combined, function, identity, takes_part)
            call = f"{reach}_{name}(x)"
            yield Collective(f"{truth}sub_group_non_uniform_{call}", expected, values, some=True)
            if name in ("add", "min", "max"):
                other = "work_group" if element in WIDE else "intel_sub_group"
                yield from (
                    Collective(f"{x}_{call}", expected, values) for x in ("sub_group", other)
                )
        for size in (1, 4):
            near = lambda lane, rank, size=size: rank // size == lane.rank // size  # noqa: E731
            expected = functools.partial(_combined, function, identity, near)
            call = f"{truth}sub_group_clustered_reduce_{name}(x, {size})"
            yield Collective(call, expected, values, some=True)


def _exchanges(element):
    yield Collective("sub_group_broadcast(x, 3)", lambda lane: lane.x[3])
    yield Collective(f"sub_group_broadcast(({element}3)(y, x, y), 2).y", lambda lane: lane.x[2])
    yield Collective("sub_group_non_uniform_broadcast(x, 1)", lambda lane: lane.x[1])
    yield Collective("sub_group_broadcast_first(x)", lambda lane: lane.x[min(lane.x)], some=True)
    for prefix in ("", "intel_"):
        yield Collective(f"{prefix}sub_group_shuffle(x, pick)", lambda lane: lane.x[lane.pick])
        yield Collective(
            f"{prefix}sub_group_shuffle_xor(x, pick)", lambda lane: lane.x[lane.rank ^ lane.pick]
        )
    yield Collective(
        "sub_group_shuffle_up(x, pick)",
        lambda lane: lane.x.get(lane.rank - lane.pick),
        defined="rank >= pick",
    )
    yield Collective(
        "sub_group_shuffle_down(x, pick)",
        lambda lane: lane.x.get(lane.rank + lane.pick),
        defined="rank + pick < size",
    )
    seven = SCALARS[element].dtype.type(7)
    for arguments, direction, sign in (
        (f"x, ({element})7", "down", 1),
        (f"({element})7, x", "up", -1),
    ):
        yield Collective(
            f"intel_sub_group_shuffle_{direction}({arguments}, pick)",
            lambda x, sign=sign: x.x.get(x.rank + sign * x.pick, seven) if x.size == SIZE else None,
            defined=f"size == {SIZE}",
        )
    yield Collective(
        "!!sub_group_non_uniform_all_equal(x)",
        lambda lane: len(set(lane.x.values())) == 1,
        "truths",
        some=True,
    )
    if element in WIDE:
        yield Collective("work_group_broadcast(x, 17)", lambda lane: lane.x[17])
        yield Collective("work_group_broadcast(x, 9, 0, 0)", lambda lane: lane.x[9])


def _votes():
    for name, function in (("all", all), ("any", any)):
        for prefix in ("work_group", "sub_group", "sub_group_non_uniform"):
            expected = lambda lane, function=function: function(lane.x.values())  # noqa: E731
            yield Collective(f"!!{prefix}_{name}(x)", expected, "truths", "non" in prefix)
    yield Collective("!!sub_group_elect()", lambda lane: lane.rank == min(lane.x), some=True)

    def on_ballot(call, function, defined="1"):
        def expected(lane):
            return function([rank for rank, x in lane.x.items() if x], lane)

        return Collective(
            call.replace("@", "sub_group_ballot(x)"), expected, "truths", True, defined
        )

    yield on_ballot("@.x", lambda ranks, lane: sum(1 << rank for rank in ranks))
    yield on_ballot("sub_group_ballot_bit_count(@)", lambda ranks, lane: len(ranks))
    yield on_ballot("!!sub_group_ballot_bit_extract(@, pick)", lambda ranks, x: x.pick in ranks)
    for reach in ("inclusive", "exclusive"):
        yield on_ballot(
            f"sub_group_ballot_{reach}_scan(@)",
            lambda ranks, lane, holds=_REACHES[f"scan_{reach}"]: sum(holds(lane, x) for x in ranks),
        )
    for end, function in (("lsb", min), ("msb", max)):
        yield on_ballot(
            f"sub_group_ballot_find_{end}(@)",
            lambda ranks, lane, function=function: function(ranks, default=None),
            "sub_group_non_uniform_any(x)",
        )
    yield Collective("!!sub_group_inverse_ballot((uint4)(0x96))", lambda x: 0x96 >> x.rank & 1)
    for name in ("eq", "ge", "gt", "le", "lt"):
        holds = getattr(operator, name)
        yield Collective(
            f"get_sub_group_{name}_mask().x & UINT_MAX >> (32 - size)",
            lambda x, holds=holds: sum(holds(n, x.rank) << n for n in x.x),
        )
    yield Collective("rank + 10 * size", lambda lane: lane.rank + 10 * lane.size)


def calls_on(element):
    return [*_arithmetic(element), *_exchanges(element), *(_votes() if element == "int" else ())]


def source_of(element, calls):
    lines = [
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable",
        f"__attribute__((intel_reqd_sub_group_size({SIZE})))",
        f"kernel void k(global {element} *out, global const uchar *active, global uint *picks,",
        f"  {', '.join(f'global const {element} *{name}' for name in inputs(element))}) {{",
        "uint i = get_global_id(0), pick = picks[i];",
        "uint rank = get_sub_group_local_id(), size = get_sub_group_size();",
    ]
    for number, (call, _, values, some, defined) in enumerate(calls):
        lines.append(
            f"{'if (active[i]) ' * some}{{ {element} x = {values}[i], y = {values}[i ^ 1];"
            f" {element} result = {call}; if ({defined}) out[{number * ITEMS} + i] = result; }}"
        )
    return "\n".join([*lines, "}"])


def expected_of(collective, values, active, picks, groups, sub_group_size):
    """Return what the active work-items get. `groups` has the work-items of each, by local id."""
    expected = np.zeros_like(values)
    for group in groups:
        width = len(group) if "work_group" in collective.call else sub_group_size
        for members in (group[start : start + width] for start in range(0, len(group), width)):
            team = {rank: values[item] for rank, item in enumerate(members) if active[item]}
            for rank in team:
                result = collective.expected(
                    Lane(rank, len(members), team, int(picks[members[rank]]))
                )
                expected[members[rank]] = (
                    0 if result is None else np.array(result).astype(values.dtype)
                )
    return expected


def first_difference(got, want):
    differs = np.flatnonzero((got != want) & ((got == got) | (want == want)))
    return f"{got[differs[0]]}, not {want[differs[0]]}, at {differs[0]}" if len(differs) else None


@np.errstate(all="ignore")
def disagreements(machine, element, part=slice(None)):
    """Return the calls on which a machine breaks the specification."""
    calls, values = calls_on(element)[part], inputs(element)
    out = np.zeros((len(calls), ITEMS), SCALARS[element].dtype)
    args = [out, ACTIVE.astype(np.uint8), PICKS, *values.values()]
    result = machine(source_of(element, calls)).run("k", args, ITEMS, GROUP)
    assert not result.findings, result.findings[0]
    wrong, groups = [], np.arange(ITEMS).reshape(-1, GROUP)
    for call, got in zip(calls, result.arrays[0], strict=True):
        want = expected_of(call, values[call.values], ACTIVE | (not call.some), PICKS, groups, SIZE)
        if difference := first_difference(got, want):
            wrong.append(f"{call} on {element}: {difference}")
    return wrong
