"""Random accesses between sub-group barriers, fences and ordered atomics, and their races.

The judge is a direct reading of happens-before. It has a node for every statement in every
work-item, and shares nothing with the detector. Each atomic writes a number of its own and records
what it read, so the outputs say which write each read from.
"""

import itertools
from random import Random
from typing import NamedTuple

import numpy as np

from tests.lanes.builtins.machines import LATEST, Simulated

SUB_GROUP = 2
SPACES = ("local", "global")
SCOPES = ("sub_group", "work_group", "device")
ACQUIRING, RELEASING = ("acquire", "acq_rel", "seq_cst"), ("release", "acq_rel", "seq_cst")
ORDERS = {
    "load": ("relaxed", "acquire", "seq_cst"),
    "store": ("relaxed", "release", "seq_cst"),
    **dict.fromkeys(("exchange", "swap", "fence"), ("relaxed", "acquire", "release", *ACQUIRING)),
}
ATOMICS = ("load", "store", "exchange", "swap")


class Statement(NamedTuple):
    """`guard` and `index` are both C and Python, over the ids `i`, `l` and `g`."""

    kind: str
    guard: str
    spaces: tuple
    """An access has one. A fence or a barrier has those of its flags."""
    index: str = "0"
    order: str = "relaxed"
    scope: str = "device"
    """For a barrier, this is who meets."""

    def text(self, number):
        flags = " | ".join(f"CLK_{space.upper()}_MEM_FENCE" for space in self.spaces)
        order, scope = f"memory_order_{self.order}", f"memory_scope_{self.scope}"
        data, flag = (
            f"{self.spaces[0]}_data[{self.index}]",
            f"{self.spaces[0]}_flags + {self.index}",
        )
        own, seen = f"{number + 1} * 100 + i", f"seen[{number} * get_global_size(0) + i]"
        action = {
            "read": f"sum += {data}",
            "write": f"{data} = {own}",
            "barrier": f"{self.scope}_barrier({flags})",
            "fence": f"atomic_work_item_fence({flags}, {order}, {scope})",
            "load": f"{seen} = atomic_load_explicit({flag}, {order}, {scope})",
            "store": f"atomic_store_explicit({flag}, {own}, {order}, {scope})",
            "exchange": f"{seen} = atomic_exchange_explicit({flag}, {own}, {order}, {scope})",
            "swap": f"int old = 0; atomic_compare_exchange_strong_explicit({flag}, &old, {own}, "
            f"{order}, memory_order_relaxed, {scope}); {seen} = old",
        }[self.kind]
        return f"if ({self.guard}) {{ {action}; }}"


