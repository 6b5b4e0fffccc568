"""The settings of a checked run: `[tool.simgpu]`, the environment, and the flags."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simgpu import config
from simgpu.errors import ArgumentError, Error, check_kind
from simgpu.insight.run import Watch, Wishes
from simgpu.session.rules import AllowRule
from simgpu.textfiles import Rule, TextFile

_TEXT: Rule = (lambda v: type(v) is str and bool(v.strip()) and "\0" not in v, "text in quotes")
_KEYS: dict[str, Rule] = {
    "backend": _TEXT,
    "profile": _TEXT,
    "seed": (lambda v: type(v) is int and abs(v) < 2**63, "a whole number"),
    "step_limit": (lambda v: type(v) is int and 0 < v < 2**63, "a whole number above 0"),
    "checks": (lambda v: type(v) in (str, list), 'a list such as ["nan"], or "all"'),
    "baseline": _TEXT,
    "allow": (
        lambda v: type(v) is list and all(type(table) is dict for table in v),
        "tables under the heading [[tool.simgpu.allow]], with double brackets",
    ),
}
_RULE_KEYS: dict[str, Rule] = dict.fromkeys(("kind", "kernel", "source", "test", "reason"), _TEXT)


@dataclass(frozen=True)
class RunSettings:
    variables: Mapping[str, str] = field(default_factory=dict)
    """The `SIMGPU_*` variables to set. Contexts, and those of child processes, go by them."""
    rules: Sequence[AllowRule] = ()
    baseline: Path | None = None
    update_baseline: bool = False
    require_launch: bool = False
    file: Path | None = None
    """The `pyproject.toml` that had a table for simgpu."""
    wishes: Wishes = field(default_factory=Wishes)
    coverage_file: Path | None = None


def output_path(name: str | None, option: str) -> Path | None:
    """Check before a long run, and fix the place before the program changes directory."""
    if name is None:
        return None
    path = Path(name).absolute()
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise ArgumentError(f"{option} needs a file in a folder that exists, not {name!r}")
    return path


def spelled(setting: str, value: Any, folder: Path | None = None) -> str:
    """Check a value of one of `config.DEFAULTS`, and return it as its variable holds it.

    The path of a profile is taken from `folder`, and is made absolute, since programs move about.
    """
    if setting == "checks":
        return ",".join(sorted(config.checks(value))) or ","  # an empty variable counts as unset
    if setting == "step_limit" and (type(value) is not int or value < 1):
        raise ArgumentError(f"the step limit must be a whole number from 1 up, not {value!r}")
    if setting == "backend":
        from simgpu.backend.loader import backend_name, entry_point

        entry_point(backend_name(value))
    if setting == "profile":
        from simgpu.backend.profile import SHIPPED, load_profile

        path = os.path.join(folder or "", os.path.expanduser(value))
        if value not in SHIPPED and (os.path.exists(path) or Path(value).suffix):
            value = os.path.abspath(path)
        load_profile(value)
    return str(value)


def checked_environment() -> dict[str, str]:
    """Refuse a variable that is wrong. Return those that a program may count on finding."""
    from simgpu.backend.loader import backend_name

    config.checks()
    config.step_limit()
    backend, profile = spelled("backend", config.backend()), config.profile()
    if backend_name(backend) == "sim" or os.path.isfile(profile):
        profile = spelled("profile", profile)
    chosen = {"backend": backend, "profile": profile, "seed": str(config.seed())}
    return {config.variable(setting): value for setting, value in chosen.items()}


def _nearest(folders: Iterable[Path]) -> tuple[TextFile, Any] | None:
    """Return the table in the `pyproject.toml` nearest to the first folder that has one."""
    for folder in folders:
        paths = (each / "pyproject.toml" for each in (folder, *folder.parents))
        if path := next(filter(os.path.isfile, paths), None):
            file = TextFile("settings", path)
            # Another tool's mistake in a file that says nothing to us is not ours to refuse.
            tools = file.toml().get("tool") if "simgpu" in file.text() else None
            if isinstance(tools, dict) and "simgpu" in tools:
                return file, tools["simgpu"]
    return None


def rule_from(table: Mapping[str, Any], origin: str, file: TextFile, where: str) -> AllowRule:
    file.check(where, table, _RULE_KEYS)
    if "kind" not in table:
        file.refuse(f'the key kind is missing{where}; add one, such as kind = "data-race"')
    _blame(file, f"kind{where}", lambda: check_kind(table["kind"]))
    return AllowRule(origin, table["kind"], *map(table.get, ("kernel", "source", "test")))


def _blame(file: TextFile, key: str, check: Callable[[], Any]) -> Any:
    try:
        return check()
    except Error as error:
        file.refuse(f"{key}: {error}")


def _from_file(file: TextFile, table: Any) -> RunSettings:
    if not isinstance(table, dict):
        file.refuse("tool.simgpu should be a table, under the heading [tool.simgpu]")
    file.check(" in [tool.simgpu]", table, _KEYS)
    folder, variables = file.path.parent, {}
    for setting in config.DEFAULTS.keys() & table.keys():
        value = _blame(
            file,
            f"{setting} in [tool.simgpu]",
            lambda setting=setting: spelled(setting, table[setting], folder),  # type: ignore[misc]
        )
        if not config.is_set(setting):
            variables[config.variable(setting)] = value
    rules = [
        rule_from(each, f"rule {n} of {file.path.name}", file, f" in [[tool.simgpu.allow]] {n}")
        for n, each in enumerate(table.get("allow", ()), 1)
    ]
    baseline = folder / table["baseline"] if "baseline" in table else None
    return RunSettings(variables, rules, baseline, file=file.path)


def load(
    folders: Iterable[Path],
    given: Mapping[str, Any],
    *,
    prefix: str,
    allow: Sequence[str] = (),
    baseline: str | None = None,
    update_baseline: bool = False,
    require_launch: bool = False,
    cov: str | None = None,
    counters: bool = False,
    watch: str | None = None,
) -> RunSettings:
    """Merge the flags, of which `given` has those that are arguments of `Context`, with the file.

    `prefix` is how the flags start, for messages.
    """
    found = _nearest(folders)
    base = RunSettings() if found is None else _from_file(*found)
    variables = dict(base.variables)
    for setting, value in given.items():
        if value not in (None, ""):
            # A real backend needs no profile, so `checked_environment` is the judge of that.
            text = value if setting == "profile" else spelled(setting, value)
            variables[config.variable(setting)] = text
    path = base.baseline if baseline is None else Path(baseline).absolute()
    if update_baseline and path is None:
        raise ArgumentError(
            f"{prefix}update-baseline needs a file: add {prefix}baseline FILE, or"
            ' baseline = "simgpu-baseline.json" under [tool.simgpu]'
        )
    if baseline is not None and not update_baseline and not os.path.exists(baseline):
        raise ArgumentError(
            f"there is no baseline {baseline}; write it with {prefix}update-baseline"
        )
    rules = [*base.rules, *(AllowRule.parse(text, f"{prefix}allow") for text in allow)]
    watched = None if watch is None else Watch.parse(watch, f"{prefix}watch")
    wishes, lcov = Wishes(counters, cov is not None, watched), output_path(cov, f"{prefix}cov")
    return RunSettings(
        variables, rules, path, update_baseline, require_launch, base.file, wishes, lcov
    )
