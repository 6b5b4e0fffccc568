import json
from collections import Counter

import pytest

from simgpu.insight.coverage import Coverage
from simgpu.insight.traffic import WarpModel
from simgpu.lanes.probes.coverage import CoverageMap
from tests.insight.inspected import debug_build, inspected
from tests.insight.warp_programs import Program


@pytest.fixture
def covered(tmp_path):
    def run(source, args=(), size=8, local=None, **options):
        path = tmp_path / "k.cl"
        path.write_text(source)
        program = debug_build(source, str(path))
        outcome, _ = inspected(program, args, size, local, coverage=True, **options)
        map = CoverageMap(program)
        coverage = map.all_missed()
        coverage.add(map.coverage(outcome.covered))
        assert Coverage.decoded(json.loads(json.dumps(coverage.encoded()))) == coverage
        return coverage[str(path)]

    return run


@pytest.mark.parametrize("seed", range(100, 110))
def test_the_conditions_of_random_programs_go_as_by_brute_force(covered, seed):
    program = Program(seed)
    _, ways = program.brute_force(WarpModel())
    sizes = program.global_size, program.local_size
    file = covered(program.source, program.args(), *sizes, optimize=seed % 2)
    values = {"true": True, "false": False, "case 0": 0, "case 1": 1, "without a case": 2}
    lines = program.source.split("\n")
    found = Counter()
    for branch, count in file.branches.items():
        found[branch.line, values[branch.name]] += count * ("&&" not in lines[branch.line - 1])
    assert +found == {key: n for key, n in ways.items() if "&&" not in lines[key[0] - 1]}


def test_only_what_did_not_run_is_missed(covered):
    file = covered("""int never(int x) {
        return x;
    }
    #define BOTH(x) if (x > 99) x++; if (x < 99) x--
    __kernel void k() {
        int i = get_global_id(0), unset;
        if (!(i >= 99))
            i = i < 0 ? never(i) : i;
        else
            i = 0;
        if (i > 99 && i < 200) i = 1;
        BOTH(i);
        do { i++; } while (i < 3);
        switch (i) { case 99: i = 1; }
        if (i < 99) goto end;
        i = 2;
        end: return;
        i = 3;
    }""")
    assert file.missed() == [
        "2",
        "7 (never false)",
        "8 (never true)",
        "10",
        "11 (never true)",
        "12 (never true or false)",
        "14 (never case 99)",
        "15 (never false)",
        "16",
        "18",
    ]
    assert file.functions == {(1, "never"): 0, (5, "k"): 8} and file.lines[17] == 8


def test_lines_after_a_loop_that_never_ends_are_missed(covered):
    file = covered("__kernel void k() {\nint i = 0;\nwhile (i < 1) i *= 2;\ni = 5;\n}")
    assert file.missed() == ["3 (never false)", "4"]
