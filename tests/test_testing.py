import numpy as np
import pytest

import simgpu
from simgpu.testing import assert_transfers, expect_finding

SOURCE = "__kernel void twice(__global float *a) { a[get_global_id(0)] *= 2; }"


def overrun(ctx):
    ctx.program(SOURCE).twice(ctx.zeros(4), global_size=5)


def free_twice(ctx):
    memory = ctx.device.alloc(16)
    memory.free()
    memory.free()


@pytest.mark.parametrize("mode", ["raise", "collect"])
def test_a_finding_is_expected_though_the_block_never_waits(mode):
    with simgpu.Context("sim", on_finding=mode) as ctx:
        with expect_finding(ctx, "out-of-bounds") as found:
            overrun(ctx)
        assert [(f.kind, f.kernel, f.work_item[0]) for f in found] == [
            ("out-of-bounds", "twice", 4)
        ]


def test_the_block_runs_to_its_end(ctx):
    with expect_finding(ctx, "double-free"):
        free_twice(ctx)
        reached = True
    assert reached


@pytest.mark.filterwarnings("error")
def test_an_expected_leak_does_not_warn(ctx):
    with expect_finding(ctx, "leak") as found:
        ctx.device.alloc(24)
    assert "24 bytes" in str(found[0])


def test_a_finding_at_close_is_expected(sim):
    memory = sim.device.alloc(8)
    with expect_finding(sim, "leak") as found:
        sim.close()
    assert f"{memory.nbytes} bytes" in str(found[0])


def test_a_clean_block_fails_and_names_the_backend(ctx):
    message = f"kind 'queue-race', but the {ctx.backend} backend found nothing"
    with pytest.raises(AssertionError, match=message), expect_finding(ctx, "queue-race"):
        ctx.zeros(4).numpy()


def test_another_kind_fails_and_is_shown(sim):
    with pytest.raises(AssertionError, match="double-free: 16 bytes"), expect_finding(sim, "leak"):
        free_twice(sim)


def test_a_second_kind_beside_the_expected_one_is_raised(sim):
    with pytest.raises(simgpu.HazardError) as raised, expect_finding(sim, "double-free"):
        free_twice(sim)
        overrun(sim)
    assert raised.value.finding.kind == "out-of-bounds"


def test_nested_blocks_expect_two_kinds(sim):
    with expect_finding(sim, "out-of-bounds") as outer, expect_finding(sim, "double-free") as inner:
        free_twice(sim)
        overrun(sim)
    assert [f.kind for f in outer + inner] == ["out-of-bounds", "double-free"]


def test_only_a_repeat_inside_the_block_counts():
    with simgpu.Context("sim", on_finding="collect") as ctx:
        free_twice(ctx)
        with pytest.raises(AssertionError), expect_finding(ctx, "double-free"):
            pass
        for _ in range(2):
            with expect_finding(ctx, "double-free"):
                free_twice(ctx)
        with pytest.raises(AssertionError), expect_finding(ctx, "double-free"):
            pass


def test_entering_the_block_orders_nothing(sim):
    with sim.device.alloc(16) as memory:
        sim.device.new_queue().fill(memory, np.float32(1))
        with expect_finding(sim, "queue-race") as found:
            sim.device.queue.fill(memory, np.float32(2))
    assert len(found) == 1


def test_findings_raise_again_after_a_block_that_raised(sim):
    with pytest.raises(KeyError), expect_finding(sim, "leak"):
        raise KeyError
    with pytest.raises(simgpu.HazardError):
        free_twice(sim)


def test_a_mistyped_kind_gets_a_suggestion(sim):
    message = "did you mean 'queue-race'"
    with pytest.raises(simgpu.ArgumentError, match=message), expect_finding(sim, "queue_race"):
        pass


def test_transfers_are_checked_in_bytes(ctx):
    buffer = ctx.array(np.ones(100, np.float32))
    assert_transfers(ctx, to_device=0, to_host=0)
    ctx.program(SOURCE).twice(buffer, global_size=100)
    buffer[:10].numpy()
    assert_transfers(ctx, to_device=400, to_host=40)
    assert_transfers(ctx, to_host=40)
    with pytest.raises(AssertionError, match="to_host: expected 0 bytes, but 40 moved") as raised:
        assert_transfers(ctx, to_device=400, to_host=0)
    assert "to_device" not in str(raised.value)


@pytest.mark.parametrize("keywords", [{}, {"to_host": "40"}, {"to_device": 1.5}])
def test_an_assertion_that_could_mean_nothing_is_refused(sim, keywords):
    with pytest.raises(simgpu.ArgumentError):
        assert_transfers(sim, **keywords)


def test_a_buffer_is_no_context(sim):
    with pytest.raises(simgpu.ArgumentError, match="must be a Context, not Buffer"):
        assert_transfers(sim.zeros(1), to_host=0)


def test_a_checked_context_raises_even_what_only_warns():
    with pytest.raises(simgpu.HazardError, match="leak"), simgpu.testing.checked_context() as ctx:
        ctx.device.alloc(4)
    with simgpu.testing.checked_context(profile="quad") as ctx:
        ctx.devices[3].alloc(4).free()


def test_a_checked_context_shows_a_finding_beside_a_failure_but_no_leak():
    with pytest.raises(KeyError) as raised, simgpu.testing.checked_context() as ctx:
        ctx.elementwise("int *a", "a[i + 9] = 1")(ctx.device.alloc(4))
        raise KeyError
    assert [note.split()[2] for note in raised.value.__notes__] == ["out-of-bounds:"]
