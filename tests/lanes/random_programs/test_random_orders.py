import pytest

from simgpu.lanes.exec import run
from simgpu.lanes.races import ordered_history
from tests.lanes.random_programs.orders import problem


@pytest.mark.parametrize("piecemeal", [False, True])
def test_a_race_is_reported_just_where_happens_before_leaves_one(piecemeal, monkeypatch):
    if piecemeal:  # each group is a chunk, and accesses are judged as they come
        monkeypatch.setattr(run, "CHUNK_LANES", 1)
        monkeypatch.setattr(ordered_history, "_BULK", 8)
    problems, verdicts = zip(*(problem(seed, piecemeal) for seed in range(100)), strict=True)
    assert not any(problems), next(filter(None, problems))
    assert 20 < sum(verdicts) < 80
