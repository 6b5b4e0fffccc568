"""The race detector against a brute-force comparison of all pairs of accesses."""

import itertools
import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pytest

from simgpu.lanes.allocation import Allocation
from simgpu.lanes.exec import run as run_module
from simgpu.lanes.launch import Pointer
from simgpu.lanes.races import history, last_writes
from tests.lanes.engine import found, run

GROUPS, SIZE = 4, 4
# Each is C and Python alike: `i` is the global id, `l` the local id and `g` the group.
INDICES = ["i", "i", "i", "g", "i + 1", "i + 16", "15 - i", "2 * i", "i ^ 1", "3", "i % 3"]
INDICES += ["l", "l", "l + 1", "l + 4", "3 - l", "l ^ 1", "l >> 1"]
GUARDS = ["1", "1", "l == 0", "l == 1", "i == 5", "i == 9", "g == 1", "g == 2", "(i & 1) == 0"]
TYPES = {"uint": 4, "uchar": 1, "ulong": 8, "uint2": 8}


class Access(NamedTuple):
    line: int
    item: int
    epoch: int
    kind: str


def random_program(seed):
    """Return the source, and the lines on which some race has its later access."""
    choose = random.Random(seed).choice
    space = choose(["global", "local"])
    value = choose(["7", "i", "g"])
    indices = [choose(INDICES) for _ in range(choose([1, 2, 3]))]
    lines = [
        f"kernel void k({space} uint *p) {{",
        "int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0);",
    ]
    ids = [{"i": i, "l": i % SIZE, "g": i // SIZE} for i in range(GROUPS * SIZE)]
    epochs, accesses = [0] * GROUPS, defaultdict(list)
    for _ in range(choose(range(2, 8))):
        kind = choose(["read", "read", "write", "atomic", "barrier", "barrier"])
        if kind == "barrier":
            guard, fence = choose(["1", "1", "g == 1", "g != 2"]), choose([space, space, "local"])
            lines.append(f"if ({guard}) barrier(CLK_{fence.upper()}_MEM_FENCE);")
            for group in range(GROUPS):
                epochs[group] += fence == space and bool(eval(guard, {"g": group}))
            continue
        guard, index = choose(GUARDS), choose(indices)
        type = choose(["uint"] * 6 + list(TYPES)) if kind != "atomic" else "uint"
        place = f"(({space} {type} *)p)[{index}]"
        every_byte = f"({type})(({type.rstrip('2')})({value} * 0x0101010101010101))"
        action = {
            "read": f"{{ {type} unused = {place}; }}",
            "write": f"{place} = {every_byte};",
            "atomic": f"atomic_or(&{place}, 0);",
        }
        # A lane that repeats an access on its own takes a way of its own to memory.
        lines.append(f"if ({guard}) for (int k = 0; k < {choose([1, 12])}; k++) {action[kind]}")
        for own in (own for own in ids if eval(guard, dict(own))):
            start = eval(index, dict(own)) * TYPES[type]
            for byte in range(start, start + TYPES[type]):
                copy = own["g"] if space == "local" else 0
                accesses[copy, byte].append(Access(len(lines), own["i"], epochs[own["g"]], kind))

    def race(a, b):
        ordered = a.item == b.item or (a.item // SIZE == b.item // SIZE and a.epoch != b.epoch)
        differ = eval(value, dict(ids[a.item])) != eval(value, dict(ids[b.item]))
        return not ordered and (a.kind != b.kind or (a.kind == "write" and differ))

    pairs = (pair for each in accesses.values() for pair in itertools.combinations(each, 2))
    return "\n".join([*lines, "}"]), {b.line for a, b in pairs if race(a, b)}


def check(seed, monkeypatch):
    source, racy = random_program(seed)
    monkeypatch.setattr(history, "_SAMPLED", 0)
    for optimize, lanes, log in [(True, 16, 1 << 19), (False, 8, 1 << 19), (True, 4, 4)]:
        monkeypatch.setattr(run_module, "CHUNK_LANES", lanes)
        monkeypatch.setattr(history, "_LOG_LIMIT", log)
        memory = 256 if "(local" in source else np.zeros(64, np.uint32)
        outcome = run(source, memory, size=16, local=SIZE, optimize=optimize, seed=seed)
        lines = {line for kind, line in found(outcome) if kind == "data-race"}
        assert bool(lines) == bool(racy) and lines <= racy, (seed, optimize, lanes, source)
    return bool(racy)


def test_races_are_exactly_those_that_a_comparison_of_all_pairs_finds(monkeypatch):
    verdicts = [check(seed, monkeypatch) for seed in range(200)]
    assert 40 < sum(verdicts) < 160


SHIFT = """
kernel void k(global int *out, global const int *in) {
    int i = get_global_id(0);
    out[i] = in[i] + 1;
}"""


@pytest.mark.parametrize(("distance", "expected"), [(0, []), (4, [("data-race", 4)]), (64, [])])
def test_arguments_in_one_block_share_their_history(distance, expected):
    block = Allocation(np.zeros(256, np.uint8))
    outcome = run(SHIFT, Pointer(block, distance, 64), Pointer(block, 0, 64), size=16)
    assert found(outcome) == expected


def test_a_race_between_far_chunks_names_both_work_items():
    source = """kernel void k(global int *out) {
        int i = get_global_id(0);
        out[i] = i;
        if (i == 70000) out[3] = 0;
    }"""
    for seed in range(3):
        out = np.zeros(80000, np.int32)
        (finding,) = run(source, out, size=80000, local=100, seed=seed).findings
        assert "work-item 3 and work-item 70000 write different values" in finding.summary
        assert (finding.line, finding.work_item) == (4, (70000,))


@pytest.mark.parametrize(
    ("between", "rest", "races"),
    [
        ("wait_group_events(2, events);", "", False),
        ("wait_group_events(1, events + 1);", "wait_group_events(1, events);", False),
        ("wait_group_events(1, events);", "wait_group_events(1, events + 1);", True),
        ("barrier(CLK_LOCAL_MEM_FENCE);", "wait_group_events(2, events);", True),
    ],
)
def test_only_its_own_wait_ends_an_asynchronous_copy(between, rest, races):
    source = f"""kernel void k(global int *out, global const int *in) {{
        local int first[8], second[8];
        event_t events[2] = {{async_work_group_copy(first, in, 8, 0),
                             async_work_group_copy(second, in + 8, 8, 0)}};
        {between}
        out[get_global_id(0)] = second[get_local_id(0)];
        {rest}
    }}"""
    outcome = run(source, np.zeros(16, np.int32), np.arange(16, dtype=np.int32), size=16, local=8)
    assert found(outcome) == [("data-race", 6)] * races


def random_stores(seed):
    """Return stores of changing values, and whether some work-items leave different ones."""
    choose = random.Random(seed).choice
    lines = [
        "kernel void k(global int *p) {",
        "int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0);",
    ]
    epochs, left = [0] * GROUPS, defaultdict(dict)
    for _ in range(choose(range(2, 7))):
        guard = choose(["1", "1", "1", *GUARDS])
        if choose(range(4)) == 0:
            guard = choose(["1", "g == 1"])
            lines.append(f"if ({guard}) barrier(CLK_GLOBAL_MEM_FENCE);")
            epochs = [epoch + eval(guard, {"g": g}) for g, epoch in enumerate(epochs)]
            continue
        index, value = choose(["0", "0", "g", "l & 1"]), choose(["7", "7", "7", "8", "g", "l"])
        lines.append(f"if ({guard}) for (int k = 11; k >= 0; k--) p[{index}] = k + {value};")
        for i in range(GROUPS * SIZE):
            own = {"i": i, "l": i % SIZE, "g": i // SIZE}
            if eval(guard, own):
                by_epoch = left[eval(index, own)].setdefault(own["g"], {})
                by_epoch.setdefault(epochs[own["g"]], {})[i] = eval(value, own)
    racy = False
    for by_group in left.values():
        racy |= any(len({*x.values()}) > 1 for each in by_group.values() for x in each.values())
        racy |= len({x for each in by_group.values() for x in each[max(each)].values()}) > 1
    return "\n".join([*lines, "}"]), racy


def test_the_verdict_on_equal_values_depends_on_no_size(monkeypatch):
    verdicts = []
    for seed in range(60):
        source, racy = random_stores(seed)
        for optimize, lanes, log in [(True, 16, 1 << 19), (False, 16, 4), (True, 4, 100)]:
            monkeypatch.setattr(run_module, "CHUNK_LANES", lanes)
            monkeypatch.setattr(history, "_LOG_LIMIT", log)
            monkeypatch.setattr(last_writes, "_FEWEST_TO_COMPACT", log)
            outcome = run(source, np.zeros(4, np.int32), size=16, local=SIZE, optimize=optimize)
            assert bool(outcome.findings) == racy, (seed, lanes, log, source)
        verdicts.append(racy)
    assert 15 < sum(verdicts) < 45


@pytest.mark.parametrize(("shifted", "advice"), [(True, "`in` and `out` overlap"), (False, None)])
def test_a_race_between_two_arguments_says_that_they_overlap(shifted, advice):
    block = Allocation(np.zeros(256, np.uint8))
    outcome = run(SHIFT, Pointer(block, 4 * shifted, 64), Pointer(block, 0, 64), size=16)
    assert [advice in finding.fix for finding in outcome.findings] == [True] * shifted
