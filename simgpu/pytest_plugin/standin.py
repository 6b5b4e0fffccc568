"""Puts the simulator in the driver's place, even if pytest itself has imported pyopencl."""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType

import pytest

from simgpu.compat import pyopencl
from simgpu.compat.pyopencl import importing
from simgpu.errors import Error

_forgotten: list[ModuleType] = []
"""They stay alive, since an extension module may not survive being collected."""


def _package_of(value: object) -> str:
    """Return the top-level package that a module, a class or a function comes from."""
    if issubclass(type(value), ModuleType):
        name = vars(value).get("__name__")
    else:
        name = value.__module__ if issubclass(type(value), type | FunctionType) else None
    return name.partition(".")[0] if isinstance(name, str) else ""


def _holders_of_pyopencl() -> set[str]:
    """Return pyopencl, and every imported package that refers to it, however indirectly."""
    users: dict[str, set[str]] = {}
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if type(module) is ModuleType else ():
            users.setdefault(_package_of(value), set()).add(name.partition(".")[0])
    holders, fresh = set(), {"pyopencl"}
    while fresh:
        holders |= fresh
        fresh = {user for package in fresh for user in users.get(package, ())} - holders
    return holders


def _forget_pyopencl(config: pytest.Config) -> None:
    """Have pyopencl, and what imported it, imported anew.

    pytest imports the classes that `filterwarnings` and `-W` name before it loads any plugin.
    """
    holders = _holders_of_pyopencl()
    running = {"__main__", "simgpu", *map(_package_of, config.pluginmanager.get_plugins())}
    if early := sorted(holders & running):
        raise pytest.UsageError(
            f"--simgpu-pyopencl: {early[0]} has already imported pyopencl, with its real drivers;"
            " start pytest with `simgpu run -m pytest`, which comes before any import"
        )
    _forgotten.extend(
        sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in holders
    )
    # pytest remembers the class of each filter, which would now be one that nothing warns with.
    parse = getattr(sys.modules.get("_pytest.config"), "parse_warning_filter", None)
    getattr(parse, "cache_clear", lambda: None)()


def install(config: pytest.Config) -> None:
    if importing.MODULE in sys.modules and not importing.is_loaded():
        _forget_pyopencl(config)
    try:
        pyopencl.install()
    except Error as error:
        raise pytest.UsageError(f"--simgpu-pyopencl: {error}") from None
