"""Builds `shim.c` on first use, and says how a process comes to see it as its only driver."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from simgpu import config
from simgpu.errors import UnsupportedError

_FOLDER = Path(__file__).parent
# The library stays loaded, since the loader may close it while its handles are still in use.
_FLAGS = ("-shared", "-fPIC", "-O1", "-pthread", "-Wl,-z,nodelete")


def libpython() -> Path:
    """Return the library with which a program that is not Python can start one."""
    names = [sysconfig.get_config_var(key) for key in ("INSTSONAME", "LDLIBRARY")]
    names.append(f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0")
    folders = [sysconfig.get_config_var("LIBDIR"), os.path.join(sys.base_prefix, "lib")]
    for folder in filter(None, folders):
        for name in filter(None, names):
            if ".so" in name and os.path.isfile(path := Path(folder, name)):
                return path
    version = sysconfig.get_python_version()
    raise UnsupportedError(
        f"{sys.executable} has no shared libpython, which a native program needs to start the"
        f" simulator; install one (on Debian: apt-get install libpython{version}), or use a Python"
        " that was built with --enable-shared"
    )


def _compile(target: Path) -> None:
    compiler = next(filter(shutil.which, ("cc", "gcc", "clang")), None)
    if compiler is None:
        raise UnsupportedError(
            "the driver for native code needs a C compiler once, and there is no `cc` on the PATH;"
            " install one (on Debian: apt-get install gcc)"
        )
    command = [compiler, *_FLAGS, "-o", str(target), str(_FOLDER / "shim.c"), "-ldl"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise UnsupportedError(
            f"{compiler} cannot build the driver for native code:\n{result.stderr}"
        )


def _vendors_in(cache: Path) -> Path:
    """Return a folder whose one `.icd` file names the library.

    Each file appears by a rename, so runs that start together see it whole or not at all.
    """
    sources = b"".join(path.read_bytes() for path in sorted(_FOLDER.glob("*.c")))
    digest = hashlib.sha256(sources).hexdigest()[:12]
    folder = cache / f"icd-{os.uname().machine}-{digest}"
    library, listing = folder / "libsimgpu.so", folder / "simgpu.icd"
    entry = os.fsencode(library) + b"\n"
    if not (library.is_file() and listing.is_file() and listing.read_bytes() == entry):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _compile(new := Path(scratch, "new"))
            new.replace(library)
            new.write_bytes(entry)
            new.replace(listing)
    return folder


@contextlib.contextmanager
def variables() -> Iterator[dict[str, str | None]]:
    """Give the environment in which OpenCL's loader finds the simulated platform and no other."""
    if sys.platform != "linux":
        raise UnsupportedError(
            f"the driver for native code needs Linux, and this is {sys.platform}"
        )
    with contextlib.ExitStack() as stack:
        try:
            vendors = _vendors_in(config.cache_folder())
        except (OSError, RuntimeError):  # there is no home, or the cache cannot be written
            vendors = _vendors_in(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        found = config.hiding_real_drivers(vendors) | {config.variable("python"): sys.executable}
        with contextlib.suppress(UnsupportedError):  # a library inside Python needs none
            found[config.variable("libpython")] = str(libpython())
        yield found
