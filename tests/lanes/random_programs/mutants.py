"""Random programs with a random slip in them."""

import re
from random import Random

from tests.lanes.builtins.machines import Simulated
from tests.lanes.random_programs.compare import run
from tests.lanes.random_programs.programs import PRELUDE, generate

SLIPS = [
    (r"barrier\(.*\);", ";"),
    (r"barrier\(.*\);", r"if (lid != 1) \g<0>"),
    (r"% (\d+)\]", r"% (\1 + 1)]"),
    (r"\[(lid|item)\b", r"[-1 + \1"),
    (r"(?m)^( *\w+ v\d+) = .*", r"\1;"),
    (r"(?m)^( *\w+ [as]\d+(\[\d\])?) = \{.*", r"\1;"),
    (r"127\) \| \((\w+)\)1\)", r"3) | (\1)0)"),
    (r"tile\[lid\] = mail", r"if (lid) \g<0>"),
]


def mutant_source(seed):
    rng, source = Random(seed), PRELUDE + generate(seed).source
    choices = [(found, fix) for slip, fix in SLIPS if (found := list(re.finditer(slip, source)))]
    matches, replacement = rng.choice(choices)
    match = rng.choice(matches)
    return source[: match.start()] + match.expand(replacement) + source[match.end() :]


def run_mutant(seed, optimize):
    machine = Simulated(mutant_source(seed), optimize)
    return run(machine, generate(seed), seed=seed, step_limit=500)
