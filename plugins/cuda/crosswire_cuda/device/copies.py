"""Copies between NumPy's memory and a card, and between cards.

The link moves pinned memory only. Other memory goes through pinned chunks, which several threads
fill or empty while the link is busy, as one thread alone reaches a fifth of its rate.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial

import cupy
import numpy as np
from cupy.cuda import runtime

from crosswire.plugin import Device, Handle, HostArray, Kernel, Spec
from crosswire_cuda.device.card import drain, journal, on, thread, wait_for

INLINE_BYTES = 64 << 10
"""The driver puts an upload of up to this size into the stream itself."""
CHUNK_BYTES = 4 << 20
SMALLEST_CHUNK_BYTES = 1 << 20
THREADED_BYTES = 16 << 20
"""Between one chunk and this, the driver's own download is faster than waking the threads."""
THREADS = min(8, os.cpu_count() or 1)

_PORTABLE = 1
_PEER_ACCESS_ALREADY_ENABLED = 704
_HELPERS = ThreadPoolExecutor(THREADS, "crosswire-cuda-copy")


class _Chunk:
    """Pinned memory, and the event that follows the last transfer to or from it."""

    def __init__(self) -> None:
        self.address = runtime.hostAlloc(CHUNK_BYTES, runtime.hostAllocPortable)
        self.event = cupy.cuda.Event(disable_timing=True)

    def transfer(self, target: int, source: int, nbytes: int) -> None:
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, 0)
        runtime.eventRecord(self.event.ptr, 0)


_Pair = list[_Chunk]
_Pieces = Iterator[tuple[int, int]]
_IDLE: dict[Device, list[_Pair]] = {}


def upload(device: Device, host: HostArray, handle: Handle) -> None:
    address, nbytes = host.ctypes.data, host.nbytes
    pinned = _is_pinned(address, nbytes)
    if not pinned and nbytes > INLINE_BYTES:
        return _in_chunks(_send, device, host, handle)
    runtime.memcpyAsync(handle.ptr, address, nbytes, runtime.memcpyHostToDevice, 0)
    return drain() if pinned else None


def download(handle: Handle, spec: Spec, host: HostArray) -> None:
    device, nbytes = spec.device, host.nbytes
    if nbytes > SMALLEST_CHUNK_BYTES and (
        nbytes < THREADED_BYTES or _is_pinned(host.ctypes.data, nbytes)
    ):
        # First, so that Ctrl-C cannot leave a transfer queued for memory that is then freed.
        journal(device).wait(handle, spec)
        runtime.memcpy(host.ctypes.data, handle.ptr, nbytes, runtime.memcpyDeviceToHost)
    else:
        fetch = partial(_in_chunks, _fetch, device, host, handle)
        journal(device).wait(handle, spec, fetch if nbytes else None)


def stage(spec: Spec, to_host: bool) -> tuple[HostArray, Kernel]:
    """`Staging.stage`. The memory is in no pool, as the driver's own free waits for the card."""
    nbytes = spec.nbytes
    memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(nbytes, _PORTABLE), 0)

    def run(handle: Handle) -> None:
        ends = (memory.ptr, handle.ptr) if to_host else (handle.ptr, memory.ptr)
        runtime.memcpyAsync(*ends, nbytes, runtime.memcpyDefault, thread.stream.ptr)

    host = np.frombuffer(memory, spec.dtype, spec.size).reshape(spec.shape)
    return host, Kernel(on(spec.device, run), "staged copy", capturable=True)


def to_peer(source: Handle, spec: Spec, target: Handle, peer: Device) -> bool:
    """`Peering.copy_to_peer`. The source's card must be the current one."""
    if not _reaches(spec.device.index, peer.index):
        return False
    journal(spec.device).check(source, spec)
    # Unlike its asynchronous form, this keeps its place among the work of both cards.
    runtime.memcpyPeer(target.ptr, peer.index, source.ptr, spec.device.index, spec.nbytes)
    return True


@cache
def _reaches(current: int, peer: int) -> bool:
    """Open the way from the current card to another, if there is one."""
    if not runtime.deviceCanAccessPeer(current, peer):
        return False
    try:
        runtime.deviceEnablePeerAccess(peer)
    except runtime.CUDARuntimeError as error:  # Another library did, or there are too many peers.
        return error.status == _PEER_ACCESS_ALREADY_ENABLED
    return True


def pin(address: int, nbytes: int) -> Callable[[], None]:
    try:
        runtime.hostRegister(address, nbytes, _PORTABLE)
    except runtime.CUDARuntimeError:
        return lambda: None  # The copies still work, through the chunks.
    return partial(runtime.hostUnregister, address)


def _is_pinned(address: int, nbytes: int) -> bool:
    return nbytes > 0 and all(
        runtime.pointerGetAttributes(end).type == runtime.memoryTypeHost
        for end in (address, address + nbytes - 1)
    )


def _in_chunks(
    move: Callable[[_Pair, _Pieces, int, int], None],
    device: Device,
    host: HostArray,
    handle: Handle,
) -> None:
    """Share the pieces among this thread and the helpers, each with a pair of chunks."""
    nbytes, idle = host.nbytes, _IDLE.setdefault(device, [])
    size = min(CHUNK_BYTES, max(SMALLEST_CHUNK_BYTES, nbytes // (4096 * 2 * THREADS) * 4096))
    pieces = [(start, min(size, nbytes - start)) for start in range(0, nbytes, size)]
    left = iter(pieces)

    def work() -> None:
        try:
            pair = idle.pop()
        except IndexError:
            pair = [_Chunk(), _Chunk()]
        try:
            move(pair, left, host.ctypes.data, handle.ptr)
        finally:
            idle.append(pair)

    helpers = []
    for _ in range(min(THREADS, len(pieces) // 2) - 1):
        with suppress(RuntimeError):  # At exit there are none, and this thread does it all.
            helpers.append(_HELPERS.submit(on(device, work)))
    try:
        work()
    finally:
        pieces.clear()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def _send(pair: _Pair, pieces: _Pieces, host: int, address: int) -> None:
    for start, size in pieces:
        pair.reverse()
        wait_for(pair[0].event)
        ctypes.memmove(pair[0].address, host + start, size)
        pair[0].transfer(address + start, pair[0].address, size)


def _fetch(pair: _Pair, pieces: _Pieces, host: int, address: int) -> None:
    arriving = None
    while True:
        pair.reverse()
        if piece := next(pieces, None):
            pair[0].transfer(pair[0].address, address + piece[0], piece[1])
        if arriving:
            wait_for(pair[1].event)
            ctypes.memmove(host + arriving[0], pair[1].address, arriving[1])
        if not (arriving := piece):
            return
