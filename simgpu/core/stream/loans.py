"""The `with` blocks that lend memory to the user: `host()`, `map()` and `as_pyopencl()`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from simgpu.core.stream.commands import Command
from simgpu.core.stream.stream import Stream
from simgpu.interrupts import uninterrupted

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Loan(Protocol[T_co]):
    """One entry into such a block."""

    def begin(self) -> T_co:
        """Return the block's value. This runs outside the lock, and may wait."""

    def end(self, failed: bool) -> Command | None:
        """Take the memory back, under the lock, and return what the host then has to wait for.

        It may be called again, and after a `begin` that was cut short at any point.
        """


class _Unleft(weakref.ref[Any]):
    """Watches the `__exit__` that a `with` statement holds, which dies as the statement ends."""

    __slots__ = ("loan",)
    loan: Loan[Any]


class Loans:
    """The open blocks of one context.

    Ctrl-C can strike as `__exit__` starts, before any `try` is in force. So each `with` statement
    gets an `__exit__` object of its own, and a loan that outlives that object is ended for it.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._watches: dict[Loan[Any], _Unleft] = {}
        stream.drainers[_Unleft] = self._end_unleft

    def begin(self, loan: Loan[T], statement: Callable[[], object]) -> T:
        """`statement` is a weak reference to the `__exit__` that is going to end the loan."""
        if statement() is not None:
            watch = _Unleft(statement(), self._stream.deferred.append)
            watch.loan = loan
            self._watches[loan] = watch
        try:
            return loan.begin()
        except BaseException as error:
            self.end(loan, error)
            raise

    def end(self, loan: Loan[Any], error: BaseException | None) -> None:
        stream = self._stream
        with stream.findings.muted_by(error):
            command = uninterrupted(stream.locked_at_once, loan.end, error is not None)
            if command is not None:
                stream.wait([command])
        self._watches.pop(loan, None)

    def _end_unleft(self, watch: _Unleft) -> None:
        if (command := watch.loan.end(True)) is not None:
            self._stream.owed = (*self._stream.owed, command)
        self._watches.pop(watch.loan, None)


class _OwnExit:
    """Makes each look-up of a method give a new object, to which the scope refers weakly."""

    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, scope: Scope[Any] | None, owner: type) -> Callable[..., None]:
        if scope is None:
            return self._method
        bound = functools.partial(self._method, scope)
        scope.last_exit = weakref.ref(bound)
        return bound


class Scope(Generic[T]):
    """A block that stays open until it is left.

    A generator would not do: collecting one runs its `finally`, which would take locks and wait
    inside a finaliser, and would hide a map that the user never closed.
    """

    def __init__(self, loans: Loans, new_loan: Callable[[], Loan[T]]) -> None:
        self.last_exit: Callable[[], object] = lambda: None
        self._loans = loans
        self._new_loan = new_loan
        self._open: list[Loan[T]] = []

    def __enter__(self) -> T:
        loan = self._new_loan()
        value = self._loans.begin(loan, self.last_exit)
        self._open.append(loan)
        return value

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._loans.end(self._open.pop(), error)

    if not TYPE_CHECKING:
        __exit__ = _OwnExit(__exit__)
