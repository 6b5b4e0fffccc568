"""One work-item's run as a list of steps, and the origin of an element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from simgpu.errors import Site
from simgpu.insight.lines import SourceLine, counted, cut, item_name

# Of a long run, print shows this many steps at each end. An origin shows the last few.
_PRINTED, _PRINTED_BY_ORIGIN = 60, 16
# A variable with more numbers than this is shown by the numbers that changed.
_SMALL = 16
_MOST_EFFECTS = 12
_SOURCE_WIDTH = 64

Writer = Literal["kernel", "host", "fill", "FFT", "nothing"]


@dataclass(frozen=True)
class Access:
    """A load or a store."""

    name: str
    """The kernel's parameter or variable that holds the memory."""
    index: int | tuple[int, ...]
    """The element, counted from the start of that, or the coordinates in an image."""
    value: Any
    text: str
    """The place as C spells it, such as `tile[2][3]` or `p[7].x`."""

    def __str__(self) -> str:
        return f"{self.text} = {shown_value(self.value)}"


@dataclass(frozen=True, repr=False)
class Step:
    """A work-item's visit to one line. A line that calls a function may have a step each side."""

    at: SourceLine
    number: int
    """How many steps came before it."""
    function: str
    depth: int
    """How many calls lead from the kernel to `function`."""
    variables: dict[str, Any]
    """Those in scope after the step. A value that was never written is None."""
    types: dict[str, str]
    """The C type of each variable."""
    shared: frozenset[str]
    """These variables are not the work-item's own, so a listing leaves their changes out."""
    reads: list[Access]
    writes: list[Access]
    conditions: tuple[bool, ...] = ()
    """How each `if`, loop and `?:` on the line went."""

    @property
    def file(self) -> str:
        return self.at.file

    @property
    def line(self) -> int:
        return self.at.line

    @property
    def source(self) -> str:
        return self.at.text.strip()

    def __repr__(self) -> str:
        return f"<Step {self.number}, {self.file}:{self.line}: {self.source}>"

    def __str__(self) -> str:
        lines = ["{}:{}   {}".format(*self.at.shown, self.source)]
        lines += [f"  {effect}" for effect in _memory_effects(self)]
        for name, value in self.variables.items():
            element, bracket, lengths = self.types[name].partition("[")
            declared = f"{element} {name}{bracket}{lengths}".replace("* ", "*")
            lines.append(f"  {declared} = {shown_value(value)}")
        return "\n".join(lines)

    def listed_variables(self) -> list[str]:
        """Return the work-item's own variables, each as `name = value`."""
        own = (each for each in self.variables.items() if each[0] not in self.shared)
        return [
            f"{name} = {shown_value(value)}"
            for name, value in own
            if not _says_nothing(name, value)
        ]


class Steps(list[Step]):
    """The run of one work-item. Of a long one, `omitted` steps in the middle are missing."""

    page: Callable[[Steps], str | None] | None = None
    """A notebook shows what this returns."""

    def __init__(
        self, steps: Sequence[Step], kernel: str, work_item: tuple[int, ...], stopped: str | None
    ) -> None:
        super().__init__(steps)
        self.kernel, self.work_item, self.stopped = kernel, work_item, stopped
        self.omitted = self[-1].number + 1 - len(self) if self else 0

    def __str__(self) -> str:
        total = counted(len(self) + self.omitted, "step")
        lines = [f"{item_name(self.work_item)} of kernel `{self.kernel}`: {total}"]
        positions = range(len(self))
        lines += _listing(self, sorted({*positions[:_PRINTED], *positions[-_PRINTED:]}))
        if self.stopped:
            lines.append(f"the launch was stopped: {self.stopped}")
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        return self.page(self) if self.page else None


@dataclass(frozen=True, repr=False)
class Origin:
    """What last wrote an element. The fields from `kernel` on are None unless a kernel did."""

    value: Any
    writer: Writer
    site: Site
    """The Python line that launched or wrote. If nothing did, the line that made the buffer."""
    kernel: str | None = None
    work_item: tuple[int, ...] | None = None
    at: SourceLine | None = None
    target: tuple[str, int] | None = None
    """The kernel's name for the memory, and the element that it wrote."""
    event: Any = None
    replay: Callable[[], Steps] | None = field(default=None, compare=False)

    @property
    def line(self) -> int | None:
        return None if self.at is None else self.at.line

    @functools.cached_property
    def steps(self) -> Steps | None:
        return None if self.replay is None else self.replay()

    def __repr__(self) -> str:
        return f"<Origin: {self._summary()}>"

    def _summary(self) -> str:
        if self.writer == "nothing":
            return f"never written, in the buffer made at {self.site}"
        value = shown_value(self.value)
        if self.at is None or self.work_item is None:
            who = {"host": "the host", "fill": "a fill", "FFT": "an FFT"}[self.writer]
            return f"{value}, written by {who} at {self.site}"
        who = f"{item_name(self.work_item)} of kernel `{self.kernel}`"
        return "{}, written by {} at {}:{}".format(value, who, *self.at.shown)

    def __str__(self) -> str:
        if not self.steps:
            return f"{self._summary()}   {self.site.text}".rstrip()
        stores = [
            position
            for position, step in enumerate(self.steps)
            if any((each.name, each.index) == self.target for each in step.writes)
        ]
        end = stores[-1] + 1 if stores else len(self.steps)
        return "\n".join(
            [
                self._summary(),
                f"launched at {self.site}   {self.site.text}".rstrip(),
                *_listing(self.steps, range(end)[-_PRINTED_BY_ORIGIN:]),
            ]
        )


