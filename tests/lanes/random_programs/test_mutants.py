import numpy as np

from tests.lanes.random_programs.mutants import run_mutant


def test_the_optimiser_changes_neither_findings_nor_results_of_faulty_programs():
    kinds = set()
    for seed in range(100, 139):
        optimized, plain = (run_mutant(seed, optimize) for optimize in (True, False))
        found = {(finding.kind, finding.line) for finding in plain.findings}
        assert {(finding.kind, finding.line) for finding in optimized.findings} == found, seed
        assert all(map(np.array_equal, optimized.arrays, plain.arrays)), seed
        kinds |= {kind for kind, _ in found}
    assert kinds >= {"barrier-divergence", "out-of-bounds", "uninitialized-read"}
