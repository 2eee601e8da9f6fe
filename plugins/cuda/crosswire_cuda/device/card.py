"""What the process holds on each card, and how a thread comes to work on one.

All work goes to the card's default stream, which CuPy and PyTorch use too unless told otherwise.
Only while a thread records a graph does its work go elsewhere.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import ParamSpec, TypeVar

import cupy
from cupy.cuda import runtime

from crosswire.plugin import Device
from crosswire.plugin.journal import Journal
from crosswire.plugin.lazy import PerDevice

Args = ParamSpec("Args")
Result = TypeVar("Result")

SPIN_SECONDS = 0.1
"""A wait spins for this long, as the driver's own does, and then naps for a hundredth of it."""
ARRIVAL_COUNTERS = 1 << 16
_COUNTER_BYTES = 4 * ARRIVAL_COUNTERS
_NOT_READY = 600


@cache
def driver() -> ctypes.CDLL:
    """The driver's library, for the few calls that CuPy lacks or makes with the GIL held."""
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def check(status: int) -> None:
    """Raise the error that a call of `driver` returned."""
    cupy.cuda.driver.check_status(status)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream.null


thread = _Thread()
"""``thread.stream`` is where the calling thread's work goes."""


def on(device: Device, function: Callable[Args, Result]) -> Callable[Args, Result]:
    """``function``, run with the device as the thread's current one, which is then put back."""
    if device.runtime.count == 1:  # type: ignore[attr-defined]
        return function
    index = device.index

    def selected(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        previous = runtime.getDevice()
        if previous == index:
            return function(*args, **kwargs)
        runtime.setDevice(index)
        try:
            return function(*args, **kwargs)
        finally:
            runtime.setDevice(previous)

    return selected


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


class Card:
    """The state of a device that is in use."""

    def __init__(self) -> None:
        self.pool = cupy.cuda.MemoryPool()
        # Blocks count themselves in here to find the last, which leaves the counter at zero again.
        self.arrivals = cupy.cuda.MemoryPointer(cupy.cuda.Memory(_COUNTER_BYTES), 0)
        runtime.memsetAsync(self.arrivals.ptr, 0, _COUNTER_BYTES, 0)


STARTED = PerDevice(lambda device: on(device, Card)())
card = STARTED.__getitem__
"""A device's state. The first call makes its context, which takes a while."""


def _new_reports(offsets: range) -> list[SimpleNamespace]:
    """Host memory that kernels can write, as handles that `launcher` can pass."""
    start = runtime.hostAlloc(offsets.stop, runtime.hostAllocPortable | runtime.hostAllocMapped)
    return [SimpleNamespace(ptr=start + offset) for offset in offsets]


_JOURNALS = PerDevice(lambda device: Journal("ptr", on(device, drain), on(device, _new_reports)))
journal = _JOURNALS.__getitem__
"""A device's journal. Hooks may ask for it, as that makes no context."""
