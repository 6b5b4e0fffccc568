"""Puts findings in PyOpenCL's terms."""

from __future__ import annotations

import dataclasses

from simgpu.driver.wording import Fixes, reworded
from simgpu.errors import Finding, Site

_FIXES: Fixes = {
    ("queue-race", None): "keep the event that the first call returns, and pass the second"
    " wait_for=[event]; or call finish() on the first queue in between",
    ("host-race", None): "call event.wait() before changing the array, or pass is_blocking=True",
    ("mapped-use", None): "unmap first, with array.base.release(queue) or by leaving"
    " the `with` block",
    ("unmapped-write", None): "with USE_HOST_PTR, write to the array that cl.enqueue_map_buffer("
    "queue, buffer, cl.map_flags.WRITE, ...) returns and release it, or use cl.enqueue_copy",
    ("unread-result", None): "with USE_HOST_PTR, read the array that cl.enqueue_map_buffer(queue,"
    " buffer, cl.map_flags.READ, ...) returns, or download with cl.enqueue_copy",
    ("unmapped-write", "svm"): "write inside `with svm.map_rw(queue) as array:`",
    ("unread-result", "svm"): "read inside `with svm.map_ro(queue) as array:`",
    ("use-after-free", "released"): "keep a reference to the buffer, and call release() only after"
    " its last command is enqueued; being a kernel's argument does not keep it alive",
    ("use-after-free", "svm"): "keep the allocation until a wait covers its commands, or make it"
    " with queue=, so that it is freed in that queue's order",
    ("const-write", None): "remove the write, or drop `const` and use mem_flags.READ_WRITE",
    ("no-progress", "user-event"): "call set_status on the user event before waiting",
}
_POOLED = (
    "a MemoryPool hands a block out again while commands on it are pending, which is safe only on"
    " one in-order queue: give each queue its own pool, or wait before dropping the old buffer."
    " If both commands use one buffer, pass the second wait_for=[event]"
)
# Real faults of the scan under `cumsum`, `copy_if` and the sorts, by kind, cause and variable.
_IN_PYOPENCL: dict[tuple[str, str, str | None], str] = {
    ("data-race", "global-in-group", "psc_partial_scan_buffer"): (
        "PyOpenCL's scan orders global memory with a local barrier"
    ),
    ("undefined-result", "restrict", "psc_partial_scan_buffer"): (
        "PyOpenCL's scan passes one buffer for two restrict pointers"
    ),
    ("uninitialized-read", "branch", "psc_l_segment_start_flags"): (
        "PyOpenCL's segmented scan tests flags past the end of its input"
    ),
}


class Wording:
    """The words of one context."""

    def __init__(self) -> None:
        self.reissued: set[Site] = set()
        """The lines that took a pool's block which has had several owners."""

    def __call__(self, finding: Finding) -> Finding:
        finding = reworded(finding, _FIXES)
        kind, fix = finding.kind, finding.fix
        if kind == "queue-race" and finding.allocated_at in self.reissued:
            fix = _POOLED
        if fault := _IN_PYOPENCL.get((kind, finding.cause, finding.variable), ""):
            fix = f"none in your program: {fault}"
        return dataclasses.replace(finding, fix=fix, upstream=fault)
