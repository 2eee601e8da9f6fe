"""Sharing a card's memory with other libraries."""

import weakref
from typing import Any

import cupy

from crosswire.plugin import Device, Handle, Spec
from crosswire_cuda.device.card import drain, journal
from crosswire_cuda.device.contexts import card_of, on, on_card

DLPACK_CUDA = 2
DEFAULT_STREAM = 1
"""DLPack's number for the stream that CUDA calls 0."""


class _Loan:
    """Lives as long as any handle to borrowed memory."""


class _OnOneOfSeveral:
    """An array as it is lent where there are several cards."""

    def __init__(self, array: Any) -> None:
        self._array, self.__dlpack__ = array, array.__dlpack__

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # A consumer would wait for the default stream of its own current card, not for this one's.
        drain()
        return self._array.__cuda_array_interface__


class Exchange:
    """The `Exchanging` part of the backend."""

    interface = "__cuda_array_interface__"
    count = 1
    """How many cards the driver shows."""

    def from_interface(self, obj: Any) -> Any:
        # CuPy would copy another card's memory to the current one, and wait for the wrong stream.
        address = self.count > 1 and obj.__cuda_array_interface__["data"][0]
        return (on_card(card_of(address), cupy.asarray) if address else cupy.asarray)(obj)

    def dlpack_device(self, device: Device) -> tuple[int, int]:
        return DLPACK_CUDA, device.index

    def dlpack_stream(self, device: Device) -> int:
        return DEFAULT_STREAM

    def lend(self, handle: Handle, spec: Spec) -> Any:
        journal(spec.device).check(handle, spec)
        array = spec.device.runtime.read(handle, spec)
        return array if self.count == 1 else _OnOneOfSeveral(array)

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
