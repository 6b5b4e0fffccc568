"""Fixtures that run a test on each backend. The OpenCL tests never skip."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import simgpu
from simgpu import config

# Two PoCL devices, so that the tests of several devices meet a real driver too.
os.environ.setdefault("POCL_DEVICES", "pthread pthread")
for setting in config.DEFAULTS:
    os.environ.pop(config.variable(setting), None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["pytester"]

BACKENDS = ["sim", "opencl", "check"]


def pytest_collection_finish():
    """The thousands of collected tests all stay alive, so no collection need look through them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def ctx(backend):
    with simgpu.Context(backend) as context:
        yield context


@pytest.fixture
def sim():
    with simgpu.Context("sim") as context:
        yield context
