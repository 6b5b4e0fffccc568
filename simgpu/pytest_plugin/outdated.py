"""The plugin on a pytest that is too old for it. It does nothing until it is used."""

from __future__ import annotations

import pytest

_NEEDS = f"simgpu's plugin needs pytest 8 or later, not {pytest.__version__}; pip install -U pytest"


def pytest_configure(config: pytest.Config) -> None:
    if any(value for name, value in vars(config.option).items() if name.startswith("simgpu_")):
        raise pytest.UsageError(_NEEDS)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("simgpu") is not None:
        pytest.fail(_NEEDS, pytrace=False)


@pytest.fixture
def gpu() -> None:
    pytest.fail(_NEEDS, pytrace=False)
