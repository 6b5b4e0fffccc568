"""The memory that a launch takes with every check on, over the bytes that it touches."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import simgpu
from benchmarks.simulator import apart
from benchmarks.timing import table

MIB = 1 << 20
_HEAD = """typedef struct { float x; char flag; } S;
kernel void k(global uint *a, uint mask) {
    global uchar *bytes = (global uchar *)a;
    global S *s = (global S *)a;
    uint i = get_global_id(0), far = i * 2654435761u & mask;
"""


class Case(NamedTuple):
    """`far` is another number below `spread` for each work-item."""

    body: str
    buffer: int
    items: int
    touched: int
    spread: int = 1


_SMOOTH = """uint x = {0}[i ^ 1] + {0}[i ^ 2];
    barrier(CLK_GLOBAL_MEM_FENCE);
    {0}[i] = x;"""
CASES = {
    "words in order": Case("a[i] += 1;", 32 * MIB, 8 * MIB, 32 * MIB),
    "a float and a char of each struct": Case("s[i].x += s[i].flag;", 32 * MIB, 4 * MIB, 20 * MIB),
    "the same, in no order": Case("s[far].x += s[far].flag;", 16 * MIB, 2 * MIB, 10 * MIB, 2 * MIB),
    "words in no order": Case("a[far] += 1;", 16 * MIB, 4 * MIB, 16 * MIB, 4 * MIB),
    "one word in 4": Case("a[far] += 1;", 32 * MIB, 2 * MIB, 8 * MIB, 8 * MIB),
    "one word in 64": Case("a[far] += 1;", 256 * MIB, MIB, 4 * MIB, 64 * MIB),
    "words that neighbours read": Case(_SMOOTH.format("a"), 16 * MIB, 4 * MIB, 16 * MIB),
    "atomics in no order": Case("atomic_inc(a + far);", 8 * MIB, 4 * MIB, 8 * MIB, 2 * MIB),
    "one work-item, all words": Case(
        "for (uint j = 0; j <= mask; j++) a[j] += j;", 16 * MIB, 1, 16 * MIB, 4 * MIB
    ),
    "eight work-items, all words": Case(
        "for (uint j = i; j <= mask; j += 8) a[j] += j;", 16 * MIB, 8, 16 * MIB, 4 * MIB
    ),
    "two bytes in 3, in order": Case("if (i % 3) bytes[i] += 1;", 12 * MIB, 12 * MIB, 8 * MIB),
    "bytes in no order": Case("bytes[far] += 1;", 8 * MIB, 8 * MIB, 8 * MIB, 8 * MIB),
    "bytes that neighbours read": Case(_SMOOTH.format("bytes"), 8 * MIB, 8 * MIB, 8 * MIB),
    "one byte in 64": Case("bytes[far] += 1;", 128 * MIB, 2 * MIB, 2 * MIB, 128 * MIB),
}


def _status(field: str) -> int:
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) << 10


def growth(name: str) -> int:
    """Return by how many bytes the launch raises the resident memory, at its peak."""
    case = CASES[name]
    with simgpu.Context("sim") as ctx:
        kernel, mask = ctx.program(f"{_HEAD}{case.body}\n}}").k, case.spread - 1
        buffer = ctx.full(case.buffer // 4, 1, np.uint32).to(ctx.device)
        kernel(buffer, 63, global_size=1, local_size=1).wait()
        Path("/proc/self/clear_refs").write_text("5")  # this resets the peak
        before = _status("VmRSS")
        kernel(buffer, mask, global_size=case.items, local_size=min(case.items, 256)).wait()
        return _status("VmHWM") - before


def main() -> None:
    rows = []
    for name, case in CASES.items():
        grown = apart(growth, name)
        sizes = (f"{each / MIB:,.0f}" for each in (case.buffer, case.touched, grown))
        rows.append([name, *sizes, f"{grown / case.touched:.1f}"])
    table(["a launch updates", "buffer, MiB", "touched", "growth", "ratio (at most 10)"], rows)


if __name__ == "__main__":
    main()
