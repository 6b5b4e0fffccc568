"""What a run checked and found, in a form that can be added up and sent between processes."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from simgpu.errors import Finding, Site, repeat_key
from simgpu.insight.run import Insights

Status = Literal["new", "known", "allowed", "pyopencl"]
"""Only a new finding fails the run. A known one is in the baseline."""

_SITES = ("site", "other_site", "allocated_at", "place")
_MOST_REMARKS = 1000


@dataclass
class Sighting:
    """A finding, with all its repeats."""

    finding: Finding
    status: Status
    witnesses: set[str] = field(default_factory=set)
    """The tests or programs in which it showed."""


@dataclass
class Ledger:
    contexts: int = 0
    launches: Counter[str] = field(default_factory=Counter)
    """The simulated launches of each kernel."""
    enqueued: int = 0
    """This also counts the launches that never ran."""
    processes: set[str] = field(default_factory=set)
    """Those that made a context."""
    unchecked: set[str] = field(default_factory=set)
    """The reason for each process that used PyOpenCL on a real driver."""
    rules: set[str] = field(default_factory=set)
    matched_rules: set[str] = field(default_factory=set)
    completed: set[str] = field(default_factory=set)
    """The witnesses that ran to their end. It is kept only if there is a baseline."""
    remarks: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often each text was said, under each `oversight.Topic`."""
    sightings: dict[Hashable, Sighting] = field(default_factory=dict)
    insights: Insights = field(default_factory=Insights)

    def note(self, sighting: Sighting) -> None:
        key = (sighting.status, repeat_key(sighting.finding))
        if (earlier := self.sightings.get(key)) is None:
            self.sightings[key] = dataclasses.replace(sighting, witnesses={*sighting.witnesses})
        else:
            count = earlier.finding.count + sighting.finding.count
            earlier.finding = dataclasses.replace(earlier.finding, count=count)
            earlier.witnesses |= sighting.witnesses

    def remark(self, topic: str, text: str, times: int = 1) -> None:
        if len(self.remarks) < _MOST_REMARKS or (topic, text) in self.remarks or topic == "failed":
            self.remarks[topic, text] += times

    def remarked(self, topic: str) -> list[str]:
        return [
            text + f" ({times:,} times)" * (times > 1)
            for (about, text), times in self.remarks.items()
            if about == topic
        ]

    def count_launch(self, kernel: str, ran: bool) -> None:
        if ran:
            self.launches[kernel] += 1
        else:
            self.enqueued += 1

    def with_status(self, status: Status) -> list[Sighting]:
        return [each for each in self.sightings.values() if each.status == status]

    def add(self, other: Ledger) -> None:
        self.contexts += other.contexts
        self.enqueued += other.enqueued
        self.launches.update(other.launches)
        self.insights.add(other.insights)
        for name in _SETS:
            getattr(self, name).update(getattr(other, name))
        for (topic, text), times in other.remarks.items():
            self.remark(topic, text, times)
        for sighting in other.sightings.values():
            self.note(sighting)

    def encoded(self) -> dict[str, Any]:
        """Return plain values, without those that are empty."""
        values = {
            "contexts": self.contexts,
            "enqueued": self.enqueued,
            "launches": dict(self.launches),
            **{name: sorted(getattr(self, name)) for name in _SETS},
            "remarks": [[*remark, times] for remark, times in self.remarks.items()],
            "insights": _plain(self.insights.encoded()),
            "sightings": [
                [_plain(vars(each.finding)), each.status, sorted(each.witnesses)]
                for each in self.sightings.values()
            ],
        }
        return {name: value for name, value in values.items() if value}

    @classmethod
    def decoded(cls, values: dict[str, Any]) -> Ledger:
        ledger = cls(values.get("contexts", 0), Counter(values.get("launches", {})))
        ledger.enqueued = values.get("enqueued", 0)
        ledger.insights = Insights.decoded(values.get("insights", {}))
        for name in _SETS:
            getattr(ledger, name).update(values.get(name, ()))
        for remark in values.get("remarks", ()):
            ledger.remark(*remark)
        for fields, status, witnesses in values.get("sightings", ()):
            ledger.note(Sighting(_finding(fields), status, set(witnesses)))
        return ledger


_SETS = ("processes", "unchecked", "rules", "matched_rules", "completed")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return value if value is None or type(value) in (str, bool) else int(value)


def _finding(fields: dict[str, Any]) -> Finding:
    """A child may have another release of simgpu, with fields that this one lacks."""
    values = {}
    for name in fields.keys() & {each.name for each in dataclasses.fields(Finding)}:
        value = fields[name]
        if isinstance(value, list):
            value = Site(*value) if name in _SITES else tuple(value)
        values[name] = value
    return Finding(**values)
