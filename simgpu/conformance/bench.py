"""What the rules work with: a bare backend, with no core above it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from simgpu.backend.contract import Program, Settings
from simgpu.backend.loader import open_backend
from simgpu.backend.operands import (
    Argument,
    Bytes,
    Handle,
    MemoryKind,
    NDRange,
    Order,
    Range,
    Window,
)
from simgpu.backend.signature import Sizes
from simgpu.errors import NOWHERE, Error, Finding

Rule = Callable[["Bench"], None]


class Broken(Exception):
    """The backend breaks a rule."""


class Absent(Exception):
    """The backend lacks something optional, so the rule does not apply."""


class Rules:
    """The rules on one topic, each under the words that the table shows."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.rules: dict[str, Rule] = {}

    def add(self, text: str) -> Callable[[Rule], Rule]:
        return lambda rule: self.rules.setdefault(text, rule)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Broken(complaint)


def expect(what: str, actual: ArrayLike, expected: ArrayLike, atol: float = 0) -> None:
    actual, expected = np.ravel(actual), np.ravel(expected)
    require(actual.size == expected.size, f"{what} has {actual.size} values, not {expected.size}")
    equal = np.isclose(actual, expected, 0, atol) if atol else actual == expected
    wrong = np.flatnonzero(~equal)
    if wrong.size:
        raise Broken(
            f"{what}: {wrong.size} of {actual.size} values are wrong; the first, at {wrong[0]},"
            f" is {actual[wrong[0]]} and should be {expected[wrong[0]]}"
        )


@contextlib.contextmanager
def refuses(kind: type[Error], what: str) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise Broken(f"{what} should raise {kind.__name__}")


def host(array: NDArray[Any]) -> Window:
    return Window.flat(array.reshape(-1).view(np.uint8), 0, array.nbytes)


class Bench:
    """Memory is handed out as a `Range` over all of it, and freed when its rule is over."""

    def __init__(self, choice: str) -> None:
        self._findings: list[Finding] = []
        self.backend = open_backend(choice, Settings(report=self._findings.append))
        self._random = np.random.default_rng(0)
        self._serials = itertools.count(1)
        self._queues: list[Handle] = []
        self._memories: list[Handle] = []
        self._programs: dict[str, Program] = {}
        self._kernels: dict[tuple[str, str], Handle] = {}

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Give a rule a new `queue`, and leave nothing of it behind."""
        self._findings.clear()
        try:
            self.queue = self.new_queue()
            yield
        finally:
            queues, memories, self._queues, self._memories = self._queues, self._memories, [], []
            for queue in queues:
                self.backend.finish(queue)
            for memory in memories:
                self.backend.free(memory)
        if self._findings:
            raise Broken(f"the commands are correct, but the backend reports:\n{self._findings[0]}")

    def noise(self, nbytes: int) -> Bytes:
        return self._random.integers(0, 256, nbytes, np.uint8)

    def new_queue(self, device: int = 0, *, out_of_order: bool = False) -> Handle:
        self._queues.append(self.backend.create_queue(device, out_of_order, "conformance"))
        return self._queues[-1]

    def order(self, queue: Handle = None, after: Sequence[Handle] = ()) -> Order:
        return Order(self.queue if queue is None else queue, after, NOWHERE, next(self._serials))

    def own(self, memory: Handle, nbytes: int) -> Range:
        self._memories.append(memory)
        return Range(memory, 0, nbytes)

    def allocate(self, nbytes: int, kind: MemoryKind = "device", device: int = 0) -> Range:
        return self.own(self.backend.allocate(device, nbytes, kind, NOWHERE), nbytes)

    def free(self, span: Range) -> None:
        self._memories = [memory for memory in self._memories if memory is not span.memory]
        self.backend.free(span.memory)

    def upload(self, array: NDArray[Any], kind: MemoryKind = "device") -> Range:
        span = self.allocate(array.nbytes, kind)
        self.copy(span.window, host(array.copy()))
        return span

    def download(self, span: Range, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        array = self.noise(span.nbytes)
        self.copy(host(array), Window.flat(*span[:3]))
        return array.view(dtype)

    def copy(self, dst: Window, src: Window, queue: Handle = None) -> None:
        self.backend.wait([self.backend.copy(self.order(queue), dst, src)])

    def program(self, source: str) -> Program:
        if source not in self._programs:
            self._programs[source] = self.backend.build(source, [], "<conformance>")
        return self._programs[source]

    def launch(
        self,
        source: str,
        name: str,
        args: Sequence[Argument | np.generic],
        sizes: Sizes | NDRange,
        order: Order | None = None,
    ) -> Handle:
        if (source, name) not in self._kernels:
            self._kernels[source, name] = self.program(source).kernel(name)
        values = [arg.tobytes() if isinstance(arg, np.generic) else arg for arg in args]
        sizes = sizes if isinstance(sizes, NDRange) else NDRange(sizes, None, None)
        kernel = self._kernels[source, name]
        return self.backend.launch(order or self.order(), kernel, values, sizes)
