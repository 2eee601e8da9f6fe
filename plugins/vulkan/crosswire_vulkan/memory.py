"""Cuts arrays out of large blocks, as a driver allocates slowly, and may allow only 4,096 times.

A block is one buffer over one allocation. Kernels reach it by its address, and so need no
descriptors.
"""

import bisect
import ctypes
from ctypes import byref, c_uint8, c_uint64
from typing import Any, NamedTuple

import numpy as np

from crosswire.plugin import Device, HostArray
from crosswire.plugin.layout import round_up
from crosswire_vulkan import api

BLOCK_BYTES = 64 << 20
"""An array of over half of this gets a block of its own."""
ALIGNMENT = 256
LOCAL, VISIBLE, COHERENT, CACHED = 1, 2, 4, 8
"""The properties of a type of memory. Types with any other are for special uses."""
MAPPED = VISIBLE | COHERENT

_USAGE = 0x1 | 0x2 | 0x20 | 0x20000
"""Both ends of a copy, storage, and an address."""
_WITH_ADDRESS = 2


class Block:
    """``host`` is its bytes, if the host can reach them. ``gaps`` has each free start and end."""

    def __init__(self, buffer: api.Handle, nbytes: int) -> None:
        self.buffer, self.allocation, self.nbytes = buffer, api.Handle(), nbytes
        self.address, self.gaps = 0, [(0, nbytes)]
        self.host: HostArray | None = None

    def take(self, nbytes: int) -> int | None:
        for place, (start, end) in enumerate(self.gaps):
            if end - start >= nbytes:
                self.gaps[place : place + 1] = [(start + nbytes, end)] * (end - start > nbytes)
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        gaps = self.gaps
        first = last = bisect.bisect(gaps, (start, end))
        if first and gaps[first - 1][1] == start:
            first, start = first - 1, gaps[first - 1][0]
        if last < len(gaps) and gaps[last][0] == end:
            last, end = last + 1, gaps[last][1]
        gaps[first:last] = [(start, end)]


class Memory:
    """A part of a block."""

    __slots__ = ("__weakref__", "address", "block", "end", "start")

    def __init__(self, block: Block, start: int, end: int) -> None:
        self.block, self.start, self.end, self.address = block, start, end, block.address + start

    def seen(self, offset: int, nbytes: int) -> HostArray:
        """Some of its bytes, if the host can reach its block."""
        assert self.block.host is not None
        return self.block.host[self.start + offset :][:nbytes]


class Wish(NamedTuple):
    """The properties that a type of memory must have, had better lack, and had better have."""

    needed: int
    avoided: int = 0
    liked: tuple[int, ...] = ()

    def best(self, types: list[tuple[int, int]], allowed: int) -> int:
        """Each type is its properties and the size of its heap. ``allowed`` has a bit for each."""
        # A heap of 256 MiB is the window through which the host sees a card, and is too small.
        return min(
            (size <= 256 << 20, flags & self.avoided, [~flags & x for x in self.liked], -size, k)
            for k, (flags, size) in enumerate(types)
            if allowed >> k & 1 and not self.needed & ~flags and flags < 2 * CACHED
        )[-1]


ON_A_CARD, SHARED = Wish(LOCAL, avoided=VISIBLE), Wish(LOCAL, liked=(MAPPED, CACHED))
STAGING = Wish(MAPPED, liked=(CACHED,))


class Heap:
    """The blocks of one type of memory. One thread at a time may call it."""

    def __init__(
        self, device: Device, handle: api.Handle, types: list[tuple[int, int]], wish: Wish
    ) -> None:
        self._device, self._handle, self._shared = device, handle, list[Block]()
        sample = self._buffer(ALIGNMENT)
        self._type = wish.best(types, self._requirements(sample).memoryTypeBits)
        api.quick.vkDestroyBuffer(handle, sample, None)
        self.flags = types[self._type][0]
        self._maps = not (MAPPED & ~self.flags or wish.avoided & VISIBLE)

    def allocate(self, nbytes: int) -> Memory:
        size = round_up(nbytes, 4)
        if size > BLOCK_BYTES // 2:
            return Memory(self._block(size), 0, size)
        size = round_up(size, ALIGNMENT)
        for block in self._shared:
            if (start := block.take(size)) is not None:
                return Memory(block, start, start + size)
        self._shared.append(self._block(BLOCK_BYTES))
        return self.allocate(nbytes)

    def free(self, block: Block, start: int, end: int) -> None:
        """One empty block is kept, so that a loop does not allocate it at every turn."""
        if block in self._shared:
            block.give_back(start, end)
            if block.gaps != [(0, block.nbytes)] or block is self._shared[0]:
                return
            self._shared.remove(block)
        self._destroy(block)

    def _buffer(self, nbytes: int) -> api.Handle:
        return api.create(self._device, self._handle, "Buffer", size=nbytes, usage=_USAGE)

    def _requirements(self, buffer: api.Handle) -> Any:
        found = api.new("MemoryRequirements")
        api.quick.vkGetBufferMemoryRequirements(self._handle, buffer, byref(found))
        return found

    def _block(self, nbytes: int) -> Block:
        vk, handle, block = api.waiting, self._handle, Block(self._buffer(nbytes), nbytes)
        flags, first = api.new("MemoryAllocateFlagsInfo", flags=_WITH_ADDRESS), api.Handle()
        size, zero = self._requirements(block.buffer).size, c_uint64(0)
        info = api.new("MemoryAllocateInfo", flags, allocationSize=size, memoryTypeIndex=self._type)
        if status := vk.vkAllocateMemory(handle, byref(info), None, byref(block.allocation)):
            block.allocation = api.Handle()
        status = status or vk.vkBindBufferMemory(handle, block.buffer, block.allocation, zero)
        if self._maps and not status:
            status = vk.vkMapMemory(handle, block.allocation, zero, c_uint64(size), 0, byref(first))
        if status:
            self._destroy(block)
            raise api.failure(status, self._device, f"allocate {nbytes} bytes")
        if first.value:
            block.host = np.ctypeslib.as_array(
                ctypes.cast(first, ctypes.POINTER(c_uint8)), (nbytes,)
            )
        vk.vkGetBufferDeviceAddress.restype = c_uint64
        info = api.new("BufferDeviceAddressInfo", buffer=block.buffer)
        block.address = vk.vkGetBufferDeviceAddress(handle, byref(info))
        return block

    def _destroy(self, block: Block) -> None:
        api.waiting.vkDestroyBuffer(self._handle, block.buffer, None)
        api.waiting.vkFreeMemory(self._handle, block.allocation, None)
