"""Shared virtual memory, whose pointers are the host's addresses."""

import numpy as np
import pytest

from simgpu.lanes.allocation import Allocation
from tests.lanes.engine import allocation_of, found, run, whole

FIRST, SECOND = 0x7F12_3400_0000, 0x7F12_3400_2000
NODE = np.dtype([("next", np.uint64), ("value", np.int32)], align=True)
HEAD = "typedef struct Node { __global struct Node *next; int value; } Node;\n"


def shared(array, address, **more):
    allocation = array if isinstance(array, Allocation) else allocation_of(array)
    return whole(allocation, address=address, **more)


def lists():
    """Return two allocations of nodes, in which node n of the first leads to n of the second."""
    first, second = np.zeros((2, 8), NODE)
    first["next"] = SECOND + NODE.itemsize * np.arange(8)
    first["value"], second["value"] = np.arange(8), 100
    return first, second


def on_nodes(body, *args, size=8, optimize=True):
    source = HEAD + f"__kernel void k(__global Node *a) {{\nint i = get_global_id(0);\n{body}\n}}"
    return run(source, *args, size=size, optimize=optimize)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("size", [1, 8])
def test_pointers_mean_the_same_on_both_sides(size, optimize):
    first, second = lists()
    body = """int sum = 0;
    for (__global Node *p = a + i; p; p = p->next) sum += p->value;
    Node copy = a[i];
    copy.next->value = sum;
    copy.next->next = a + i + 1;"""
    args = shared(first, FIRST), shared(second, SECOND)
    assert not on_nodes(body, *args, size=size, optimize=optimize).findings
    assert second["value"][:size].tolist() == [100 + i for i in range(size)]
    assert second["next"][:size].tolist() == [FIRST + 16 * (i + 1) for i in range(size)]


@pytest.mark.parametrize("pointer", ["(__global int *)u.number", "u.pointer"])
def test_an_address_may_come_as_a_number(pointer):
    source = f"""__kernel void k(ulong address) {{
        union {{ ulong number; __global int *pointer; }} u = {{address}};
        ({pointer})[get_global_id(0)] = 7;
    }}"""
    x = np.zeros(4, np.int32)
    assert not run(source, np.uint64(FIRST), shared(x, FIRST), size=4).findings
    assert x.tolist() == [7] * 4


def test_a_pointer_into_the_middle_reaches_the_whole_allocation():
    first, _ = lists()
    args = shared(first, FIRST, start=8 * 16), shared(first, FIRST)
    assert not on_nodes("a[-1 - i].value = i + (a[-8].next != 0);", *args).findings
    assert first["value"].tolist() == [*range(8, 0, -1)]


@pytest.mark.parametrize(
    ("kind", "words", "bug", "twin"),
    [
        (
            "out-of-bounds",
            "`svm@0x7f1234002000`",
            "a[i].next[1].value = 1;",
            "a[i].next[0].value = 1;",
        ),
        ("out-of-bounds", "of `a`", "a[i + 512].value = 1;", "a[i].value = 1;"),
        ("out-of-bounds", "null pointer", "a[i].next->next->value = 1;", "a[i].next->value = 1;"),
        ("data-race", "svm@", "a[0].next->value = i;", "atomic_add(&a[0].next->value, i);"),
    ],
)
def test_the_usual_findings_follow_stored_pointers(kind, words, bug, twin):
    for body, expected in ((bug, [(kind, 4)]), (twin, [])):
        first, second = lists()
        outcome = on_nodes(body, shared(first, FIRST), shared(second, SECOND))
        assert found(outcome) == expected
        assert all(words in finding.summary for finding in outcome.findings)


def test_shared_memory_that_the_launch_does_not_name_is_out_of_reach():
    (finding,) = on_nodes("a[i].next->value = 1;", shared(lists()[0], FIRST)).findings
    assert finding.kind == "out-of-bounds" and "clSetKernelExecInfo" in finding.fix


def test_never_written_and_read_only_shared_memory_are_checked():
    first, second = lists()
    args = shared(first, FIRST), shared(Allocation.fresh(128), SECOND)
    assert found(on_nodes("if (a[i].next->value) a[i].value++;", *args)) == [
        ("uninitialized-read", 4)
    ]
    args = shared(first, FIRST), shared(second, SECOND, read_only=True)
    assert found(on_nodes("a[i].next->value++;", *args)) == [("const-write", 4)]
    assert found(on_nodes("a[i].value += a[i].next->value;", *args)) == []