def _says_nothing(name: str, value: Any) -> bool:
    """Say whether a pointer or an image is just its own argument, which is not worth showing."""
    return isinstance(value, str) and value in (name, f"&{name}[0]")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) or bool(getattr(value, "shape", ()))


def shown_value(value: Any) -> str:
    """Return a value as C would spell it, with `?` for what was never written."""
    if isinstance(value, dict):
        return "{" + ", ".join(f".{name} = {shown_value(x)}" for name, x in value.items()) + "}"
    if _is_sequence(value):
        most = max(_SMALL // len(value[0]), 1) if len(value) and _is_sequence(value[0]) else _SMALL
        parts = [shown_value(part) for part in value[:most]]
        return "{" + ", ".join(parts + ["..."] * (len(value) > most)) + "}"
    if value is None or hasattr(value, "mask"):
        return "?"
    if value is ...:
        return "{...}"
    return str(value).lower() if str(value) in ("True", "False") else str(value)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for member, part in value.items():
            yield from _leaves(f"{name}.{member}", part)
    elif _is_sequence(value):
        for index, part in enumerate(value):
            yield from _leaves(f"{name}[{index}]", part)
    else:
        yield name, shown_value(value)


def _changes(step: Step, before: dict[str, Any]) -> Iterator[str]:
    for name, value in step.variables.items():
        if name in step.shared or value is before.get(name):
            continue
        leaves, old = dict(_leaves(name, value)), dict(_leaves(name, before.get(name)))
        changed = [
            f"{leaf} = {text}" for leaf, text in leaves.items() if text != old.get(leaf, "?")
        ]
        vector = "[" not in step.types[name] and _is_sequence(value)
        if len(changed) > (not vector) and len(leaves) <= _SMALL:
            changed = [f"{name} = {shown_value(value)}"]
        yield from changed


def _memory_effects(step: Step) -> list[str]:
    return [*(f"read {each}" for each in step.reads), *(f"write {each}" for each in step.writes)]


def _listing(steps: Sequence[Step], positions: Sequence[int]) -> Iterator[str]:
    """Yield some steps, each with its loads, stores and the variables that it changed."""
    wanted = set(positions)
    rows: list[tuple[str, str, list[str]]] = []
    frames: list[dict[str, Any]] = []
    expected = 0
    for position, step in enumerate(steps[: max(wanted, default=-1) + 1]):
        frames[step.depth + 1 :] = []
        entered = len(frames) <= step.depth
        frames += [{}] * (step.depth + 1 - len(frames))
        if position in wanted:
            if step.number != expected:
                rows.append(("", f"... {counted(step.number - expected, 'step')} ...", []))
            indent, expected = "  " * step.depth, step.number + 1
            if entered and step.depth:
                rows.append(("", f"{indent}{step.function}():", []))
            before = frames[-1]
            if not position:
                before = {name: x for name, x in step.variables.items() if _says_nothing(name, x)}
            effects = [f"read {each}" for each in step.reads]
            effects += [*_changes(step, before), *map(shown_value, step.conditions)]
            effects += [f"write {each}" for each in step.writes]
            if len(effects) > _MOST_EFFECTS:
                effects[_MOST_EFFECTS - 2 : -1] = ["..."]
            rows.append(("{}:{}".format(*step.at.shown), indent + cut(step.source), effects))
        frames[-1] = step.variables
    left = max((len(row[0]) for row in rows), default=0)
    middle = max((len(row[1]) for row in rows if len(row[1]) <= _SOURCE_WIDTH), default=0)
    for place, source, effects in rows:
        if len(source) > middle and effects:
            yield f"  {place:{left}}  {source}"
            place = source = ""
        for part in joined(effects, 60) or [""]:
            yield f"  {place:{left}}  {source:{middle}}   {part}".rstrip()
            place = source = ""


def joined(parts: Sequence[str], width: int) -> list[str]:
    """Join texts with commas into lines, without cutting any in two."""
    lines: list[str] = []
    for part in parts:
        if lines and len(lines[-1]) + len(part) + 2 <= width:
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return lines
