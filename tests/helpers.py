"""Kernels and checks that several test files share."""

import contextlib
import inspect
import sys

import numpy as np
import pytest

import simgpu

KERNELS = """
__kernel void ones(__global uint *out) { out[get_global_id(0)] = 1; }
__kernel void count(__global int *out, int k) { out[get_global_id(0)] = k + get_global_id(0); }
__kernel void add(__global int *data, int k) { data[get_global_id(0)] += k; }
__kernel void twice(__global int *out, __global const int *in) {
    out[get_global_id(0)] = 2 * in[get_global_id(0)];
}
__kernel void pick(__global int *out, __global int *in, int index) { out[0] = in[index]; }
"""


def ints(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def here(offset=0):
    """Return the caller's line number."""
    return inspect.currentframe().f_back.f_lineno + offset


def download(queue, memory, dtype=np.int32):
    result = np.zeros(memory.nbytes // np.dtype(dtype).itemsize, dtype)
    queue.copy(result, memory).wait()
    return result


def kinds(ctx):
    return [finding.kind for finding in ctx.findings]


@contextlib.contextmanager
def finds(kind):
    with pytest.raises(simgpu.HazardError) as caught:
        yield caught
    assert caught.value.finding.kind == kind, caught.value


@contextlib.contextmanager
def moves(ctx, to_device=0, to_host=0, between=0):
    before = ctx.stats
    yield
    after = ctx.stats
    assert (
        after.bytes_to_device - before.bytes_to_device,
        after.bytes_to_host - before.bytes_to_host,
        after.bytes_between_devices - before.bytes_between_devices,
    ) == (to_device, to_host, between)


def write_profile(folder, **device):
    path = folder / "machine.toml"
    keys = "".join(f"{key} = {str(value).lower()}\n" for key, value in device.items())
    path.write_text(f"version = 1\n[[device]]\n{keys}")
    return path


def several_devices(backend):
    """Return a context with at least two devices."""
    context = simgpu.Context(backend, profile="quad")
    if len(context.devices) < 2:
        context.close()
        pytest.skip("the driver has one device, and is not PoCL")
    return context


class Interrupt(BaseException):
    """It stands for Ctrl-C, which would end the whole run if it got away."""


def interrupt(action, moment, error=Interrupt):
    """Run `action`, and raise `error` at the nth place where CPython can run a signal handler.

    Those are the start of a function and the return from a call into C. Say whether it got so far.
    """
    left = moment

    def hook(frame, event, _):
        nonlocal left
        code = frame.f_code
        # What a finaliser raises is dropped, and the tests' own lines are not under test.
        if event not in ("call", "c_return") or code.co_flags & inspect.CO_GENERATOR:
            return
        if "tests" in code.co_filename or code.co_qualname.endswith(_FINALISERS):
            return
        left -= 1
        if not left:
            sys.setprofile(None)
            raise error

    try:
        sys.setprofile(hook)
        action()
    except error:
        assert not left
    finally:
        sys.setprofile(None)
    return left <= 0


_FINALISERS = ("__del__", "_drop_parts", "_orphaned", "remove", "finalize.__call__", "<lambda>")


def count_calls(action):
    """Return how many Python calls `action` makes. Unlike its time, that never varies."""
    count = 0

    def hook(frame, event, _):
        nonlocal count
        count += event == "call"

    try:
        sys.setprofile(hook)
        action()
    finally:
        sys.setprofile(None)
    return count
