"""A random kernel with its helpers, its launch and its arguments, from a seed."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from simgpu.backend.signature import Local
from simgpu.clc.types import INT, INTEGERS, UINT, ULONG, Vector, element_of, width_of
from tests.lanes.random_programs.expressions import COMPARISONS, Name
from tests.lanes.random_programs.statements import MAX_NESTING, Body, Record, fold, indented

PRELUDE = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#pragma OPENCL FP_CONTRACT OFF\n"
SLOTS = 3
BINS = 8
RISK = 0.1
BOTH_FENCES = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"

# The local size, and the number of groups.
SMALL_LAUNCHES = [
    ((1,), (1,)),
    ((1,), (7,)),
    ((8,), (1,)),
    ((7,), (5,)),
    ((32,), (3,)),
    ((64,), (20,)),
    ((4, 4), (3, 2)),
    ((16, 2), (2, 9)),
    ((2, 3, 2), (2, 2, 3)),
]
LARGE_LAUNCHES = [((128,), (600,)), ((16, 8), (21, 27))]


@dataclass(frozen=True)
class Program:
    name: str
    source: str
    args: list
    global_size: tuple
    local_size: tuple
    offset: tuple


@dataclass
class KernelBody(Body):
    """Adds what involves other work-items. `item` numbers them all, and `lid` those of a group."""

    items: int = 0
    group: int = 0
    converged: bool = True
    """Every work-item of the group gets here, so a barrier may stand here."""

    def inner(self, **changes):
        return super().inner(**{"converged": False, **changes})

    def choices(self):
        choices = [*super().choices(), self.accumulate, self.guarded_read]
        if self.nesting == 0:
            choices += [self.straggle, self.stride]
        if self.converged:
            choices += [self.exchange, self.exchange, self.rng.choice([self.reduce, self.tally])]
            choices += [self.in_step] * 2 * (self.nesting < MAX_NESTING - 1)
        return choices

    def affine(self):
        """Return a value that is linear in an id, at least until it wraps."""
        rng = self.rng
        id = rng.choice(["item", "item", "lid", "grp", "get_global_id(0)", "get_local_id(1)"])
        value = f"({rng.choice([1, 1, 2, 3, -1])} * {id} + {rng.randint(-9, 9)})"
        return rng.choice([value, value, f"({rng.choice(INTEGERS)}){value}", f"({value} >> 1)"])

    def test(self):
        if self.rng.random() < 0.7:
            return super().test()
        bound = self.rng.choice(["n", "n", "0", str(self.group // 2), self.affine()])
        return f"({self.affine()} {self.rng.choice(COMPARISONS)} {bound})"

    def guarded_read(self):
        at, source = self.fresh("v"), self.names[0].type
        return [
            f"{self.rng.choice([INT, UINT, ULONG])} {at} = {self.affine()};",
            f"if ({at} >= 0 && {at} < {2 * self.items}) {fold(f'in[{at}]', source)}",
        ]

    def _light_loop(self, counter, header, name):
        body = self.inner(names=[*self.names, name, name], jumps=("break;", "continue;"))
        body.nesting = MAX_NESTING - 1
        return [f"for (int {counter} = {header}) {{", *indented(body.statements(2)), "}"]

    def straggle(self):
        """A loop in which a few work-items stay long after the others."""
        counter, rare = self.fresh("i"), self.rng.choice([5, 61, 1021])
        header = f"item % {rare} == 3 ? 12 + lid % 9 : 1; {counter} > 0; {counter}--"
        return self._light_loop(counter, header, Name(counter, INT))

    def stride(self):
        counter = self.fresh("i")
        header = f"item; {counter} < n + {self.items}; {counter} += {self.items}"
        return self._light_loop(counter, header, Name(f"in[{counter}]", self.names[0].type))

    def accumulate(self):
        """Each row of bins has one operation, so the order of work-items does not matter."""
        row, operation = self.rng.choice(list(enumerate(["add", "xor", "max"])))
        bin = f"&bins[{row * BINS} + {self.index(BINS)}]"
        return [f"atomic_{operation}({bin}, {self.of_type(UINT)});"]

    def own_element(self):
        shift = self.rng.randrange(self.group)
        return self.rng.choice(
            ["lid", f"{self.group - 1} - lid", f"(lid + {shift}) % {self.group}"]
        )

    def exchange(self):
        array, value = self.rng.choice(["tile", "mail"]), self.fresh("v")
        fence = "LOCAL" if array == "tile" else "GLOBAL"
        barrier = self.rng.choice([BOTH_FENCES, f"barrier(CLK_{fence}_MEM_FENCE);"])
        chosen = self.fresh("v")
        return [
            f"ulong {value} = {self.scalar()[0]};",
            f"bool {chosen} = {self.rng.choice(['true', self.test()])};",
            barrier,
            f"if ({chosen}) {array}[{self.own_element()}] = {value};",
            barrier,
        ]

    def reduce(self):
        step, top = self.fresh("i"), 1 << (self.group - 1).bit_length() >> 1
        barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
        return [
            barrier,
            f"for (int {step} = {top}; {step} > 0; {step} >>= 1) {{",
            f"  if (lid < {step} && lid + {step} < {self.group}) tile[lid] ^= tile[lid + {step}];",
            f"  {barrier}",
            "}",
        ]

    def tally(self):
        barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
        count = f"&counts[{self.index(self.group)}]"
        return [
            f"counts[lid] = {self.of_type(UINT)};",
            barrier,
            f"if {self.test()} atomic_add({count}, {self.of_type(UINT)});",
            barrier,
            f"hash += counts[{self.own_element()}];",
            barrier,
        ]

    def in_step(self):
        """A loop that the whole group takes together."""
        counter = self.fresh("i")
        names = [*self.names, Name(counter, INT, uniform=True)]
        names.append(Name(f"in[item + {counter} * {self.rng.randint(0, 2)}]", self.names[0].type))
        turns = f"1 + {self.uniform.index(3)}"
        body = self.block(names=names, converged=True, jumps=())
        return [f"for (int {counter} = 0; {counter} < {turns}; {counter}++) {{", *body, "}"]


def _record(scope, name):
    first, second, third = (scope.any_type() for _ in range(3))
    element = scope.rng.choice(INTEGERS)
    members = (("a", first), ("b", second), ("inner.c[0]", element), ("inner.c[2]", element))
    return Record(name, (*members, ("d", third))), [
        "typedef struct {",
        f"  {first} a; {second} b; struct {{ {element} c[3]; }} inner; {third} d;",
        f"}} {name};",
        f"{name} {name}_next({name} s, ulong n) {{",
        "  s.inner.c[n % 3] ^= n;",
        f"  if (n & 8) s.b = ~s.b; else s.a ^= ({element_of(first)})sizeof(s);",
        "  return s;",
        "}",
    ]


def _helper(outer, name):
    """Write a helper, and let what follows call it."""
    rng, writes = outer.rng, outer.rng.random() < 0.5
    body = outer.nested(declared=[], nesting=MAX_NESTING - 2, jumps=("return hash ^ 77;",), depth=2)
    first, second, result = outer.any_type(), rng.choice(INTEGERS), rng.choice(INTEGERS)
    body.variable("(*x)" if writes else "x", first)
    body.variable("y", second)
    lines = [
        f"{result} {name}({first} {'*' * writes}x, {second} y) {{",
        *indented(["ulong hash = 1;", *body.statements(rng.randint(1, 3))]),
        "  return hash ^ hash >> 29;",
        "}",
    ]
    if writes:
        outer.procedures.append((name, first))
    else:
        outer.functions.append((name, result, (first, second)))
    return lines


def _flat(id, sizes):
    """Number the points of a grid; `id` is a template for the coordinate on an axis."""
    terms = [f"{math.prod(sizes[:axis])} * ({id.format(axis)})" for axis in range(len(sizes))]
    return " + ".join(terms).removeprefix("1 * ")


def _kernel_names(rng, items, group, types):
    """Return what the kernel can read from the start; the input comes first."""
    source, tile, own, index = types

    def input_element(scope):
        affine = [f"item + {rng.randrange(4)}", "2 * item + 1", f"{items - 1} - item", "lid", "grp"]
        return f"in[{rng.choice([*affine, 'item', scope.index(items)])}]"

    def shared_element(array):
        return lambda scope: (
            f"{array}[{rng.choice(['lid', f'{group - 1} - lid', scope.index(group)])}]"
        )

    slots = rng.choice([f"own[item * {SLOTS} + {{}}]", f"own[({{}}) * {items} + item]"])
    return [
        *[Name(input_element, source)] * 3,
        *[Name(lambda scope: slots.format(scope.index(SLOTS)), own, writable=True)] * 2,
        Name(shared_element("tile"), tile),
        Name(shared_element("mail"), UINT),
        *(Name(name, index) for name in ("item", "lid")),
        Name("get_global_id(0)", ULONG),
        Name("grp", index, uniform=True),
        Name("n", INT, uniform=True),
        Name("key", ULONG, uniform=True),
        Name(lambda scope: f"in[{scope.index(items)}]", source, uniform=True),
    ]


def _random_array(rng, type, count):
    stored = type.stored_width if isinstance(type, Vector) else 1
    return np.frombuffer(rng.randbytes(count * type.size), element_of(type).dtype).reshape(
        -1, stored
    )


def generate(seed, risky=False):
    """Return a program, which is well-defined unless it is `risky`."""
    rng, name = Random(seed), f"k{seed}"
    local_size, groups = rng.choice(LARGE_LAUNCHES if seed % 20 == 19 else SMALL_LAUNCHES)
    global_size = tuple(map(math.prod, zip(local_size, groups, strict=True)))
    items, group = math.prod(global_size), math.prod(local_size)

    outer = Body(rng, risk=RISK * risky)
    outer.record, lines = _record(outer, f"S{seed}")
    entry = rng.choice(INTEGERS)
    table = ", ".join(outer.literal(entry) for _ in range(5))
    lines.append(f"__constant {entry} {name}_table[5] = {{{table}}};")
    outer.names.append(Name(lambda s: f"{name}_table[{s.index(5)}]", entry, uniform=True))
    for index in range(rng.randint(0, 2)):
        lines += _helper(outer, f"{name}_f{index}")

    source, own, tile = outer.any_type(), outer.any_type(), rng.choice(INTEGERS)
    if width_of(own) == 3:  # a store may or may not write the padding
        own = Vector(own.element, 4)
    index = rng.choice([INT, INT, UINT, ULONG])
    names = _kernel_names(rng, items, group, (source, tile, own, index)) + outer.names
    body = KernelBody(**{**vars(outer), "names": names, "items": items, "group": group})
    item = _flat("get_global_id({0}) - get_global_offset({0})", global_size)
    statements = [
        f"__local {tile} tile[{group}];",
        f"const {index} item = {item};",
        f"const {index} lid = {_flat('get_local_id({})', local_size)};",
        f"const {index} grp = {_flat('get_group_id({})', groups)};",
        "ulong hash = key;",
        f"mail += grp * {group};",
        "tile[lid] = mail[lid] * 2654435761u;",
        "barrier(CLK_LOCAL_MEM_FENCE);",
        *body.statements(rng.randint(3, 6)),
    ]
    # No barrier follows, so work-items may leave.
    tail = body.nested(converged=False, declared=[], jumps=("{ out[item] = ~hash; return; }",))
    statements += [*tail.statements(rng.randint(1, 2)), "out[item] = hash;"]
    lines += [
        f"__kernel void {name}(__global ulong *out, __global {own} *own, __global uint *bins,",
        f"    __global uint *mail, __global const {source} *in, __local uint *counts,",
        "    int n, ulong key) {",
        *indented(statements),
        "}\n",
    ]
    args = [
        np.zeros(items, np.uint64),
        _random_array(rng, own, SLOTS * items),
        np.zeros(3 * BINS, np.uint32),
        _random_array(rng, UINT, items),
        _random_array(rng, source, 2 * items + 4),
        Local(4 * group),
        np.int32(rng.randint(0, items)),
        np.uint64(rng.getrandbits(64)),
    ]
    offset = tuple(rng.choice([0, 0, 0, 5]) for _ in global_size)
    return Program(name, "\n".join(lines), args, global_size, local_size, offset)
