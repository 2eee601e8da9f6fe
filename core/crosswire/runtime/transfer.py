"""Copies of contiguous arrays between devices and the host, by the shortest way.

Where the host can reach one side, the other side's backend copies straight from or into it. A
pooled block that a card copies a second time is registered with that card, which makes it one DMA.
A backend that can copy between its own devices is asked first.
"""

import os
import threading
import weakref
from functools import cache

import numpy as np

from crosswire.plugin import Device, HostArray, journal
from crosswire.plugin.host_blocks import allocator, new_block
from crosswire.plugin.pool import Pool
from crosswire.runtime.array import Array
from crosswire.runtime.reference import REFERENCE

PINNED_FROM = 1 << 20
"""Bytes. Smaller copies gain too little to pay for registering their memory."""
POOLED = range(4 << 20, 1 << 30)
"""Bytes of the downloads that land in reused memory. Fresh pages halve the rate of a copy."""
CHUNK = 64 << 20
"""Bytes on the host at a time, between two devices whose memory the host cannot reach."""

# The blocks that each card has copied, by address, and whether they are registered.
_COPIED: dict[tuple[Device, int], bool] = {}
_PINNING = threading.RLock()


@cache
def _landings() -> Pool[HostArray]:
    return Pool(REFERENCE, new_block)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_landings.cache_clear)


def host_view(x: Array) -> HostArray | None:
    """The array's own memory as a NumPy array, where the host can reach it."""
    as_host = getattr(x.device.runtime, "as_host", None)
    return as_host(x._handle, x._spec) if as_host else None


def upload(host: HostArray, target: Array) -> None:
    if target.size:
        target.device.runtime.upload(host, target._handle, target._spec)


def download(source: Array) -> HostArray:
    pooled = source.nbytes in POOLED
    host = (
        allocator(_landings(), source._spec)() if pooled else np.empty(source.shape, source.dtype)
    )
    if source.size:
        source._spec.device.runtime.download(source._handle, source._spec, host)
    return host


def copy(source: Array, target: Array) -> None:
    """Copy to another device's array of the same shape and dtype."""
    if not source.size:
        return
    origin = source.device
    if notes := journal.of(target.device):
        notes.renew(target._handle, target.nbytes)
    if _copied_directly(source, target):
        return
    if (landing := host_view(target)) is not None:
        _pin(target, origin)
        origin.runtime.download(source._handle, source._spec, landing)
    elif (host := host_view(source)) is not None:
        _pin(source, target.device)
        upload(host, target)
    elif source.nbytes <= CHUNK:
        upload(download(source), target)
    else:
        _in_chunks(source, target)


def _copied_directly(source: Array, target: Array) -> bool:
    backend, peer = source.device.runtime, target.device
    if backend is not peer.runtime or not hasattr(backend, "copy_to_peer"):
        return False
    return backend.copy_to_peer(source._handle, source._spec, target._handle, peer)


def _pin(x: Array, card: Device) -> None:
    find, pin = getattr(x.device.runtime, "block", None), getattr(card.runtime, "pin", None)
    if x.nbytes < PINNED_FROM or not (find and pin) or (block := find(x._handle)) is None:
        return
    key = card, block.address
    with _PINNING:
        if key not in _COPIED:
            _COPIED[key] = False
            weakref.finalize(block.owner, _COPIED.pop, key).atexit = False
        elif not _COPIED[key]:
            _COPIED[key] = True
            weakref.finalize(block.owner, pin(card, block.address, block.nbytes)).atexit = False


def _in_chunks(source: Array, target: Array) -> None:
    """Download each chunk while a thread uploads the one before."""
    from concurrent.futures import Future, ThreadPoolExecutor

    step = CHUNK // source.dtype.itemsize
    stages = [np.empty(step, source.dtype) for _ in range(2)]
    with ThreadPoolExecutor(1) as uploader:
        uploads: list[Future[None]] = []
        for turn, start in enumerate(range(0, source.size, step)):
            host = stages[turn % 2][: source.size - start]
            piece = source._view(host.shape, None, start)
            source.device.runtime.download(piece._handle, piece._spec, host)
            if uploads:
                uploads[-1].result()
            uploads.append(uploader.submit(upload, host, target._view(host.shape, None, start)))
        uploads[-1].result()
