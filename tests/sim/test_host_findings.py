"""Each bug, under several seeds and on both kinds of memory, beside its corrected twin."""

import contextlib

import numpy as np
import pytest

import simgpu
from tests.helpers import KERNELS, download, finds, here, ints, kinds


@pytest.fixture(params=[("discrete", 0), ("discrete", 1), ("discrete", 2), ("integrated", 3)])
def ctx(request):
    profile, seed = request.param
    with simgpu.Context("sim", profile=profile, seed=seed) as context:
        yield context


@pytest.fixture
def memory(ctx):
    with ctx.device.alloc(16) as allocation:
        yield allocation


def test_an_upload_and_a_kernel_on_two_queues_need_an_event(ctx, memory):
    add = ctx.program(KERNELS).add
    upload = ctx.device.new_queue()
    upload.copy(memory, ints(4))
    event = add(memory, 1, global_size=4)
    with finds("queue-race") as caught:
        event.wait()
    finding = caught.value.finding
    assert (finding.other_site.lineno, finding.site.lineno) == (here(-5), here(-4))
    for part in ("bytes 0-15", 'queue "upload"', "upload.copy(memory", "after=[event]", "SEED"):
        assert part in str(finding)
    ctx.finish()
    add(memory, 1, global_size=4, after=[upload.copy(memory, ints(4))]).wait()
    assert kinds(ctx) == ["queue-race"]


def test_kernels_race_only_on_the_bytes_they_really_touch(ctx, memory):
    program, other = ctx.program(KERNELS), ctx.device.new_queue()
    program.count(memory, 0, global_size=2)
    program.count(memory, 0, global_size=2, offset=2, queue=other)
    ctx.finish()
    for queue in (None, other):  # the pointer is not const, but is only read
        program.pick(ctx.empty(1, np.int32), memory, 1, global_size=1, queue=queue)
    ctx.finish()
    program.count(memory, 0, global_size=3)
    program.count(memory, 0, global_size=2, offset=2, queue=other)
    with finds("queue-race") as caught:
        other.finish()
    assert "bytes 8-11" in str(caught.value)


def test_a_command_that_ran_early_is_still_unordered(ctx, memory):
    other = ctx.device.new_queue()
    event = ctx.device.queue.fill(memory, np.int32(1))
    with ctx.device.alloc(4) as unrelated:
        other.fill(unrelated, np.int32(0)).wait()
    with finds("queue-race"):
        other.fill(memory, np.int32(2)).wait()
    while not event.done:
        pass
    other.fill(memory, np.int32(3)).wait()


def test_copies_race_on_a_host_array_too(ctx, memory):
    array, first, second = ints(4), ctx.device.queue, ctx.device.new_queue()
    first.fill(memory, np.int32(1)).wait()
    first.copy(array, memory)
    second.copy(array[2:], memory[:8])
    with finds("queue-race") as caught:
        ctx.finish()
    assert "bytes 8-15 of one host array" in str(caught.value)


@pytest.mark.parametrize("early", [False, True])
def test_an_array_belongs_to_its_upload_until_a_wait_covers_it(ctx, memory, early):
    array, queue = ints(2, 4), ctx.device.queue
    event = queue.copy(memory, array[0])
    array[1] = 9
    event.wait()
    array[0] = 7
    event, line = queue.copy(memory, array[0]), here()
    if early:  # another wait lets the copy run, but does not cover it
        ctx.zeros(1).copy(queue=ctx.device.new_queue()).numpy()
    array[0, 3] = 8
    with finds("host-race") as caught:
        event.wait()
    assert caught.value.finding.site.lineno == line


def test_refilling_one_array_in_a_loop_of_uploads_is_found(ctx, memory):
    array = ints(4)
    for turn in range(3):
        array[:] = turn
        ctx.device.queue.copy(memory, array)
    with finds("host-race"):
        ctx.finish()


def test_a_download_lands_only_once_a_wait_covers_it(ctx, memory):
    array, queue = np.zeros(4, np.int32), ctx.device.new_queue()
    queue.fill(memory, np.int32(5))
    event = queue.copy(array, memory)
    ctx.zeros(1).copy(queue=ctx.device.queue).numpy()
    assert not array.any()
    event.wait()
    assert (array == 5).all()


