"""A second build of the same source is taken from the first, unless anything has changed."""

import numpy as np
import pytest

import simgpu
from simgpu import clc
from simgpu.backend import builds
from simgpu_opencl import program as driver

SOURCE = "{}\nkernel void k(global int *out, int add) {{ out[0] = VALUE + add; }}"


def result(ctx, program, add=0):
    out = ctx.empty(1, np.int32)
    program.k(out, add, global_size=1)
    return out.numpy()[0]


def forbid_building(monkeypatch):
    def fail(*args, **options):
        raise AssertionError("built again")

    monkeypatch.setattr(clc, "compile_source", fail)
    monkeypatch.setattr(driver, "compile_quietly", fail)


def test_a_second_build_compiles_nothing_and_keeps_its_own_arguments(ctx, monkeypatch):
    first = ctx.program(SOURCE.format(""), options="-D VALUE=10")
    forbid_building(monkeypatch)
    second = ctx.program(SOURCE.format(""), options="-D VALUE=10")
    runs = [(first, 1), (second, 2), (first, 1)]
    assert [result(ctx, *run) for run in runs] == [11, 12, 11]
    with pytest.raises(AssertionError, match="built again"):
        ctx.program(SOURCE.format(""), options="-D VALUE=-10")


def test_simulated_contexts_share_their_builds(sim, monkeypatch):
    assert result(sim, sim.program(SOURCE.format("#define VALUE 3"))) == 3
    forbid_building(monkeypatch)
    monkeypatch.setattr(simgpu.lanes, "compile_kernel", None)
    with simgpu.Context("sim") as other:
        assert result(other, other.program(SOURCE.format("#define VALUE 3"))) == 3


@pytest.mark.parametrize("backend", ["sim", "opencl"])
@pytest.mark.parametrize("include", ['#include "v.h"', '#define NAME "v.h"\n#include NAME'])
def test_a_header_that_changes_or_is_hidden_is_read_again(ctx, include, tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
    options = [f"-I{folder}" for folder in folders]
    for value, folder in enumerate([folders[1], folders[1], folders[0]]):
        (folder / "v.h").write_text(f"#define VALUE {value}\n")
        assert result(ctx, ctx.program(SOURCE.format(include), options=options)) == value


def test_the_cache_forgets_what_was_used_least_recently(monkeypatch):
    monkeypatch.setattr(builds, "_MOST_CHARACTERS", 10)
    cache = builds.BuildCache()
    for key in "abc":
        cache.put(key, key.upper(), 4)
        cache.get("a")
    assert [cache.get(key) for key in "abc"] == ["A", None, "C"]
    cache.put("huge", "H", 99)
    assert [cache.get(key) for key in ("a", "c", "huge")] == [None, None, "H"]
