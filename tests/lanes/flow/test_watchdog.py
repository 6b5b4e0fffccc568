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


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(watchdog, "DEFAULT_BUDGET", 1 << 12)


# Each of these takes several times the budget.
@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize(
    "loop",
    [
        "for (int j = 0; j < 6000 + i; j++) s++;",
        "for (uint j = 6000; j--;) s++;",
        "for (ulong j = 12000; j != 0; j -= 2) s++;",
        "int j = 0; do { s++; j++; } while (6000 > j);",
        "for (float t = 0; t < 3000; t += 0.5f) s++;",
        "for (global char *q = (global char *)p - 6000; q < (global char *)p; q++) s++;",
        "p[i] = 6000; for (int j = 0; j < p[i]; j++) s++;",
        "for (int done = 0; !done;) if (++s >= 6000) done = 1;",
        "for (int j = 0; j < 600; j++) for (uint x = 1 << 9; x; x >>= 1) s++;",
        "for (int x = 5; x > 1; x = x % 2 ? 3 * x + 1 : x / 2) for (int k = 1200; k; k--) s++;",
    ],
)
def test_a_loop_that_ends_is_not_charged_to_the_default_budget(loop, size):
    outcome, data = outcome_of(f"int s = 0; {loop} p[i] = s;", size=size)
    assert not outcome.findings and outcome.stopped is None
    assert data[0] == 6000


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize(
    "loop",
    [
        "for (uint j = 1 << 30; j >= 0; j--)",
        "for (uint j = 1 << 30 | 1; j > 0; j -= 2)",
        "for (int j = -(1 << 30) - 1; j != 0; j += 2)",
        "for (uchar j = 0; j < 300; j++)",
        "for (int j = 0; j < 9; j--)",
        "for (int j = 0, n = 9; j < n; j++, n++)",
        "for (size_t j = 0; j < get_global_size(0) - 2; j++)",
        "for (int j = 0; j != 1; j += 2) for (int k = 0; k < 3; k++)",
    ],
)
def test_a_counter_that_cannot_reach_its_bound_is_charged(loop):
    outcome, _ = outcome_of(f"{loop} p[i]++;", size=1)
    assert found(outcome) == [("no-progress", 2)]
    assert outcome.stopped == "the loop on line 2 did not end"


@pytest.mark.usefixtures("small_budget")
def test_a_bound_that_was_never_written_is_no_fixed_bound():
    outcome, _ = outcome_of("int n; for (int j = 0; j < n; j++) p[i]++;", size=1)
    assert found(outcome) == [("uninitialized-read", 2), ("no-progress", 2)]


def test_a_step_limit_holds_for_a_counted_loop_too():
    outcome, _ = outcome_of("for (int j = 0; j < 500; j++) p[i]++;", step_limit=100)
    assert found(outcome) == [("no-progress", 2)] and outcome.stopped