def test_a_command_may_not_conflict_with_an_open_map(ctx, memory):
    program, queue = ctx.program(KERNELS), ctx.device.queue
    queue.copy(memory, ints(4))
    with queue.map(memory[:4], "r"):
        line = here(-1)
        program.pick(ctx.empty(1, np.int32), memory, 0, global_size=1).wait()
        with finds("mapped-use") as caught:
            program.add(memory[8:], 1, global_size=1).wait()
        assert caught.value.finding.other_site.lineno == line
    with queue.map(memory[:8], "w"), queue.map(memory[8:], "w"), finds("mapped-use"):
        download(queue, memory)
    program.add(memory, 1, global_size=4).wait()


def test_a_map_that_is_never_left_stays_open(ctx, memory):
    count = ctx.program(KERNELS).count
    count(memory, 0, global_size=4)
    ctx.device.queue.map(memory, "r").__enter__()
    with finds("mapped-use"):
        count(memory, 0, global_size=4).wait()


@pytest.mark.parametrize(
    ("profile", "device_saw", "host_saw"),
    [("discrete", 1, 10), ("quad", 1, 10), ("islands", 1, 10), ("integrated", 11, 11)],
)
def test_use_host_with_no_map_differs_by_machine_but_is_always_found(profile, device_saw, host_saw):
    with simgpu.Context("sim", profile=profile, on_finding="collect") as ctx:
        array, add = np.zeros(4, np.int32), ctx.program(KERNELS).add
        with ctx.device.use_host(array) as memory:
            array[:] = 10
            add(memory, 1, global_size=4).wait()
            assert (array == host_saw).all()
            assert (download(ctx.device.queue, memory) == device_saw).all()
            assert kinds(ctx) == ["unmapped-write"]
            add(memory, 1, global_size=4).wait()
        assert kinds(ctx) == ["unmapped-write", "unread-result"]


@pytest.mark.parametrize("waits", [False, True])
def test_a_use_host_array_is_the_hosts_again_after_a_wait_not_after_the_free(ctx, memory, waits):
    array, twice = ints(8), ctx.program(KERNELS).twice
    with ctx.device.use_host(array) as lent:
        event = twice(memory, lent[:16], global_size=4)
    array[4:] = 0
    if waits:
        event.wait()
    array[:4] = 0
    with contextlib.nullcontext() if waits else finds("host-race"):
        ctx.finish()


def test_an_array_may_be_lent_again_on_one_queue_with_no_wait(ctx, memory):
    array, program = ints(4), ctx.program(KERNELS)
    with ctx.device.use_host(array) as lent:
        program.twice(memory, lent, global_size=4)
    with ctx.device.use_host(array) as lent:
        program.add(lent, 1, global_size=4)
        with ctx.device.queue.map(lent, "r"):
            assert (array == ints(4) + 1).all()
    array[:] = 0


def test_only_the_region_that_a_command_uses_is_compared(ctx):
    array, add = ints(8), ctx.program(KERNELS).add
    memory = ctx.device.use_host(array)
    array[4:] = 0
    add(memory[:16], 1, global_size=4).wait()
    with pytest.warns(simgpu.HazardWarning, match="unread-result"):
        memory.free()


def test_never_written_bytes_stay_so_through_copies_and_maps(ctx, memory):
    queue, add = ctx.device.queue, ctx.program(KERNELS).add
    queue.fill(memory[:4], np.int32(0))
    array = download(queue, memory)
    array[1] = 1
    queue.copy(memory, array)
    with queue.map(memory, "rw", np.int32) as mapped:
        mapped[2] = 2
    add(memory, 1, global_size=3).wait()
    with finds("uninitialized-read"):
        add(memory, 1, global_size=4).wait()


def test_a_change_shows_though_the_array_is_gone_by_the_wait(ctx, memory):
    array = ints(4)
    ctx.device.new_queue().copy(memory, array)
    ctx.zeros(1).copy(queue=ctx.device.queue).numpy()
    array[0] = 9
    del array
    with finds("host-race"):
        ctx.finish()
