"""PoCL's compiler as the judge of what builds. Other drivers allow other extensions."""

import os
import re
import warnings
from functools import cache

import pyopencl as cl
import pytest


@cache
def _context():
    platforms = [p for p in cl.get_platforms() if p.name == "Portable Computing Language"]
    if not platforms and not os.environ.get("CI"):
        pytest.skip("the judge is PoCL, and this machine has only another driver")
    return cl.Context(platforms[0].get_devices()[:1])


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
