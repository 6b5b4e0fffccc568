"""`goto` in any direction, into and out of any statement."""

import itertools
import random

import numpy as np

import simgpu
from tests.clc.agreement import disagreements


def random_body(seed):
    """Return code whose result is a hash of the path taken. Every jump and turn burns fuel."""
    generator = random.Random(seed)
    labels = [f"L{n}" for n in range(generator.randint(1, 4))]
    unplaced = labels.copy()
    numbers = itertools.count(1)

    def test():
        return f"(h >> {generator.randrange(8)}) % {generator.randint(2, 3)}"

    def block(depth, exits, cases):
        return " ".join(statement(depth, exits, cases) for _ in range(generator.randint(1, 3)))

    def statement(depth, exits, cases):
        label = f"{unplaced.pop()}: " if unplaced and generator.random() < 0.2 else ""
        if cases and generator.random() < 0.4:
            label += cases.pop()
        step = f"{label}h = h * 31 + {next(numbers)};"
        kind = generator.choice(
            ["goto", "goto", "exit", "if", "for", "do", "switch"][: 3 + 4 * depth]
        )
        if kind == "goto":
            return f"{step} if ({test()} && fuel-- > 0) goto {generator.choice(labels)};"
        if kind == "exit":
            return f"{step} if (!({test()})) {generator.choice([*exits, 'h++'])};"
        if kind == "if":
            then, otherwise = (block(depth - 1, exits, cases) for _ in range(2))
            return f"{step} if ({test()}) {{ {then} }} else {{ {otherwise} }}"
        if kind in ("for", "do"):
            turn = block(depth - 1, ["break", "continue"], cases)
            if kind == "for":
                return f"{step} for (; fuel > 0 && {test()}; fuel--) {{ {turn} }}"
            return f"{step} do {{ {turn} }} while ({test()} && fuel-- > 0);"
        own = generator.sample(["case 1: ", "case 2: ", "default: "], 3)
        return f"{step} switch (h % 4) {{ case 0: {block(depth - 1, [*exits, 'break'], own)} }}"

    body = block(3, ["return h"], []) + block(2, [], [])
    ends = "".join(f"{label}: h += 7; " for label in unplaced)
    return f"uint h = i * 2654435761u; int fuel = 20; {body} {ends} return h;"


def test_random_jumps_agree_with_the_driver():
    assert disagreements("", [random_body(seed) for seed in range(20)]) == []


def test_work_items_that_part_at_a_goto_meet_again_at_a_barrier():
    source = """
    kernel void k(global int *out) {
      local int shared[8];
      int id = get_local_id(0), round = 0, sum = 0, n;
    next_round:
      n = 0;
    count:
      if (++n <= id) goto count;
      if (id & 1) goto publish;
      n = -n;
    publish:
      shared[id] = n;
      barrier(CLK_LOCAL_MEM_FENCE);
      sum += shared[7 - id];
      barrier(CLK_LOCAL_MEM_FENCE);
      if (++round < 3) goto next_round;
      out[id] = sum;
    }"""
    with simgpu.Context("sim") as ctx:
        out = ctx.empty(8, np.int32)
        ctx.program(source).k(out, global_size=8, local_size=8)
        assert out.numpy().tolist() == [24, -21, 18, -15, 12, -9, 6, -3]
