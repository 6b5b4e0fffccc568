import sys
from random import Random

import numpy as np
import pytest

import simgpu
from simgpu.sim.inspection import writes

SOURCE = """__kernel void number(__global int *o, int base) {
    int i = get_global_id(0);
    if (i % 3)
        o[i] = base + i;
}
__kernel void least(__global int *o, __global const int *a) {
    atomic_min(o, a[get_global_id(0)]);
}
__kernel void claim(__global int *o) {
    atomic_cmpxchg(o, 0, get_global_id(0) + 1);
}
__kernel void twice(__global int2 *o) {
    int i = get_global_id(0);
    o[i] = (int2)(i);
    if (i == 1) o[i].y = 9;
}
__kernel void through_local(__global int *o) {
    __local int t[4];
    t[get_local_id(0)] = get_global_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    event_t e = async_work_group_copy(o + 4 * get_group_id(0), t, 4, 0);
    wait_group_events(1, &e);
}"""


@pytest.fixture
def recording():
    with simgpu.Context("sim", record=True) as ctx:
        yield ctx


def here():
    return sys._getframe(1).f_lineno


def test_an_element_leads_to_its_launch_line_and_work_item(recording):
    o, made = recording.zeros((4, 6), np.int32), here()
    event, line = recording.program(SOURCE).number(o, 100, global_size=24), here()
    origin = o.origin(2, 1)
    assert (origin.value, origin.kernel, origin.line, origin.work_item) == (113, "number", 4, (13,))
    assert origin.event is event and origin.site.lineno == line
    assert origin.steps[-1].variables["i"] == 13 and "write o[13] = 113" in str(origin)
    assert o.T[::-1].origin(-2, 2).work_item == o.origin((2, 1)).work_item == (13,)
    skipped = o.origin(2, 0)
    assert (skipped.writer, skipped.site.lineno, skipped.value) == ("fill", made, 0)
    assert skipped.kernel is skipped.line is skipped.steps is skipped.event is None


def test_the_host_and_nobody_are_writers_too(recording):
    a, made = recording.array(np.arange(6)), here()
    a[1], assigned = 7, here()
    with a.host("rw") as array:
        array[2], block = 8, here() - 1
    lines = [a.origin(i).site.lineno for i in range(4)]
    assert lines == [made, assigned, block, made] and "written by the host" in str(a.origin(0))
    fresh, made = recording.empty(3, np.int32), here()
    recording.program(SOURCE).number(fresh, 0, global_size=3)
    assert (fresh.origin(0).writer, fresh.origin(0).site.lineno) == ("nothing", made)
    assert "never written" in str(recording.empty(1).origin(0))


def test_an_atomic_counts_only_if_it_changes_the_value(recording):
    program, values = recording.program(SOURCE), np.random.default_rng(0).permutation(500)
    o = recording.array(np.array([999, 0], np.int32))
    program.least(o, recording.array(values, np.int32), global_size=500)
    program.claim(o[1:], global_size=500)
    assert o.origin(0).work_item == (values.argmin(),)
    assert o.origin(1).work_item == (o.numpy()[1] - 1,)


def test_a_part_of_a_vector_and_an_asynchronous_copy_have_their_own_writers(recording):
    program, o = recording.program(SOURCE), recording.empty((4, 2), np.int32)
    program.twice(o, global_size=4)
    assert [o.origin(*index).line for index in ((1, 0), (1, 1), (2, 1))] == [14, 15, 14]
    program.through_local(o, global_size=8, local_size=4)
    assert (o.origin(3, 0).line, o.origin(3, 0).work_item) == (21, (6,))


@pytest.mark.parametrize(
    ("seed", "profile", "limit"),
    [(0, "discrete", None), (1, "integrated", None), (2, "islands", None), (3, "quad", 2048)],
)
def test_packing_copies_and_evictions_are_followed_back_to_the_real_writer(seed, profile, limit):
    """Every write leaves numbers of its own, so a value tells who wrote it."""
    rng = Random(seed)
    with simgpu.Context("sim", record=True, profile=profile, memory_limit=limit) as ctx:
        number, queues = ctx.program(SOURCE).number, [each.queue for each in ctx.devices]
        buffers = [ctx.zeros((8, 8), np.int32) for _ in range(5)]
        writers = {0: "fill"}

        def view():
            steps = [slice(1, 5), slice(None, None, 2), slice(7, None, -2), slice(4, 8)]
            part = rng.choice(buffers)[rng.choice(steps), rng.choice(steps)]
            return part.T if rng.random() < 0.3 else part

        for turn in range(1, 40):
            kind, base = (
                rng.choice(["kernel", "kernel", "copy", "copy", "host", "read"]),
                turn * 100,
            )
            if kind == "kernel":
                writers[turn] = number(view(), base, global_size=16, queue=rng.choice(queues))
            elif kind == "copy":
                view()[...] = rng.choice([view(), view()[0], view().copy()])
            elif kind == "host":
                view()[...], writers[turn] = base, "host"
            else:
                view().numpy()
        for _ in range(25):
            origin = view().origin(rng.randrange(4), rng.randrange(4))
            turn, item = divmod(origin.value, 100)
            assert (origin.event or origin.writer) == writers[turn]
            assert origin.work_item == (origin.event and (item,))


def test_an_origin_that_was_dropped_is_an_error_and_not_a_guess(recording, monkeypatch):
    monkeypatch.setattr(writes, "MOST_WRITES", 4)
    a = recording.array(np.arange(4))
    for value in range(5):
        a[0] = value
    assert a.origin(0).value == 4
    with pytest.raises(simgpu.ArgumentError, match="dropped"):
        a.origin(1)


@pytest.mark.parametrize("index", [(), (0,), (0, 9), (slice(2), 0), (0, 0, 0)])
def test_an_origin_needs_one_element(recording, index):
    with pytest.raises(simgpu.ArgumentError):
        recording.zeros((2, 3)).origin(*index)
