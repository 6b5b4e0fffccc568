"""The backend contract on the simulator: turns calls into deferred commands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from simgpu.backend.contract import Backend, Settings
from simgpu.backend.fft import FFT
from simgpu.backend.ndrange import choose_local_size
from simgpu.backend.operands import (
    Argument,
    Bytes,
    MarkerKind,
    MemoryKind,
    Mode,
    NDRange,
    Order,
    Window,
)
from simgpu.backend.profile import Profile
from simgpu.errors import ArgumentError, OutOfMemoryError, Site
from simgpu.lanes.block import Block
from simgpu.lanes.launch import Launch
from simgpu.sim.audit import SimAudit
from simgpu.sim.execution import Compute, Executor, Operand, pointer_ranges
from simgpu.sim.host import Host
from simgpu.sim.hostarrays import Snapshot
from simgpu.sim.memory import Mapping, SimMemory
from simgpu.sim.ordering import Command, SimQueue
from simgpu.sim.program import SimKernel, SimProgram
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler
from simgpu.sim.timing import Cost, Costs
from simgpu.sim.waiting import Waiter


class SimBackend(Backend):
    name = "sim"

    def __init__(self, profile: Profile, settings: Settings) -> None:
        self.devices = profile.devices
        self.track_unspecified = False
        """Have kernels mark the results on which conforming devices may differ."""
        self._step_limit = settings.step_limit
        self._scheduler = scheduler = Scheduler(settings.seed)
        self._lock = scheduler.lock
        self._reports = reports = Reports(settings.report, len(profile.devices) > 1)
        self._host = Host(reports)
        self._costs = Costs(profile)
        self._executor = Executor(profile, scheduler, self._host, reports)
        self._waiter = self.faults = self.user_events = Waiter(scheduler, self._host, reports)
        self._injector = self._waiter.injector
        self.audit = SimAudit(scheduler, self._host.arrays, reports)

    def fft(self) -> FFT:
        from simgpu.sim.fft import SimFFT

        return SimFFT(self)

    def transform(
        self,
        order: Order,
        label: str,
        dst: Window,
        src: Window,
        compute: Compute,
    ) -> Command:
        """Enqueue a kernel written in Python, which makes all of `dst` from all of `src`."""
        cost = self._costs.kernel(order.queue.device, 0, dst.nbytes + src.nbytes)
        with self._lock:
            work = partial(self._executor.copy, self._operand(dst), self._operand(src), compute)
            return self._submit(order, label, "launch", (dst, src), cost, work)

    def create_queue(self, device: int, out_of_order: bool, name: str) -> SimQueue:
        return SimQueue(device, not out_of_order, name)

    def allocate(self, device: int, nbytes: int, kind: MemoryKind, site: Site) -> SimMemory:
        with self._lock:
            self._injector.refuse_lost([device])
            if self._injector.strikes("alloc"):
                raise OutOfMemoryError(f"an injected fault failed the allocation of {nbytes} bytes")
        if nbytes > (limit := self.devices[device].limits.max_allocation):
            raise OutOfMemoryError(f"{nbytes} bytes are more than the largest allocation, {limit}")
        return SimMemory(device, nbytes, kind, site)

    def use_host(self, device: int, array: Bytes, site: Site) -> SimMemory:
        memory = self.allocate(device, array.size, "device", site)
        window = Window.flat(array, 0, array.size)
        with self._lock:
            span = self._host.arrays.span(window)
            memory.write(window, array, span.get_flags(array))
            # The history stands for the allocation: the allocation itself would make a cycle.
            memory.lender = Snapshot(span, array, memory.touches)
        return memory

    def free(self, memory: SimMemory) -> None:
        if memory.lender is not None:
            with self._lock:
                self._scheduler.drain({})
                if memory.unread:
                    self._reports.unread_result(memory.unread[-1].command, memory.site)
                for command, window in memory.users:
                    if not command.known:  # the array is not the host's again until a wait
                        self._host.watch(command, self._host.arrays.span(window), "use")
                self._reports.flush()

    def build(self, source: str, options: Sequence[str], name: str) -> SimProgram:
        return SimProgram(source, options, name, [device.limits for device in self.devices])

    def _submit(
        self,
        order: Order,
        label: str,
        what: str,
        windows: Sequence[Window],
        cost: Cost,
        work: Callable[[Command], None],
    ) -> Command:
        """Enqueue a command that touches `windows`. Needs the lock."""
        devices = [order.queue.device]
        host_bytes = 0
        for window in windows:
            if window.on_host:
                host_bytes += window.nbytes
            elif window.memory.kind == "device":
                devices.append(window.memory.device)
        self._injector.refuse_lost(devices)
        self._scheduler.trim_backlog()
        number = self._scheduler.next_number()
        command = Command(order.queue, label, order.site, order.serial, number)
        command.cost, command.work, command.host_bytes = cost, work, host_bytes
        self._injector.judge(command, what, devices)
        self._scheduler.submit(command, order.after, whole_queue=False)
        for window in windows:
            if not window.on_host and what not in ("map", "unmap"):
                window.memory.note_user(command, window)
        return command

    def _operand(self, window: Window) -> Operand:
        if window.on_host:
            return Operand(window, self._host.arrays.span(window))
        return Operand(window, None, window.memory.maps)

    def copy(self, order: Order, dst: Window, src: Window) -> Command:
        source, target = (None if side.on_host else side.memory.place for side in (src, dst))
        pinned = all(side.pinned for side in (src, dst) if side.on_host)
        cost = self._costs.copy(order.queue.device, source, target, dst.nbytes, pinned)
        with self._lock:
            to, origin = self._operand(dst), self._operand(src)
            work = partial(self._executor.copy, to, origin, None)
            command = self._submit(order, "copy", "copy", (dst, src), cost, work)
            for operand in (origin, to):
                # A pinned array is the core's own, which no user can change behind its back.
                if operand.span is not None and not operand.window.pinned:
                    self._host.watch(command, operand.span, "write" if operand is to else "read")
            return command

    def fill(self, order: Order, dst: Window, pattern: bytes) -> Command:
        cost = self._costs.kernel(order.queue.device, 0, dst.nbytes)
        with self._lock:
            work = partial(self._executor.fill, self._operand(dst), pattern)
            return self._submit(order, "fill", "fill", (dst,), cost, work)

    def launch(
        self, order: Order, kernel: SimKernel, args: Sequence[Argument], sizes: NDRange
    ) -> Command:
        device, total = order.queue.device, sizes.global_size
        group = sizes.local_size or choose_local_size(
            total, kernel.signature, self.devices[device].limits
        )
        offset = sizes.offset or (0,) * len(total)
        settings = Launch(
            (), total, group, offset, 0, self._step_limit, False, self.track_unspecified
        )
        kernel.compiled  # noqa: B018 - what cannot run is refused here, at the user's call
        windows = [span.window for span in pointer_ranges(args).values()]
        cost = self._costs.kernel(device, math.prod(total), sum(w.nbytes for w in windows))
        with self._lock:
            maps = [window.memory.maps for window in windows]
            work = partial(self._executor.launch, kernel, tuple(args), maps, settings)
            return self._submit(order, kernel.label, "launch", windows, cost, work)

    def _map_cost(self, order: Order, window: Window, nbytes: int, *, back: bool) -> Cost:
        memory = window.memory
        if memory.place is None or self.devices[memory.device].limits.unified_memory:
            nbytes = 0
        source, target = (None, memory.device) if back else (memory.device, None)
        return self._costs.copy(order.queue.device, source, target, nbytes, True)

    def map(self, order: Order, window: Window, mode: Mode) -> tuple[Bytes, Command]:
        memory, nbytes = window.memory, window.nbytes
        if memory.lender is not None:
            array = memory.lender.array[window.offset : window.offset + nbytes]
        else:
            array = Block.fresh(nbytes).data
        cost = self._map_cost(order, window, nbytes, back=False)
        with self._lock:
            span = self._host.arrays.span(Window.flat(array, 0, nbytes))
            work = partial(self._executor.map, self._operand(window), span, array, mode != "r")
            command = self._submit(order, "map", "map", (window,), cost, work)
            memory.maps += (Mapping(command, window, mode, array),)
            return array, command

    def unmap(self, order: Order, memory: SimMemory, array: Bytes) -> Command:
        with self._lock:
            mapping = next((m for m in memory.maps if m.array is array), None)
            if mapping is None:
                raise ArgumentError("this array is not mapped from that memory, or not any more")
            memory.maps = tuple(m for m in memory.maps if m is not mapping)
            window, content = mapping.window, None
            # Unless a wait covered the map, the host cannot have put anything in the array.
            if mapping.mode != "r" and mapping.command.known and not mapping.command.causes:
                span = self._host.arrays.span(Window.flat(array, 0, array.size))
                content = array.copy(), span.get_flags(array)
                if memory.lender is not None:
                    memory.lender.accept(window)
            cost = self._map_cost(order, window, array.size if content else 0, back=True)
            work = partial(self._executor.unmap, window, content)
            return self._submit(order, "unmap", "unmap", (window,), cost, work)

    def marker(self, order: Order, kind: MarkerKind) -> Command:
        with self._lock:
            self._scheduler.trim_backlog()
            number = self._scheduler.next_number()
            command = Command(order.queue, kind, order.site, order.serial, number)
            whole_queue = not order.after and kind != "listed"
            self._scheduler.submit(command, order.after, whole_queue=whole_queue)
            if kind == "barrier":
                order.queue.gate = command
            return command

    def wait(self, events: Sequence[Command]) -> None:
        self._waiter.wait(events)

    def finish(self, queue: SimQueue) -> None:
        self._waiter.finish(queue)

    def poll(self, event: Command) -> bool:
        return self._waiter.poll(event)

    def finished(self, event: Command) -> bool:
        return self._waiter.finished(event)

    def times(self, event: Command) -> tuple[float, float]:
        return event.start, event.end

    def close(self) -> None:
        with self._lock:
            self._reports.flush()
