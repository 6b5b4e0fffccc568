"""Errors, findings, and the places in the user's program that they point at."""

from __future__ import annotations

import contextlib
import linecache
import os
import reprlib
import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

PACKAGE = os.path.dirname(__file__) + os.sep
# Lessons and the demo are users of the library, so findings point at their lines.
_USER_CODE = PACKAGE + "teach" + os.sep
# What has called the `simgpu` command is its launcher, and no line of the user's.
_COMMAND = os.path.join(PACKAGE, "cli", "__init__.py")
_library_paths = [PACKAGE, contextlib.__file__]
_is_library: dict[str, bool] = {}
_locate: Callable[[Site], Site] | None = None


class Site(NamedTuple):
    """A line of the user's program. With no debug information, it is a function, and line 0."""

    filename: str
    lineno: int

    @property
    def text(self) -> str:
        return linecache.getline(self.filename, self.lineno).strip()

    @property
    def cell(self) -> str | None:
        """In a notebook, the name of the line's cell, such as "cell 3"."""
        name_of = getattr(getattr(ipython_shell(), "compile", None), "format_code_name", None)
        name = name_of and name_of(self.filename)  # such as ("Cell", "In[3]")
        return f"cell {name[1].strip('In[]')}" if name else None

    def __str__(self) -> str:
        if cell := self.cell:
            return f"{cell}, line {self.lineno}"
        return f"{os.path.basename(self.filename)}:{self.lineno}" if self.lineno else self.filename

    def resolved(self) -> Site:
        """Return it as plain values. A site in native code is looked up only when it is needed."""
        return self

    def callers(self) -> tuple[Site, ...]:
        """Return the lines that led to it, if it is in native code."""
        return ()


def site_line(what: str, site: Site) -> str:
    """Return a detail of a finding, such as "allocated at main.c:12" with that line's text."""
    return f"{what} at {site}   {site.text}".rstrip()


