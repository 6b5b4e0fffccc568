import numpy as np
import pytest

from simgpu.lanes.flow import watchdog
from tests.lanes.engine import found, run


def kernel(body):
    return f"kernel void k(volatile global int *p) {{ int i = get_global_id(0);\n{body}\n}}"


def outcome_of(body, size=64, **options):
    data = np.zeros(size + 1, np.int32)
    return run(kernel(body), data, size=size, local=min(size, 32), **options), data


@pytest.mark.parametrize("limit", [0, 10, 20_000])
@pytest.mark.parametrize("size", [1, 64])
def test_the_step_limit_counts_the_turns_of_one_work_item(limit, size):
    body = "for (int j = 0; j < (i == get_global_size(0) - 1) * TURNS; j++) p[i] = j;"
    assert not outcome_of(body.replace("TURNS", str(limit)), size, step_limit=limit)[0].findings
    (finding,) = outcome_of(body.replace("TURNS", f"{limit + 1}"), size, step_limit=limit)[
        0
    ].findings
    assert (finding.kind, finding.line, finding.work_item) == ("no-progress", 2, (size - 1,))


def test_the_turns_of_different_work_items_do_not_add_up():
    body = "for (int who = 0; who < 8; who++) if (i == who) for (int j = 0; j < 90; j++) p[i]++;"
    assert not outcome_of(body, step_limit=100)[0].findings


@pytest.mark.parametrize(
    "body",
    [
        "for (int j = 0;; j++) p[i] += j;",
        "int spins = 0; while (p[0] == 0) spins++;",
        "while (p[0] == 0) for (int j = 0; j < 5; j++) p[i + 1] = j;",
        "while (atomic_cmpxchg(p, 0, 1)) {}",
    ],
)
def test_a_loop_that_changes_nothing_ends_at_once_under_any_limit(body):
    assert found(outcome_of(body, step_limit=10**15)[0]) == [("no-progress", 2)]


def test_a_loop_whose_state_is_all_in_memory_is_not_stuck():
    outcome, data = outcome_of("while (p[i] < 5000) p[i]++;", size=2)
    assert not outcome.findings and data.tolist() == [5000, 5000, 0]


@pytest.mark.parametrize("inside", ["", "barrier(CLK_LOCAL_MEM_FENCE);"])
def test_an_endless_loop_that_keeps_changing_meets_the_default_budget(inside, monkeypatch):
    monkeypatch.setattr(watchdog, "DEFAULT_BUDGET", 1 << 17)
    outcome, _ = outcome_of(f"for (uint j = 1; j != 0; j += 2) {{ {inside} }}", size=1024)
    assert found(outcome) == [("no-progress", 2)]


@pytest.mark.parametrize("inside", ["", "barrier(CLK_LOCAL_MEM_FENCE);"])
def test_a_scout_changes_no_result(inside, monkeypatch):
    monkeypatch.setattr(watchdog, "_SCOUT_MANY", 1)
    body = f"int s = i; for (int j = 0; j < 900; j++) {{ s += j ^ i; {inside} }} p[i] = s;"
    outcome, data = outcome_of(body, size=1024)
    ids = np.arange(1024)
    assert not outcome.findings
    assert np.array_equal(data[:-1], ids + (ids[:, None] ^ np.arange(900)).sum(axis=1))


@pytest.mark.parametrize("setter", [0, 1])
def test_a_wait_for_another_group_is_found_whichever_runs_first(setter):
    body = (
        f"if (get_group_id(0) == {setter}) atomic_xchg(p, 1); else while (!atomic_add(p, 0)) {{}}"
    )
    assert found(outcome_of(body)[0]) == [("no-progress", 2)]


def test_a_poll_that_can_give_up_is_no_wait():
    body = "if (i == 0) atomic_xchg(p, 1); for (int j = 0; j < 9 && !atomic_add(p, 0); j++) {}"
    assert not outcome_of(body)[0].findings


def test_a_few_lanes_that_take_turns_through_an_atomic_stay_together():
    body = "for (int mine = 0; mine < 600;) if (atomic_or(p, 0) % 3 == i) mine++, atomic_inc(p);"
    outcome, data = outcome_of(body, size=3)
    assert not outcome.findings and data[0] == 1800
