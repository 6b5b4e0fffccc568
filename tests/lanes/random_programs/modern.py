"""Random correct programs in OpenCL C 3.0, whose results are the same on every device.

Each work-item leaves a hash of all that it computes. It also logs what it passes to each collective
and what it gets, so that a machine can be held to the specification without another.

Sub-groups have a required size, and never span two rows of a group, since devices may lay those out
as they like. `to_global` and its kin are left out: Intel's runtime for CPUs never lets them fail.
"""

import functools
from random import Random
from typing import NamedTuple

import numpy as np

from simgpu.clc.types import SCALARS
from tests.lanes.builtins.collectives import Collective, calls_on, expected_of, first_difference

PRELUDE = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL FP_CONTRACT OFF
#define MIX(x) (hash = (hash ^ (uint)(x)) * 16777619u + (hash >> 15))
#define LARGER(a, b) ({ __typeof__(a) one = (a), other = (b); one > other ? one : other; })
__attribute__((overloadable)) uint bits(half x) { return isnan(x) ? 1 : as_ushort(x); }
__attribute__((overloadable)) uint bits(half4 x) {
    return bits(x.x) + 3 * bits(x.y) + 5 * bits(x.z) + 7 * bits(x.w);
}
uint bump(uint *p, uint by) { *p += by; return *p; }
"""
_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
# A call is made at most this often, in two loops. It logs whether, `x`, `pick` and the result.
_TURNS, _FIELDS = 9, 4
_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
_LOCAL, _BOTH = "CLK_LOCAL_MEM_FENCE", "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"
# Who is sure to reach a statement together.
GROUP, SUB_GROUP, ITEM = range(3)


class Program(NamedTuple):
    name: str
    source: str
    args: list
    global_size: tuple
    local_size: tuple
    offset: tuple
    sub_group_size: int
    collectives: list

    @np.errstate(all="ignore")
    def wrong_call(self, arrays):
        """Return the first call whose results in the log do not follow from its arguments."""
        size, local = ((*sizes, 1)[1::-1] for sizes in (self.global_size, self.local_size))
        ids = np.arange(np.prod(size)).reshape(size)
        rows = np.split(ids, range(local[0], size[0], local[0]))
        columns = range(local[1], size[1], local[1])
        groups = [group.ravel() for row in rows for group in np.split(row, columns, axis=1)]
        for (element, call), turns in zip(self.collectives, arrays[-1], strict=False):
            for log in turns[turns[:, :, 0].any(axis=1)]:
                x, got = (log[:, n : n + 1].view(SCALARS[element].dtype)[:, 0] for n in (1, 3))
                want = expected_of(call, x, log[:, 0], log[:, 2], groups, self.sub_group_size)
                if first_difference(got, want):
                    return call.call
        return None


@functools.cache
def _calls(element, together):
    """Return those collectives that fit any group whose size is a multiple of 4."""
    calls = [x for x in calls_on(element) if "size ==" not in x.defined]
    calls = [x for x in calls if "work_group_broadcast" not in x.call]
    if element == "half":  # whose products depend on the order
        calls = [x for x in calls if "_mul" not in x.call]
    elif SCALARS[element].size >= 4:
        calls.append(Collective("work_group_broadcast(x, 3, 0)", lambda lane: lane.x[3]))
    if together > GROUP:
        calls = [x for x in calls if "work_group" not in x.call]
    return [x for x in calls if x.some or together < ITEM]


class _Writer:
    def __init__(self, seed):
        self.rng, self.suffix = Random(seed), seed
        self.pick, self.collectives = self.rng.choice, []

    def integer(self):
        return self.pick(["a", "b", "hash", "(a ^ b)", "(hash >> 9)", "(a + i)", "LARGER(a, b)"])

    def condition(self):
        return f"({self.integer()} >> {self.rng.randrange(8)} & {self.pick([1, 3, 7])})"

    def half(self, depth=2):
        if not depth:
            small = f"(half)({self.integer()} & 1023)"
            mode = self.pick(["", "_rte", "_rtz", "_rtp", "_rtn"])
            return self.pick(["x", "v.x", "v.w", "0.1h", small, f"convert_half{mode}(a * 1e-6f)"])
        p, q, r = (self.half(depth - 1) for _ in range(3))
        unary = self.pick(["fabs", "floor", "rint", "trunc", "ceil", "-"])
        return self.pick(
            [
                *(f"({p} {symbol} {q})" for symbol in "+-*/"),
                f"{unary}({p})",
                f"fma({p}, {q}, {r})",
                f"({p} < {q} ? {r} : x)",
            ]
        )

    def halves(self):
        return self.pick(
            [
                f"x = {self.half()}; MIX(bits(x));",
                f"v = v.wxyz * (half4)({self.half(1)}) + x; MIX(bits(v));",
                f"MIX(convert_int_sat_rte({self.half()}));",
                "v = convert_half4(as_uchar4(hash)) / 7.0h; MIX((v > x).y);",
            ]
        )

    def collective(self, together):
        element = self.pick([*_INTEGERS, "int", "half"])
        calls = _calls(element, together)
        # Most of the calls are non-uniform arithmetic, which is not to crowd out the rest.
        call = self.pick([x for x in calls if not x.some or self.rng.random() < 0.4] or calls)
        value = self.condition() if call.values == "truths" else self.integer()
        value = f"{value} & 15" if element == "half" else value
        at = f"({len(self.collectives) * _TURNS} + 3 * n2 + n1) * count + i"
        self.collectives.append((element, call))
        return (
            f"{{ {element} x = {value}, y = 1; uint pick = {self.integer()} & 3;"
            f" global ulong *row = log + {_FIELDS} * ({at}); {element} result = {call};"
            f" row[0] = 1, row[2] = pick, *(global {element} *)(row + 1) = x;"
            f" if ({call.defined}) *(global {element} *)(row + 3) = result;"
            f" {self.pick('ab')} += row[3]; MIX(a + b); }}"
        )

    def exchange(self, together):
        barrier = f"{'work' if together == GROUP else 'sub'}_group_barrier({_LOCAL});"
        other = "(l + 5) % items" if together == GROUP else "l - rank + (rank + 1) % size"
        return f"{barrier} near[l] = {self.integer()}; {barrier} MIX(near[{other}]); {barrier}"

    def memory(self):
        order, value = f"memory_order_{self.pick(_ORDERS)}", self.integer()
        cell, name = self.pick(list(enumerate(["add", "min", "max", "or", "xor", "and", "sub"])))
        places = [
            "(uint *)&b",
            "(uint *)(own + i)",
            "(uint *)(mine + l)",
            f"(uint *)kept{self.suffix} + i",
        ]
        return self.pick(
            [
                f"atomic_fetch_{name}_explicit(totals + {cell}, {value}, {order});",
                f"atomic_fetch_add_explicit(sum, (float)({value} & 7), {order});",
                f"MIX(atomic_exchange_explicit(cells + i, {value}, {order}));",
                f"{{ uint t = {value} & 1;"
                " MIX(atomic_compare_exchange_strong(cells + i, &t, a & 1)); MIX(t); }",
                f"{{ uint *p = {self.condition()} ? {self.pick(places)} : {self.pick(places)};"
                " MIX(bump(p, a)); }",
                f"MIX(table{self.suffix}[{value} % 4]);",
                f"switch ({value} & 15) {{ case 0 ... 4: a++; case 9 ... 11: b ^= a; }}",
            ]
        )

    def block(self, together, depth):
        return "\n".join(self.statement(together, depth) for _ in range(self.rng.randint(2, 4)))

    def statement(self, together, depth):
        kind = self.rng.randrange(9 if depth else 7)
        if kind >= 7:
            inner = self.rng.randint(together, ITEM)
            key = ("get_group_id(0)", "get_sub_group_id()", "(a >> 3)")[inner]
            if kind == 7:
                sides = [self.block(inner, depth - 1) for _ in range(2)]
                return f"if ({key} & 1) {{\n{sides[0]}\n}} else {{\n{sides[1]}\n}}"
            head = f"for (uint n{depth} = 0, last = {key} % 3; n{depth} <= last; n{depth}++)"
            return f"{head} {{\n{self.block(inner, depth - 1)}\n}}"
        if kind == 6 and together != ITEM:
            return self.exchange(together)
        return (
            self.halves() if kind < 2 else self.memory() if kind < 3 else self.collective(together)
        )


_LAST_GROUP_ADDS_UP = f"""work_group_barrier({_BOTH}, memory_scope_device);
if (l == 0) near[0] = atomic_fetch_add(totals + 7, 1) == get_num_groups(0) * get_num_groups(1) - 1;
work_group_barrier({_BOTH}, memory_scope_device);
if (near[0])
    for (uint k = l; k < get_global_size(0) * get_global_size(1); k += items)
        atomic_fetch_add(totals + 8, out[k]);"""


def generate(seed):
    writer = _Writer(seed)
    rng, size = writer.rng, writer.pick([4, 8, 16, 32])
    if rng.random() < 0.7:
        local = (rng.choice([size, 2 * size, 4 * rng.randint(1, 16)]),)
        total = (rng.choice([2 * local[0], 4 * rng.randint(1, 36)]),)
    else:
        local, total = (size, 2), (2 * size, rng.randint(1, 5))
    items = int(np.prod(total))
    source = f"""uint table{seed}[4] = {{{seed}, 7}}, kept{seed}[{items}];
