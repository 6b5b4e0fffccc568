import pytest

from benchmarks.scaling import WORKLOADS
from simgpu.sim import scheduler
from tests.helpers import count_calls


@pytest.mark.parametrize("work", WORKLOADS)
def test_four_times_the_work_takes_about_four_times_the_calls(work, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_BACKLOG", 64)
    work(16)
    few, many = (count_calls(lambda count=count: work(count)) for count in (200, 800))
    assert many < 5.5 * few
