"""Random kernels with long loops for a few work-items, run with the shortcuts and without.

For more than the suite runs: python -m tests.lanes.shortcuts.random_loops FIRST COUNT
"""

import random
import sys
from typing import NamedTuple

import numpy as np

from simgpu.clc import compile_source
from simgpu.lanes import compile_kernel
from simgpu.lanes.allocation import Allocation
from simgpu.lanes.codegen.pipeline import Technique
from simgpu.lanes.shortcuts import turns, unit
from tests.lanes.engine import launch

NEITHER = (Technique.TURNS, Technique.LONE)
SIZE = 1024
"""Each work-item has this many elements of each buffer to itself."""
INTEGERS = ("int", "uint", "int", "uint", "long", "ulong", "short", "uchar")
FLOATS = ("float", "float", "float", "double")
HEAD = f"""
int clipped(int x, int top) {{ if (x < 0) return 0; if (x > top) return top; return x; }}
kernel void k(global int *all_a, global float *all_f, global uint *all_new, global const int *in,
              global uint *counts, global ulong *out, int n) {{
  int me = get_global_id(0), unset, own[16] = {{1, 2, 3}};
  float3 triples[4];
  local int shared[8][64];
  for (int j = 0; j < 64; j++) shared[get_local_id(0)][j] = j;
  global int *a = all_a + me * {SIZE};
  global float *f = all_f + me * {SIZE};
  global uint *new = all_new + me * {SIZE};
"""


