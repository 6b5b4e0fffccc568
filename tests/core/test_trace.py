import gc
import json
import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import simgpu
from simgpu.core.handle import record_of
from tests.report.sample import SOURCE, traced


@pytest.fixture
def stored(tmp_path):
    def stored(ctx):
        ctx.trace.save(tmp_path / "trace.json")
        return json.loads((tmp_path / "trace.json").read_text())["simgpu"]

    return stored


@pytest.fixture
def tracing(backend):
    with simgpu.Context(backend, trace=True) as ctx:
        yield ctx


@pytest.mark.parametrize("name", ["sim", "opencl", "check"])
def test_each_command_has_its_queue_bytes_line_times_and_reason(name, stored):
    trace = stored(traced(name))
    steps = trace["steps"]
    upload, kernel, download, *_ = commands = [s for s in steps if s["queue"] is not None]
    assert [
        (s["label"], trace["queues"][s["queue"]]["name"], s["bytes"], s["source"])
        for s in commands[:3]
    ] == [
        ("upload", "upload", 1024, "image[:2].to(ctx.device, queue=upload)"),
        ("twice", "main", 0, "twice(image[:2], global_size=256)"),
        ("download", "main", 512, "image[0].numpy()"),
    ]
    assert kernel["after"] == [steps.index(upload)]
    assert kernel["why"] == "" and "host reads" in download["why"]
    assert {step["status"] for step in steps} == {"done"}
    assert upload["start"] <= kernel["start"] <= download["start"] and download["start"] > 0


def test_an_automatic_wait_says_why_and_for_what(stored):
    steps = stored(traced())["steps"]
    (wait,) = [step for step in steps if step["kind"] == "wait"]
    assert wait["why"] and [steps[n]["label"] for n in wait["after"]] == ["download"]


def test_validity_is_followed_through_commands_and_host_steps(tracing, stored):
    data = tracing.zeros(8, np.int8)
    data[:4].fill(1)
    data[6:].numpy()
    data[:2].numpy()
    data[0] = 5
    tracing.release_all()
    changes = [
        (step["label"], *change["box"][0], *change["places"])
        for step in stored(tracing)["steps"]
        for change in step["changes"]
    ]
    assert changes == [
        ("create data", 0, 8, "fill"),
        ("fill", 0, 4, "device 0"),
        ("host fill", 6, 8, "host", "fill"),
        ("download", 0, 2, "host", "device 0"),
        ("host write", 0, 1, "host"),
        ("download", 2, 4, "host", "device 0"),
        ("evict", 1, 4, "host"),
    ]


def test_buffers_go_by_their_variables(tracing, stored):
    left, right = tracing.empty(1), tracing.empty(2)
    listed = [tracing.empty(3)]
    assert [b["name"] for b in stored(tracing)["buffers"]] == ["left", "right", "listed[0]"]
    del left, right, listed
    assert [b["dropped"] for b in stored(tracing)["buffers"]] == [3, 3, 3]


def test_a_trace_keeps_no_storage_and_no_array_alive(tracing):
    buffer, array = tracing.zeros(64), np.ones(64, np.float32)
    tracing.program(SOURCE).twice(buffer, global_size=64)
    with tracing.device.alloc(256) as memory:
        tracing.device.queue.copy(memory, array)
    tracing.finish()
    references = [weakref.ref(record_of(buffer).storage), weakref.ref(array)]
    del buffer, array
    tracing.pool.trim()  # a cached block remembers its last command
    gc.collect()
    assert [reference() is None for reference in references] == [
        True,
        True,
    ] and tracing.live() == []


def test_looking_at_a_trace_neither_moves_data_nor_hides_a_race(stored):
    with simgpu.Context("sim", trace=True, on_finding="collect") as ctx:
        with ctx.device.alloc(4) as memory:
            ctx.device.new_queue().fill(memory, np.int32(1))
            before = ctx.stats
            assert stored(ctx)["steps"][0]["status"] == "pending"
            assert ctx.trace._repr_html_().startswith("<iframe") and ctx.stats == before
            ctx.device.queue.fill(memory, np.int32(2))
        ctx.finish()
    assert [(f["kind"], f["steps"]) for f in stored(ctx)["findings"]] == [("queue-race", [0, 1])]


