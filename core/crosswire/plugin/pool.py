"""A pool of memory blocks, for backends whose library has none."""

from __future__ import annotations

import gc
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from types import MethodType
from typing import Any, Generic, TypeVar

from crosswire.errors import OutOfMemoryError
from crosswire.plugin import lengths
from crosswire.plugin.device import Device, Memory
from crosswire.plugin.journal import Journal
from crosswire.plugin.layout import next_power_of_two

Block = TypeVar("Block")

SMALLEST_BLOCK = 256
SIZES_PER_DOUBLING = 16
IDLE_ALLOWANCE = 256 << 20
"""Idle blocks are kept up to this, or up to the most that was ever in use, if that is more."""
ROOMY = 8
"""While lengths vary, a block may be up to twice as large as asked, if the pool could hold so many
times as much as it does."""

_IN_HOST_MEMORY: list[weakref.ref[Pool[Any]]] = []


class Lease(Generic[Block]):
    """A block on loan. It goes back to the pool with the last reference to this object."""

    # The finaliser is a built-in method, as Ctrl-C is lost where it lands in one written in Python.
    __slots__ = ("__del__", "block")
    block: Block


class Pool(Generic[Block]):
    """Lends blocks by size class. Lending an idle block takes no lock.

    ``allocate(nbytes)`` makes a block or raises `MemoryError`. A block is freed by dropping it,
    after ``drain()`` has waited for the work that may still use it. If ``drain`` takes a
    reentrant lock under which blocks are also borrowed, pass that as ``lock``.
    """

    def __init__(
        self,
        device: Device,
        allocate: Callable[[int], Block],
        drain: Callable[[], object] = lambda: None,
        lock: AbstractContextManager[object] | None = None,
    ) -> None:
        self.limit: int | None = None
        self._device, self._allocate, self._drain = device, allocate, drain
        self._shelves: dict[int, list[Block]] = {}
        # A lease that dies in a cycle puts its block back, but only after the collector has cleared
        # the weak references to all that the cycle alone held. So the pool holds every block too.
        self._blocks: dict[int, Block] = {}
        self._held = self._peak = 0
        self._lock = lock or threading.RLock()
        if device.info.in_host_memory:
            _IN_HOST_MEMORY.append(weakref.ref(self))

    def lender(self, nbytes: int, journal: Journal | None = None) -> Callable[[], Lease[Block]]:
        """A function that lends a block of at least ``nbytes`` at each call.

        Where the leases are a device's handles, its ``journal`` is told of each.
        """
        size = _size_class(nbytes)
        if lengths.vary() and (self._held + size) * ROOMY <= self._capacity():
            size = next_power_of_two(size)  # The next length may be a little greater.
        shelf = self._shelves.setdefault(size, [])

        put_back = shelf.append
        notes, spoiled = (journal.notes, journal.spoiled) if journal else ((), ())

        def lend() -> Lease[Block]:
            try:
                block, give_back = shelf.pop(), put_back
            except IndexError:
                block = None
            if block is None:
                block, give_back = self._larger(size) or (self._grow(size), put_back)
            lease: Any = Lease()
            lease.block, lease.__del__ = block, MethodType(give_back, block)
            if (notes or spoiled) and journal:
                journal.renew(lease, nbytes)
            return lease

        return lend

    def memory(self) -> Memory:
        """Where several pools draw on the host's memory, what one has lent is not free in any."""
        total = self.limit or self._device.info.memory
        free = total - self._lent()
        if self._device.info.in_host_memory:
            sharing = [pool for ref in _IN_HOST_MEMORY if (pool := ref())]
            host = max(total, *[pool._device.info.memory for pool in sharing])
            free = min(free, host - sum([pool._lent() for pool in sharing]))
        return Memory(max(0, free), total)

    def trim(self) -> None:
        """Free every idle block."""
        with self._lock:
            dropped = []
            for size, shelf in list(self._shelves.items()):
                try:
                    while True:
                        dropped.append(self._blocks.pop(id(shelf.pop())))
                        self._held -= size
                except IndexError:
                    continue
            self._drain()

    def _capacity(self) -> int:
        return self.limit or self._device.info.memory or sys.maxsize

    def _lent(self) -> int:
        return self._held - self._idle()

    def _idle(self) -> int:
        return sum(size * len(shelf) for size, shelf in list(self._shelves.items()))

    def _larger(self, size: int) -> tuple[Block, Callable[[Block], None]] | None:
        """The least idle block of up to twice the size, and what puts it back.

        Where lengths change from call to call, most would otherwise be new, and slow to touch.
        """
        if not lengths.vary() or self._held * ROOMY > self._capacity():
            return None
        most = 2 * size
        while (size := _size_class(size + 1)) <= most:
            if shelf := self._shelves.get(size):
                with suppress(IndexError):  # Another thread may have been quicker.
                    return shelf.pop(), shelf.append
        return None

    def _grow(self, size: int) -> Block:
        with self._lock:
            idle = self._idle()
            self._peak = max(self._peak, self._held - idle + size)
            if idle > max(IDLE_ALLOWANCE, self._peak):
                self.trim()
            block = self._new(size)
            if block is None:
                self.trim()
                block = self._new(size)
            if block is None:
                gc.collect()  # Arrays may be waiting in cycles.
                self.trim()
                block = self._new(size)
        if block is None:
            raise out_of_memory(self._device, size)
        return block

    def _new(self, size: int) -> Block | None:
        if self._held + size > self._capacity():
            return None
        try:
            block = self._allocate(size)
        except MemoryError:
            return None
        self._blocks[id(block)] = block
        self._held += size
        return block


def _size_class(nbytes: int) -> int:
    grain = max(SMALLEST_BLOCK, (1 << nbytes.bit_length()) // (2 * SIZES_PER_DOUBLING))
    return max(grain, -(-nbytes // grain) * grain)


def out_of_memory(device: Device, nbytes: int) -> OutOfMemoryError:
    """The error for an allocation that did not fit."""
    free, total = device.memory()
    return OutOfMemoryError(
        f"{device} cannot allocate {nbytes / 2**20:,.1f} MiB: {free / 2**20:,.1f} of "
        f"{total / 2**20:,.1f} MiB are free; delete arrays, or use shard() or another device"
    )
