"""The memory of a device whose driver only allocates and copies. Each handle has a ``block``."""

from __future__ import annotations

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from crosswire.plugin import Device, HostArray
from crosswire.plugin.journal import Journal
from crosswire.plugin.pool import Pool

if TYPE_CHECKING:
    from crosswire.gpu.backend import GpuBackend


class Region:
    """The driver's ``memory``, from ``offset`` bytes on.

    ``address`` tells regions apart. It is no pointer, and no later allocation has the same.
    """

    __slots__ = ("__weakref__", "address", "memory", "offset")

    def __init__(self, memory: Any, offset: int, address: int) -> None:
        self.memory, self.offset, self.address = memory, offset, address

    def moved(self, nbytes: int) -> Region:
        return Region(self.memory, self.offset + nbytes, self.address + nbytes)


class View:
    """A handle to memory that ``owner`` keeps from being freed or lent again."""

    __slots__ = ("block", "owner")

    def __init__(self, block: Any, owner: object = None) -> None:
        self.block, self.owner = block, owner


class DeviceMemory:
    """A pool, and a journal whose reports lie on the device and are fetched at each wait."""

    def __init__(self, backend: GpuBackend, device: Device) -> None:
        self._backend, self._device = backend, device
        self._lock, self._end = threading.RLock(), 1 << 12
        self._reports: list[tuple[Any, HostArray]] = []
        self.pool = Pool(device, self._allocate, self._wait, self._lock)
        self.journal = Journal("block.address", self._drain, self._new_reports, self._lock)

    def _allocate(self, nbytes: int) -> Region:
        region = Region(self._backend.allocate(self._device, nbytes), 0, self._end)
        self._end += nbytes
        return region

    def _zeros(self, nbytes: int) -> Any:
        memory = self._backend.allocate(self._device, nbytes)
        self._backend.copy_in(self._device, np.zeros(nbytes, np.uint8), memory, 0)
        return memory

    @cached_property
    def arrivals(self) -> View:
        from crosswire.gpu.launching import ARRIVAL_COUNTERS

        return View(Region(self._zeros(4 * ARRIVAL_COUNTERS), 0, 0))

    def _wait(self) -> None:
        self._backend.wait(self._device)

    def _new_reports(self, offsets: range) -> list[View]:
        """The journal reads each report at its address, which is that of a copy on the host."""
        memory, copy = self._zeros(offsets.stop), np.zeros((len(offsets), 2), np.int64)
        self._reports.append((memory, copy))
        return [View(Region(memory, offset, copy.ctypes.data + offset)) for offset in offsets]

    def _drain(self) -> None:
        self._wait()
        if not self.journal.notes:
            return
        backend, device = self._backend, self._device
        with self._lock:
            for memory, copy in self._reports:
                found = np.empty_like(copy)
                backend.copy_out(device, memory, 0, as_bytes(found))
                for number in np.flatnonzero(found[:, 1]).tolist():
                    copy[number] = found[number]
                    blank = np.zeros_like(found[number])
                    backend.copy_in(device, as_bytes(blank), memory, number * blank.nbytes)


def as_bytes(host: HostArray) -> HostArray:
    """The memory of a contiguous NumPy array."""
    return host.reshape(-1).view(np.uint8)
