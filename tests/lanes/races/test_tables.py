"""Hashed and packed tables hold what plain ones do, in memory that follows what is touched."""

import tracemalloc

import numpy as np
import pytest

from simgpu.lanes.exec import run as run_module
from simgpu.lanes.races import history, owners, tables
from simgpu.lanes.races.clock import StampFormat
from simgpu.lanes.sites import AccessKind
from tests.lanes.engine import found, run
from tests.lanes.races.test_races import SIZE, random_program, random_stores


@pytest.mark.parametrize(("nbytes", "epochs"), [(1 << 18, 5), (1 << 23, 5), (1 << 18, 1 << 30)])
def test_tables_keep_their_contents_as_they_grow_and_change_form(nbytes, epochs, monkeypatch):
    monkeypatch.setattr(tables, "SMALL_SEGMENT", 0)
    chance, format = np.random.default_rng(0), StampFormat(100, False, 64)
    ours = tables.Tables(nbytes, format, plain=False)
    column = ours.new_column()
    ours.of_kind[AccessKind.WRITE] = tables.Table(column)
    stamps, data = np.zeros(nbytes // 8, np.int64), np.zeros(nbytes, np.uint8)
    for size, count in [(8, 3), (8, 500), (4, 900), (1, 30_000), (1, 150_000), (1, 10), (1, 10)]:
        if size < ours.cell:
            stamps = stamps.repeat(ours.cell // size)
            ours.refine(size)
        cells, values = chance.integers(0, nbytes // size, count), data.view(f"u{size}")
        rows = ours.rows(cells)
        assert np.array_equal(column[rows], stamps[cells])
        assert np.array_equal(ours.values[rows], values[cells])
        column[rows] = stamps[cells] = chance.integers(1, epochs << format.epoch_shift, count)
        ours.values[rows] = values[cells] = chance.integers(1, 256, count)
    assert np.array_equal(rows, cells) == (nbytes == 1 << 18)
    rows = ours.rows(cells := stamps.nonzero()[0])
    assert np.array_equal(column[rows], stamps[cells])
    assert column.array.itemsize == (4 if epochs == 5 else 8)


def test_the_findings_are_those_of_plain_tables(monkeypatch):
    monkeypatch.setattr(run_module, "CHUNK_LANES", 8)
    monkeypatch.setattr(history, "_LOG_LIMIT", 50)
    sources = [make(seed)[0] for seed in range(50) for make in (random_program, random_stores)]
    racy = 0
    for source in (each for each in sources if "(local" not in each):
        findings = []
        for small, words in ((1 << 17, 64), (0, 64), (0, 4096)):
            monkeypatch.setattr(tables, "SMALL_SEGMENT", small)
            outcome = run(source, np.zeros(words, np.uint32), size=16, local=SIZE)
            findings.append([str(finding) for finding in outcome.findings])
        assert findings[0] == findings[1] == findings[2], source
        racy += bool(findings[0])
    assert racy > 15


@pytest.mark.parametrize(("element", "races"), [(1001, True), (1002, False)])
def test_packed_lanes_still_name_their_work_item(element, races, monkeypatch):
    monkeypatch.setattr(run_module, "CHUNK_LANES", 256)
    monkeypatch.setattr(owners, "_LOOSE_BYTES", 0)
    source = f"""kernel void k(global int *a, global int *count) {{ int i = get_global_id(0);
        if (i % 3) a[i] = i;
        if (atomic_inc(count) == 2047) i = a[{element}]; }}"""
    arrays = np.zeros(2048, np.int32), np.zeros(1, np.int32)
    outcome = run(source, *arrays, size=2048, local=64)
    assert ["work-item 1001 writes" in str(x) for x in outcome.findings] == [True] * races


def peak_of(source, *args, **sizes):
    run(source, *args, **sizes)
    tracemalloc.start()
    try:
        return run(source, *args, **sizes), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fence", ["CLK_GLOBAL_MEM_FENCE", "0"])
def test_a_few_elements_of_a_large_buffer_take_little_memory(fence):
    source = f"""kernel void k(global int *a) {{
        int i = get_global_id(0);
        a[(i ^ 1) * 60000] += 1; barrier({fence}); ((global char *)a)[240000 * i] += 1; }}"""
    outcome, peak = peak_of(source, np.zeros(4_000_000, np.int32), size=64)
    assert found(outcome) == [("data-race", 3)] * (fence == "0") and peak < 500_000


@pytest.mark.parametrize("other", ["i", "i + 1"])
def test_members_of_different_sizes_need_no_table_while_each_struct_has_one_owner(other):
    source = f"""typedef struct {{ float x; char flag; }} S;
        kernel void k(global S *a) {{ size_t i = get_global_id(0);
        a[i].x += a[{other}].flag; a[i].flag = 1; }}"""
    data = np.zeros((1 << 17) + 1, np.uint64)
    outcome, peak = peak_of(source, data, size=1 << 17, local=64)
    assert found(outcome) == [("data-race", 3)] * (other != "i")
    assert other != "i" or peak < data.nbytes
