"""`simgpu explain`: lists the lessons, or runs one."""

from __future__ import annotations

import difflib
import importlib
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text

import simgpu
from simgpu.errors import FIXES, suggestion
from simgpu.teach.terminal import console

IDEAS = ("slices", "lifetime", "peer-copy", "allocation-cache", "use-host-ptr")
TOPICS = (*IDEAS, *FIXES)
_PROSE_WIDTH = 88
_STEP_LIMIT = 100_000

Program = Callable[[simgpu.Context], object]


@dataclass(frozen=True)
class Outcome:
    machine: str
    result: object
    findings: list[simgpu.Finding]


class Lesson:
    """A module of `simgpu.teach.topics`; that package says what it must hold."""

    def __init__(self, topic: str) -> None:
        module: ModuleType = importlib.import_module(
            f"simgpu.teach.topics.{topic.replace('-', '_')}"
        )
        self.title, *self.why, self.moral = (inspect.getdoc(module) or "").split("\n\n")
        self.wrong: Program = module.wrong
        self.fixed: Program = module.fixed
        self.backend: str = getattr(module, "BACKEND", "sim")
        self.profiles: tuple[str, ...] = getattr(module, "PROFILES", ("discrete",))
        self.checks: str = getattr(module, "CHECKS", "")
        self._lines = inspect.getsourcelines(module)[0]

    def listing(self, program: Program) -> dict[int, str]:
        """Return the numbered lines of a program. The first one comes with all it stands on."""
        lines, first = inspect.getsourcelines(program)
        last = first + len(lines) - 1
        if program is self.wrong:
            preamble = re.compile(r"(import|from|BACKEND|PROFILES|CHECKS) ")
            first = 2 + max(n for n, line in enumerate(self._lines) if preamble.match(line))
            while not self._lines[first - 1].strip():
                first += 1
        return {number: self._lines[number - 1].rstrip() for number in range(first, last + 1)}

    def run(self, program: Program) -> list[Outcome]:
        """Run on each profile, whatever the environment says, so that the text stays true."""
        outcomes = []
        for profile in self.profiles:
            with simgpu.Context(
                self.backend,
                profile=profile,
                seed=0,
                on_finding="collect",
                step_limit=_STEP_LIMIT,
                checks=self.checks,
            ) as ctx:
                result = program(ctx)
            outcomes.append(
                Outcome(profile if len(self.profiles) > 1 else "", result, ctx.findings)
            )
        return outcomes


def _heading(out: Console, text: str, colour: str = "") -> None:
    out.print(f"\n{text}", style=f"bold {colour}")


def _prose(out: Console, *paragraphs: str) -> None:
    width = min(out.width, _PROSE_WIDTH) - 2
    filled = (textwrap.fill(text, width, break_on_hyphens=False) for text in paragraphs)
    out.print(textwrap.indent("\n\n".join(filled), "  "))


def _code(out: Console, listing: dict[int, str], before: dict[int, str] | None = None) -> None:
    """Print a listing. If it is a small change to `before`, mark the lines that are new."""
    numbers, lines = list(listing), list(listing.values())
    new: set[int] = set()
    if before is not None:
        matcher = difflib.SequenceMatcher(None, list(before.values()), lines[1:])
        kept = {b + 1 + n for _, b, size in matcher.get_matching_blocks() for n in range(size)}
        if len(kept) * 2 >= len(lines) - 1:
            new = set(range(1, len(lines))) - kept
    coloured = Syntax("", "python", theme="ansi_dark").highlight("\n".join(lines))
    for index, line in enumerate(coloured.split(allow_blank=True)[: len(lines)]):
        mark = ("+", "bold green") if index in new else " "
        row = Text.assemble((f"  {numbers[index]:3} ", "dim"), mark, " ", line)
        row.rstrip()
        out.print(row)


def _outcomes(out: Console, outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.result is not None:
            where = f"On the {outcome.machine} GPU it" if outcome.machine else "It"
            out.print(f"  {where} returns {outcome.result}", style="cyan")
    # The last line of a finding only points to the lesson that is being read.
    texts = dict.fromkeys(str(f).rpartition("\n")[0] for one in outcomes for f in one.findings)
    for text in texts:
        out.print(textwrap.indent(text, "  "), style="yellow")
    if not texts:
        out.print("  There is no finding.")


def _teach(out: Console, topic: str) -> None:
    lesson = Lesson(topic)
    out.print(f"{topic}: {lesson.title}", style="bold")
    _heading(out, "A wrong program", "red")
    _code(out, lesson.listing(lesson.wrong))
    _heading(out, "What happens")
    try:
        outcomes = lesson.run(lesson.wrong)
    except simgpu.BackendError as error:
        if lesson.backend == "sim":
            raise
        _prose(out, f"No real device can be used here, so the simulator runs alone: {error}")
        lesson.backend = "sim"
        outcomes = lesson.run(lesson.wrong)
    _outcomes(out, outcomes)
    _heading(out, "Why")
    _prose(out, *lesson.why)
    _heading(out, "The fix", "green")
    _prose(out, lesson.moral)
    out.print()
    _code(out, lesson.listing(lesson.fixed), lesson.listing(lesson.wrong))
    out.print()
    _outcomes(out, lesson.run(lesson.fixed))


def _contents(out: Console) -> None:
    out.print("`simgpu explain TOPIC` runs a wrong program, says what happens, and runs the fix.")
    for heading, topics in (("Why host and device disagree", IDEAS), ("Findings", tuple(FIXES))):
        _heading(out, heading)
        for topic in topics:
            out.print(Text.assemble((f"  {topic:20}", "cyan"), Lesson(topic).title))


def main(topic: str | None) -> int:
    if topic is None:
        _contents(console())
    elif (name := topic.lower().replace("_", "-").strip(": ")) in TOPICS:
        _teach(console(), name)
    else:
        raise simgpu.ArgumentError(f"there is no lesson {topic!r}; {suggestion(name, TOPICS)}")
    return 0
