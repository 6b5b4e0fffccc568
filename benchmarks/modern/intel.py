"""Intel's OpenCL runtime for CPUs, which has half, sub-groups and all else that is compared."""

import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyopencl as cl

from tests.lanes.builtins.machines import LATEST, Driven

PACKAGES = ("intel-opencl-rt==2026.2.1", "intel-cmplr-lib-rt==2026.2.1")
_PLATFORM = "Intel(R) OpenCL"
_CPU_SECONDS = 60


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, args)], check=True)


def environment(work):
    """Install the runtime, and return the variables with which a process sees it, and PoCL."""
    library, vendors = work / "intel" / "lib" / "libintelocl.so", work / "vendors"
    if not library.exists():
        pip("install", "--prefix", work / "intel", *PACKAGES)
    vendors.mkdir(exist_ok=True)
    (vendors / "intel.icd").write_text(f"{library}\n")
    for path in Path("/etc/OpenCL/vendors").glob("pocl*.icd"):
        (vendors / path.name).write_text(path.read_text())
    return {"OCL_ICD_VENDORS": str(vendors), "LD_LIBRARY_PATH": str(library.parent)}


@functools.cache
def _context():
    (platform,) = (each for each in cl.get_platforms() if each.name == _PLATFORM)
    return cl.Context(platform.get_devices()[:1])


def version():
    return _context().devices[0].driver_version


def machine(source, options=LATEST):
    return Driven(source, options, cl.CommandQueue(_context()))


def quietly(function, *args):
    """Call this in a `DriverProcess`. It ends a call that hangs, and hides the compiler's talk."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        return function(*args)
    except cl.Error:
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
