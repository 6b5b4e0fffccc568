"""Puts findings in the terms of the C API."""

from __future__ import annotations

from simgpu.driver.wording import Fixes, reworded
from simgpu.errors import Finding

_FIXES: Fixes = {
    ("queue-race", None): "ask the first call for its event, and pass that in the wait list of the"
    " second; or call clFinish on the first queue in between",
    ("host-race", None): "call clWaitForEvents or clFinish before changing or freeing the memory,"
    " or make the call blocking",
    ("mapped-use", None): "call clEnqueueUnmapMemObject or clEnqueueSVMUnmap first",
    ("unmapped-write", None): "with CL_MEM_USE_HOST_PTR, write between clEnqueueMapBuffer and"
    " clEnqueueUnmapMemObject, or use clEnqueueWriteBuffer",
    ("unread-result", None): "with CL_MEM_USE_HOST_PTR, read after clEnqueueMapBuffer with"
    " CL_MAP_READ, or use clEnqueueReadBuffer",
    ("use-after-free", "released"): "release the object after its last use, or retain it; being a"
    " kernel's argument does not keep it alive",
    ("use-after-free", "host-memory"): "free the host memory only after clReleaseMemObject, and"
    " after a wait for the buffer's commands",
    ("double-free", "released"): "release each reference once: that of the maker, and one for"
    " each retain",
    ("unmapped-write", "svm"): "write between clEnqueueSVMMap and clEnqueueSVMUnmap",
    ("unread-result", "svm"): "read after clEnqueueSVMMap with CL_MAP_READ",
    ("use-after-free", "svm"): "clSVMFree does not wait: call clFinish first, or free with"
    " clEnqueueSVMFree behind the command",
    ("const-write", None): "remove the write, or drop `const` and use CL_MEM_READ_WRITE",
    ("no-progress", "user-event"): "call clSetUserEventStatus before waiting",
}


def reword(finding: Finding) -> Finding:
    return reworded(finding, _FIXES)
