"""The plan by which the turns of a loop run as lanes."""

from __future__ import annotations

from collections.abc import Callable

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.emit.emitter import Emitter
from simgpu.lanes.codegen.lowered import LoweredKernel, Tables
from simgpu.lanes.codegen.passes.dead_code import remove_dead
from simgpu.lanes.codegen.shortcuts import reductions
from simgpu.lanes.codegen.shortcuts.counters import Counters, substituted
from simgpu.lanes.codegen.shortcuts.guesses import guess_for
from simgpu.lanes.codegen.shortcuts.turn import Turn
from simgpu.lanes.codegen.steps import Body, Expr, Lit, Return
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.shortcuts.plans import Generated, Guess, TurnsPlan


def plan(turn: Turn, plan_inner_loops: Callable[[Body], None]) -> TurnsPlan | None:
    """Return the plan, if every variable that one turn hands to the next can be done without."""
    counters = Counters(turn)
    if not (turn.atomics_commute or turn.takes_tickets):
        return None
    declared = {int(x.value) >> TAG_SHIFT if isinstance(x, Lit) else -1 for x in turn.forgotten}
    if -1 in declared:
        return None
    turn.body.append(Return(turn.at, (), tuple(turn.changed)))
    live = set(Liveness([turn.outside]).at_entry)
    turn.body.pop()

    lasts = [reg for reg in turn.changed if reg not in live]
    open_ = [reg for reg in turn.changed if reg in live and reg not in counters.next]
    folds = {reg: found for reg in open_ if (found := reductions.fold(turn, reg))}
    scans, guesses = {}, {}
    for reg in (reg for reg in open_ if reg not in folds):
        how = guess_for(turn, reg)
        if how is not Guess.PREVIOUS and (scan := reductions.scan(turn, reg, counters)):
            scans[reg] = scan
        elif how is not None:
            guesses[reg] = how
        else:
            return None
    if not (counters.next or scans):
        return None
    reductions.fuse_updates(turn)
    turn.body.append(Return(turn.at, (), (*counters.next, *lasts, *scans, *guesses)))
    remove_dead(turn.body)
    plan_inner_loops(turn.body)
    liveness = Liveness([turn.outside])
    if not set(turn.inputs).issuperset(liveness.at_entry):
        return None

    ahead: list[Expr] = list(counters.next.values())
    for _, *sides in counters.tests:
        ahead += [*sides, *(substituted(side, counters.next) for side in sides)]
    guess: Body = [Return(turn.at, (), tuple(ahead))]
    return TurnsPlan(
        ids=tuple(turn.ids),
        guess=_generated("guess", turn, guess, Liveness(guess)),
        tests=tuple(test.symbol for test in counters.tests),
        turn=_generated("turn", turn, [turn.outside], liveness),
        needed=frozenset(map(turn.inputs.index, liveness.at_entry)),
        counters=tuple(map(turn.inputs.index, counters.next)),
        lasts=tuple(map(turn.inputs.index, lasts)),
        folds=tuple(folds.values()),
        scans=tuple(scans.values()),
        guesses=tuple((turn.inputs.index(reg), how) for reg, how in guesses.items()),
        declared=tuple(sorted(declared)),
        in_step=turn.takes_tickets,
        has_loop=any(isinstance(step, steps.Loop) for step in steps.walk(turn.body)),
    )


def _generated(name: str, turn: Turn, body: Body, liveness: Liveness) -> Generated:
    kernel = LoweredKernel(name, turn.at, Tables(objects=0), body=body, inputs=turn.inputs)
    emitter = Emitter(kernel, liveness)
    return Generated(emitter.function(), emitter.units, emitter.source)
