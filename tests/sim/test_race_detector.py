"""The vector clocks agree with brute-force reachability on random command graphs."""

import itertools
import random

import pytest

from simgpu.backend.contract import Settings
from simgpu.backend.operands import Order, Window
from simgpu.errors import Site
from simgpu.sim import open_backend, races, scheduler

SIZE = 24


class Graph:
    """Enqueues random commands, and keeps the set of all that precede each."""

    def __init__(self, seed, out_of_order=(False, False, True, True)):
        self.rng = random.Random(seed)
        self.findings = []
        self.backend = open_backend(Settings(seed=seed, report=self.findings.append))
        self.backend._reports.hold = lambda finding, _: self.findings.append(finding)
        self.queues = [self.backend.create_queue(0, each, "") for each in out_of_order]
        self.memories = [self.backend.allocate(0, SIZE, "device", Site("", 0)) for _ in range(2)]
        self.events, self.before, self.touches = [], [], []
        self.host = set()
        self.members = {queue: [] for queue in self.queues}
        self.barrier = {queue: [] for queue in self.queues}

    def window(self, memory, rows, run):
        stride = self.rng.randint(run, 6)
        offset = self.rng.randrange(SIZE - (rows - 1) * stride - run + 1)
        touched = {(id(memory), offset + r * stride + b) for r in range(rows) for b in range(run)}
        return Window(memory, offset, (rows, run), (stride, 1)), touched

    def closure(self, commands):
        return set(commands).union(*(self.before[n] for n in commands))

    def enqueue(self):
        rng, number = self.rng, len(self.events)
        queue = rng.choice(self.queues)
        after = rng.sample(range(number), min(number, rng.choice([0, 0, 1, 2, 4])))
        order = Order(queue, [self.events[n] for n in after], Site("", number), number)
        direct = after + (self.members[queue] if queue.in_order else self.barrier[queue])
        shape = rng.randint(1, 3), rng.randint(1, 4)
        target, source = rng.sample(self.memories, 2)
        (dst, written), (src, read) = self.window(target, *shape), self.window(source, *shape)
        kind = rng.choice(["fill", "copy", "copy", "copy", "marker", "barrier"])
        if kind == "fill":
            event, read = self.backend.fill(order, dst, b"\0"), set()
        elif kind == "copy":
            event = self.backend.copy(order, dst, src)
        else:
            event, read, written = self.backend.marker(order, kind), set(), set()
            direct += [] if after else self.members[queue]
            if kind == "barrier":
                self.barrier[queue].append(number)
        self.before.append(self.closure(direct) | self.host)
        self.events.append(event)
        self.touches.append((read, written))
        self.members[queue].append(number)

    def act(self):
        roll, queue = self.rng.random(), self.rng.choice(self.queues)
        if roll < 0.85 or not self.events:
            self.enqueue()
        elif roll < 0.88:
            self.backend.finish(queue)
            self.host |= self.closure(self.members[queue])
        else:
            number = self.rng.randrange(len(self.events))
            if roll < 0.93 or self.backend.poll(self.events[number]):
                self.backend.wait([self.events[number]])
                self.host |= self.closure([number])

    def races(self):
        return {
            (a, b)
            for a, b in itertools.combinations(range(len(self.events)), 2)
            for (read, written), (reads, writes) in [(self.touches[a], self.touches[b])]
            if a not in self.before[b] and (written & (reads | writes) or read & writes)
        }


@pytest.mark.parametrize("queues", [(False, False, True, True), (False, False), (True,)], ids=str)
@pytest.mark.parametrize("backlog", [3, scheduler.MAX_BACKLOG])
@pytest.mark.parametrize("few", [0, races._FEW_QUEUES])
def test_no_race_is_false_and_none_is_missed(monkeypatch, few, backlog, queues):
    monkeypatch.setattr(races, "_FEW_QUEUES", few)
    monkeypatch.setattr(scheduler, "MAX_BACKLOG", backlog)
    clean = 0
    for seed in range(250):
        graph = Graph(seed, queues)
        for _ in range(graph.rng.choice([6, 15, 60])):
            graph.act()
        for queue in graph.queues:
            graph.backend.finish(queue)
        real, found = graph.races(), {finding.commands for finding in graph.findings}
        assert found <= real, seed
        clean += not real

        def stand_ins(command, graph=graph):
            return [n for n, before in enumerate(graph.before) if n == command or command in before]

        # A command may be represented by a later one that waits for it and has the same race.
        for first, second in real - found:
            pairs = itertools.product(stand_ins(first), stand_ins(second))
            assert any(tuple(sorted(pair)) in found for pair in pairs), seed
    assert 20 < clean < 230


def test_clocks_give_exactly_reachability():
    for seed in range(100):
        graph = Graph(seed)
        for _ in range(50):
            graph.act()
            if graph.events and not graph.events[-1].done:
                newest = graph.events[-1]
                ordered = {n for n, event in enumerate(graph.events[:-1]) if event.precedes(newest)}
                assert ordered == graph.before[-1], seed
