"""The program's callbacks, which fire when the scheduler has completed their commands.

A callback tells the program that a command is over, so it orders that command before all later
ones. Running commands early for its sake would hide races. It therefore fires in the call whose
wait covers its command. Only when the program stops calling, as one does that sleeps until it is
called back, does the driver run the command unasked.

Callbacks run one at a time on a thread of the driver, as they do on a real one. That thread lives
only while some are outstanding.
"""

from __future__ import annotations

import heapq
import itertools
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence

from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.stream import Stream
from simgpu.driver import calls
from simgpu.errors import Error

Action = Callable[[], object]
_PATIENCE = 0.25
"""A program that makes no call for this many seconds is taken to be waiting for a callback."""
_KNOWN_PATIENCE = 0.002
"""This replaces it once the program has shown that it waits in that way."""
_GRACE = 1.0
"""A call waits this long for the callbacks that it fired, which may need a lock of the caller's."""

_changed = threading.Condition()
_due: deque[Action] = deque()
"""The callback that is running stays at the front until it returns."""
_waiting: dict[Callbacks, None] = {}
_thread: threading.Thread | None = None
_numbers = itertools.count()


class Callbacks:
    """The callbacks of one context whose commands the host does not yet know to be over."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._heaps: dict[CommandQueue, list[tuple[int, int, list[Command], Action]]] = {}
        """Each callback is filed under the last of the commands that it still needs."""
        self.patience = _PATIENCE

    def add(self, commands: Sequence[Command], action: Action) -> None:
        global _thread
        with _changed:
            self._file(list(commands), action)
            if _thread is None:
                _thread = threading.Thread(target=_serve, name="simgpu callbacks", daemon=True)
                _thread.start()
        self.fire()

    def _file(self, commands: list[Command], action: Action) -> None:
        while commands and self._stream.backend.finished(commands[-1].handle):
            commands.pop()
        if commands:
            entry = commands[-1].serial, next(_numbers), commands, action
            heapq.heappush(self._heaps.setdefault(commands[-1].queue, []), entry)
            _waiting[self] = None
        else:
            _due.append(action)

    def fire(self) -> None:
        """Call back for all that the host now knows to be over, before the current call returns."""
        if not self._heaps and not _due:
            return
        finished = self._stream.backend.finished
        with _changed:
            over = []
            for queue, heap in list(self._heaps.items()):
                if not queue.in_order:  # where any of them may be over, so those go to the top
                    heap.sort(key=lambda entry: not finished(entry[2][-1].handle))
                while heap and finished(heap[0][2][-1].handle):
                    over.append(heapq.heappop(heap) if queue.in_order else heap.pop(0))
                if not heap:
                    del self._heaps[queue]
            for _, _, commands, action in sorted(over):
                self._file(commands, action)
            if not self._heaps:
                _waiting.pop(self, None)
            if _due:
                _changed.notify_all()
        if _due and not is_calling_back():
            calls.when_safe(_await_due)

    def force(self) -> None:
        """Complete the commands that callbacks wait for, where they can run."""
        hosting = self._stream.backend.hosting
        assert hosting is not None
        if hosting.is_running():
            return
        with _changed:
            wanted = [entry[2][-1] for heap in self._heaps.values() for entry in heap]
        hosting.run_pending()
        if done := [command for command in wanted if hosting.has_run(command.handle)]:
            try:
                self._stream.wait(done, "the program sleeps until it is called back")
            except Error:
                traceback.print_exc()
        self.patience = _KNOWN_PATIENCE if done else _PATIENCE
        self.fire()

    def forget(self) -> None:
        with _changed:
            self._heaps = {}
            _waiting.pop(self, None)
            _changed.notify_all()


def is_calling_back() -> bool:
    return threading.get_ident() == getattr(_thread, "ident", None)


def _await_due() -> None:
    with _changed:
        _changed.wait_for(lambda: not _due, _GRACE)


def _serve() -> None:
    global _thread
    while True:
        with _changed:
            if not _due and not _waiting:
                _thread = None
                return
            seen = calls.activity
            patience = min((each.patience for each in _waiting), default=0)
            woken = _changed.wait_for(lambda: _due or not _waiting, patience)
            idle = [] if woken or calls.activity != seen else list(_waiting)
        for each in idle:
            calls.when_safe(each.force)
        while _due:
            try:
                _due[0]()
            except BaseException:
                traceback.print_exc()
            with _changed:
                _due.popleft()
                _changed.notify_all()