class Writer:
    """Most of what it writes is sound. A `risky` program may also have a bug in some turn."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.risky = chance.random() < 0.35
        self.types = {f"v{k}": chance.choice(INTEGERS + FLOATS) for k in range(8)}
        self.free = list(self.types)
        """No statement of the current loop nest has changed these yet."""
        self.counters, self.temporaries, self.names = [], {}, 0

    def pick(self, *choices):
        choice = self.chance.choice(choices)
        return choice() if callable(choice) else choice

    def rarely(self, odds=0.05):
        return self.risky and self.chance.random() < odds

    def index(self):
        i, outer = self.counters[-1], self.counters[0]
        if self.rarely():
            return self.pick(f"{i} * 97", f"{i} - 3", f"({i} == 37 ? unset : {i})", f"{SIZE} + {i}")
        flat = f"({outer} * 31 + {i}) & {SIZE - 1}" if len(self.counters) > 1 else i
        return self.pick(
            *[flat] * 6, i, f"{i} + 1", f"{i} / 2", f"{SIZE - 1} - {i}", f"in[{i}] & 255", "7"
        )

    def leaf(self, floats):
        names = [x for x, type in self.temporaries.items() if (type in FLOATS) == floats]
        if self.chance.random() < 0.06:
            names = [x for x, type in self.types.items() if (type in FLOATS) == floats]
        if names and self.chance.random() < 0.5:
            return self.chance.choice(names)
        if floats:
            return self.pick(lambda: f"f[{self.index()}]", f"(float){self.counters[-1]}", "0.75f")
        if self.rarely():
            return self.pick(lambda: f"new[{self.index()}]", "unset")
        return self.pick(
            lambda: f"in[{self.index()}]",
            lambda: f"in[{self.index()}]",
            lambda: f"a[{self.index()}]",
            lambda: self.pick(*self.counters, "me", "(int)get_local_size(0)", "-5", "77u"),
            lambda: self.pick("own[{} & 15]", "shared[get_local_id(0)][{} & 63]").format(
                self.counters[-1]
            ),
        )

    def value(self, floats, depth=2):
        if not depth or self.chance.random() < 0.3:
            return self.leaf(floats)
        x, y = (self.value(floats, depth - 1) for _ in range(2))
        other, type = self.value(not floats, depth - 1), self.pick(*INTEGERS)
        if floats:
            x, y = f"(float)({x})", f"(float)({y})"
            return self.pick(
                *(f"({x} {op} {y})" for op in "+-*"),
                *(f"{name}({x})" for name in ("sin", "fabs", "floor", "tanh")),
                *(f"{name}({x}, {y})" for name in ("fmin", "fmax", "hypot")),
                *(f"{name}({x}, 0.5f, {y})" for name in ("fma", "mad")),
                f"({x} / (fabs({y}) + 1))",
                f"({x} < {y} ? {x} : 0.25)",
                f"length((float2)({x}, {y}))",
                f"dot(normalize((float3)({x}, {y}, 1)), (float3)(1, 2, 3))",
                f"(float)(({other}) % 100)",
            )
        if self.rarely(0.1):
            return self.pick(
                f"({x} / (({y}) & 63))", f"(int)({other} * 1e7f)", f"mul24((int){x}, 5)"
            )
        pair = f"({type})({x}), ({type})({y})"
        return self.pick(
            *(f"({x} {op} {y})" for op in ("+", "-", "*", "&", "|", "^", "<<", ">>", "<", "==")),
            *(f"({x} {op} {by})" for op in "/%" for by in ("7", f"(({y}) | 256)")),
            *(f"{name}({pair})" for name in ("min", "max", "rotate", "mul_hi", "hadd", "add_sat")),
            *(f"{name}(({type})({x}))" for name in ("abs", "clz", "popcount", "-", "~", "!")),
            f"({type})({x})",
            f"clipped({x}, 900)",
            f"convert_int_sat({other})",
            f"(as_int((float)({other})) >> 20)",
        )

    def condition(self):
        i = self.counters[-1]
        test = self.pick(
            lambda: f"({self.value(False, 1)}) & 1",
            lambda: f"{self.value(True, 1)} > 0.5f",
            f"{i} % 3",
            f"{i} > 20",
        )
        return test if self.chance.random() < 0.8 else f"({test}) {self.pick('&&', '||')} {i} & 4"

    def reduction(self):
        name = self.free.pop() if self.free else self.pick(*self.types)
        type = self.types[name]
        x = self.value(type in FLOATS)
        cast = f"({type})({x})"
        if type in FLOATS:
            forms = [f"{name} = {f}({name}, {cast});" for f in ("fmin", "fmax", "max")]
            forms += [f"{name} = {f}({cast}, ({type})0.5f, {name});" for f in ("fma", "mad")]
            forms += [f"{name} *= 1 + sin({x}) / 64;", f"{name} += 0.1 * {x};", f"{name} += 0.1f;"]
        else:
            forms = [f"{name} {op}= {x};" for op in "*&|^"] + [f"{name}++;"]
            forms += [f"{name} = {f}({name}, {cast});" for f in ("min", "max")]
        forms += [f"{name} += {x};"] * 3 + [f"{name} -= {x};", f"{name} = {x};"]
        shown = f"{'f' if type in FLOATS else 'new'}[{self.index()}] = {name};"
        forms += [f"{shown} {name} = {x};", f"{shown} if ({self.condition()}) {name} = {x};"]
        if type not in FLOATS:
            forms += [f"if ({self.condition()}) new[{name}++ & {SIZE - 1}] = {x};"] * 2
            forms += [f"{name} = {name} && ({x}) != 3;"]
        forms += [f"{name} += {x}; {name} -= 3;", f"{name} = {name} / 2 + {x};"]
        forms += [
            f"if ({cast} {op} {name}) {{ {name} = {x}; place = {self.counters[-1]}; }}"
            for op in "<>"
        ]
        return self.pick(*forms)

    def store(self):
        i, x = self.index(), self.value(False)
        return self.pick(
            *[f"a[{i}] = {x};", f"new[{i}] = {x};", f"f[{i}] = {self.value(True)};"] * 2,
            f"a[{i}] {self.pick('+', '^', '-')}= {x};",
            f"f[{i}] += {self.value(True)};",
            f"((global uchar *)a)[{i}] += {x};",
            f"vstore2(vload2(({i}) / 2, f).yx + 1, ({i}) / 2, f);",
            f"own[({i}) & 15] += {x};",
            f"own[({i}) & 15] = {x}; new[{i}] = own[({i}) & 15];",
            f"for (int z = 0; z < 8; z++) own[z] = z + {x}; a[{i}] = own[({i}) & 7];",
            f"a[{i}] = min(a[{i}], a[7] + ({self.counters[-1]} == 200 ? -9 : 0));",
            f"((global float4 *)f)[({i}) / 4].y = {self.value(True)};",
            f"triples[({i}) & 3] = f[{i}]; f[{i}] = triples[({i}) & 3].z;",
            f"new[{i}] = atomic_add(counts + (({i}) & 1), {x});",
            f"shared[get_local_id(0)][({i}) & 63] = {x};",
            f"atomic_add(counts + (({i}) & 7), {x});",
            f"new[{i}] = atomic_max(a + ({i}), (int)({x}));",
            f"all_a[{i}] = {x};" if self.rarely(0.5) else f"a[{i}]++;",
        )

    def statement(self, depth):
        roll = self.chance.random()
        if roll < 0.3:
            return self.reduction()
        if roll < 0.6:
            return self.store()
        if roll < 0.7:
            name, type = self.new_name("t"), self.pick(*INTEGERS, *FLOATS)
            text = f"{type} {name} = {self.value(type in FLOATS)};"
            self.temporaries[name] = type
            return text
        if roll < 0.8 and depth:
            sides = [self.block(depth - 1) for _ in range(self.pick(1, 1, 2))]
            return f"if ({self.condition()}) {' else '.join(sides)}"
        if roll < 0.85:
            i = self.counters[-1]
            when = self.pick(f"{i} == 150", f"in[{i}] % 61 == 0", f"{i} > me + 9 && in[{i}] < 99")
            return f"if ({when}) {self.pick('break', 'break', 'continue', 'goto end')};"
        if roll < 0.89:
            name, i = self.new_name("w"), self.counters[-1]
            filled = 3 if self.rarely(0.5) else 4
            fill = f"for (int z = 0; z < {filled}; z++) {name}[z] = z * {i};"
            type, part = self.pick(("int", ""), ("int", ""), ("int3", ".y"))
            return f"{type} {name}[4]; {fill} a[{self.index()}] = {name}[{i} / 9 & 3]{part};"
        if roll < 0.91 and self.risky:
            return f"SIMGPU_ASSERT({self.counters[-1]} != 99);"
        return self.loop(depth - 1) if depth and len(self.counters) < 3 else self.store()

    def new_name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def block(self, depth):
        before = dict(self.temporaries)
        lines = [self.statement(depth) for _ in range(self.pick(1, 1, 2, 2, 3))]
        self.temporaries = before
        return "{\n" + "\n".join(lines) + "\n}"

    def loop(self, depth):
        i, type = self.new_name("i"), self.pick("int", "int", "int", "uint", "size_t", "short")
        if self.counters:
            top = self.pick(
                "3", "8", f"({self.counters[-1]} & 15)", f"(in[{self.counters[-1]}] & 15)"
            )
        else:
            top = self.pick("n", "n", "n - 9 * me", "(in[me] & 63) + 200")
        self.counters.append(i)
        body = self.block(depth)
        self.counters.pop()
        return self.pick(
            *[f"for ({type} {i} = 0; {i} < {top}; {i}++) {body}"] * 3,
            f"for ({type} {i} = me; {i} <= {top}; {i} += get_global_size(0)) {body}",
            f"for (int {i} = {top}; {i} >= 0; {i} -= 2) {body}",
            f"for ({type} {i} = {top}; {i}--;) {body}",
            f"for ({type} {i} = 0; {i} * 0.5f < ({top}) / 2; {i}++) {body}",
            f"{{ {type} {i} = 0; do {body} while (++{i} < {top}); }}",
            f"for (global int *p = a, *end = a + ({top}); p != end; p++) "
            f"{{ int {i} = p - a; *p += 1; {body} }}",
        )

    def source(self):
        lines = [f"{type} {name} = me + {k};" for k, (name, type) in enumerate(self.types.items())]
        lines.append("int place = -1;")
        for _ in range(2):
            self.free = self.chance.sample(list(self.types), len(self.types))
            lines.append(self.loop(2))
        lines.append(
            "end: out += 16 * me; out[8] = place; out[9] = own[me]; out[11] = own[15 - me];"
        )
        lines.append("out[10] = shared[get_local_id(0)][5];")
        for k, (name, type) in enumerate(self.types.items()):
            lines.append(f"out[{k}] = {f'as_ulong((double){name})' if type in FLOATS else name};")
        return HEAD + "\n".join(lines) + "\n}"


class Observed(NamedTuple):
    """All that a launch shows."""

    findings: list
    memory: list
    footprints: dict


def observe(program, seed, without):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    items = chance.choice([1, 1, 1, 2, 3, 8])
    arrays = [
        numbers.integers(-1000, 1000, items * SIZE, np.int32),
        numbers.random(items * SIZE, np.float32),
        None,
        numbers.integers(0, 5000, SIZE, np.int32),
        np.zeros(8, np.uint32),
        np.zeros(16 * items, np.uint64),
    ]
    memory = [
        Allocation.fresh(4 * items * SIZE) if x is None else Allocation(x.view(np.uint8))
        for x in arrays
    ]
    options = {
        "footprints": chance.random() < 0.3,
        "step_limit": chance.choice([None, None, 10**7]),
        "checks": frozenset(chance.choice([(), (), (), (), ("nan", "overflow")])),
    }
    args = [*memory, np.int32(chance.choice([130, 300, 500]))]
    request = launch(args, items, chance.choice([1, items]), **options)
    outcome = compile_kernel(program, "k", without=without).run(request)
    findings = outcome.findings
    if races := [finding.kind for finding in findings if finding.kind == "data-race"]:
        return Observed(races[:1], [], {})  # all else is a matter of luck
    for floats in (arrays[1], arrays[5].view(np.float64).reshape(-1, 16)[:, :8]):
        floats[np.isnan(floats)] = np.nan  # NumPy does not say which of two NaNs a sum gives
    return Observed(
        sorted((finding.kind, finding.line, str(finding), finding.count) for finding in findings),
        [(x.data.tobytes(), np.broadcast_to(x.shadow, x.data.size).tobytes()) for x in memory],
        {
            position: [np.broadcast_to(mask, memory[position].data.size).tobytes() for mask in both]
            for position, footprint in outcome.footprints.items()
            for both in [(footprint.read, footprint.written)]
        },
    )


def make_eager(set):
    """Make the shortcuts eager and their pieces small, so that short runs reach every path."""
    for name in ("WARM_TURNS", "WARM_WORK", "WORTH_SPREADING", "WORTH_RUNNING_ALONE"):
        set(unit, name, 1)
    set(unit, "_FEWEST_TRIPS", 2)
    set(turns, "_FEWEST_TURNS", 2)
    set(turns, "PIECE_LANES", 400)


def compare(seed):
    """Return what the program shows with no shortcut, and how any other run differs from that."""
    program = compile_source(Writer(seed).source(), name="k.cl")
    expected = observe(program, seed, NEITHER)
    for without in ((), (Technique.TURNS,)):
        found = observe(program, seed, without)
        for name, ours, theirs in zip(Observed._fields, found, expected, strict=True):
            if ours != theirs:
                shown = f": {ours} and not {theirs}" if name == "findings" else ""
                return expected, f"program {seed}, {without=}, has other {name}{shown}"
    return expected, None


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    results = [compare(seed) for seed in range(first, first + count, 2)]
    make_eager(setattr)
    results += [compare(seed) for seed in range(first + 1, first + count, 2)]
    problems = [problem for _, problem in results if problem]
    faulty = sum(bool(expected.findings) for expected, _ in results)
    print(*problems, f"{count} programs, {faulty} with findings, {len(problems)} differ", sep="\n")
    sys.exit(bool(problems))
