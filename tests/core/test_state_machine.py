"""Random programs on managed buffers agree with plain NumPy arrays, and give no finding."""

import contextlib
import dataclasses
import functools
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal

import simgpu
from simgpu.core.handle import record_of
from simgpu.core.kernels.binding import Binder
from tests.core.views import random_view
from tests.helpers import KERNELS, interrupt, ints

SHAPES = [(4, 6, 5), (12, 10), (120,)]
seeds = st.integers(0, 2**32).map(random.Random)


class Machine(RuleBasedStateMachine):
    def __init__(self, backend, options):
        super().__init__()
        self.make_context = functools.partial(simgpu.Context, backend, **options)
        self.ctx = None

    @initialize(seed=st.integers(0, 99))
    def start(self, seed):
        self.ctx = ctx = self.make_context(seed=seed)
        self.program = ctx.program(KERNELS)
        self.queues = [None]
        for device in ctx.devices:
            self.queues += [device.queue, device.new_queue(), device.new_queue(out_of_order=True)]
        self.arrays = [np.full(SHAPES[0], 3, np.int32), ints(*SHAPES[1]), ints(*SHAPES[2])]
        self.buffers = [
            ctx.full(SHAPES[0], 3, np.int32),
            ctx.array(self.arrays[1]),
            ctx.wrap(self.arrays[2].copy()),
        ]

    def view(self, rng, index=None):
        index = rng.randrange(3) if index is None else index
        return random_view(rng, self.buffers[index], self.arrays[index])

    def launch(self, rng, kernel, *args, size):
        # One group size, since a CPU driver compiles anew for each.
        return kernel(*args, global_size=size, local_size=1, queue=rng.choice(self.queues))

    @rule(rng=seeds)
    def host_write(self, rng):
        view, array = self.view(rng)
        array[...] = values = rng.randrange(1000) + np.arange(array.size).reshape(array.shape)
        if rng.random() < 0.5:
            view[...] = values
        else:
            with view.host("w") as opened:
                opened[...] = values

    @rule(rng=seeds)
    def host_update(self, rng):
        view, array = self.view(rng)
        with view.host("rw") as opened:
            opened += 1
        array += 1

    @rule(rng=seeds)
    def kernel_write(self, rng):
        view, array = self.view(rng)
        base = rng.randrange(1000)
        self.launch(rng, self.program.count, simgpu.out(view), base, size=array.size)
        array[...] = base + np.arange(array.size).reshape(array.shape)

    @rule(rng=seeds)
    def kernel_update(self, rng):
        view, array = self.view(rng)
        for _ in range(rng.randint(1, 3)):
            self.launch(rng, self.program.add, view, 7, size=array.size)
            array += 7

    @rule(rng=seeds)
    def steady_loop(self, rng):
        """Whole buffers and aligned parts, again and again, which is where plans are replayed."""
        queue = rng.choice(self.queues)
        for _ in range(4):
            first, second = rng.sample(range(3), 2)
            key = rng.choice([np.s_[:], np.s_[:], np.s_[:2]])
            target, source = self.buffers[first][key], self.buffers[second][key]
            written, read = self.arrays[first][key], self.arrays[second][key]
            size = min(written.size, read.size)
            target = simgpu.out(target) if size == written.size and rng.random() < 0.5 else target
            for _ in range(3):
                queue = rng.choice([queue] * 8 + self.queues)
                self.program.twice(target, source, global_size=size, local_size=1, queue=queue)
            written.flat[:size] = 2 * read.flatten()[:size]

    @rule(rng=seeds)
    def chain_of_stages(self, rng):
        """Each stage takes over the memory of one that has just died, whatever its shape."""
        index, queue = rng.randrange(3), rng.choice(self.queues)
        shapes = [*(rng.choice(SHAPES) for _ in range(3)), SHAPES[index]]
        for shape in shapes:
            stage = self.ctx.empty(shape, np.int32)
            self.program.twice(
                rng.choice([stage, simgpu.out(stage)]),
                self.buffers[index],
                global_size=stage.size,
                local_size=1,
                queue=queue,
            )
            self.buffers[index] = stage
        self.arrays[index] *= 2 ** len(shapes)

    @rule(rng=seeds)
    def kernel_between_views(self, rng):
        (target, written), (source, read) = self.view(rng), self.view(rng)
        if not np.shares_memory(written, read):
            size = min(written.size, read.size)
            self.launch(rng, self.program.twice, target, source, size=size)
            written.flat[:size] = 2 * read.flatten()[:size]

    @rule(rng=seeds)
    def fill(self, rng):
        view, array = self.view(rng)
        array[...] = value = rng.randrange(1000)
        view.fill(value, queue=rng.choice(self.queues))

    @rule(rng=seeds)
    def assign(self, rng):
        index = rng.randrange(3)
        (target, written), (source, read) = self.view(rng, index), self.view(rng, index)
        if written.ndim == read.ndim:
            key = (*(slice(min(pair)) for pair in zip(written.shape, read.shape, strict=True)), ...)
            target[key] = source[key]
            written[key] = read[key].copy()

    @rule(rng=seeds)
    def replace_by_a_copy(self, rng):
        index = rng.randrange(3)
        self.buffers[index] = self.buffers[index].copy(queue=rng.choice(self.queues))

    @rule(rng=seeds)
    def move(self, rng):
        self.view(rng)[0].to(rng.choice(["host", *self.ctx.devices]))

    @rule(rng=seeds)
    def read(self, rng):
        view, array = self.view(rng)
        assert_array_equal(view.numpy(), array)
        assert not view.device_dirty

    @rule(rng=seeds)
    def housekeeping(self, rng):
        rng.choice([self.ctx.release_all, self.ctx.finish, self.ctx.pool.trim])()

    def teardown(self):
        if self.ctx is not None:
            with self.ctx:
                for buffer, array in zip(self.buffers, self.arrays, strict=True):
                    assert_array_equal(buffer.numpy(), array)
            assert self.ctx.findings == []
            assert self.ctx.stats.allocations == self.ctx.stats.frees


