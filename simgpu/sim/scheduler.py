"""Keeps commands until something waits, then runs them in an order that the seed picks."""

from __future__ import annotations

import random
import threading
from collections import OrderedDict
from collections.abc import Sequence

from simgpu.errors import HostMemoryError
from simgpu.interrupts import uninterrupted
from simgpu.sim.ordering import Clock, Command, SimQueue, active

MAX_BACKLOG = 1024
MAX_BACKLOG_BYTES = 256 << 20
"""This bounds the host arrays that pending commands keep alive."""


class Scheduler:
    """The methods that run commands must be called without `lock`, and all others with it."""

    def __init__(self, seed: int) -> None:
        self.lock = threading.RLock()
        self.random = random.Random(seed)
        self.now = 0.0
        """The host's virtual time."""
        self.count = 0
        self.pending: OrderedDict[Command, None] = OrderedDict()
        self.covered = Clock()
        """What the wait that is running a command is going to cover."""
        self._device = threading.Lock()
        self._ready: list[Command] = []
        self._host_bytes = 0
        self._unsettled: dict[SimQueue, None] = {}
        self._waited_for: dict[SimQueue, None] = {}
        """The queues that may have settled since nothing was last pending."""

    def next_number(self) -> int:
        self.count += 1
        return self.count

    @property
    def oldest_pending(self) -> int | None:
        return next(iter(self.pending)).number if self.pending else None

    @property
    def is_running(self) -> bool:
        return self._device.locked()

    def is_covered(self, command: Command) -> bool:
        return command.is_in(self.covered)

    def is_alone(self, command: Command) -> bool:
        """Say whether no command, earlier or later, can be unordered with this one."""
        return len(self._unsettled) == 1 and command.queue.in_order and self.is_covered(command)

    def submit(self, command: Command, after: Sequence[Command], *, whole_queue: bool) -> None:
        """Take a new command. It is safe to call this again for the same one, if it is the last."""
        queue = command.queue
        if command not in self.pending:
            earlier = [*after, queue.gate] if queue.gate is not None else list(after)
            command.follow(earlier, whole_queue=whole_queue)
            command.start = self.now
            if whole_queue and not queue.in_order:
                earlier += queue.pending
                command.start = max(self.now, queue.end)
                command.causes |= active(queue.causes)
            self._link(command, earlier)
            self._host_bytes += command.host_bytes
            self.pending[command] = None
        queue.pending[command] = self._unsettled[queue] = None
        if queue.in_order:
            queue.gate = command
        if not command.blockers:
            self._make_ready(command)

    def _link(self, command: Command, earlier: list[Command]) -> None:
        timed = True
        for other in earlier:
            timed = timed and other.cost is None
            command.start = max(command.start, other.end)
            if other.causes:
                command.causes |= active(other.causes)
            if not other.done:
                other.followers[command] = command.blockers[other] = None
        if timed:  # else it waits for a user event, and gets its time once that is complete
            self._set_time(command)
        elif command.cost is None:
            command.cost = ()

    def _set_time(self, command: Command) -> None:
        command.end = command.start
        if command.cost:
            command.start = command.cost.schedule(command.start)
            command.end = command.start + command.cost.seconds
        command.cost = None
        command.queue.end = max(command.queue.end, command.end)

    def _make_ready(self, command: Command) -> None:
        if command.slot is None:
            slot = len(self._ready)
            self._ready += (command,)
            command.slot = slot

    def complete(self, command: Command) -> None:
        """Take note that a command has run or failed. It is safe to call this again."""
        if command.slot is not None:
            last = self._ready[-1]
            self._ready[command.slot], last.slot = last, command.slot
            del self._ready[-1]
            command.slot = None
        if command.cost is not None:
            self._set_time(command)
        command.work = None
        if command.causes:
            command.queue.causes = active(command.queue.causes) | command.causes
        for follower in command.followers:
            follower.moment = max(follower.moment, command.moment)
            if command.causes:
                follower.causes |= active(command.causes)
            if follower.cost is not None:
                follower.start = max(follower.start, command.end)
            follower.blockers.pop(command, None)
            if not follower.blockers:
                self._make_ready(follower)
        command.followers, command.done = {}, True
        command.queue.pending.pop(command, None)
        if command in self.pending:
            self._host_bytes -= command.host_bytes
            del self.pending[command]

    def learn(self, clock: Clock, end: float) -> None:
        """Take note that the host has waited for `clock`, until the virtual time `end`."""
        self.now = max(self.now, end)
        oldest = self.oldest_pending
        self._waited_for.update(dict.fromkeys(clock.queues()))
        clock.learn(self.count, oldest)
        if oldest is None:
            for queue in self._waited_for:
                if queue.all.known >= queue.all.last:
                    self._unsettled.pop(queue, None)
            self._waited_for = {}

    # Running

    def trim_backlog(self) -> None:
        """Run the oldest commands while there are too many. That orders nothing."""
        while (
            (len(self.pending) >= MAX_BACKLOG or self._host_bytes > MAX_BACKLOG_BYTES)
            and not self.is_running
            and self.step(Clock(), oldest=True)
        ):
            pass

    def drain(self, covered: Clock) -> None:
        """Run all that can run, short of what other threads add meanwhile.

        Running more than a wait covers is what finds a race with a command nobody waits for.
        """
        horizon = self.count
        while self.pending and self.step(covered, horizon=horizon):
            pass

    def step(self, covered: Clock, *, oldest: bool = False, horizon: int | None = None) -> bool:
        """Run one command, after any that another thread is running. Say whether one could run."""
        with self._device:
            with self.lock:
                if not self._ready:
                    return False
                first = next(iter(self.pending))
                if horizon is not None and first.number > horizon:
                    return False
                if oldest:
                    command = self._ready[0] if first.blockers else first
                else:
                    count = len(self._ready)
                    command = self._ready[self.random.randrange(count) if count > 1 else 0]
            self.covered = covered
            try:
                if command.work is not None and not command.causes:
                    command.work(command)
            except MemoryError as error:
                raise HostMemoryError.of(error) from None
            with self.lock:
                uninterrupted(self.complete, command)
        return True
