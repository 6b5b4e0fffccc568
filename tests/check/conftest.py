import pytest

import simgpu


@pytest.fixture
def check():
    with simgpu.Context("check", on_finding="collect") as context:
        yield context
