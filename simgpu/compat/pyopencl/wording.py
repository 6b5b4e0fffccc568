"""Puts findings in PyOpenCL's terms."""

from __future__ import annotations

import dataclasses
from collections.abc import Container

from simgpu.errors import Finding, Site

_FIXES = {
    "queue-race": "keep the event that the first call returns, and pass the second"
    " wait_for=[event]; or call finish() on the first queue in between",
    "host-race": "call event.wait() before changing the array, or copy with is_blocking=True",
    "mapped-use": "unmap first, with array.base.release(queue) or by leaving `with array.base:`",
    "unmapped-write": "write to the array that cl.enqueue_map_buffer(queue, buffer,"
    " cl.map_flags.WRITE, ...) returns and release it, or upload with cl.enqueue_copy",
    "unread-result": "read the array that cl.enqueue_map_buffer(queue, buffer,"
    " cl.map_flags.READ, ...) returns, or download with cl.enqueue_copy",
    "use-after-free": "keep a reference to the buffer, and call release() only after its last"
    " command is enqueued; being a kernel's argument does not keep it alive",
}
_PHRASES = {
    "use_host": "USE_HOST_PTR",
    "pass a view that is large enough": "allocate a buffer that is large enough",
    "the host passed as read-only": "was created with mem_flags.READ_ONLY",
    "declare and pass the argument as writable": "drop `const` and use mem_flags.READ_WRITE",
    "complete the user event": "call set_status on the user event",
    "or raise Context(step_limit=...)": "or try a smaller problem",
}
_POOLED = (
    "a MemoryPool hands a block out again while commands on it are pending, which is safe only on"
    " one in-order queue: give each queue its own pool, or wait before dropping the old buffer."
    " If both commands use one buffer, pass the second wait_for=[event]"
)
# Real faults of the scan under `cumsum`, `copy_if` and the sorts, known by words of the summary.
_IN_PYOPENCL = (
    (
        "data-race",
        ("`psc_partial_scan_buffer`", "no barrier with CLK_GLOBAL_MEM_FENCE"),
        "PyOpenCL's scan orders global memory with a local barrier",
    ),
    (
        "uninitialized-read",
        ("local `psc_l_segment_start_flags`", "decides a branch"),
        "PyOpenCL's segmented scan tests flags past the end of its input",
    ),
)


def _translated(text: str) -> str:
    for ours, theirs in _PHRASES.items():
        text = text.replace(ours, theirs)
    return text


def _cause_in_pyopencl(finding: Finding) -> str | None:
    for kind, marks, cause in _IN_PYOPENCL:
        if finding.kind == kind and all(mark in finding.summary for mark in marks):
            return cause
    return None


def is_pyopencls_own(finding: Finding) -> bool:
    return _cause_in_pyopencl(finding) is not None


def reword(finding: Finding, reissued: Container[Site]) -> Finding:
    """`reissued` are the lines that took a pool's block which has had several owners."""
    fix = _FIXES.get(finding.kind) or _translated(finding.fix)
    if finding.kind == "queue-race" and finding.allocated_at in reissued:
        fix = _POOLED
    if cause := _cause_in_pyopencl(finding):
        option = f"--allow {finding.kind}:{finding.kernel}"
        fix = f"none in your program: {cause}; silence it with simgpu run {option}"
    return dataclasses.replace(finding, summary=_translated(finding.summary), fix=fix)
