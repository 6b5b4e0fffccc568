import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import simgpu
from tests.report.sample import traced

# Their values follow the profile's speeds or the wording of a message, not the format.
FREE = {"start", "duration", "ts", "dur", "why", "text", "devices"}


def saved(ctx, folder):
    ctx.trace.save(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text())


def assert_keeps(new, old, path):
    """A version may gain fields, but none may go or change its meaning."""
    assert type(new) is type(old), path
    if isinstance(old, dict):
        for key in old:
            if key in FREE:
                assert type(new[key]) is type(old[key]), (path, key)
            else:
                assert_keeps(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_keeps(*pair, f"{path}[{index}]")
    else:
        assert new == old, path


def test_what_is_written_today_is_still_version_1(tmp_path):
    sample = json.loads(Path(__file__).with_name("trace-v1.json").read_text())
    assert sample["version"] == 1
    assert_keeps(saved(traced(), tmp_path)["simgpu"], sample, "simgpu")


def test_the_documentation_names_every_field(tmp_path):
    trace = saved(traced(), tmp_path)["simgpu"]
    parts = [trace[key][0] for key in ("queues", "buffers", "memories", "steps", "findings")]
    manual = (Path(__file__).parents[2] / "docs" / "traces.md").read_text()
    fields = itertools.chain(
        trace, *parts, trace["steps"][0]["changes"][0], trace["steps"][1]["operands"][0]
    )
    assert [field for field in fields if f"`{field}`" not in manual] == []


def test_events_lie_on_named_threads_and_arrows_join_them(backend, tmp_path):
    document = saved(traced(backend), tmp_path)
    assert next(iter(document)) == "traceEvents"
    events = document["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = {(e["pid"], e["tid"], e["ts"]): e for e in events if e["ph"] == "X"}
    assert {names[key[:2]] for key in slices} == {"Python", "upload", "main"}
    ends = [e for e in events if e["ph"] in "sf"]
    assert all((end["pid"], end["tid"], end["ts"]) in slices for end in ends)
    arrows = [
        (names[start["pid"], start["tid"]], names[end["pid"], end["tid"]])
        for start, end in zip(ends[::2], ends[1::2], strict=True)
        if start["id"] == end["id"] and start["ts"] <= end["ts"]
    ]
    assert arrows[0] == ("upload", "main") and len(arrows) * 2 == len(ends)


def test_times_are_the_events_own_in_microseconds(backend, tmp_path):
    with simgpu.Context(backend, trace=True) as ctx, ctx.device.alloc(1 << 20) as memory:
        seconds = ctx.device.queue.copy(memory, np.ones(1 << 20, np.uint8)).duration
    (copy,) = [e for e in saved(ctx, tmp_path)["traceEvents"] if e.get("cat") == "copy"]
    assert (copy["ts"], copy["dur"]) == (0, pytest.approx(seconds * 1e6, abs=0.01))


def test_commands_that_overlap_on_one_queue_get_threads_of_their_own(tmp_path):
    with simgpu.Context("sim", trace=True) as ctx, ctx.device.alloc(8) as memory:
        queue = ctx.device.new_queue(out_of_order=True)
        queue.copy(memory[:4], np.ones(4, np.uint8))
        queue.fill(memory[4:], np.uint8(1))
    copy, fill, *_ = [e for e in saved(ctx, tmp_path)["traceEvents"] if e["ph"] == "X"]
    assert copy["ts"] == fill["ts"] and copy["tid"] != fill["tid"]
