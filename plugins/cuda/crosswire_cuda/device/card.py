"""What the process holds on each card.

All work goes to the card's default stream, which CuPy and PyTorch use too unless told otherwise.
Only while a thread records a graph does its work go elsewhere.
"""

import ctypes
import threading
import time
from types import SimpleNamespace

import cupy
from cupy.cuda import runtime

from crosswire.gpu.launching import ARRIVAL_COUNTERS
from crosswire.plugin import Device
from crosswire.plugin.journal import Journal
from crosswire.plugin.lazy import PerDevice
from crosswire_cuda.device.contexts import check, driver
from crosswire_cuda.device.contexts import on as on

SPIN_SECONDS = 0.1
"""A wait spins for this long, as the driver's own does, and then naps for a hundredth of it."""
_COUNTER_BYTES = 4 * ARRIVAL_COUNTERS
_NOT_READY = 600

LIMITS: dict[Device, int | None] = {}
"""What ``limit_memory`` was last given, which a card that is yet to start takes up when it does."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream.null


thread = _Thread()
"""``thread.stream`` is where the calling thread's work goes."""


def wait_for(event: cupy.cuda.Event) -> None:
    """Wait with the GIL released. The main thread polls, as the driver's wait ignores Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        return event.synchronize()
    query, handle = driver().cuEventQuery, ctypes.c_void_p(event.ptr)
    naps_from = time.monotonic() + SPIN_SECONDS
    while (status := query(handle)) == _NOT_READY:
        if time.monotonic() > naps_from:
            time.sleep(SPIN_SECONDS / 100)
    return check(status)


def drain() -> None:
    """Wait for the work so far on the current card."""
    # An event leaves out the work that other threads add meanwhile.
    event = cupy.cuda.Event(disable_timing=True)
    runtime.eventRecord(event.ptr, 0)
    wait_for(event)


def pool_limit(device: Device) -> int:
    """At most the card's size. Past that, Windows and WSL hand out the host's memory."""
    return min(LIMITS.get(device) or device.info.memory, device.info.memory)


class Card:
    """The state of a device that is in use."""

    def __init__(self, device: Device) -> None:
        self.pool = cupy.cuda.MemoryPool()
        self.pool.set_limit(size=pool_limit(device))
        # Blocks count themselves in here to find the last, which leaves the counter at zero again.
        self.arrivals = cupy.cuda.MemoryPointer(cupy.cuda.Memory(_COUNTER_BYTES), 0)
        runtime.memsetAsync(self.arrivals.ptr, 0, _COUNTER_BYTES, 0)


STARTED = PerDevice(lambda device: on(device, Card)(device))
card = STARTED.__getitem__
"""A device's state. The first call makes its context, which takes a while."""


def _new_reports(offsets: range) -> list[SimpleNamespace]:
    """Host memory that kernels can write, as handles that `launcher` can pass."""
    start = runtime.hostAlloc(offsets.stop, runtime.hostAllocPortable | runtime.hostAllocMapped)
    return [SimpleNamespace(ptr=start + offset) for offset in offsets]


_JOURNALS = PerDevice(lambda device: Journal("ptr", on(device, drain), on(device, _new_reports)))
journal = _JOURNALS.__getitem__
"""A device's journal. Hooks may ask for it, as that makes no context."""
