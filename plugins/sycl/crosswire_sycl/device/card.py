"""What the process holds on each device, and the one order of the work there.

dpnp's work goes to a SYCL queue, and own kernels to an in-order OpenCL queue. Only one
of the two has work at any time: whoever comes next waits for the other to run dry.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import dpctl
from dpctl.memory import MemoryUSMHost
from dpctl.utils import SequentialOrderManager

from crosswire.gpu.interrupts import interruptible
from crosswire.gpu.launching import ARRIVAL_COUNTERS
from crosswire.plugin import Device
from crosswire.plugin.journal import Journal
from crosswire.plugin.lazy import PerDevice
from crosswire.plugin.pool import Pool
from crosswire_sycl.device import opencl, waiter
from crosswire_sycl.device.memory import Region, View, allocate

Prepared: TypeAlias = tuple[Any, ...]
"""A kernel object, and the arguments of ``clEnqueueNDRangeKernel`` that follow it."""

MOST_PENDING = 4096
"""Launches that may be ahead of the device. Each takes memory in the driver."""


class Card:
    """The state of a device that is in use. Hold ``lock`` to enqueue anything."""

    def __init__(self, device: Device) -> None:
        sycl_device = device.runtime.found[device.index]  # type: ignore[attr-defined]
        on_cpu = device.info.kind == "cpu"
        self.lock = threading.RLock()
        # Not in order, as dpnp orders its own work. In order, a kernel would wait for host tasks
        # that need the GIL, and oneMKL waits for kernels while it holds the GIL.
        self.queue = dpctl.SyclQueue(sycl_device)
        self._has_stream = not device.info.drawback
        if self._has_stream:
            self.stream = opencl.Stream(self.queue, on_cpu)
        self.usm_type = "shared" if on_cpu else "device"
        self.largest_array: int = sycl_device.max_mem_alloc_size
        """In bytes. An Arc A770 of 16 GiB takes 4."""
        # One lock for both, as dpnp's calls allocate and the pool drains.
        self.pool = Pool(
            device, partial(allocate, self.queue, shared=on_cpu), self.drain, self.lock
        )
        self.retired: list[Region] = []
        self.recording: list[Any] | None = None
        """While there is one, launchers add to it what they would have enqueued."""
        self.brief = False
        """While it is set, the shared kernels' launches are submitted as brief ones."""
        self.pending = 0
        self.library_busy = False
        self.journal = Journal(
            "block.address", self.drain, self._new_reports, self.lock, lambda: not self.pending
        )

    def hand_to_library(self) -> None:
        """Call before work goes to ``queue``."""
        if self.pending or self.retired:
            self._finish_kernels()
        self.library_busy = True

    def submit(self, launches: Sequence[Prepared], brief: bool) -> None:
        """Enqueue kernels whose arguments are set, or run brief ones at once on an idle CPU."""
        if self.library_busy:
            self._finish_library()
        elif self.pending >= MOST_PENDING:
            self._finish_kernels()
        stream = self.stream
        queue = stream.immediate if brief and not self.pending else None
        if queue is None:
            queue = stream.queue
            self.pending += len(launches)
        for launch in launches:
            if status := stream.enqueue(queue, *launch):
                opencl.check(status)
        if self.pending:
            stream.flush(queue)

    def drain(self) -> None:
        """Wait for the work so far."""
        with self.lock:
            if self.library_busy:
                self._finish_library()
            self._finish_kernels()

    def mark(self) -> Callable[[], float]:
        """What waits for the work so far, and gives the time at which it ended, in seconds."""
        with self.lock:
            if not self._has_stream:
                self.drain()
                return partial(float, time.perf_counter())
            if self.library_busy:
                self._finish_library()
            self.pending += 1
            event = self.stream.mark()

        def ended() -> float:
            if not opencl.has_ended(event):
                self.drain()
            return opencl.end_time(event)

        return ended

    @cached_property
    def arrivals(self) -> View:
        """The counters of `launching.ARRIVALS`."""
        region = allocate(self.queue, 4 * ARRIVAL_COUNTERS, shared=False)
        region.memory.memset(0)
        # Threads that get here together must end with the same one.
        return vars(self).setdefault("arrivals", View(region))

    def _new_reports(self, offsets: range) -> list[View]:
        memory = MemoryUSMHost(offsets.stop, queue=self.queue)
        return [View(Region(memory, offset)) for offset in offsets]

    def _finish_kernels(self) -> None:
        if self.pending and interruptible():
            waiter.wait(partial(opencl.has_ended, self.stream.mark()), self.stream.finish)
        elif self.pending:
            self.stream.finish()
        self.pending = 0
        # dpnp keeps the memory of its own work alive.
        self.retired.clear()

    def _finish_library(self) -> None:
        if interruptible():
            # A barrier alone does not wait for host tasks, which oneMKL's routines are on a CPU.
            event = self.queue.submit_barrier(SequentialOrderManager[self.queue].submitted_events)
            complete = dpctl.event_status_type.complete
            waiter.wait(lambda: event.execution_status == complete, self.queue.wait)
        else:
            self.queue.wait()
        self.library_busy = False


STARTED = PerDevice(Card)
card = STARTED.__getitem__
"""A device's state. The first call makes its queues."""


def _settle() -> None:
    """Memory is about to be freed: by this process as it exits, or by a forked child as it does.

    Freeing waits for the kernels that use it, which in a child never end.
    """
    for started in list(STARTED.values()):
        started.queue.wait()
        if started.pending:
            started.stream.finish()


def _disown() -> None:
    """The parent's cards are kept alive, so that no finaliser calls the driver."""
    _INHERITED.extend(STARTED.values())
    STARTED.clear()


_INHERITED: list[Card] = []
atexit.register(_settle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_settle, after_in_child=_disown)
