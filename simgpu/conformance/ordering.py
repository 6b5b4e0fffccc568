"""Rules for queues and events. A slow kernel gives a missing wait the time to show."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import numpy as np

from simgpu.backend.operands import Handle, Order
from simgpu.conformance.bench import Bench, Rules, expect, host, require
from simgpu.conformance.kernels import SOURCE

RULES = Rules("order")
_SLOW_SECONDS = 0.02
_MAX_TURNS = 1 << 26
_PATIENCE_SECONDS = 20
_turns: WeakKeyDictionary[Bench, int] = WeakKeyDictionary()


class Tally:
    """A number on the device, to which each kernel appends a digit. So it shows their order."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.span = bench.upload(np.zeros(1, np.int32))
        self._state = bench.upload(np.ones(1, np.uint32))
        self.result = np.full(1, -1, np.int32)

    def append(self, digit: int, order: Order, turns: int = 0) -> Handle:
        args = (self.span, self._state, np.int32(turns), np.int32(digit))
        return self._bench.launch(SOURCE, "late", args, (1,), order)

    def append_late(self, digit: int, order: Order) -> Handle:
        return self.append(digit, order, _turns[self._bench])

    def fetch(self, order: Order) -> Handle:
        return self._bench.backend.copy(order, host(self.result), self.span.window)

    def expect(self, what: str, number: int, order: Order | None = None) -> None:
        self._bench.backend.wait([self.fetch(order or self._bench.order())])
        expect(what, self.result, number)


def _seconds(bench: Bench, turns: int) -> float:
    tally = Tally(bench)
    start = time.perf_counter()
    tally.append(1, bench.order(), turns)
    tally.expect("a kernel's result", 1)
    return time.perf_counter() - start


def _tally(bench: Bench) -> Tally:
    """Return a new tally, having learnt how many turns make a kernel slow on this backend."""
    if bench not in _turns:
        turns = 16
        # One slow run is not enough, since a driver may compile at the first launch.
        while turns < _MAX_TURNS and any(_seconds(bench, turns) < _SLOW_SECONDS for _ in range(3)):
            turns *= 2
        _turns[bench] = turns
    return Tally(bench)


def _until(condition: Callable[[], bool], complaint: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        require(time.monotonic() < deadline, complaint)
        time.sleep(0.001)


@RULES.add("an in-order queue runs its commands one by one")
def _in_order(bench: Bench) -> None:
    tally = _tally(bench)
    tally.append_late(9, bench.order())
    bench.backend.fill(bench.order(), tally.span.window, np.int32(1).tobytes())
    tally.append_late(2, bench.order())
    tally.append(3, bench.order())
    tally.expect("the number after a fill and two kernels", 123)


def _follow(bench: Bench, first: Handle, second: Handle) -> None:
    """Let each kind of command on `second` wait for a slow kernel on `first`."""
    backend, seven = bench.backend, np.array([7], np.int32)
    commands: dict[str, tuple[Callable[[Tally, Order], Handle], int]] = {
        "kernel": (lambda tally, order: tally.append(2, order), 12),
        "fill": (lambda tally, order: backend.fill(order, tally.span.window, seven.tobytes()), 7),
        "upload": (lambda tally, order: backend.copy(order, tally.span.window, host(seven)), 7),
        "download": (Tally.fetch, 1),
        "marker": (lambda _, order: backend.marker(order, "marker"), 1),
        "listed marker": (lambda _, order: backend.marker(order, "listed"), 1),
    }
    for name, (enqueue, number) in commands.items():
        tally = _tally(bench)
        idle = backend.marker(bench.order(first), "listed")
        slow = tally.append_late(1, bench.order(first))
        backend.wait([enqueue(tally, bench.order(second, [idle, slow]))])
        if name == "download":
            expect("a download after a kernel", tally.result, number)
        if "marker" not in name:  # a kernel that was overtaken has yet to do its damage
            backend.wait([slow])
        tally.expect(f"the number after a kernel and a {name}", number)

    tally = _tally(bench)
    slow = tally.append_late(1, bench.order(first))
    mapped, event = backend.map(bench.order(second, [slow]), tally.span.window, "r")
    backend.wait([event])
    seen = mapped.view(np.int32).copy()
    backend.wait([backend.unmap(bench.order(second, [event]), tally.span.memory, mapped)])
    expect("a map after a kernel", seen, 1)


@RULES.add("every command waits for events of another queue")
def _across_queues(bench: Bench) -> None:
    _follow(bench, bench.new_queue(), bench.new_queue())


@RULES.add("every command waits for events in an out-of-order queue")
def _out_of_order(bench: Bench) -> None:
    queue = bench.new_queue(out_of_order=True)
    _follow(bench, queue, queue)


@RULES.add("a marker with no events waits for its whole queue")
def _markers(bench: Bench) -> None:
    for out_of_order in (False, True):
        tallies, queue = [_tally(bench), _tally(bench)], bench.new_queue(out_of_order=out_of_order)
        tallies[0].append_late(1, bench.order(queue))
        tallies[1].append(1, bench.order(queue))
        marker = bench.backend.marker(bench.order(queue), "marker")
        for tally in tallies:
            tally.expect("the number after a marker", 1, bench.order(after=[marker]))


@RULES.add("a barrier holds back the commands after it")
def _barriers(bench: Bench) -> None:
    tally, queue = _tally(bench), bench.new_queue(out_of_order=True)
    for digit, append in enumerate((tally.append_late, tally.append), 1):
        append(digit, bench.order(queue))
        bench.backend.marker(bench.order(queue), "barrier")
    tally.expect("the number after two barriers", 12, bench.order(queue))


@RULES.add("wait, finish and poll return once the work is over")
def _waits(bench: Bench) -> None:
    backend = bench.backend

    def poll(event: Handle) -> None:
        _until(lambda: backend.poll(event), "poll never returned True")
        backend.wait([event])

    def from_a_thread(event: Handle) -> None:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(backend.wait, [event]).result()

    ways: dict[str, Callable[[Handle], None]] = {
        "wait": lambda event: backend.wait([event]),
        "finish": lambda _: backend.finish(bench.queue),
        "poll": poll,
        "another thread's wait": from_a_thread,
    }
    for name, block in ways.items():
        tally = _tally(bench)
        tally.append_late(4, bench.order())
        event = tally.fetch(bench.order())
        if backend.finished(event):
            expect("a download that is said to be finished", tally.result, 4)
        block(event)
        expect(f"a download after {name}", tally.result, 4)
        require(backend.finished(event) and backend.poll(event), f"it is not over after {name}")


@RULES.add("memory may be freed under pending commands")
def _free(bench: Bench) -> None:
    tally = _tally(bench)
    tally.append_late(5, bench.order())
    event = tally.fetch(bench.order())
    bench.free(tally.span)
    other = bench.new_queue()
    for _ in range(4):  # one of these may get the bytes, if they were let go too early
        bench.backend.fill(bench.order(other), bench.allocate(4).window, b"\x09")
    bench.backend.wait([event])
    expect("the download", tally.result, 5)


@RULES.add("the times of commands follow their order")
def _times(bench: Bench) -> None:
    tally = _tally(bench)
    events = [tally.append_late(digit, bench.order()) for digit in (1, 2)]
    bench.backend.wait(events)
    (start, end), (next_start, next_end) = times = list(map(bench.backend.times, events))
    sound = start <= min(end, next_start) and max(end, next_start) <= next_end
    require(sound, f"two kernels in a row started and ended at {times}")