def ipython_shell() -> Any:
    """Return the shell that runs this notebook, or None. IPython is never imported for this."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find and find()


NOWHERE = Site("<unknown>", 0)


def hide_from_sites(path: str) -> None:
    """Treat the files under `path` as library code, which a site never points into."""
    _library_paths.append(path)
    _is_library.clear()


def is_hidden(filename: str) -> bool:
    return filename.startswith(tuple(_library_paths)) and not filename.startswith(_USER_CODE)


def caller_frame(depth: int = 1) -> FrameType | None:
    """Return the innermost frame on the stack that belongs to the user, from `depth` calls up."""
    try:
        frame = sys._getframe(depth)
    except ValueError:  # the call came from a thread with no Python code of its own
        return None
    while True:
        filename = frame.f_code.co_filename
        library = _is_library.get(filename)
        if library is None:
            library = _is_library[filename] = is_hidden(filename)
        if not library:
            return frame
        if frame.f_back is None or filename == _COMMAND:
            return None
        frame = frame.f_back


def caller_site(depth: int = 1) -> Site:
    """Return the line that `caller_frame` is running."""
    frame = caller_frame(depth + 1)
    site = tuple.__new__(Site, (frame.f_code.co_filename, frame.f_lineno)) if frame else NOWHERE
    return site if _locate is None else _locate(site)


def locate_sites_with(locate: Callable[[Site], Site]) -> None:
    """Have each site pass through a function, which replaces it while native code is calling."""
    global _locate
    _locate = locate


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxtuple, self.maxlist = 3, 16, 16
        self.maxstring = self.maxother = 200

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print a vast integer, and is slow on one that is merely huge.
        return repr(x) if x.bit_length() <= 256 else f"a number of {x.bit_length()} bits"

    def repr_bytes(self, x: bytes, level: int) -> str:
        return self.repr_instance(x[: self.maxother], level)

    repr_bytearray = repr_bytes

    def repr_ndarray(self, x: Any, level: int) -> str:
        return f"an array of shape {x.shape}" if x.size > 16 else self.repr_instance(x, level)


shown = _Brief().repr
"""Return a user's value for a message, which is short and quick however large the value is."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about a wrong `word`: the nearest known one, or all of them."""
    import difflib

    choices = sorted(known)
    close = difflib.get_close_matches(word[:200], choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from: {', '.join(choices)}"


# Every kind of finding, with the fix that is shown when its finder has no better one.
FIXES = {
    "peer-access": "enable peer access, use shared memory, or use a managed Buffer",
    "use-after-free": "free the memory after its last command is enqueued",
    "double-free": "free the memory once; leaving its `with` block frees it too",
    "leak": "call mem.free(), or allocate in a `with` block",
    "queue-race": "pass the first command's event to the second, as in after=[event]",
    "host-race": "call event.wait() before changing the array, or copy from another array",
    "mapped-use": "leave the `with queue.map(...)` block before enqueuing the command",
    "unmapped-write": "write inside `with queue.map(mem, 'w') as array:`",
    "unread-result": "read inside `with queue.map(mem, 'r') as array:`",
    "out-of-bounds": "guard the index, or pass a view that is large enough",
    "uninitialized-read": "write the value before it is used",
    "data-race": "put a barrier between the accesses, use an atomic, or use separate elements",
    "barrier-divergence": "let every work-item of the group reach the barrier",
    "misaligned-access": "align the pointer to its type, or use vload and vstore",
    "const-write": "remove the write, or pass the argument as writable",
    "division-by-zero": "test the divisor before dividing",
    "undefined-result": "stay within what the specification defines; devices differ outside it",
    "api-misuse": "keep to the rule; a driver that lets this pass need not give the right result",
    "assertion": "mend what broke it, or the assertion itself",
    "nan": "guard the operation that made the NaN",
    "overflow": "compute in a wider type, or in an unsigned one",
    "incomplete-output": "write every element, or pass the buffer without simgpu.out",
    "no-progress": "make the loop end, or raise Context(step_limit=...)",
    "divergence": "remove what the specification leaves open, or widen ctx.tolerance(...)",
}
# These warn. The first two are noticed too late for an exception to help, and a program with one of
# the others may well work on the device that it was written for.
WARNING_KINDS = frozenset({"leak", "unread-result", "undefined-result", "api-misuse"})


def check_kind(kind: object) -> None:
    if not isinstance(kind, str) or kind not in FIXES:
        hint = suggestion(kind if isinstance(kind, str) else "", FIXES)
        raise ArgumentError(f"there is no finding {shown(kind)}; {hint}")


@dataclass(frozen=True)
class Finding:
    """One bug in the user's program."""

    kind: str
    summary: str
    details: tuple[str, ...] = ()
    fix: str = ""
    site: Site = NOWHERE
    kernel: str | None = None
    line: int | None = None
    work_item: tuple[int, ...] | None = None
    count: int = 1
    other_site: Site | None = None
    """The Python line of the other party to a race."""
    commands: tuple[int, ...] = ()
    """The serial numbers of the commands involved, as a trace shows them."""
    replay: str = ""
    allocated_at: Site | None = None
    """The line that allocated the memory, for a race between commands."""
    cause: str = ""
    """A code that tells this from others of its kind, for a front end with advice of its own."""
    variable: str | None = None
    """The kernel's variable that is raced on, never written, or wrongly `restrict`."""
    source_text: str = ""
    """The text of the kernel's line."""
    place: Site | None = None
    """Where a user can open the kernel's line, unless its source was generated."""
    program: str = ""
    """A digest of the source that `line` counts in."""
    upstream: str = ""
    """What PyOpenCL does wrong, if the finding is a known fault of its own kernels."""
    repeats: tuple[tuple[int, ...], ...] = field(default=(), compare=False, repr=False)
    """The `commands` of the other occurrences that were found in the same wait."""
    addresses: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """For an `unmapped-write`, where in the host's memory the changed bytes start and stop."""

    def __str__(self) -> str:
        repeats = f" ({self.count} times)" if self.count > 1 else ""
        replay = f"replay: {self.replay}    " if self.replay else ""
        return "\n".join(
            [
                f"{self.kind}: {self.summary}{repeats}",
                *(f"  {detail}".rstrip() for detail in self.details),
                f"fix: {self.fix or FIXES[self.kind]}",
                f"{replay}more: simgpu explain {self.kind}",
            ]
        )


def repeat_key(finding: Finding) -> Hashable:
    """Return what is equal for repeats from one source line, which count as one finding."""
    in_kernel = finding.line is not None
    return (
        finding.kind,
        finding.site,
        finding.kernel,
        finding.line,
        in_kernel and finding.source_text,
        finding.kind == "api-misuse" and finding.cause,
    )


def line_text(finding: Finding) -> str:
    """Return the text of a finding's line, in the kernel or else in Python, with single spaces."""
    on_host = finding.line is None and not finding.source_text
    return " ".join((finding.site.text if on_host else finding.source_text).split())


class Error(Exception):
    """The base of every error that simgpu raises."""

    def _render_traceback_(self) -> list[str]:
        """Have IPython show the user's own lines and the message, and none of our frames."""
        import traceback

        sites = [
            Site(frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(self.__traceback__)
            if not is_hidden(frame.f_code.co_filename)
            and not frame.f_globals.get("__name__", "").startswith("IPython.")
        ]
        lines = [f"{site}   {site.text}" for site in sites]
        return [*lines, f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]


class ArgumentError(Error):
    """A call had a wrong argument count, type, size or range."""


class BuildError(Error):
    """Kernel source does not compile. `line` is the first bad line, where it is known."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class LinkError(BuildError):
    """The source uses a function or a variable that it declares, but does not define."""


class UnsupportedError(Error):
    """The request is valid, but this backend cannot do it."""


class OutOfMemoryError(Error):
    """A device has no room, even after everything idle was evicted."""


class HostMemoryError(OutOfMemoryError, MemoryError):
    """The host has no room. Code that catches Python's own `MemoryError` catches this too."""

    @classmethod
    def of(cls, error: MemoryError) -> HostMemoryError:
        if isinstance(error, cls):
            return error
        detail = f" ({error})" if str(error) else ""
        return cls(f"the host is out of memory{detail}; free some, or use smaller buffers")


class BackendError(Error):
    """A backend is missing, or a command or a device failed."""


class IncompleteData(BackendError):
    """The program uses the result of a kernel that was stopped or interrupted."""


class HazardError(Error):
    """The program has a bug that hardware may hide; `finding` describes it."""

    def __init__(self, finding: Finding, *others: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding
        self._others = others
        for other in others:
            self.add_note(f"\nalso found: {other}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.finding,), vars(self)


def findings_of(error: HazardError) -> list[Finding]:
    """Return the finding of an error, and those in its notes."""
    return [error.finding, *error._others]


class HazardWarning(UserWarning):
    """A `leak`, an `unread-result`, an `undefined-result` or an `api-misuse`."""
