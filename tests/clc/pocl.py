"""PoCL's compiler as the judge of what builds. Other drivers allow other extensions."""

import os
import re
import warnings
from functools import cache

import pyopencl as cl
import pytest


def is_the_judge(platform):
    """PoCL 7.1 has no image functions under -cl-std=CL1.2, and its Clang lets in bits of C23."""
    return "PoCL 3.1" in platform.version


@cache
def _context():
    platform = max(cl.get_platforms(), key=is_the_judge)
    if not is_the_judge(platform) and not os.environ.get("CI"):
        pytest.skip("the judge is PoCL 3.1, and this machine has only other drivers")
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
