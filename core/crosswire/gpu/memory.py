"""The memory of a device whose driver only allocates and copies. Each handle has a ``block``."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from crosswire.errors import OutOfMemoryError
from crosswire.gpu.stream import MOST_PENDING, Stream
from crosswire.plugin import Device, Handle, HostArray
from crosswire.plugin.journal import REPORT_BYTES, Journal
from crosswire.plugin.pool import SMALLEST_BLOCK, Pool

if TYPE_CHECKING:
    from crosswire.gpu.backend import GpuBackend

SMALL_COPY = 1 << 20
"""The most bytes that are copied to a device between two waits for it."""
LARGEST_COPY = 256 << 20
"""Ctrl-C is noticed between copies. At 1 GB/s, one of these takes a quarter of a second."""
SLAB_BYTES = 128 << 10
"""Holds a report for each note that a journal keeps, so that a wait fetches them in one copy."""


class Region:
    """The driver's ``memory``, from ``offset`` bytes on.

    ``address`` tells regions apart. It is no pointer, and no later allocation has the same.
    ``whole`` is the region that this one was `moved` from, if any.
    """

    __slots__ = ("__weakref__", "address", "memory", "offset", "whole")

    def __init__(self, memory: Any, offset: int, address: int, whole: Region | None = None) -> None:
        self.memory, self.offset, self.address, self.whole = memory, offset, address, whole

    def moved(self, nbytes: int) -> Region:
        return Region(self.memory, self.offset + nbytes, self.address + nbytes, self.whole or self)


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
        self._largest = backend.largest_allocation(device) or sys.maxsize
        self._slabs: list[_Slab] = []
        self.stream = Stream(backend, device)
        self.pool = Pool(device, self._allocate, self.stream.wait, self._lock)
        self.journal = Journal("block.address", self._drain, self._new_reports, self._lock)

    def allocator(self, nbytes: int) -> Callable[[], Handle]:
        if nbytes > self._largest:
            return partial(self._refuse, nbytes)
        return self.pool.lender(nbytes, self.journal)

    def upload(self, host: HostArray, target: Region) -> None:
        for piece, offset in _pieces(host, target.offset):
            self.stream.admit(1 + piece.size * MOST_PENDING // SMALL_COPY)
            self._backend.copy_in(self._device, piece, target.memory, offset)

    def download(self, source: Region, host: HostArray) -> None:
        for piece, offset in _pieces(host, source.offset):
            self._backend.copy_out(self._device, source.memory, offset, piece)

    @cached_property
    def arrivals(self) -> View:
        from crosswire.gpu.launching import ARRIVAL_COUNTERS

        return vars(self).setdefault("arrivals", View(self._zeros(4 * ARRIVAL_COUNTERS)))

    def _allocate(self, nbytes: int) -> Region:
        self.stream.admit(0)  # In a forked child, this raises before the driver is called.
        self.stream.used = True
        # The pool rounds sizes up, which must not take an array that fits past the limit.
        memory = self._backend.allocate(self._device, min(nbytes, self._largest))
        # With a gap, as an empty view may start where its array ends.
        start, self._end = self._end, self._end + nbytes + SMALLEST_BLOCK
        return Region(memory, 0, start)

    def _refuse(self, nbytes: int) -> NoReturn:
        raise OutOfMemoryError(
            f"{self._device} cannot allocate {nbytes / 2**20:,.1f} MiB: its driver allows "
            f"{self._largest / 2**20:,.1f} MiB in one array; split the array, or use another device"
        )

    def _zeros(self, nbytes: int) -> Region:
        """Memory for the life of the process, which counts against no limit."""
        with self._lock:
            try:
                region = self._allocate(nbytes)
            except MemoryError:
                self.pool.trim()
                region = self._allocate(nbytes)
        self.upload(np.zeros(nbytes, np.uint8), region)
        return region

    def _new_reports(self, offsets: range) -> list[View]:
        """The journal reads each report at its address, which is that of a copy on the host."""
        with self._lock:
            if not self._slabs or self._slabs[-1].used + offsets.stop > SLAB_BYTES:
                self._slabs.append(_Slab(self._zeros(SLAB_BYTES), np.zeros(SLAB_BYTES, np.uint8)))
            slab = self._slabs[-1]
            start, slab.used = slab.used, slab.used + offsets.stop
        memory, address = slab.region.memory, slab.copy.ctypes.data
        return [View(Region(memory, start + k, address + start + k)) for k in offsets]

    def _drain(self) -> None:
        self.stream.wait()
        if not self.journal.notes:
            return
        with self._lock:
            for slab in self._slabs:
                found = np.empty(slab.used, np.uint8)
                self.download(slab.region, found)
                lengths = found.view(np.int64)[1::2]
                for start in (np.flatnonzero(lengths) * REPORT_BYTES).tolist():
                    report = slice(start, start + REPORT_BYTES)
                    slab.copy[report] = found[report]
                    self.upload(np.zeros(REPORT_BYTES, np.uint8), slab.region.moved(start))


@dataclass
class _Slab:
    """Reports on the device, of which the first ``used`` bytes have been handed out."""

    region: Region
    copy: HostArray
    used: int = 0


def _pieces(host: HostArray, offset: int) -> Iterator[tuple[HostArray, int]]:
    """The bytes of a contiguous NumPy array, each piece with its offset on the device."""
    flat = host.reshape(-1).view(np.uint8)
    for start in range(0, flat.size, LARGEST_COPY):
        yield flat[start : start + LARGEST_COPY], offset + start
