"""The work that one device of a bare driver has been given, and the waits for it.

A driver's own wait ignores Ctrl-C. So the main thread polls for a moment, where the driver can be
polled, and then has another thread make that wait.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from crosswire.errors import UnsupportedError
from crosswire.gpu import compiling, interrupts
from crosswire.plugin import Device

if TYPE_CHECKING:
    from crosswire.gpu.backend import GpuBackend

# These two were chosen by reasoning, and have not been timed on a GPU.
MOST_PENDING = 4096
"""Launches that may be ahead of the device. Each takes memory in the driver."""
POLL_SECONDS = 200e-6
"""Several times what waking a thread takes, so that the hand-off adds little to any wait."""


class Stream:
    """Making one does not touch the driver."""

    def __init__(self, backend: GpuBackend, device: Device) -> None:
        self._backend, self._device = backend, device
        self._waiter = ThreadPoolExecutor(1, f"crosswire-{device.backend}-wait")
        self.launch: Callable[..., None] = partial(backend.launch, device)
        self.pending = 0
        """Roughly the launches since the last wait. Threads may lose each other's counts."""
        self.used = False
        _STREAMS.append(self)

    def admit(self, launches: int) -> None:
        """Call before enqueuing this much work. It waits if the device is too far behind."""
        if self.pending + launches > MOST_PENDING:
            self.wait()
        self.pending += launches

    def wait(self) -> None:
        """Return once the device has done all its work."""
        if not self.used:
            return
        backend, device = self._backend, self._device
        if not (interrupts.interruptible() and _ends_soon(backend.poller(device))):
            interrupts.call(self._waiter, backend.wait, device)
        self.pending = 0

    def _refuse(self, *_: object) -> NoReturn:
        raise UnsupportedError(
            f"{self._device} cannot be used after fork, as the parent process had started it: "
            "use multiprocessing's 'spawn' start method"
        )


def _ends_soon(has_ended: Callable[[], bool] | None) -> bool:
    deadline = time.perf_counter() + POLL_SECONDS
    while has_ended and time.perf_counter() < deadline:
        if has_ended():
            return True
    return False


def _finish_all() -> None:
    """A driver that is unloaded with work in flight may crash or, in a forked child, hang."""
    for stream in _STREAMS:
        if stream.used:
            with suppress(Exception):
                stream._backend.wait(stream._device)


def _disown_all() -> None:
    """In a forked child the driver's threads are gone, so that any call of it could hang."""
    for stream in _STREAMS:
        vars(stream).update(dict.fromkeys(("launch", "admit", "wait"), stream._refuse))
        # Finalisers call the driver too, so its objects must outlive even the child's exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((stream._backend, compiling.loaded)))
    _STREAMS.clear()


_STREAMS: list[Stream] = []
atexit.register(_finish_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_all, after_in_child=_disown_all)