def test_findings_without_two_commands_mark_what_they_can(stored):
    with simgpu.Context("sim", trace=True, on_finding="collect") as ctx:
        array, queue = np.zeros(4, np.uint8), ctx.device.queue
        with ctx.device.alloc(4) as memory:
            event = queue.copy(memory, array)
            array[0] = 1
            event.wait()
        queue.fill(memory, np.uint8(0))
        ctx.device.alloc(4)
    marked = {finding["kind"]: finding["steps"] for finding in stored(ctx)["findings"]}
    assert marked == {"host-race": [0, 1], "use-after-free": [2], "leak": []}


def test_a_failed_command_is_marked_and_its_validity_taken_back(stored):
    with simgpu.Context("sim", trace=True) as ctx:
        buffer = ctx.array(np.ones(4))
        ctx.inject("copy")
        buffer.to(ctx.device)
        with pytest.raises(simgpu.BackendError):
            ctx.finish()
    _, upload, revert, *_ = stored(ctx)["steps"]
    assert (upload["status"], revert["kind"]) == ("failed", "revert")
    assert revert["changes"][0]["places"] == ["host"]


def test_events_of_other_opencl_code_have_no_step(stored):
    with simgpu.Context("opencl", trace=True) as ctx:
        buffer = ctx.zeros(4)
        with simgpu.interop.as_pyopencl(buffer, "rw") as array:
            array.fill(3)
        assert buffer.numpy().tolist() == [3] * 4
    steps = stored(ctx)["steps"]
    assert all(earlier < index for index, step in enumerate(steps) for earlier in step["after"])
    assert [step["bytes"] for step in steps if step["label"] == "download"] == [16]


def test_threads_record_every_command(tracing, stored):
    def work():
        buffer = tracing.empty(4)
        for value in range(25):
            buffer.fill(value)
            buffer.numpy()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    labels = [step["label"] for step in stored(tracing)["steps"] if step["changes"]]
    assert labels.count("fill") == labels.count("download") == 100


def test_the_digest_is_equal_in_another_process(backend):
    code = f"from tests.report.sample import traced; print(traced({backend!r}).trace.digest())"
    environment = {**os.environ, "PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    other = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment)
    assert other.strip() == traced(backend).trace.digest()


def test_the_digest_does_not_depend_on_how_far_the_device_has_come(backend):
    def digest(pause):
        with simgpu.Context(backend, trace=True) as ctx:
            rows, queues = ctx.empty((100, 4)), [ctx.device.new_queue() for _ in range(3)]
            for index, row in enumerate(rows):
                row.fill(1, queue=queues[index % 3])
                pause(ctx)
            rows[1].numpy()
        return ctx.trace.digest()

    assert digest(lambda ctx: None) == digest(simgpu.Context.finish)


def test_the_digest_tells_runs_apart():
    def digest(key):
        with simgpu.Context("sim", trace=True) as ctx:
            ctx.zeros(8)[key].fill(1)
        return ctx.trace.digest()

    assert len({digest(key) for key in (slice(4), slice(4), slice(5), slice(4, 8))}) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [("trace.txt", r"end it in \.html"), ("missing/trace.json", "cannot write"), (None, "a path")],
)
def test_a_bad_path_is_refused(tmp_path, name, message):
    with pytest.raises(simgpu.ArgumentError, match=message):
        traced().trace.save(name and tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_reading_a_functions_variables_keeps_nothing_alive_and_spoils_no_locals(tracing):
    buffer = tracing.zeros(4)
    buffer.fill(1)
    storage = weakref.ref(record_of(buffer).storage)
    del buffer
    assert storage() is None
    held = locals()
    tracing.zeros(4).fill(1)
    assert "storage" in held
