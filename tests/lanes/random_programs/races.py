"""Random accesses between random barriers, and their races by a direct reading of the rule."""

import itertools
from random import Random
from typing import NamedTuple

import numpy as np

from simgpu.backend.signature import Local
from tests.lanes.builtins.machines import Simulated

FENCES = {"near": "CLK_LOCAL_MEM_FENCE", "far": "CLK_GLOBAL_MEM_FENCE"}
SIZES = {"uchar": 1, "int": 4, "long": 8, "int2": 8}
# The size of a group, and their number.
SMALL_LAUNCHES, LARGE_LAUNCH = [(1, 5), (2, 1), (4, 3), (16, 1), (8, 8)], (400, 200)


class Access(NamedTuple):
    """`index` and `guard` are both C and Python, over the ids `i`, `l` and `g`."""

    memory: str
    kind: str
    type: str
    index: str
    guard: str
    epoch: int
    line: int

    def statement(self):
        space = "__local" if self.memory == "near" else "__global"
        place = f"(({space} {self.type} *){self.memory})[{self.index}]"
        action = {
            "read": f"sum += {f'as_long({place})' if self.type == 'int2' else place}",
            "write": f"{place} = ({self.type})({'(int)' * (self.type == 'int2')}bytes)",
            "atomic": f"atomic_inc(&{place})",
        }[self.kind]
        return f"if ({self.guard}) {action};"


class RaceProgram:
    """Most accesses follow one pattern, so that about half of the programs are correct."""

    def __init__(self, seed):
        self.rng = rng = Random(seed)
        self.group, groups = LARGE_LAUNCH if seed % 10 == 9 else rng.choice(SMALL_LAUNCHES)
        self.items = self.group * groups
        self.room = {"near": 2 * self.group + 2, "far": 2 * self.items + 2}
        # Every byte that a work-item writes is this.
        self.written = rng.choice(["7", "g", "i" if self.items < 256 else "g"])
        self.lines = [
            "__kernel void k(__global ulong *out, __global long *far, __local long *near) {",
            "int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0);",
            f"ulong sum = 0, bytes = {self.written} * 0x0101010101010101UL;",
            f"for (int k = l; k < {self.room['near']}; k += {self.group}) near[k] = 0;",
            "barrier(CLK_LOCAL_MEM_FENCE);",
        ]
        self.accesses = []
        epochs = dict.fromkeys(FENCES, 0)
        usual = {each: (rng.choice(["int", *SIZES]), self._index(each)) for each in FENCES}
        for _ in range(rng.randint(2, 7)):
            if rng.random() < 0.3:
                fenced = rng.choice([["near"], ["far"], ["near", "far"]])
                self.lines.append(f"barrier({' | '.join(FENCES[each] for each in fenced)});")
                epochs |= {each: epochs[each] + 1 for each in fenced}
            memory = rng.choice(list(FENCES))
            self._add_access(memory, *usual[memory], epochs[memory])
        self.source = "\n".join([*self.lines, "out[i] = sum;", "}"])

    def _index(self, memory):
        own, count = ("l", self.group) if memory == "near" else ("i", self.items)
        shift = self.rng.randint(0, 2)
        spread = [own, own, f"{own} + {shift}", f"2 * {own} + {shift}", f"{own} + {count}"]
        permuted = [f"{count - 1} - {own}", f"({own} + {shift}) % {count}", f"{own} ^ 1"]
        permuted.append(f"{own} - 2 * l + {self.group - 1}" if memory == "far" else own)
        shared = [f"{own} >> 1", f"{own} - l", "0", f"{own} % {max(count - 1, 1)}"]
        return self.rng.choice(spread + permuted + shared)

    def _add_access(self, memory, type, index, epoch):
        rng = self.rng
        type = type if rng.random() < 0.85 else rng.choice(list(SIZES))
        index = index if rng.random() < 0.6 else self._index(memory)
        kind = rng.choice(["read", "write", "atomic" if type == "int" else "write"])
        some = ["l == 0", "i == 0", f"i == {self.items - 1}", "i % 2", "g == 1", "l < 3"]
        guard = rng.choice(["1", rng.choice(some)])
        access = Access(memory, kind, type, index, guard, epoch, len(self.lines) + 1)
        self.accesses.append(access)
        self.lines.append(access.statement())

    def findings(self, seed, optimize):
        args = [np.zeros(self.items, np.uint64), np.zeros(self.room["far"], np.int64)]
        args.append(Local(8 * self.room["near"]))
        machine = Simulated(self.source, optimize)
        return machine.run("k", args, self.items, self.group, seed=seed).findings

    def _touched(self, access):
        """Return, for each byte, the lowest and the highest work-item that touches it."""
        i = np.arange(self.items)
        ids = {"i": i, "l": i % self.group, "g": i // self.group}
        guard, index = (eval(text, ids) + 0 * i for text in (access.guard, access.index))
        start = index * SIZES[access.type]
        if access.memory == "near":
            start += ids["g"] * 8 * self.room["near"]
        lowest, highest = np.full((2, 8 * (4 * self.items + 2)), [[self.items], [-1]], np.int32)
        for byte in range(SIZES[access.type]):
            np.minimum.at(lowest, start[guard != 0] + byte, i[guard != 0].astype(np.int32))
            np.maximum.at(highest, start[guard != 0] + byte, i[guard != 0].astype(np.int32))
        return lowest, highest

    def racing_lines(self):
        touched = {access: self._touched(access) for access in self.accesses}
        lines = set()
        for a, b in itertools.combinations_with_replacement(self.accesses, 2):
            both_write = a.kind == b.kind == "write"
            if a.memory != b.memory or (a.kind == b.kind and not both_write):
                continue
            if both_write and self.written == "7":
                continue
            across_groups = a.epoch != b.epoch or (both_write and self.written == "g")
            party = self.group if across_groups else 1
            (a_low, a_high), (b_low, b_high) = touched[a], touched[b]
            both = (a_high >= 0) & (b_high >= 0)
            low, high = np.minimum(a_low, b_low)[both], np.maximum(a_high, b_high)[both]
            if (low // party != high // party).any():
                lines |= {a.line, b.line}
        return lines
