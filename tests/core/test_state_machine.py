"""Random programs on managed buffers agree with plain NumPy arrays, and give no finding."""

import contextlib
import functools
import random

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal

import simgpu
from tests.core.views import random_view
from tests.helpers import KERNELS, ints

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
        """Whole buffers and aligned parts on one queue, which is where launches take shortcuts."""
        for _ in range(4):
            first, second = rng.sample(range(3), 2)
            key = rng.choice([np.s_[:], np.s_[:], np.s_[:2]])
            target, source = self.buffers[first][key], self.buffers[second][key]
            written, read = self.arrays[first][key], self.arrays[second][key]
            size = min(written.size, read.size)
            target = simgpu.out(target) if size == written.size and rng.random() < 0.5 else target
            for _ in range(2):
                self.program.twice(target, source, global_size=size, local_size=1)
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


faults = {"what": st.sampled_from(["alloc", "copy", "launch"]), "nth": st.integers(1, 3)}


class FaultyMachine(Machine):
    def __init__(self, struck, backend, options):
        super().__init__(backend, options)
        self.struck = struck

    @rule(rng=seeds, **faults)
    def fail_an_update(self, rng, what, nth):
        """An update either happens whole or, with an error, not at all."""
        view, array = self.view(rng)
        with self.fault("update", what, nth):
            self.launch(rng, self.program.add, view, 1, size=array.size).wait()
            array += 1

    @rule(rng=seeds, **faults)
    def fail_a_read(self, rng, what, nth):
        with self.fault("read", what, nth):
            self.read(rng)

    @rule(rng=seeds, **faults)
    def fail_a_move(self, rng, what, nth):
        with self.fault("move", what, nth):
            self.move(rng)
            self.ctx.finish()

    @contextlib.contextmanager
    def fault(self, during, what, nth):
        self.ctx.inject(what, nth)
        try:
            yield
        except (simgpu.BackendError, simgpu.OutOfMemoryError):
            self.struck.add(during)
        # Use up the fault, if it has not struck yet, and take what is still to be raised.
        for _ in range(nth + 1):
            self.ctx.pool.trim()
            try:
                self.program.add(self.ctx.array(ints(1)), 1, global_size=1)
                self.ctx.finish()
            except (simgpu.BackendError, simgpu.OutOfMemoryError):
                pass
        while True:
            try:
                return self.ctx.finish()
            except simgpu.BackendError:
                pass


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


def test_random_programs_with_faults():
    struck = set()
    run(functools.partial(FaultyMachine, struck), "sim", 150, profile="islands")
    assert struck == {"update", "read", "move"}