CHANGES = ["update", "fill", "assign", "host write", "stage", "move", "read"]


class FaultyMachine(Machine):
    """A change either happens whole or, with an error, not at all."""

    def __init__(self, struck, backend, options):
        super().__init__(backend, options)
        self.struck = struck

    def change(self, rng, kind):
        """Return what makes a random change, the buffer's index, and its values if it is made."""
        index = rng.randrange(3)
        after = self.arrays[index].copy()
        view, array = self.buffers[index], after
        if rng.random() < 0.7:
            view, array = random_view(rng, view, array)
        queue, value = rng.choice(self.queues), rng.randrange(1000)
        sizes = {"global_size": array.size, "local_size": 1, "queue": queue}
        place = rng.choice(["host", *self.ctx.devices])

        def stage():
            result = self.ctx.empty(after.shape, np.int32)
            sizes["global_size"] = after.size
            self.program.twice(result, self.buffers[index], **sizes).wait()
            self.buffers[index] = result

        actions = {
            "update": (lambda: self.program.add(view, 1, **sizes), lambda: array + 1),
            "fill": (lambda: view.fill(value, queue=queue), lambda: value),
            "assign": (lambda: view.__setitem__(..., view[reverse]), lambda: array[reverse].copy()),
            "host write": (lambda: view.__setitem__(..., value), lambda: value),
            "move": (lambda: view.to(place), lambda: array),
            "read": (lambda: assert_equal(view.numpy(), array), lambda: array),
        }
        if kind == "stage":
            return stage, index, 2 * after
        reverse = (*[np.s_[::-1]] * array.ndim, ...)
        action, values = actions[kind]
        array[...] = values()
        return action, index, after

    def settle(self, index, after, *, may_be_lost=False):
        """Take whichever of the two allowed states the buffer is in."""
        try:
            now = self.buffers[index].numpy()
        except simgpu.BackendError:
            assert may_be_lost
            self.buffers[index][...] = self.arrays[index]
            return
        assert np.array_equal(now, after) or np.array_equal(now, self.arrays[index])
        self.arrays[index] = now

    def quiet(self):
        """Wait, and take what is still to be raised."""
        while True:
            with contextlib.suppress(simgpu.BackendError):
                return self.ctx.finish()

    @rule(rng=seeds)
    def fail(self, rng):
        for kind in rng.sample(CHANGES, 3):
            self.fail_once(
                rng, kind, rng.choice(["alloc", "copy", "launch"]), rng.choice([1, 1, 2, 3])
            )

    def fail_once(self, rng, kind, what, nth):
        if kind == "read":  # each needs something to allocate or to copy
            for buffer, array in zip(self.buffers, self.arrays, strict=True):
                self.launch(rng, self.program.add, buffer, 0, size=array.size)
        elif rng.random() < 0.5:
            self.ctx.release_all()
        action, index, after = self.change(rng, kind)
        self.ctx.inject(what, nth)
        try:
            action()
            self.ctx.finish()
            self.arrays[index] = after
        except (simgpu.BackendError, simgpu.OutOfMemoryError):
            self.struck[kind] += 1
        # Use up the fault, if it has not struck yet.
        for _ in range(nth + 1):
            self.ctx.pool.trim()
            with contextlib.suppress(simgpu.BackendError, simgpu.OutOfMemoryError):
                self.program.add(self.ctx.array(ints(1)), 1, global_size=1, queue=self.queues[0])
                self.ctx.finish()
        self.quiet()

    @rule(rng=seeds)
    def interrupt(self, rng):
        kind, moment = rng.choice(CHANGES), rng.randint(1, rng.choice([100, 600]))
        self.ctx.finish()  # else the kernel that is interrupted may be one that the model has run
        action, index, after = self.change(rng, kind)
        if interrupt(lambda: (action(), self.ctx.finish()), moment):
            self.struck["interrupt"] += 1
        else:
            self.arrays[index] = after
        self.settle(index, after, may_be_lost=kind == "update")


def assert_equal(actual, expected):
    assert np.array_equal(actual, expected)


