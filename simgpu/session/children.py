"""How a session reaches the processes that its program starts, and hears from them.

The session makes a folder and names it in `SIMGPU_SESSION`. A Python that starts with that variable
runs `simgpu.session.child`, by way of the installed `simgpu.pth`, or of a `sitecustomize` on its
`PYTHONPATH`. Each child appends what it checks and finds to a file of its own as it happens, so
nothing is lost if it dies.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from simgpu import config
from simgpu.insight.run import Wishes
from simgpu.session.ledger import Ledger

STAND_IN = "stand-in"
"""If the folder has a file of this name, `import pyopencl` is to give the simulator."""
_SITE_CUSTOMIZE = Path(__file__).with_name("sitecustomize.py.txt")


class Program(NamedTuple):
    """The run's program, if that is a child process too."""

    parent: int
    trace: str | None
    """The file that it is to write its trace to."""

    @classmethod
    def of(cls, folder: Path) -> Program | None:
        try:
            return cls(*json.loads((folder / "program").read_bytes()))
        except FileNotFoundError:
            return None


def wishes_of(folder: Path) -> Wishes:
    """Return what the session wants to see inside the kernels."""
    try:
        return Wishes.decoded(json.loads((folder / "wishes").read_bytes()))
    except FileNotFoundError:
        return Wishes()


def claim_trace(folder: Path) -> bool:
    """Say whether this process is the first to write a trace."""
    try:
        (folder / "traced").touch(exist_ok=False)
    except OSError:
        return False
    return True


class Spool:
    """The parent's end."""

    def __init__(self, *, stand_in: bool, program: Program | None, wishes: Wishes) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="simgpu-"))
        self._owner = os.getpid()
        self._offsets: dict[str, int] = {}
        for name in ("reports", "site"):
            (self.folder / name).mkdir()
        shutil.copyfile(_SITE_CUSTOMIZE, self.folder / "site" / "sitecustomize.py")
        if stand_in:
            (self.folder / STAND_IN).touch()
        if program is not None:
            (self.folder / "program").write_text(json.dumps(program))
        (self.folder / "wishes").write_text(json.dumps(wishes))

    def variables(self) -> dict[str, str]:
        paths = [str(self.folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {config.variable("session"): str(self.folder), "PYTHONPATH": os.pathsep.join(paths)}

    def read(self) -> Iterator[Ledger]:
        """Yield what the children have reported since the last call."""
        with os.scandir(self.folder / "reports") as files:
            sizes = {file.path: file.stat().st_size for file in files}
        for path in sorted(sizes):
            if sizes[path] > (offset := self._offsets.get(path, 0)):
                with open(path, "rb") as file:
                    file.seek(offset)
                    *lines, unfinished = file.read().split(b"\n")
                    self._offsets[path] = file.tell() - len(unfinished)
                yield from (Ledger.decoded(json.loads(line)) for line in lines)

    def remove(self) -> None:
        if os.getpid() == self._owner:
            shutil.rmtree(self.folder, ignore_errors=True)


class Reporter:
    """A child's end."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path: str | None = None
        self._lock = threading.RLock()

    def send(self, ledger: Ledger) -> None:
        line = json.dumps(ledger.encoded()).encode() + b"\n"
        # If the folder is gone, so is the session, and there is nobody left to tell.
        with self._lock, contextlib.suppress(FileNotFoundError):
            if self._path is None:
                descriptor, self._path = tempfile.mkstemp(dir=self.folder / "reports")
                os.close(descriptor)
            # It is opened anew each time, since a daemon may close every descriptor that it has.
            with open(self._path, "ab", buffering=0) as file:
                file.write(line)
