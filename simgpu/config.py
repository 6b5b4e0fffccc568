"""The one reader of the `SIMGPU_*` environment variables.

A value that the caller gives beats the environment, which beats the default. A variable that is
empty counts as unset. The variables are read at each call, since test runners change them.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from simgpu.errors import ArgumentError, shown

DEFAULTS = {"backend": "sim", "profile": "discrete", "seed": "0", "checks": "", "step_limit": ""}
CHECKS = ("nan", "overflow", "flush", "types")
"""A correct program may trip these, so they are off unless they are asked for."""
RECORD_MIB = 512
"""Unless the environment says otherwise, `record=True` keeps no more memory than this."""


def variable(setting: str) -> str:
    """Return the name of a setting's environment variable."""
    return f"SIMGPU_{setting.upper()}"


def text(setting: str) -> str:
    """Return a setting as the environment spells it, or its default."""
    return os.environ.get(variable(setting), "").strip() or DEFAULTS[setting]


def is_set(setting: str) -> bool:
    return bool(os.environ.get(variable(setting), "").strip())


def session() -> Path | None:
    """Return the folder through which a checked run hears from its child processes."""
    return Path(os.environ[variable("session")]) if is_set("session") else None


def cache_folder() -> Path:
    """Return where files go that can be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "simgpu").absolute()


@contextlib.contextmanager
def exported(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a `with` block. None unsets one."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        _export(variables)
        yield
    finally:
        _export(before)


def _export(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def hiding_real_drivers(vendors: Path) -> dict[str, str | None]:
    """Return the variables with which OpenCL's loader finds only the drivers in one folder."""
    hidden = {"OCL_ICD_VENDORS": str(vendors), "OCL_ICD_FILENAMES": None}
    before = {name: os.environ.get(name) for name in hidden} | real_drivers()
    return {**hidden, variable("real_drivers"): json.dumps(before)}


def real_drivers() -> dict[str, str | None]:
    """Return the variables that undo `hiding_real_drivers`, if that is in force."""
    found: dict[str, str | None] = json.loads(os.environ.get(variable("real_drivers")) or "{}")
    return found


def _integer(setting: str) -> int:
    try:
        return int(text(setting))
    except ValueError:
        raise ArgumentError(
            f"{variable(setting)} must be an integer, not {shown(text(setting))}"
        ) from None


def _positive(setting: str) -> int:
    if (number := _integer(setting)) < 1:
        raise ArgumentError(f"{variable(setting)} must be 1 or more, not {shown(number)}")
    return number


def backend(given: str | None = None) -> str:
    return text("backend") if given is None else given


def profile(given: str | None = None) -> str:
    return text("profile") if given is None else given


def seed(given: int | None = None) -> int:
    return _integer("seed") if given is None else given


def step_limit(given: int | None = None) -> int | None:
    return _positive("step_limit") if given is None and is_set("step_limit") else given


def record_mib() -> int:
    return _positive("record_mib") if is_set("record_mib") else RECORD_MIB


def checks(given: str | Collection[str] | None = None) -> frozenset[str]:
    """Return the names of the optional checks that are on. Text may have several, with commas."""
    what, given = (variable("checks"), text("checks")) if given is None else ("checks", given)
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",") if name.strip()]
    for name in given if isinstance(given, list | tuple | set | frozenset) else [given]:
        if not isinstance(name, str) or name not in (*CHECKS, "all"):
            names = ", ".join(map(repr, CHECKS))
            raise ArgumentError(f"{what} takes {names} or 'all', not {shown(name)}")
    return frozenset(CHECKS if "all" in given else given)