class MachineThatLosesADevice(Machine):
    def __init__(self, struck, backend, options):
        super().__init__(backend, options)
        self.struck = struck
        self.usable = None

    @rule(rng=seeds)
    def lose_a_device(self, rng):
        """What was nowhere else says that it is lost. All else goes on, on the other devices."""
        if self.usable is not None:
            return
        self.ctx.finish()
        doomed, *self.usable = self.ctx.devices[::-1]
        rows = [
            (b[n], a[n]) for b, a in zip(self.buffers, self.arrays, strict=True) for n in (0, 1)
        ]
        safe = [not row.device_dirty for row, _ in rows]
        self.ctx.inject("device")
        with pytest.raises(simgpu.BackendError, match="is lost"):
            self.program.count(
                self.ctx.empty(1, np.int32), 0, global_size=1, queue=doomed.queue
            ).wait()
        del self.queues[-3:]
        for (row, values), on_host in zip(rows, safe, strict=True):
            if on_host:
                assert_array_equal(row.numpy(), values)
        for buffer, array in zip(self.buffers, self.arrays, strict=True):
            try:
                assert_array_equal(buffer.numpy(), array)
            except simgpu.BackendError as error:
                assert "lost" in str(error)
                self.struck["loss"] += 1
                buffer[...] = array

    @rule(rng=seeds)
    def move(self, rng):
        self.view(rng)[0].to(rng.choice(["host", *(self.usable or self.ctx.devices)]))


def run(machine, backend, examples, **options):
    chosen = settings(max_examples=examples, stateful_step_count=30)
    run_state_machine_as_test(lambda: machine(backend, options), settings=chosen)


def test_random_programs_agree_with_numpy(backend):
    run(Machine, backend, 40 if backend == "sim" else 15)


@pytest.mark.parametrize("profile", ["integrated", "quad", "islands"])
def test_random_programs_on_other_machines(profile):
    run(Machine, "sim", 25, profile=profile)


def test_random_programs_short_of_memory(backend):
    run(Machine, backend, 30 if backend == "sim" else 10, memory_limit=1920, profile="islands")


def rules(machine):
    return [
        name for name in dir(machine) if hasattr(getattr(machine, name), "hypothesis_stateful_rule")
    ]


def strikes(machine, programs, favoured, **options):
    """Run random programs, and count what struck.

    Hypothesis does not choose them, since what it draws depends on all the code that is imported.
    """
    struck, choices = Counter(), [*rules(machine), *favoured * 3]
    for seed in range(programs):
        running, rng = machine(struck, "sim", options), random.Random(seed)
        running.start(seed=seed)
        for name in rng.choices(choices, k=30):
            getattr(running, name)(rng=rng)
        running.teardown()
    return struck


# A moment inside a weak reference's callback only prints the exception.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_random_programs_with_faults_and_interruptions():
    struck = strikes(FaultyMachine, 80, ["fail", "interrupt"], profile="islands")
    assert struck.keys() >= {"update", "fill", "assign", "stage", "move", "read", "interrupt"}


def test_random_programs_that_lose_a_device():
    assert strikes(MachineThatLosesADevice, 25, [], profile="quad")["loss"]


def history(seed, *, fast, **options):
    """Run a random program, and return the counters after each of its steps, and its trace."""
    machine, rng, counters = Machine("sim", options), random.Random(seed), []
    machine.start(seed=seed)
    record_of(machine.ctx).manager.fast = fast
    for name in rng.choices([*rules(Machine), *["steady_loop", "chain_of_stages"] * 3], k=25):
        getattr(machine, name)(rng=rng)
        counters.append(dataclasses.asdict(machine.ctx.stats))
    machine.teardown()
    return counters, machine.ctx.trace.digest() if options.get("trace") else None


@pytest.fixture
def bound(monkeypatch):
    """The number of launches so far, at each one that takes the general path."""
    moments, bind = [], Binder.bind

    def spy(self, *args):
        moments.append(self._level.stream.counters.launches)
        return bind(self, *args)

    monkeypatch.setattr(Binder, "bind", spy)
    return moments


@pytest.mark.parametrize(
    "options", [{}, {"profile": "islands", "trace": True}, {"memory_limit": 1920}], ids=str
)
def test_the_fast_path_changes_no_result_and_no_transfer(bound, options):
    for seed in range(8):
        slow, all_general = history(seed, fast=False, **options), len(bound)
        bound.clear()
        assert history(seed, fast=True, **options) == slow, seed
        assert len(bound) < all_general == slow[0][-1]["launches"]
        bound.clear()


def test_tracing_and_injecting_change_no_path(bound, monkeypatch):
    def paths(**options):
        bound.clear()
        history(1, fast=True, **options)
        return list(bound)

    plain = paths()
    assert paths(trace=True) == plain
    start = Machine.start
    monkeypatch.setattr(
        Machine,
        "start",
        lambda self, seed: (start(self, seed=seed), self.ctx.inject("copy", 10**6)),
    )
    assert paths() == plain
