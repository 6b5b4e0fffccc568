import pytest

from tests.lanes.random_programs.races import RaceProgram


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_a_race_is_reported_just_where_the_rule_says_there_is_one(first):
    verdicts = set()
    for seed in range(first, first + 50):
        program = RaceProgram(seed)
        racing = program.racing_lines()
        optimized, plain = (
            {(finding.kind, finding.line) for finding in program.findings(seed, optimize)}
            for optimize in (True, False)
        )
        story = f"program {seed}, in groups of {program.group}:\n{program.source}"
        assert optimized == plain, story
        assert plain <= {("data-race", line) for line in racing}, story
        assert bool(plain) == bool(racing), story
        verdicts.add(bool(racing))
    assert verdicts == {True, False}
