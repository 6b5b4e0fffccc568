"""Keeps commands until something waits, then runs them in an order that the seed picks."""

from __future__ import annotations

import contextlib
import random
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence

from simgpu.sim.faults import active
from simgpu.sim.ordering import Clock, Command, SimQueue

MAX_BACKLOG = 1024
MAX_BACKLOG_BYTES = 256 << 20
"""Of host arrays, which a pending command keeps alive."""


class Scheduler:
    """Every method needs `lock`, which is let go while a kernel runs."""

    def __init__(self, seed: int) -> None:
        self.lock = threading.Condition(threading.Lock())
        self.random = random.Random(seed)
        self.now = 0.0
        """The host's virtual time."""
        self.count = 0
        self.pending: OrderedDict[Command, None] = OrderedDict()
        self.covered: Clock = {}
        """What the wait in progress is going to cover."""
        self._ready: list[Command] = []
        self._running = False
        self._host_bytes = 0
        self._unsettled: dict[SimQueue, None] = {}

    def next_number(self) -> int:
        self.count += 1
        return self.count

    @property
    def oldest_pending(self) -> int | None:
        return next(iter(self.pending)).number if self.pending else None

    def is_alone(self, command: Command) -> bool:
        """Say whether no command, earlier or later, can be unordered with this one."""
        return len(self._unsettled) == 1 and command.queue.in_order and command.is_in(self.covered)

    def submit(self, command: Command, after: Sequence[Command], *, whole_queue: bool) -> None:
        queue = command.queue
        earlier = [*after, queue.gate] if queue.gate is not None else list(after)
        command.follow(earlier, whole_queue=whole_queue)
        command.start = self.now
        if whole_queue and not queue.in_order:
            earlier += queue.pending
            command.start = max(self.now, queue.end)
            command.causes |= active(queue.causes)
        timed = True
        for other in dict.fromkeys(earlier):
            timed = timed and other.cost is None
            command.start = max(command.start, other.end)
            if other.causes:
                command.causes |= active(other.causes)
            if not other.done:
                other.followers.append(command)
                command.blockers += 1
        if timed:  # else it waits for a user event, and gets its time once that is complete
            self._set_time(command)
        elif command.cost is None:
            command.cost = ()
        if queue.in_order:
            queue.gate = command
        self.pending[command] = queue.pending[command] = self._unsettled[queue] = None
        self._host_bytes += command.host_bytes
        if not command.blockers:
            self._make_ready(command)

    def _set_time(self, command: Command) -> None:
        command.end = command.start
        if command.cost:
            command.start = command.cost.schedule(command.start)
            command.end = command.start + command.cost.seconds
        command.cost = None
        command.queue.end = max(command.queue.end, command.end)

    def _make_ready(self, command: Command) -> None:
        command.slot = len(self._ready)
        self._ready.append(command)

    def trim_backlog(self) -> None:
        """Run the oldest commands while there are too many. That orders nothing."""
        while (
            (len(self.pending) >= MAX_BACKLOG or self._host_bytes > MAX_BACKLOG_BYTES)
            and self._ready
            and not self._running
        ):
            oldest = next(iter(self.pending))
            self._run(self._ready[0] if oldest.blockers else oldest, {})

    def step(self, covered: Clock) -> bool:
        """Run one command, or wait while another thread does. Return False if none can run."""
        if self._running:
            self.lock.wait()
        elif self._ready:
            choice = self.random.randrange(len(self._ready)) if len(self._ready) > 1 else 0
            self._run(self._ready[choice], covered)
        else:
            return False
        return True

    def drain(self, covered: Clock) -> None:
        """Run all that can run, short of what other threads add meanwhile.

        Running more than a wait covers is what finds a race with a command nobody waits for.
        """
        horizon = self.count
        while self.pending and next(iter(self.pending)).number <= horizon and self.step(covered):
            pass

    def _run(self, command: Command, covered: Clock) -> None:
        last = self._ready.pop()
        if last is not command:
            self._ready[command.slot], last.slot = last, command.slot
        work, command.work = command.work, None
        try:
            self._running, self.covered = True, covered
            if work is not None and not command.causes:
                work(command)
        finally:
            self._running, self.covered = False, {}
            del self.pending[command], command.queue.pending[command]
            self._host_bytes -= command.host_bytes
            self.complete(command)

    def complete(self, command: Command) -> None:
        if command.cost is not None:
            self._set_time(command)
        command.done = True
        if command.causes:
            command.queue.causes = active(command.queue.causes) | command.causes
        for follower in command.followers:
            follower.blockers -= 1
            follower.moment = max(follower.moment, command.moment)
            if command.causes:
                follower.causes |= active(command.causes)
            if follower.cost is not None:
                follower.start = max(follower.start, command.end)
            if not follower.blockers:
                self._make_ready(follower)
        command.followers = []
        self.lock.notify_all()

    @contextlib.contextmanager
    def unlocked(self) -> Iterator[None]:
        """Let other threads enqueue while the command that is running works on its memory."""
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    def learn(self, clock: Clock, end: float) -> None:
        """Take note that the host has waited for `clock`, until the virtual time `end`."""
        self.now = max(self.now, end)
        oldest = self.oldest_pending
        for chain, position in clock.items():
            chain.learn(position, self.count, oldest)
        if oldest is None:
            self._unsettled = {q: None for q in self._unsettled if q.all.known < q.all.last}
