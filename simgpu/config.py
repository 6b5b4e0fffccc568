"""The one reader of the `SIMGPU_*` environment variables.

A value that the caller gives beats the environment, which beats the default. A variable that is
empty counts as unset. The variables are read at each call, since test runners change them.
"""

from __future__ import annotations

import os

from simgpu.errors import ArgumentError, shown

DEFAULTS = {"backend": "sim", "profile": "discrete", "seed": "0"}


def variable(setting: str) -> str:
    """Return the name of a setting's environment variable."""
    return f"SIMGPU_{setting.upper()}"


def text(setting: str) -> str:
    """Return a setting as the environment spells it, or its default."""
    return os.environ.get(variable(setting), "").strip() or DEFAULTS[setting]


def _integer(setting: str) -> int:
    try:
        return int(text(setting))
    except ValueError:
        raise ArgumentError(
            f"{variable(setting)} must be an integer, not {shown(text(setting))}"
        ) from None


def backend(given: str | None = None) -> str:
    return text("backend") if given is None else given


def profile(given: str | None = None) -> str:
    return text("profile") if given is None else given


def seed(given: int | None = None) -> int:
    return _integer("seed") if given is None else given