class OrderProgram:
    """Data passes along a chain of work-items, by handovers that are mostly sound."""

    def __init__(self, seed, stores=True):
        self.rng = rng = Random(seed)
        self._stores = stores
        self.group = rng.choice([3, 4, 6])
        self.items = self.group * rng.choice([2, 3])
        self.space = rng.choice(SPACES)
        self._tiled = seed % 5 == 4
        """Every work-item takes part, mostly in a tile of its own sub-group's."""
        self.statements = []
        holder = rng.randrange(self.items)
        self._access("write", holder)
        for _ in range(rng.randint(1, 3)):
            near = self.space == "local" or rng.random() < 0.5
            scope = rng.choice(SCOPES[:2]) if near else "device"
            other = rng.choice([x for x in range(self.items) if self._shares(scope, holder, x)])
            self._hand_over(holder, other, scope)
            holder = other
            if rng.random() < 0.5:
                self._access(rng.choice(["read", "write"]), holder)
        self._access(rng.choice(["read", "write"]), holder)
        self.head = [
            "kernel void k(global int *seen, global int *global_data,",
            "  global atomic_int *global_flags) {",
            "int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0), sum = 0;",
            "local int local_data[8]; local atomic_int local_flags[8];",
            "if (l == 0) for (int k = 0; k < 8; k++)",
            "  local_data[k] = 0, atomic_init(local_flags + k, 0);",
            "barrier(CLK_LOCAL_MEM_FENCE);",
        ]
        body = [each.text(number) for number, each in enumerate(self.statements)]
        self.source = "\n".join([*self.head, *body, "}"])

    def _shares(self, scope, one, other):
        if scope != "device" and one // self.group != other // self.group:
            return False
        teams = (each % self.group // SUB_GROUP for each in (one, other))
        return scope != "sub_group" or len(set(teams)) == 1

    def _mostly(self, usual, others):
        return usual if self.rng.random() < 0.93 else self.rng.choice(others)

    def _who(self, item):
        crowds = ["1", f"g == {item // self.group}", f"l == {item % self.group}"]
        return self._mostly(f"i == {item}", crowds)

    def _access(self, kind, item):
        guard, index = self._who(item), self._mostly("0", ["l", "l % 2", "g"])
        if self._tiled:
            guard, index = "1", self.rng.choice(["l", self._mostly("l ^ 1", ["l ^ 2", "l & 6"])])
        self.statements.append(Statement(kind, guard, (self.space,), index))

    def _flags(self):
        return self._mostly(self.rng.choice([(self.space,), SPACES]), [SPACES[:1], SPACES[1:]])

    def _add(self, kind, guard, spaces, index, order, scope):
        order = self._mostly(order, ORDERS[kind])
        scope = self._mostly(self.rng.choice([scope, scope, "device"]), SCOPES)
        self.statements.append(Statement(kind, guard, spaces, index, order, scope))

    def _hand_over(self, giver, taker, scope):
        rng = self.rng
        if self._tiled:
            guard = self._mostly("1", ["g == 0", "l < 2"])
            self.statements.append(Statement("barrier", guard, self._flags(), scope="sub_group"))
            return
        if scope != "device" and rng.random() < 0.4:
            guard = self._mostly(rng.choice(["1", f"g == {giver // self.group}"]), ["g == 0"])
            team = self._mostly(scope, SCOPES[:2])
            if team == "sub_group" and rng.random() < 0.5:
                guard = f"l >> 1 == {giver % self.group >> 1}"
            self.statements.append(Statement("barrier", guard, self._flags(), scope=team))
            return
        fenced = [rng.random() < 0.4, rng.random() < 0.4]
        space = rng.choice(SPACES) if all(fenced) else self._mostly(self.space, SPACES)
        flag = (space,), self._mostly(str(len(self.statements) % 8), ["0"])
        if fenced[0]:
            self._add("fence", self._who(giver), self._flags(), "0", "release", scope)
        kind = rng.choice(["exchange", "swap", *["store"] * self._stores])
        guard = f"i == {giver}" if kind == "store" else self._who(giver)
        self._add(kind, guard, *flag, "relaxed" if fenced[0] else "release", scope)
        if rng.random() < 0.3:  # which continues the release sequence, or ends it
            kind = rng.choice(["exchange", *["store"] * self._stores])
            guard = f"i == {rng.choice([giver, rng.randrange(self.items)])}"
            self._add(kind, guard, *flag, "relaxed", "device")
        kind = rng.choice(["load", "load", "exchange"])
        self._add(kind, self._who(taker), *flag, "relaxed" if fenced[1] else "acquire", scope)
        if fenced[1]:
            self._add("fence", self._who(taker), self._flags(), "0", "acquire", scope)

    def run(self, seed, optimize=True):
        """Return the lines with a finding, and those that the rule says have a race."""
        seen = np.zeros((len(self.statements), self.items), np.int32)
        result = Simulated(self.source, optimize, [LATEST]).run(
            "k",
            [seen, np.zeros(8, np.int32), np.zeros(8, np.int32)],
            self.items,
            self.group,
            seed=seed,
            sub_group_size=SUB_GROUP,
        )
        assert {finding.kind for finding in result.findings} <= {"data-race"}
        racing = _Execution(self, result.arrays[0]).racing_statements()
        return {x.line for x in result.findings}, {len(self.head) + 1 + x for x in racing}


class _Event(NamedTuple):
    number: int
    item: int
    statement: Statement
    cell: tuple


class _Execution:
    def __init__(self, program, seen):
        self.program, self.events = program, []
        for (number, statement), i in itertools.product(
            enumerate(program.statements), range(program.items)
        ):
            ids = {"i": i, "l": i % program.group, "g": i // program.group}
            if eval(statement.guard, ids):
                space = statement.spaces[0]
                copy = ids["g"] * (space == "local")
                cell = space, copy, statement.kind in ATOMICS, eval(statement.index, ids)
                self.events.append(_Event(number, i, statement, cell))
        by_value = {(x.number + 1) * 100 + x.item: x for x in self.events}
        self.source, self.previous = {}, {}
        """These have the write that each read saw, and the one that each write replaced."""
        for event in self.events:
            kind, old = event.statement.kind, by_value.get(seen[event.number, event.item])
            if kind in ("load", "exchange", "swap"):
                self.source[event] = old
            if kind == "exchange" or (kind == "swap" and old is None):
                self.previous[event] = old
            elif kind == "store":  # a store has a statement to itself, and all groups are in step
                earlier = {x for x in self.previous if x.cell == event.cell}
                (self.previous[event],) = earlier - set(self.previous.values()) or [None]

    def _heads(self, write):
        """Yield the writes whose release sequences hold this one."""
        storers = set()
        while write is not None:
            if storers <= {write.item}:
                yield write
            if write.statement.kind == "store":
                storers.add(write.item)
            write = self.previous[write]

    def _ends(self, atomic, space, orders, before):
        """Yield what releases for an atomic, or acquires for it: itself, and fences."""
        order = atomic.statement.order
        if atomic.statement.kind == "swap" and atomic not in self.previous:
            order = "relaxed"
        if order in orders and (space in atomic.statement.spaces or order == "seq_cst"):
            yield atomic
        for fence in self.events:
            if fence.statement.kind == "fence" and fence.item == atomic.item:
                placed = (fence.number < atomic.number) == before
                if placed and fence.statement.order in orders and space in fence.statement.spaces:
                    yield fence

    def _include(self, *events):
        items = events[0].item, events[-1].item
        return all(self.program._shares(each.statement.scope, *items) for each in events)

    def _happens_before(self, space):
        at = {event: position for position, event in enumerate(self.events)}
        edges = np.zeros((len(at), len(at)), bool)
        for a, b in itertools.product(at, at):
            edges[at[a], at[b]] = a.item == b.item and a.number < b.number
            if a.number == b.number and a.statement.kind == "barrier":
                edges[at[a], at[b]] = space in a.statement.spaces and self._include(a, b)
        for read, write in self.source.items():
            for head in self._heads(write):
                for release in self._ends(head, space, RELEASING, before=True):
                    for acquire in self._ends(read, space, ACQUIRING, before=False):
                        edges[at[release], at[acquire]] |= self._include(
                            release, head, read, acquire
                        )
        for middle in range(len(at)):
            edges |= np.outer(edges[:, middle], edges[middle])
        return lambda a, b: edges[at[a], at[b]]

    def racing_statements(self):
        orders, racing = {space: self._happens_before(space) for space in SPACES}, set()
        accesses = [x for x in self.events if x.statement.kind not in ("barrier", "fence")]
        for a, b in itertools.combinations(accesses, 2):
            if a.cell != b.cell or a.item == b.item:
                continue
            if {a.statement.kind, b.statement.kind} <= {"read", "load"}:
                continue
            if a.statement.kind in ATOMICS and self._include(a, b):
                continue
            if not (orders[a.cell[0]](a, b) or orders[a.cell[0]](b, a)):
                racing |= {a.number, b.number}
        return racing


def problem(seed, chunked=False):
    """Say how the detector differs from the rule on a program, and whether that has a race."""
    program = OrderProgram(seed, stores=not chunked)
    found, racing = program.run(seed, optimize=seed % 4 != 0)
    agrees = found <= racing and bool(found) == bool(racing)
    story = f"program {seed}: lines {found}, not {racing}\n{program.source}"
    return None if agrees else story, bool(racing)
