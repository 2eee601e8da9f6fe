"""Sharing a device's memory with other libraries."""

from types import SimpleNamespace
from typing import Any

from dpctl.memory import as_usm_memory

from crosswire.plugin import Device, Handle, Spec
from crosswire_sycl.device.card import card
from crosswire_sycl.device.memory import Adopted, Region, View

DLPACK_ONE_API = 14


class Exchange:
    """The `Exchanging` part of the backend."""

    interface = "__sycl_usm_array_interface__"
    found: list[Any]

    def from_interface(self, obj: Any) -> Any:
        # Not `dpnp.asarray`, which copies to the default queue.
        from dpnp.tensor import asarray

        return asarray(obj)

    def dlpack_device(self, device: Device) -> tuple[int, int]:
        return DLPACK_ONE_API, self.found[device.index].get_device_id()

    def dlpack_stream(self, device: Device) -> Any:
        return card(device).queue

    def lend(self, handle: Handle, spec: Spec) -> Any:
        from crosswire_sycl.device import library

        card(spec.device).journal.wait(handle, spec)
        block = handle.block
        memory = _kept_by(handle, block.memory._pointer, block.memory.nbytes, spec.device)
        return library.raw(View(Region(memory, block.offset)), spec)

    def wrap(self, address: int, spec: Spec, owner: object) -> Handle:
        on = card(spec.device)
        with on.lock:
            # The producer's barrier is in dpnp's queue, which own kernels must now wait for.
            on.hand_to_library()
        handle = Adopted(Region(_kept_by(owner, address, spec.nbytes, spec.device)), on.retired)
        on.journal.renew(handle, spec.nbytes)
        return handle


def _kept_by(owner: object, address: int, nbytes: int, device: Device) -> Any:
    """A memory object of dpctl's, on the device's queue, that keeps ``owner`` alive."""
    facts = {
        "version": 1,
        "data": (address, True),
        "typestr": "|u1",
        "shape": (nbytes,),
        "strides": None,
        "syclobj": card(device).queue,
    }
    return as_usm_memory(SimpleNamespace(__sycl_usm_array_interface__=facts, owner=owner))
