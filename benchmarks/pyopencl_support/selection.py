"""A pytest plugin that gives a test one name on every driver, and runs only the listed ones."""

import re
from pathlib import Path

DEVICE = re.compile(r"<context factory for <.*?>>|<pyopencl\.(Platform|Device) .*?>")


def pytest_addoption(parser):
    parser.addoption("--only", type=Path, help="a file with a test's name on each line")


def pytest_collection_modifyitems(config, items):
    names = {item: DEVICE.sub("device", item.nodeid) for item in items}
    for item, name in names.items():
        item.user_properties.append(("name", name))
    if config.option.only:
        wanted = set(config.option.only.read_text().split("\n"))
        items[:] = [item for item in items if names[item] in wanted]
