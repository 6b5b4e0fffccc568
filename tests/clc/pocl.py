"""PoCL's compiler as the judge of what builds. Other drivers allow other extensions."""

import re
import warnings
from functools import cache

import pyopencl as cl


@cache
def _context():
    (platform, *_) = (p for p in cl.get_platforms() if p.name == "Portable Computing Language")
    return cl.Context(platform.get_devices()[:1])


def build_log(source):
    """Return None if PoCL builds `source`, else its errors."""
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            cl.Program(_context(), source).build(["-cl-std=CL1.2", "-w"])
    except cl.Error as error:
        return str(error)
    return None


def lines_in_error(source):
    return {int(line) for line in re.findall(r"error: \S+\.cl:(\d+):", build_log(source) or "")}
