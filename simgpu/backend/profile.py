"""Profiles: a simulated machine, as versioned TOML."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simgpu.backend import features
from simgpu.backend.contract import DeviceInfo, Limits
from simgpu.errors import ArgumentError, shown, suggestion
from simgpu.textfiles import Rule, TextFile

VERSION = 1
SHIPPED = ("discrete", "integrated", "quad", "islands", "modern", "amd", "intel", "apple", "mali")
_FOLDER = Path(__file__).with_name("profiles")
_MAX_DEVICES = 64
_MAX_ENGINES = 128
_MAX_BASES = 16


@dataclass(frozen=True)
class Speeds:
    """What drives a device's virtual clock, in seconds and in bytes or work-items a second."""

    copy_engines: int
    compute_engines: int
    launch_latency: float
    copy_latency: float
    pinned_bandwidth: float
    upload_bandwidth: float
    download_bandwidth: float
    memory_bandwidth: float
    work_item_rate: float


@dataclass(frozen=True)
class Profile:
    devices: tuple[DeviceInfo, ...]
    speeds: tuple[Speeds, ...]
    links: Mapping[tuple[int, int], float]
    """The bandwidth between each ordered pair of devices that may be peers."""


def _count(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**63


def _real(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e300


def _power_of_two(value: Any, most: int = 2**63) -> bool:
    return _count(value) and value & (value - 1) == 0 and value <= most


def _names(value: Any) -> bool:
    return type(value) is list and all(
        type(name) is str and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in value
    )


_BYTES: Rule = (_count, "a whole number of bytes above 0, such as 65_536")
_FLAG: Rule = (lambda v: type(v) is bool, "true or false, without quotes")
_SECONDS: Rule = (_real, "a number of seconds, such as 12e-6")
_RATE: Rule = (lambda v: _real(v) and v > 0, "an amount a second above 0, such as 53e9")
_ENGINES: Rule = (lambda v: _count(v) and v <= _MAX_ENGINES, f"from 1 to {_MAX_ENGINES}")
_TABLES: Rule = (
    lambda v: type(v) is list and all(type(table) is dict for table in v),
    "tables whose heading has double brackets, such as [[device]]",
)
_TOP_RULES: dict[str, Rule] = {
    "version": (_count, f"a whole number, such as {VERSION}"),
    "based_on": (lambda v: type(v) is str and v != "", 'a profile in quotes, such as "modern"'),
    "device": _TABLES,
    "link": _TABLES,
}
_DEVICE_RULES: dict[str, Rule] = {
    "name": (lambda v: type(v) is str, "text in quotes"),
    "count": (lambda v: _count(v) and v <= _MAX_DEVICES, f"from 1 to {_MAX_DEVICES}"),
    "global_memory": _BYTES,
    "max_allocation": _BYTES,
    "local_memory": _BYTES,
    "constant_memory": _BYTES,
    "alignment": (_power_of_two, "a power of two, in bytes"),
    "max_work_group_size": (_count, "a whole number above 0"),
    "max_work_item_sizes": (
        lambda v: type(v) is list and len(v) == 3 and all(map(_count, v)),
        "three whole numbers above 0, such as [1024, 1024, 64]",
    ),
    "fp64": _FLAG,
    "unified_memory": _FLAG,
    "compute_units": (lambda v: _count(v) and v < 2**32, "a whole number above 0"),
    "opencl": (lambda v: v in features.VERSIONS, '"1.2" or "3.0", with the quotes'),
    "extensions": (_names, 'a list of single names in quotes, such as ["cl_khr_fp16"]'),
    "warp_size": (lambda v: _power_of_two(v, 128), "a power of two, up to 128"),
    "sector_bytes": (lambda v: _power_of_two(v, 4096), "a power of two, up to 4096"),
    "local_banks": (lambda v: _power_of_two(v, 128), "a power of two, up to 128"),
    "copy_engines": _ENGINES,
    "compute_engines": _ENGINES,
    "launch_latency": _SECONDS,
    "copy_latency": _SECONDS,
    "pinned_bandwidth": _RATE,
    "upload_bandwidth": _RATE,
    "download_bandwidth": _RATE,
    "memory_bandwidth": _RATE,
    "work_item_rate": _RATE,
}


@functools.cache
def _defaults() -> dict[str, Any]:
    return dict(TextFile("profile", _FOLDER / "discrete.toml").toml()["device"][0])


def _pick(fields: type, table: dict[str, Any]) -> dict[str, Any]:
    return {field.name: table[field.name] for field in dataclasses.fields(fields)}


def _links(
    file: TextFile, tables: list[dict[str, Any]], count: int
) -> dict[tuple[int, int], float]:
    rules: dict[str, Rule] = {
        "devices": (
            lambda v: (
                type(v) is list
                and all(type(index) is int and 0 <= index < count for index in v)
                and len(set(v)) == len(v) > 1
            ),
            f"two or more different device numbers from 0 to {count - 1}",
        ),
        "bandwidth": _RATE,
    }
    links = {}
    for number, table in enumerate(tables, 1):
        file.check(f" in [[link]] {number}", table, rules)
        if "devices" not in table:
            file.refuse(f"[[link]] {number} needs the key devices, as in devices = [0, 1]")
        for one, other in itertools.permutations(table["devices"], 2):
            links[one, other] = table.get("bandwidth", _defaults()["pinned_bandwidth"])
    return links


def _locate(choice: str, folder: Path = Path()) -> Path:
    """Return the file of a profile. A path is taken from `folder`."""
    if choice in SHIPPED:
        return _FOLDER / f"{choice}.toml"
    path = folder / os.path.expanduser(choice)
    if not path.suffix and path.name == choice and not os.path.exists(path):
        raise ArgumentError(f"there is no profile {shown(choice)}; {suggestion(choice, SHIPPED)}")
    return path


def _device(
    file: TextFile, where: str, given: dict[str, Any], base: dict[str, Any]
) -> dict[str, Any]:
    """Return all the keys of one [[device]]."""
    if "based_on" in given:
        file.refuse(f"unknown key 'based_on'{where}; put it at the top, above [[device]]")
    file.check(where, given, _DEVICE_RULES)
    table = base | given
    listed = frozenset(given.get("extensions", ()))
    if listed & features.DOUBLE:
        if given.get("fp64") is False:
            file.refuse(f"extensions{where} lists double, but fp64 is false; drop one of them")
        table["fp64"] = True
    if table["opencl"] == "1.2" and (late := listed & features.NEED_3_0):
        file.refuse(f'extensions{where} lists {min(late)}, which needs opencl = "3.0"')
    for name in sorted(listed - features.KNOWN):
        if meant := [known for known in features.KNOWN if known.lower() == name.lower()]:
            file.refuse(f"extensions{where} lists {name!r}; did you mean {meant[0]!r}?")
    return table


def _tables(path: Path, depth: int = 0) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return a file's [[device]] and [[link]] tables, with all that it takes from its base."""
    file = TextFile("profile", path)
    document = file.toml()
    version = document.get("version")
    if _count(version) and version != VERSION:
        file.refuse(f"has version {version}, but this simgpu reads {VERSION}; upgrade simgpu")
    for key in filter(_DEVICE_RULES.__contains__, document):
        file.refuse(f"unknown key {shown(key)}; put it under [[device]]")
    file.check("", document, _TOP_RULES)
    if version is None:
        file.refuse(f"the key version is missing; start the file with version = {VERSION}")
    bases = [_defaults()]
    links: list[dict[str, Any]] = []
    devices = document.get("device", [])
    if "based_on" in document:
        if depth == _MAX_BASES:
            file.refuse("is based on itself, or on too long a chain of profiles")
        try:
            base = _locate(document["based_on"], path.parent)
        except ArgumentError as error:
            file.refuse(f"based_on: {error}")
        bases, links = _tables(base, depth + 1)
        devices = devices + [{}] * (len(bases) - len(devices))
    return [
        _device(file, f" in [[device]] {index + 1}", given, bases[min(index, len(bases) - 1)])
        for index, given in enumerate(devices)
    ], document.get("link", links)


def _limits(table: dict[str, Any]) -> Limits:
    exact = {
        "max_work_item_sizes": tuple(table["max_work_item_sizes"]),
        "max_allocation": min(table["max_allocation"], table["global_memory"]),
        "extensions": frozenset(table["extensions"]) - features.DOUBLE,
    }
    return Limits(**_pick(Limits, table | exact))


def _parse(path: Path) -> Profile:
    file = TextFile("profile", path)
    kinds, link_tables = _tables(path)
    tables = [table for table in kinds for _ in range(table.get("count", 1))]
    if not 0 < len(tables) <= _MAX_DEVICES:
        file.refuse(f"has {len(tables)} devices; give 1 to {_MAX_DEVICES} under [[device]]")
    links = _links(file, link_tables, len(tables))
    devices = tuple(
        DeviceInfo(
            f"{table['name']} {index}" if table.get("count", 1) > 1 else table["name"],
            _limits(table),
            frozenset(other for one, other in links if one == index),
        )
        for index, table in enumerate(tables)
    )
    return Profile(devices, tuple(Speeds(**_pick(Speeds, table)) for table in tables), links)


@functools.cache
def _shipped(name: str) -> Profile:
    return _parse(_locate(name))


def load_profile(choice: str) -> Profile:
    """Return a shipped profile by name, or the one in a file."""
    return _shipped(choice) if choice in SHIPPED else _parse(_locate(choice))


def shipped_with(feature: str) -> list[str]:
    """Return the shipped profiles that offer an extension or a feature."""
    return [n for n in SHIPPED if feature in _shipped(n).devices[0].limits.simulated_extensions]


def format_profile(profile: Profile) -> str:
    """Return TOML that `load_profile` reads back as `profile`."""
    lines = [f"version = {VERSION}"]
    for device, speeds in zip(profile.devices, profile.speeds, strict=True):
        table = {"name": device.name} | vars(device.limits) | vars(speeds)
        table["extensions"] = sorted(device.limits.extensions)
        lines += ["", "[[device]]"]
        for key, value in table.items():
            # JSON spells these strings, numbers, flags and lists as TOML does.
            indent = 4 if key == "extensions" else None
            lines.append(f"{key} = {json.dumps(value, ensure_ascii=False, indent=indent)}")
    for (one, other), bandwidth in sorted(profile.links.items()):
        if one < other:
            lines += ["", "[[link]]", f"devices = [{one}, {other}]", f"bandwidth = {bandwidth}"]
    return "\n".join(lines) + "\n"
