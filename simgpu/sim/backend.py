"""The backend contract on the simulator: turns calls into deferred commands."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from simgpu.backend.contract import Backend, Settings
from simgpu.backend.fft import FFT
from simgpu.backend.ndrange import choose_local_size, group_limit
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
from simgpu.errors import ArgumentError, BackendError, Finding, OutOfMemoryError, Site
from simgpu.interrupts import uninterrupted
from simgpu.lanes.allocation import Allocation
from simgpu.lanes.launch import GroupLimits, Launch
from simgpu.sim.access import Access
from simgpu.sim.audit import SimAudit
from simgpu.sim.execution import Executor
from simgpu.sim.fft import SimFFT
from simgpu.sim.host import Host
from simgpu.sim.hostarrays import Snapshot
from simgpu.sim.hosting import SimHosting
from simgpu.sim.inspection.inspector import Inspector
from simgpu.sim.launches import Launches
from simgpu.sim.losses import Losses
from simgpu.sim.memory import OpenMap, SimMemory
from simgpu.sim.notes import Notes
from simgpu.sim.operations import (
    Copy,
    Fill,
    Follower,
    Map,
    Operand,
    Operation,
    RunKernel,
    RunTransform,
    Unmap,
    operands_of,
    pointer_ranges,
)
from simgpu.sim.ordering import Clock, Command, SimQueue
from simgpu.sim.program import SimKernel, SimProgram
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler
from simgpu.sim.timing import Cost, Costs
from simgpu.sim.transforms import Transform
from simgpu.sim.waiting import Waiter

_HOST_ALIGNMENT = 16
"""NumPy aligns arrays to this. Any more is luck, on which no finding may depend."""
_FAULT_OF = {
    Copy: "copy",
    Fill: "fill",
    Map: "map",
    Unmap: "unmap",
    RunKernel: "launch",
    RunTransform: "launch",
}


class SimBackend(Backend):
    name = "sim"

    def __init__(
        self,
        profile: Profile,
        settings: Settings,
        follow: Callable[[Operation, object], Follower] | None = None,
    ) -> None:
        """`follow` is called as each command is enqueued, to have another device run it too.

        It gets the `twin` that came with a launch or a transform. Kernels then mark the results
        on which conforming devices may differ.
        """
        self.devices = profile.devices
        self._follow = follow
        self._settings = settings
        self._scheduler = scheduler = Scheduler(settings.seed)
        self._lock = scheduler.lock
        self._reports = reports = Reports(settings.report, len(profile.devices) > 1)
        self._host = host = Host(reports)
        self._costs = Costs(profile)
        losses, notes = Losses(), Notes(reports)
        self._launches = launches = Launches()
        access = Access(profile, scheduler, host, reports)
        inspector = Inspector(settings, self.devices, scheduler, host.arrays)
        self._inspector = self.inspection = inspector
        self._executor = Executor(scheduler, access, losses, notes, reports, launches, inspector)
        self._waiter = self.faults = self.user_events = Waiter(scheduler, host, losses, reports)
        self._injector = self._waiter.injector
        self.hosting = SimHosting(settings.checks, scheduler, self._waiter, host, inspector)
        self.audit = self.integrity = SimAudit(
            scheduler, host.arrays, losses, notes, reports, launches
        )

    # For a backend that follows this one

    def run_pending(self) -> None:
        """Run all that can run. Unlike a wait, that orders nothing."""
        self._scheduler.drain(Clock())

    def progress(self) -> tuple[int, int]:
        """Return the number of the last command, and one below which all commands have run."""
        with self._lock:
            count = self._scheduler.count
            return count, self._scheduler.oldest_pending or count + 1

    def report(self, finding: Finding, command: Command) -> None:
        """Take a finding about a command, for the wait that comes next."""
        with self._lock:
            self._reports.hold(finding, command)

    def transform(
        self, order: Order, dst: Window, src: Window, transform: Transform, twin: object = None
    ) -> Command:
        cost = self._costs.kernel(order.queue.device, 0, dst.nbytes + src.nbytes)
        operation = RunTransform(self._operand(dst), self._operand(src), transform)
        return self._submit(order, "FFT", operation, cost, twin)

    # The contract

    def fft(self) -> FFT:
        return SimFFT(self.transform)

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
        memory.skew = array.ctypes.data % _HOST_ALIGNMENT
        window = Window.flat(array, 0, array.size)
        with self._lock:
            span = self._host.arrays.span(window)
            memory.write(window, array, span.get_flags(array))
            # The history stands for the allocation: the allocation itself would make a cycle.
            memory.lender = Snapshot(span, array, memory.touches)
        return memory

    def free(self, memory: SimMemory) -> None:
        if memory.lender is not None:
            self.run_pending()
            with self._lock:
                if memory.unread and memory.owes_results:
                    self._reports.unread_result(memory.unread[-1].command, memory)
                for command, window in memory.users:
                    if not command.known:  # the array is not the host's again until a wait
                        self._host.watch(command, self._host.arrays.span(window), "use")
                self._reports.flush()

    def build(self, source: str, options: Sequence[str], name: str) -> SimProgram:
        return self._inspector.build(source, options, name)

    def _operand(self, window: Window) -> Operand:
        if not window.on_host:
            return Operand(window, None, window.memory.maps_over(window))
        with self._lock:
            return Operand(window, self._host.arrays.span(window))

    def _submit(
        self, order: Order, label: str, operation: Operation, cost: Cost, twin: object = None
    ) -> Command:
        devices, host_bytes = [order.queue.device], 0
        for window, span, _ in operands_of(operation):
            if span is not None:
                host_bytes += window.nbytes
            elif window.memory.kind == "device":
                devices.append(window.memory.device)
        follower = None if self._follow is None else self._follow(operation, twin)
        self._scheduler.trim_backlog()
        with self._lock:
            self._injector.refuse_lost(devices)
            number = self._scheduler.next_number()
            command = Command(order.queue, label, order.site, order.serial, number)
            command.cost, command.host_bytes = cost, host_bytes
            command.work = partial(self._executor.perform, operation, follower)
            if isinstance(operation, RunKernel):
                self._launches.enqueued(command, operation.kernel.signature.name)
            self._injector.judge(command, _FAULT_OF[type(operation)], devices)
            uninterrupted(self._scheduler.submit, command, order.after, whole_queue=False)
            self._note_use(operation, command)
            return command

    def _note_use(self, operation: Operation, command: Command) -> None:
        """Take note of what a new command holds until a wait covers it."""
        if isinstance(operation, Map) and operation.src.window.memory.lender is None:
            self._host.watch(command, operation.span, "map")
        if isinstance(operation, Map | Unmap):
            return
        for position, (window, span, _) in reversed(list(enumerate(operands_of(operation)))):
            if span is None:
                window.memory.note_user(command, window)
            elif not window.pinned:  # which is the core's own, so no user can change it
                self._host.watch(command, span, "read" if position else "write")

    def copy(self, order: Order, dst: Window, src: Window) -> Command:
        source, target = (None if side.on_host else side.memory.place for side in (src, dst))
        pinned = all(side.pinned for side in (src, dst) if side.on_host)
        cost = self._costs.copy(order.queue.device, source, target, dst.nbytes, pinned)
        return self._submit(order, "copy", Copy(self._operand(dst), self._operand(src)), cost)

    def fill(self, order: Order, dst: Window, pattern: bytes) -> Command:
        cost = self._costs.kernel(order.queue.device, 0, dst.nbytes)
        return self._submit(order, "fill", Fill(self._operand(dst), pattern), cost)

    def launch(
        self,
        order: Order,
        kernel: SimKernel,
        args: Sequence[Argument],
        sizes: NDRange,
        twin: object = None,
    ) -> Command:
        device, total = order.queue.device, sizes.global_size
        group, left_to_driver = sizes.local_size, None
        signature, limits = kernel.signature, self.devices[device].limits
        if group is None:
            group = choose_local_size(total, signature, limits, self._settings.seed)
            left_to_driver = GroupLimits(group_limit(signature, limits), limits.max_work_item_sizes)
        settings = Launch(
            (),
            total,
            group,
            sizes.offset or (0,) * len(total),
            step_limit=self._settings.step_limit,
            checks=self._settings.checks,
            left_to_driver=left_to_driver,
            track_unspecified=self._follow is not None,
            sub_group_size=signature.sub_group_size or limits.warp_size,
        )
        kernel.compiled  # noqa: B018 - what cannot run is refused here, at the user's call
        if self._inspector.on:
            settings = self._inspector.request(kernel, settings, device)
        args = kernel.with_variables(args, device, order.site)
        used = {index: self._operand(span.window) for index, span in pointer_ranges(args).items()}
        nbytes = sum(operand.window.nbytes for operand in used.values())
        cost = self._costs.kernel(device, math.prod(total), nbytes)
        operation = RunKernel(kernel, tuple(args), used, settings)
        return self._submit(order, kernel.label, operation, cost, twin)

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
            memory.owes_results = True
        else:
            array = Allocation.fresh(nbytes).data
        cost = self._map_cost(order, window, nbytes, back=False)
        span = self._operand(Window.flat(array, 0, nbytes)).span
        assert span is not None
        operation = Map(self._operand(window), span, array, mode, [])
        command = self._submit(order, "map", operation, cost)
        memory.maps += (OpenMap(command, window, mode, array, operation.delivered),)
        return array, command

    def unmap(self, order: Order, memory: SimMemory, array: Bytes) -> Command:
        opened = next((each for each in memory.maps if each.array is array), None)
        if opened is None:
            raise ArgumentError("this array is not mapped from that memory, or not any more")
        others = tuple(each for each in memory.maps if each is not opened)
        window, content = opened.window, None
        # Unless a wait covered the map, the host cannot have put anything in the array.
        if opened.mode != "r" and opened.command.known and not opened.command.causes:
            with self._lock:
                span = self._host.arrays.span(Window.flat(array, 0, array.size))
                content = array.copy(), span.get_flags(array)
                if memory.lender is not None:
                    memory.lender.accept(window)
        elif (
            opened.delivered
            and opened.command.known
            and zlib.crc32(array.data) not in opened.delivered
        ):
            self._reports.read_map_written(opened.command, order.site)
        cost = self._map_cost(order, window, array.size if content else 0, back=True)
        try:
            command = self._submit(order, "unmap", Unmap(Operand(window), content), cost)
        except BackendError:  # its device is lost, and nothing is left to unmap
            memory.maps = others
            raise
        memory.maps = others
        return command

    def marker(self, order: Order, kind: MarkerKind) -> Command:
        self._scheduler.trim_backlog()
        with self._lock:
            number = self._scheduler.next_number()
            command = Command(order.queue, kind, order.site, order.serial, number)
            whole_queue = not order.after and kind != "listed"
            uninterrupted(self._scheduler.submit, command, order.after, whole_queue=whole_queue)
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
