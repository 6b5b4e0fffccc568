"""Words the host-side findings, and holds findings back until their causes are known."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Literal

from simgpu.errors import Finding, Site, repeat_key, site_line
from simgpu.sim.memory import SimMemory
from simgpu.sim.ordering import Command
from simgpu.sim.races import Race, Touch

Role = Literal["read", "write", "map", "use"]
"""What a pending command does with a host array."""
_ARRAYS = {
    "read": "the source array of a copy",
    "write": "the destination array of a copy",
    "map": "the array of a map",
    "use": "the array behind freed memory, under a command",
}


def _describe(commands: list[tuple[str, Command]], several_devices: bool) -> tuple[str, ...]:
    """Return aligned lines that say what each command did, on which queue, from which line."""
    rows = []
    for verb, command in commands:
        device = f" of device {command.queue.device}" if several_devices else ""
        what = f'{command.label} on queue "{command.queue.name}"{device}'
        rows.append((verb, what, str(command.site), command.site.text))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return tuple(
        f"{verb:{widths[0]}}  {what:{widths[1]}}   {site:{widths[2]}}   {text}".strip()
        for verb, what, site, text in rows
    )


def launched_by(command: Command, finding: Finding) -> Finding:
    """Return a finding of the engine with the Python lines of its launch."""
    details = (*finding.details, site_line("launched", command.site))
    if command.launch is not None:
        number, callers = command.launch
        lines = dict.fromkeys([command.site.resolved(), *command.site.callers(), *callers])
        details += tuple(f"    from {site}   {site.text}".rstrip() for site in list(lines)[1:])
        details += (f"this was launch {number} of `{command.kernel}` in its context",)
    return dataclasses.replace(finding, details=details, site=command.site)


def _urgency(number: int, finding: Finding) -> tuple[bool, int]:
    return finding.kind != "queue-race", number


class Reports:
    def __init__(self, report: Callable[[Finding], object], several_devices: bool) -> None:
        self._report = report
        self._several = several_devices
        self._pairs: tuple[Command | None, set[Command]] = (None, set())
        """The command that is running, and those it conflicts with: each pair counts once."""
        self._held: dict[object, tuple[int, Finding]] = {}
        self._occurrences: dict[object, set[tuple[int, ...]]] = {}

    def hold(self, finding: Finding, command: Command) -> None:
        key = repeat_key(finding)
        number, first = self._held.get(key, (command.number, None))
        if first is not None:
            self._occurrences.setdefault(key, {first.commands}).add(finding.commands)
            # The earliest command speaks for all, so that the text is the same under any seed.
            shown = first if number <= command.number else finding
            finding = dataclasses.replace(shown, count=first.count + finding.count)
        self._held[key] = (min(number, command.number), finding)

    def flush(self) -> None:
        """Pass on what is held. A kernel that outran its input has one bug: the race."""
        if not self._held:
            return
        held = sorted(self._held.items(), key=lambda item: _urgency(*item[1]))
        raced = False
        for key, (_, finding) in held:
            if others := self._occurrences.pop(key, set()) - {finding.commands}:
                finding = dataclasses.replace(finding, repeats=tuple(sorted(others)))
            if not (raced and finding.kind == "uninitialized-read"):
                counts = self._report(finding)
                raced = raced or (finding.kind == "queue-race" and counts is not False)
            del self._held[key]

    def _add(
        self,
        kind: str,
        summary: str,
        details: tuple[str, ...],
        command: Command,
        fix: str = "",
        cause: str = "",
    ) -> Finding:
        return Finding(
            kind,
            summary,
            details,
            fix,
            cause=cause,
            site=command.site,
            kernel=command.kernel,
            commands=(command.serial,),
        )

    def in_kernel(self, finding: Finding, command: Command) -> None:
        located = dataclasses.replace(launched_by(command, finding), commands=(command.serial,))
        self.hold(located, command)

    def read_by_host(self, finding: Finding, read: Site) -> None:
        details = (*finding.details, site_line("read by the host", read))
        self._report(dataclasses.replace(finding, details=details, other_site=read))

    def _is_new_pair(self, running: Command, other: Command) -> bool:
        if self._pairs[0] is not running:
            self._pairs = (running, set())
        new = other not in self._pairs[1]
        self._pairs[1].add(other)
        return new

    def queue_race(self, touch: Touch, race: Race, allocated: Site | None, origin: int) -> None:
        first, second = sorted((race.other, touch), key=lambda t: t.command.number)
        if not self._is_new_pair(touch.command, race.other.command):
            return
        parties = [("write" if t.writes else "read", t.command) for t in (first, second)]
        details = _describe(parties, self._several)
        what = "host array" if allocated is None else "allocation"
        finding = Finding(
            "queue-race",
            f"two commands touch bytes {race.first_byte - origin}-{race.last_byte - origin}"
            f" of one {what}, and nothing orders them",
            details if allocated is None else (*details, site_line("allocated", allocated)),
            f"keep the event of the {first.command.label} at {first.command.site},"
            f" and pass it at {second.command.site} with after=[event]",
            second.command.site,
            second.command.kernel or first.command.kernel,
            other_site=first.command.site,
            commands=(first.command.serial, second.command.serial),
            allocated_at=allocated,
        )
        self.hold(finding, second.command)

    def sub_buffer_race(self, touch: Touch, race: Race, allocated: Site) -> None:
        if not self._is_new_pair(touch.command, race.other.command):
            return
        first, second = sorted((race.other, touch), key=lambda t: t.command.number)
        parties = [("write" if t.writes else "read", t.command) for t in (first, second)]
        summary = (
            "nothing orders two commands on a buffer and its sub-buffer, or on sub-buffers that"
            " overlap; that is undefined even where they touch different bytes"
        )
        details = (*_describe(parties, self._several), site_line("allocated", allocated))
        fix = "order them with an event, or give each a sub-buffer of its own part"
        finding = self._add("api-misuse", summary, details, second.command, fix, "sub-buffer")
        serials = (first.command.serial, second.command.serial)
        finding = dataclasses.replace(finding, other_site=first.command.site, commands=serials)
        self.hold(finding, second.command)

    def sub_buffer_alias(self, command: Command, allocated: Site) -> None:
        summary = (
            "one command uses a buffer and its sub-buffer, or sub-buffers that overlap, and writes"
            " one of them"
        )
        details = (
            *_describe([("uses", command)], self._several),
            site_line("allocated", allocated),
        )
        fix = "use one memory object for both with an offset, or sub-buffers that do not overlap"
        self.hold(self._add("api-misuse", summary, details, command, fix, "sub-buffer"), command)

    def read_map_written(self, mapping: Command, unmapped: Site) -> None:
        summary = "the host wrote to memory that was mapped only for reading, so the write is lost"
        details = (site_line("mapped", mapping.site), site_line("unmapped", unmapped))
        fix = "map it for writing too"
        self._report(self._add("api-misuse", summary, details, mapping, fix, "read-map"))

    def never_waited_for(self, command: Command) -> None:
        summary = "the context ends with a copy to the host that nothing has waited for"
        details = _describe([("write", command)], self._several)
        fix = "wait for the copy; until then its memory may lack the data, and must not be freed"
        self.hold(self._add("api-misuse", summary, details, command, fix, "no-wait"), command)

    def host_race(self, command: Command, role: Role, noticed: Site) -> None:
        summary = f"the host changed {_ARRAYS[role]} that was still pending"
        details = (
            *_describe([(role, command)], self._several),
            site_line("the array changed after that, and before the call", noticed),
        )
        finding = self._add("host-race", summary, details, command)
        self.hold(dataclasses.replace(finding, other_site=noticed), command)

    def mapped_use(self, command: Command, writes: bool, mapping: Command, mode: str) -> None:
        if not self._is_new_pair(command, mapping):
            return
        purpose = "reading" if mode == "r" else "writing"
        summary = f"a command {'writes' if writes else 'uses'} memory that is mapped for {purpose}"
        details = (
            *_describe(
                [("open", mapping), ("write" if writes else "read", command)], self._several
            ),
            "a map of any part holds the whole allocation until it is unmapped",
        )
        finding = self._add("mapped-use", summary, details, command)
        serials = (mapping.serial, command.serial)
        self.hold(dataclasses.replace(finding, other_site=mapping.site, commands=serials), command)

    def unmapped_write(
        self, command: Command, changed: range, memory: SimMemory, address: int
    ) -> None:
        what = "coarse-grained SVM" if memory.is_svm else "a lent array"
        summary = (
            f"the host wrote bytes {changed[0]}-{changed[-1]} of {what} outside a map,"
            " so a device may go on with its old copy"
        )
        finding = self._on_lent("unmapped-write", summary, ("used by", command), memory)
        addresses = (address + changed.start, address + changed.stop)
        self.hold(dataclasses.replace(finding, addresses=addresses), command)

    def _on_lent(
        self, kind: str, summary: str, party: tuple[str, Command], memory: SimMemory
    ) -> Finding:
        verb, cause = ("allocated", "svm") if memory.is_svm else ("lent", "")
        details = (*_describe([party], self._several), site_line(verb, memory.site))
        finding = self._add(kind, summary, details, party[1], cause=cause)
        return dataclasses.replace(finding, other_site=memory.site)

    def wrapped_write(self, changed: range, used: Site, wrapped: Site) -> None:
        summary = (
            f"the host wrote bytes {changed[0]}-{changed[-1]} of a wrapped array outside host(),"
            " so the buffer does not know that they are newer"
        )
        details = (site_line("used", used), site_line("wrapped", wrapped))
        fix = 'write inside `with buf.host("rw") as array:`, or assign with buf[...] = values'
        self._report(Finding("unmapped-write", summary, details, fix, used, other_site=wrapped))

    def kept_write(self, changed: range, used: Site, lent: Site) -> None:
        summary = (
            f"the host wrote bytes {changed[0]}-{changed[-1]} of a buffer through an array whose"
            " host() block had ended, so the buffer does not know that they are newer"
        )
        details = (site_line("noticed", used), site_line("the block was opened", lent))
        fix = "move the write into the `with` block, or open another block for it"
        self._report(Finding("unmapped-write", summary, details, fix, used, other_site=lent))

    def unread_result(self, command: Command, memory: SimMemory) -> None:
        what = "coarse-grained SVM" if memory.is_svm else "memory on a lent array"
        copy = "the host's copy" if memory.is_svm else "the array itself"
        summary = (
            f"a device wrote {what}, and it was never mapped or read afterwards;"
            f" {copy} may still hold the old values"
        )
        self.hold(self._on_lent("unread-result", summary, ("write", command), memory), command)

    def endless_wait(self, gate: Command, waiting: Site) -> None:
        summary = "a wait can never end: it needs a user event that nothing completes"
        details = (site_line("waits", waiting), site_line("the user event was made", gate.site))
        fix = "complete the user event before waiting"
        finding = Finding("no-progress", summary, details, fix, waiting, other_site=gate.site)
        self.hold(dataclasses.replace(finding, cause="user-event"), gate)
