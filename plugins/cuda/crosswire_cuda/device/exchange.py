"""Sharing a card's memory with other libraries."""

import weakref
from typing import Any

import cupy

from crosswire.plugin import Device, Handle, Spec
from crosswire_cuda.device.card import journal, on

DLPACK_CUDA = 2
DEFAULT_STREAM = 1
"""DLPack's number for the stream that CUDA calls 0."""


class _Loan:
    """Lives as long as any handle to borrowed memory."""


class Exchange:
    """The `Exchanging` part of the backend."""

    interface = "__cuda_array_interface__"

    def from_interface(self, obj: Any) -> Any:
        return cupy.asarray(obj)

    def dlpack_device(self, device: Device) -> tuple[int, int]:
        return DLPACK_CUDA, device.index

    def dlpack_stream(self, device: Device) -> int:
        return DEFAULT_STREAM

    def lend(self, handle: Handle, spec: Spec) -> Any:
        journal(spec.device).check(handle, spec)
        return spec.device.runtime.read(handle, spec)

    def wrap(self, address: int, spec: Spec, owner: object) -> Handle:
        loan = _Loan()
        weakref.finalize(loan, on(spec.device, _give_back), owner).atexit = False
        memory = cupy.cuda.UnownedMemory(address, spec.nbytes, loan, spec.device.index)
        handle = cupy.cuda.MemoryPointer(memory, 0)
        journal(spec.device).renew(handle, spec.nbytes)
        return handle


def _give_back(owner: object) -> None:
    """Its library may reuse the memory at once on another stream, so our work must have ended."""
    cupy.cuda.Stream.null.synchronize()
