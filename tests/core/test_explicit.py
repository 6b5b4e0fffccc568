"""The explicit level, and the findings that every backend gives."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simgpu
from tests.helpers import KERNELS, download, finds, here, ints, kinds, moves, several_devices


@pytest.mark.parametrize("kind", ["device", "shared", "host"])
@pytest.mark.parametrize("out_of_order", [False, True])
def test_copies_fills_kernels_and_maps_work_at_any_offset(ctx, kind, out_of_order):
    queue, add = ctx.device.new_queue(out_of_order), ctx.program(KERNELS).add
    with ctx.device.alloc(64, kind) as memory:
        event = queue.copy(memory, ints(16))
        event = add(memory[4:20], 100, global_size=4, queue=queue, after=[event])
        event = queue.fill(memory[20:44], np.array((1, 2, 3), "i4,i4,i4")[()], after=event)
        event = queue.copy(memory[60:], memory[4:8], after=[event])
        with queue.map(memory[44:52], "rw", np.int32, after=[event]) as array:
            array *= -1
        expected = [0, 101, 102, 103, 104, 1, 2, 3, 1, 2, 3, -11, -12, 13, 14, 101]
        assert download(ctx.device.queue, memory).tolist() == expected
        assert event.done
        assert event.duration > 0


def test_transfers_are_counted_by_where_the_memory_is(ctx):
    queue = ctx.device.queue
    with ctx.device.alloc(16) as memory, ctx.device.alloc(16, "host") as pinned:
        assert [allocation.nbytes for allocation in ctx.live()] == [16]
        with moves(ctx), queue.map(pinned, "w") as array:
            array[:] = 1
        with moves(ctx, to_device=16, to_host=16):
            queue.copy(memory, pinned)
            assert (download(queue, memory, np.uint8) == 1).all()


def test_empty_commands_and_copies_between_arrays_work(ctx):
    queue, result = ctx.device.queue, np.zeros(4, np.int32)
    with ctx.device.alloc(0) as nothing, queue.map(nothing, "r") as array:
        assert array.size == 0
        queue.fill(nothing, np.int32(0))
        queue.copy(nothing, np.empty(0))
    queue.copy(result, ints(4)).wait()
    assert_array_equal(result, ints(4))


def test_bad_commands_are_refused(ctx):
    queue, device, array = ctx.device.queue, ctx.device, ints(4)
    frozen = np.frombuffer(bytes(16), np.int32)
    with device.alloc(16) as memory, device.use_host(array):
        for bad, message in [
            (lambda: queue.copy(memory, ints(3)), "16 bytes and the source 12"),
            (lambda: queue.copy(memory[:8], memory[4:12]), "overlap"),
            (lambda: queue.copy(memory, ints(8)[::2]), "contiguous"),
            (lambda: queue.copy(frozen, memory), "read-only"),
            (lambda: queue.copy(memory, ctx.zeros(4)), "Buffer moves"),
            (lambda: queue.fill(memory, 0), "np.float32"),
            (lambda: queue.fill(memory[:6], np.int32(0)), "whole number"),
            (lambda: queue.map(memory, "x").__enter__(), "mode"),
            (lambda: memory[4:20], "no range"),
            (lambda: memory[3], "range of bytes"),
            (lambda: memory[:4].free(), "part of"),
            (lambda: device.alloc(-1), "negative"),
            (lambda: device.alloc(4, "local"), "kind"),
            (lambda: device.use_host(array[1:]), "already back"),
        ]:
            with pytest.raises(simgpu.ArgumentError, match=message):
                bad()
    with pytest.raises(simgpu.OutOfMemoryError):
        device.alloc(device.limits.max_allocation + 1)


def test_a_download_then_an_upload_of_one_array_is_correct(ctx):
    queue, array = ctx.device.queue, np.zeros(4, np.int32)
    with ctx.device.alloc(16) as first, ctx.device.alloc(16) as second:
        queue.fill(first, np.int32(5))
        queue.copy(array, first)
        queue.copy(second, array)
        assert download(queue, second).tolist() == [5] * 4


def test_a_dropped_array_and_event_still_upload(ctx):
    with ctx.device.alloc(4096) as memory:
        ctx.device.queue.copy(memory, ints(3, 1024)[1])
        gc.collect()
        np.full((3, 1024), -1, np.int32)
        assert_array_equal(download(ctx.device.queue, memory), ints(3, 1024)[1])


def test_use_host_with_maps_is_right_and_silent(ctx):
    array, queue = ints(4), ctx.device.queue
    with ctx.device.use_host(array) as memory:
        with queue.map(memory, "w", np.int32) as mapped:
            mapped[:] = 10
        ctx.program(KERNELS).add(memory, 1, global_size=4)
        with queue.map(memory, "r", np.int32) as mapped:
            assert np.shares_memory(mapped, array)
            assert array.tolist() == [11] * 4
    assert ctx.findings == []


def test_freeing_under_pending_commands_is_legal_but_using_freed_memory_is_not(ctx):
    queue, result = ctx.device.queue, np.zeros(4, np.int32)
    memory = ctx.device.alloc(16)
    part = memory[:8]
    queue.fill(memory, np.int32(3))
    event = queue.copy(result, memory)
    memory.free()
    line = here(-1)
    event.wait()
    assert result.tolist() == [3] * 4
    with finds("use-after-free") as caught:
        ctx.program(KERNELS).add(part, 1, global_size=1)
    assert f"freed at test_explicit.py:{line}" in str(caught.value)
    with finds("use-after-free"), queue.map(part, "r"):
        pass
    with finds("double-free"):
        memory.free()


def test_leaks_warn_once_for_each_line_and_are_released(backend):
    ctx = simgpu.Context(backend)
    for _ in range(3):
        ctx.device.alloc(64)
    line = here(-1)
    with pytest.warns(simgpu.HazardWarning, match="leak") as warned:
        ctx.finish()
    assert [(w.filename, w.lineno) for w in warned] == [(__file__, line)]
    held = ctx.device.alloc(8)[2:4]
    assert len(ctx.live()) == 1
    with pytest.warns(simgpu.HazardWarning, match="8 bytes"):
        ctx.close()
    assert [finding.count for finding in ctx.findings] == [3, 1]
    assert ctx.stats.allocations == ctx.stats.frees
    assert "freed" in repr(held)


def test_collected_findings_skip_the_command_and_allowed_ones_vanish(backend):
    with simgpu.Context(backend, on_finding="collect") as ctx:
        memory = ctx.device.alloc(4)
        memory.free()
        ctx.allow("double-free", line=here(1))
        memory.free()
        ctx.device.queue.fill(memory, np.int32(0)).wait()
        with pytest.raises(simgpu.ArgumentError, match="did you mean 'data-race'"):
            ctx.allow("datarace")
    assert kinds(ctx) == ["use-after-free"]


def test_a_block_that_leaves_on_an_exception_raises_nothing_more():
    with pytest.raises(KeyError), simgpu.Context("sim") as ctx:
        leaked = ctx.device.alloc(4)
        ctx.program(KERNELS).ones(leaked, global_size=2)
        raise KeyError
    assert kinds(ctx) == ["out-of-bounds", "leak"]


def test_peer_access_has_a_direction(backend):
    with several_devices(backend) as ctx:
        (owner, guest), add = ctx.devices[:2], ctx.program(KERNELS).add
        with owner.alloc(16) as memory:
            ready = owner.queue.copy(memory, ints(4))

            def attempt():
                add(memory, 1, global_size=4, queue=guest.queue, after=[ready]).wait()

            with finds("peer-access") as none:
                attempt()
            owner.enable_peer_access(guest)
            with finds("peer-access") as reverse:
                attempt()
            guest.enable_peer_access(owner)
            attempt()
            assert download(owner.queue, memory).tolist() == [1, 2, 3, 4]
            with pytest.raises(simgpu.ArgumentError, match="already"):
                guest.enable_peer_access(owner)
            guest.disable_peer_access(owner)
            with finds("peer-access"):
                attempt()
    for word in ("device 0", "device 1", "enable_peer_access", "shared", "Buffer"):
        assert word in str(none.value)
    assert "reverse" in str(reverse.value)
    assert "reverse" not in str(none.value)


def test_devices_with_no_link_cannot_be_peers():
    with simgpu.Context("sim", profile="islands") as ctx, ctx.devices[0].alloc(4) as memory:
        far = ctx.devices[2]
        assert [far.can_access_peer(other) for other in ctx.devices] == [False, False, False, True]
        with pytest.raises(simgpu.UnsupportedError, match="no link"):
            far.enable_peer_access(ctx.device)
        with finds("peer-access") as caught:
            far.queue.fill(memory, np.int32(0))
        assert "no link" in str(caught.value)


@pytest.mark.parametrize(("target", "route"), [(1, (0, 0, 64)), (2, (64, 64, 0))])
def test_buffers_go_by_link_or_through_the_host_and_grant_nothing(target, route):
    with simgpu.Context("sim", profile="islands") as ctx, ctx.device.alloc(4) as memory:
        buffer, queue = ctx.empty(16, np.int32), ctx.devices[target].queue
        buffer.fill(1)
        with moves(ctx, *route):
            ctx.program(KERNELS).add(buffer, 1, global_size=16, queue=queue)
        assert (buffer.numpy() == 2).all()
        with finds("peer-access"):
            queue.fill(memory, np.int32(0))


def test_an_allowed_finding_hides_no_other():
    with simgpu.Context("sim", profile="quad") as ctx, ctx.devices[1].alloc(16) as far:
        ctx.allow("peer-access")
        with ctx.device.alloc(16) as near:
            ctx.device.queue.fill(far, np.int32(3))
            assert download(ctx.device.queue, far).tolist() == [3] * 4
        with finds("use-after-free"):
            ctx.device.queue.copy(far, near)


def test_a_finding_outlasts_a_block_that_leaves_on_an_exception(sim):
    with pytest.raises(KeyError), sim.device.alloc(4) as memory:
        sim.program(KERNELS).ones(memory, global_size=2)
        with sim.device.use_host(ints(1)):
            raise KeyError
    with finds("out-of-bounds"):
        sim.finish()


def test_a_mapped_byte_that_equals_the_poison_counts_as_written(sim):
    with sim.device.alloc(1) as memory:
        with sim.device.queue.map(memory, "w") as array:
            array[:] = 0xAD
        sim.elementwise("uchar *a", "a[i] += 1")(memory)
        assert download(sim.device.queue, memory, np.uint8)[0] == 0xAE


def test_without_timing_a_duration_is_refused_on_every_backend(backend):
    with simgpu.Context(backend, timing=False, trace=True) as ctx, ctx.device.alloc(4) as memory:
        event = ctx.device.queue.fill(memory, np.int32(3))
        with pytest.raises(simgpu.ArgumentError, match="timing=False"):
            assert event.duration
        assert download(ctx.device.queue, memory) == 3 and ctx.trace._repr_html_()
