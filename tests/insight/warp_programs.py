"""Random kernels, each with a twin in Python that runs one work-item at a time.

The twin logs every access and condition with its line and with the turn of each loop around it.
Entries of one warp that agree in those are one request, so counting them needs none of the engine.
"""

import itertools
import math
from collections import Counter, defaultdict
from random import Random

import numpy as np

LENGTH, LOCAL_LENGTH = 4096, 256
# Each array has its space, the size of an element, and a way to make a float of one.
ARRAYS = {
    "g1": ("global", 1, "uchar", ""),
    "g4": ("global", 4, "float", ""),
    "g8": ("global", 8, "float2", ".y"),
    "g16": ("global", 16, "float4", ".w"),
    "l2": ("local", 2, "short", ""),
    "l4": ("local", 4, "float", ""),
    "l8": ("local", 8, "float2", ".x"),
}
LAUNCHES = [
    ((96,), (48,)),
    ((70,), (7,)),
    ((128,), (64,)),
    ((20, 6), (10, 3)),
    ((16, 8), (8, 8)),
    ((6, 6, 4), (3, 3, 4)),
]


class Program:
    def __init__(self, seed):
        self._rng = rng = Random(seed)
        self.global_size, self.local_size = rng.choice(LAUNCHES)
        self.scattered = [rng.randrange(1000) for _ in range(LENGTH)]
        self._c, self._python, self._names = [], [], itertools.count()
        pointers = ", ".join(f"__{x[0]} {x[2]} *{name}" for name, x in ARRAYS.items())
        pointers += ", __constant int *at"
        self._passed = ", ".join([*ARRAYS, "at"])
        self._line(0, f"void helper({pointers}, int x, int y, int z) {{", "def helper(x, y, z, t):")
        self._function(calls=False)
        self._line(0, f"__kernel void k({pointers}) {{", "def k(x, y, z, t):")
        self._line(1, "int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);")
        self._function(calls=True)
        self.source = "\n".join(self._c)

    def args(self):
        arrays = [
            np.zeros(LENGTH * size, np.uint8) if space == "global" else LOCAL_LENGTH * size
            for space, size, _, _ in ARRAYS.values()
        ]
        return [*arrays, np.array(self.scattered, np.int32)]

    def _line(self, depth, c, python=None):
        self._c.append("  " * depth + c)
        if python:
            self._python.append("  " * depth + python.replace("/", "//").replace("&&", "and"))

    @property
    def _next(self):
        return len(self._c) + 1

    def _function(self, calls):
        self._line(1, "float s = 0;")
        self._block(1, ["x", "x", "y", "z"], (), calls, 5)
        self._line(0, "}")

    def _number(self, names):
        rng = self._rng
        terms = [f"{rng.choice([1, 1, 1, 2, 3, 8, 32, 33])} * {rng.choice(names)}" for _ in "ab"]
        linear = f"({' + '.join(terms[: rng.randint(1, 2)])} + {rng.randrange(9)})"
        return rng.choice([linear, linear, f"({linear} / 4)", f"at[{linear} % {LENGTH}]"])

    def _condition(self, names):
        rng = self._rng
        tests = [
            f"{self._number(names)} % {rng.choice([2, 3, 50])} < 1",
            f"x < {rng.randrange(70)}",
        ]
        return rng.choice([*tests, " && ".join(tests)])

    def _access(self, names, turns, writes):
        name = self._rng.choice(list(ARRAYS))
        length = LENGTH if ARRAYS[name][0] == "global" else LOCAL_LENGTH
        # A bare id keeps the index linear, which the engine counts in a way of its own.
        linear = f"x + {self._rng.randrange(4)} + {self._rng.choice([0, 8, 16])} * y"
        index = self._rng.choice([linear, f"{self._number(names)} % {length}"])
        log = f"access({self._next}, {turns}, {name!r}, {writes}, {index})"
        type, part = ARRAYS[name][2:]
        if writes:
            return f"{name}[{index}] = ({type})(1)", log
        return (
            f"s += ({name}[{index}] + ({type})(0)){part}" if part else f"s += {name}[{index}]",
            log,
        )

    def _block(self, depth, names, loops, calls, most=2):
        rng, turns = self._rng, f"(t, {', '.join(loops)})"
        for _ in range(rng.randint(1, most)):
            kinds = ["load", "store", "load", "store", "jump", "choice"] + ["call"] * calls
            kind = rng.choice(kinds + ["if", "if", "for", "for", "switch"] * (depth < 4))
            condition = self._condition(names)
            test = f"test({self._next}, {turns}, bool({condition}))"
            if kind in ("load", "store"):
                c, log = self._access(names, turns, kind == "store")
                self._line(depth, f"{c};", log)
            elif kind == "choice":
                self._line(depth, f"s = {condition} ? s : 1;", test)
            elif kind == "jump":
                jump = rng.choice(["return", *["break", "continue"] * 2 * bool(loops)])
                self._line(depth, f"if ({condition}) {jump};", f"if {test}: {jump}")
            elif kind == "call":
                args = f"{self._number(names)} % 64, y, z"
                call = f"helper({args}, ({self._next}, {turns}))"
                self._line(depth, f"helper({self._passed}, {args});", call)
            elif kind == "if":
                self._line(depth, f"if ({condition}) {{", f"if {test}:")
                self._block(depth + 1, names, loops, calls)
                self._line(depth, "} else {", "else:")
                self._block(depth + 1, names, loops, calls)
                self._line(depth, "}")
            elif kind == "switch":
                self._switch(depth, names, turns)
            else:
                self._loop(depth, names, loops, calls)

    def _switch(self, depth, names, turns):
        """The first case falls through, and the values 2 and 3 have none."""
        value = f"{self._number(names)} % 4"
        self._line(
            depth, f"switch ({value}) {{", f"v = test({self._next}, {turns}, min({value}, 2))"
        )
        for case in range(2):
            c, log = self._access(names, turns, True)
            self._line(depth, f"case {case}: {c};", f"if v <= {case}: {log}")
        self._line(depth, "}")

    def _loop(self, depth, names, loops, calls):
        counter, bound = f"i{next(self._names)}", f"{self._number(names)} % 4"
        if depth == 1 and calls and self._rng.random() < 0.5:
            # A few lanes of one warp stay so long that the engine would run them one by one.
            bound = "(x < 3) * (y + z < 1) * (300 + x)"
        turns = f"(t, {', '.join([*loops, counter])})"
        self._python.append("  " * depth + f"{counter} = -1")
        test = f"test({self._next}, {turns}, {counter} < {bound})"
        header = f"for (int {counter} = 0; {counter} < {bound}; {counter}++) {{"
        self._line(depth, header, f"while ({counter} := {counter} + 1) >= 0 and {test}:")
        self._block(depth + 1, [*names, counter], (*loops, counter), calls and "300" not in bound)
        self._line(depth, "}")

    def brute_force(self, model):
        """Return the counters of each line, and how often each condition went each way."""
        requests, tests, ways = defaultdict(list), defaultdict(set), Counter()
        warp = None

        def access(line, turns, name, writes, index):
            requests[line, warp, turns, name, writes].append(index)

        def test(line, turns, value):
            tests[line, warp, turns].add(value)
            ways[line, value] += 1
            return value

        twin = {"access": access, "test": test, "at": self.scattered}
        exec("\n".join(self._python), twin)
        for ids in itertools.product(*map(range, self.global_size)):
            group, local = np.divmod(ids, self.local_size)
            linear = sum(at * math.prod(self.local_size[:axis]) for axis, at in enumerate(local))
            warp = (*group, linear // model.warp_size)
            twin["k"](*(*ids, 0, 0)[:3], ())

        lines = defaultdict(Counter)
        for (line, _, _), values in tests.items():
            lines[line].update(branches=1, divergent_branches=len(values) > 1)
        for (line, _, _, name, writes), indices in requests.items():
            space, size = ARRAYS[name][:2]
            touched = {index * size + byte for index in indices for byte in range(size)}
            stem, counts = f"{space}_{'store' if writes else 'load'}", lines[line]
            counts[f"{stem}_requests"] += 1
            if space == "global":
                counts[f"{stem}_sectors"] += len({byte // model.sector_bytes for byte in touched})
                counts["bytes_stored" if writes else "bytes_loaded"] += size * len(indices)
            else:
                banks = Counter(word % model.local_banks for word in {x // 4 for x in touched})
                counts[f"{stem}_passes"] += max(banks.values())
        return {line: +counts for line, counts in lines.items()}, ways
