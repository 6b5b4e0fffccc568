"""What the new ways to order memory cost, beside the same work in OpenCL C 1.2."""

import time

import numpy as np

from benchmarks.timing import duration, table
from tests.lanes.builtins.machines import LATEST, Simulated

ITEMS, GROUP = 1 << 16, 256
_KERNEL = """atomic_int arrived;
kernel void k(global int *out, global const int *x) {
    local int tile[256];
    int i = get_global_id(0), l = get_local_id(0), sum = x[i];
    %s
}"""
_TREE = """for (int step = 16; step > 0; step /= 2) {
    tile[l] = sum; BARRIER(CLK_LOCAL_MEM_FENCE);
    sum += tile[l ^ step]; BARRIER(CLK_LOCAL_MEM_FENCE);
} out[i] = sum;"""
_WITH_BARRIERS = _TREE.replace("BARRIER", "barrier")
_LAST = (
    " if (atomic_fetch_add(&arrived, 1) == %d) for (int k = 1; k < 65536; k += 256) *out += out[k];"
)
_SHUFFLES = "for (int s = 16; s; s /= 2) sum += sub_group_shuffle_xor(sum, s); out[i] = sum;"
_BODIES = {
    "the same, with `work_group_barrier`": _TREE.replace("BARRIER", "work_group_barrier"),
    "`sub_group_reduce_add`": "out[i] = sub_group_reduce_add(sum);",
    "five shuffles": _SHUFFLES,
    "the tree, with `sub_group_barrier`": _TREE.replace("BARRIER", "sub_group_barrier"),
    "the tree, and the last group adds up": _WITH_BARRIERS
    + "barrier(CLK_GLOBAL_MEM_FENCE); if (l == 0)"
    + _LAST % (ITEMS // GROUP - 1),
    "the tree, and every work-item releases": _WITH_BARRIERS + _LAST % (ITEMS - 1),
}


def _seconds(machine):
    start = time.process_time()
    result = machine.run("k", [np.zeros(ITEMS, np.int32), np.ones(ITEMS, np.int32)], ITEMS, GROUP)
    assert not result.findings, result.findings[0]
    return time.process_time() - start


def main(options):
    peer = Simulated((_KERNEL % _WITH_BARRIERS).removeprefix("atomic_int arrived;"))
    machines = [peer, *(Simulated(_KERNEL % x, options=[LATEST]) for x in _BODIES.values())]
    times = [min(_seconds(machine) for _ in range(5)) for machine in machines]
    names = ["a tree with `barrier`, in OpenCL C 1.2", *_BODIES]
    rows = [
        [x, duration(spent), f"{spent / times[0]:.2f}"]
        for x, spent in zip(names, times, strict=True)
    ]
    table([f"sums of 32, in {ITEMS:,} work-items", "CPU time", "ratio"], rows)
