import re
from pathlib import Path

from tests.lanes.planted.catalogue import BUGS, MODERN_BUGS, VALUE_BUGS

PAGE = Path(__file__).parents[3] / "docs" / "undefined-results.md"


def test_each_reported_place_in_the_manual_names_a_planted_bug_of_its_kind():
    reported = PAGE.read_text("utf-8").split("\n## Reported\n")[1].split("\n## Refused\n")[0]
    rows = re.findall(r"^\| (?!place ).* \| (.*) \| (.*) \|$", reported, re.MULTILINE)
    planted = {(f"`{case.kind}`", f"`{case.name}`") for case in BUGS + VALUE_BUGS + MODERN_BUGS}
    assert len(rows) > 60 and not set(rows) - planted
