"""The counters of a launch, in total and for each line, and the listing that shows them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from simgpu.errors import Site
from simgpu.insight import traffic
from simgpu.insight.lines import SourceLine, counted, dedented, wrapped
from simgpu.insight.traffic import Request, Traffic, WarpModel

NOT_MODELLED = "These count the source as written. Caches, the compiler and time are not modelled."
# A listing leaves out the lines that are further than this from any line with a figure.
_CONTEXT = 8


@dataclass(frozen=True, kw_only=True, repr=False)
class Counts:
    """A *request* is one warp executing one load or store of the source."""

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    local_load_requests: int = 0
    local_load_passes: int = 0
    local_store_requests: int = 0
    local_store_passes: int = 0
    bytes_loaded: int = 0
    bytes_stored: int = 0
    branches: int = 0
    divergent_branches: int = 0
    atomics: int = 0
    barriers: int = 0
    flops: int = 0

    def _nonzero(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in totals([self]).items() if value)


FIELDS = tuple(field.name for field in dataclasses.fields(Counts))


def totals(parts: Iterable[Counts]) -> dict[str, int]:
    parts = list(parts)
    return {name: sum(getattr(part, name) for part in parts) for name in FIELDS}


@dataclass(frozen=True, kw_only=True, repr=False)
class LineCounters(Counts):
    """The counts of one line of the source."""

    at: SourceLine
    traffic: tuple[Traffic, ...] = dataclasses.field(default=(), compare=False)

    @property
    def file(self) -> str:
        return self.at.file

    @property
    def line(self) -> int:
        return self.at.line

    @property
    def source(self) -> str:
        return self.at.text.strip()

    @property
    def requests(self) -> tuple[Request, ...]:
        """The costliest request of each load and store on the line."""
        return tuple(each.worst for each in self.traffic)

    @property
    def mostly_diverges(self) -> bool:
        return 2 * self.divergent_branches > self.branches

    @property
    def advice(self) -> tuple[str, ...]:
        """Why the line is wasteful, if it is, and what usually cures that."""
        found = list(filter(None, map(traffic.advice, self.traffic)))
        if self.mostly_diverges:
            found.append(
                f"the work-items of a warp disagree in {self.divergent_branches:,} of"
                f" {counted(self.branches, 'test')}, and some then sit idle while the others run."
                " Give neighbouring work-items the same path"
            )
        return tuple(dict.fromkeys(found))

    def __repr__(self) -> str:
        return f"<LineCounters {self.file}:{self.line}: {self._nonzero()}>"


class Column(NamedTuple):
    """A column of a listing. It has two lines of heading, and shows one count over another."""

    upper: str
    lower: str
    above: str
    below: str
    style: str = ".1f"

    def cell(self, line: Counts | None) -> str:
        below = getattr(line, self.below, 0)
        return format(getattr(line, self.above) / below, self.style) if below else ""


_COLUMNS = (
    Column("sectors", "/load", "global_load_sectors", "global_load_requests"),
    Column("sectors", "/store", "global_store_sectors", "global_store_requests"),
    Column("passes", "/load", "local_load_passes", "local_load_requests"),
    Column("passes", "/store", "local_store_passes", "local_store_requests"),
    Column("warps", "diverge", "divergent_branches", "branches", ".0%"),
)


def merged_lines(lines: Iterable[LineCounters]) -> list[LineCounters]:
    """Add up the entries of each line, and sort the lines."""
    result = []
    for _, group in itertools.groupby(sorted(lines, key=_order), _order):
        same = list(group)
        accesses: dict[object, Traffic] = {}
        for each in (each for line in same for each in line.traffic):
            accesses[each.key] = accesses[each.key].plus(each) if each.key in accesses else each
        ordered = sorted(accesses.values(), key=lambda each: (each.worst.writes, each.key))
        result.append(LineCounters(at=same[0].at, traffic=tuple(ordered), **totals(same)))
    return result


def _order(line: LineCounters) -> tuple[str, int, str]:
    return line.at.key


@dataclass(frozen=True, kw_only=True, repr=False)
class Counters(Counts):
    """The totals of a launch, or of several launches of one kernel."""

    kernel: str
    lines: list[LineCounters]
    """Each line of the source that counted anything has an entry."""
    listing: tuple[SourceLine, ...]
    """Every line of the functions that ran. Of a generated one, only those in `lines`."""
    model: WarpModel
    work_items: int
    warps: int
    launches: int = 1
    options: str = ""
    """The `-D` options, where a report must tell builds of one source apart."""
    program: int = 0
    """A checksum of the source."""

    @property
    def columns(self) -> list[Column]:
        """The columns of a listing that have anything to show."""
        return [column for column in _COLUMNS if column.cell(self)]

    def plus(self, other: Counters) -> Counters:
        """Add the counters of more launches of the same source."""
        return dataclasses.replace(
            self,
            lines=merged_lines([*self.lines, *other.lines]),
            listing=tuple({at.key: at for at in (*self.listing, *other.listing)}.values()),
            work_items=self.work_items + other.work_items,
            warps=self.warps + other.warps,
            launches=self.launches + other.launches,
            **totals([self, other]),  # type: ignore[arg-type]
        )

    def __repr__(self) -> str:
        return f"<Counters of kernel `{self.kernel}`: {self._nonzero() or 'all zero'}>"

    def __str__(self) -> str:
        return f"{self.table()}\n{NOT_MODELLED}"

    def table(self) -> str:
        """Return the source beside its counts, with advice and totals."""
        launches = f", {self.launches:,} launches" if self.launches > 1 else ""
        options = f" with {self.options}" if self.options else ""
        heading = (
            f"kernel `{self.kernel}`{options}{launches}: {counted(self.work_items, 'work-item')} in"
            f" {counted(self.warps, 'warp')} of {self.model.warp_size}"
        )
        return "\n".join([heading, *_listing(self), *total_lines(self)])

    def encoded(self) -> dict[str, Any]:
        """Return a form that JSON can hold."""
        return vars(self) | {"lines": [vars(line) for line in self.lines]}

    @classmethod
    def decoded(cls, data: dict[str, Any]) -> Counters:
        values = dict(data)
        values["lines"] = list(map(_line_counters, data["lines"]))
        values["listing"] = tuple(_line(*each) for each in data["listing"])
        values["model"] = WarpModel(*data["model"])
        return cls(**values)


def _line_counters(data: dict[str, Any]) -> LineCounters:
    values = dict(data)
    values["at"], values["traffic"] = _line(*data["at"]), tuple(map(_traffic, data["traffic"]))
    return LineCounters(**values)


def _line(file: str, line: int, text: str, place: Any) -> SourceLine:
    return SourceLine(file, line, text, place and Site(*place))


def _traffic(fields: Any) -> Traffic:
    worst = Request(*fields[-1])
    worst = worst._replace(
        work_items=tuple(map(tuple, worst.work_items)),
        elements=tuple(worst.elements),
        offsets=tuple(worst.offsets),
        model=WarpModel(*worst.model),
    )
    return Traffic(*fields)._replace(worst=worst)


def _listing(counters: Counters) -> Iterator[str]:
    columns = counters.columns
    if not columns:
        return
    by_line = {line.at.key: line for line in counters.lines}
    rows = []
    for at in counters.listing:
        line = by_line.get(at.key)
        cells = [column.cell(line) for column in columns]
        rows.append((at, cells, line.advice if line else ()))
    near = {
        position + distance
        for position, (_, cells, _) in enumerate(rows)
        if any(cells)
        for distance in range(-_CONTEXT, _CONTEXT + 1)
    }

    def row(cells: Iterable[str], number: object, text: str) -> str:
        return f"{''.join(f'{cell:>8}' for cell in cells)} {number:>5}  {text}".rstrip()

    blank, file = [""] * len(columns), rows[0][0].shown[0]
    yield row((column.upper for column in columns), "", "")
    yield row((column.lower for column in columns), "line", file)
    texts = dedented(at.text for at in counters.listing)
    for position, ((at, cells, advice), text) in enumerate(zip(rows, texts, strict=True)):
        if position not in near:
            if position - 1 in near or not position:
                yield row(blank, "...", "")
            continue
        if at.shown[0] != file and text:
            file = at.shown[0]
            yield row(blank, "in", file)
        yield row(cells, at.shown[1], text)
        for sentence in advice:
            yield from wrapped(f"{sentence}.", row(blank, "^", "") + "  ")


def total_lines(counters: Counters) -> Iterator[str]:
    def ratio(what: str, cost: str, requests: str, unit: str, plural: str = "") -> list[str]:
        count = getattr(counters, requests)
        return [f"{counted(count, what)} in {counted(getattr(counters, cost), unit, plural)}"] * (
            count > 0
        )

    moved = counters.bytes_loaded + counters.bytes_stored
    rows = {
        "global": [
            *ratio("load", "global_load_sectors", "global_load_requests", "sector"),
            *ratio("store", "global_store_sectors", "global_store_requests", "sector"),
            *[f"{counted(moved, 'byte')} asked for"] * (moved > 0),
        ],
        "local": [
            *ratio("load", "local_load_passes", "local_load_requests", "pass", "passes"),
            *ratio("store", "local_store_passes", "local_store_requests", "pass", "passes"),
        ],
        "branches": [f"{counters.divergent_branches:,} of {counters.branches:,} diverge"]
        * (counters.branches > 0),
        "work": [
            counted(count, noun)
            for noun in ("flop", "atomic", "barrier")
            if (count := getattr(counters, f"{noun}s"))
        ],
    }
    yield from (f"{name}: {', '.join(parts)}" for name, parts in rows.items() if parts)