__attribute__((intel_reqd_sub_group_size({size})))
kernel void k{seed}(global uint *out, global uint *own, global atomic_uint *cells,
    global atomic_uint *totals, global atomic_float *sum, global ulong *log) {{
local uint near[64], mine[64];
uint i = get_global_linear_id(), l = get_local_linear_id(), count = {items}, n1 = 0, n2 = 0;
uint items = get_local_size(0) * get_local_size(1);
uint rank = get_sub_group_local_id(), size = get_sub_group_size();
uint a = own[i], b = a * a, hash = get_num_sub_groups() + get_enqueued_local_size(0);
half x = (a & 255) * 0.25h;
half4 v = (half4)(x, 1, -x, 3);
mine[l] = b;
{writer.block(GROUP, 2)}
{writer.block(GROUP, 1)}
out[i] = hash + a + b + mine[l] + kept{seed}[i];
{_LAST_GROUP_ADDS_UP if rng.random() < 0.3 else ""}
}}
"""
    own = np.random.default_rng(seed).integers(0, 2**32, items, np.uint32)
    totals = np.array([0, 2**32 - 1, 0, 0, 0, 2**32 - 1, 0, 0, 0], np.uint32)
    log = np.zeros((len(writer.collectives) + 1, _TURNS, items, _FIELDS), np.uint64)
    args = [0 * own, own, 0 * own, totals, np.zeros(1, np.float32), log]
    offset = (rng.choice([0, 3]),) * len(total)
    return Program(f"k{seed}", source, args, total, local, offset, size, writer.collectives)
