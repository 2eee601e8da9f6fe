"""The ability to share memory with other libraries. The core speaks DLPack for the backend."""

from typing import Any, Protocol, runtime_checkable

from crosswire.plugin.abilities import Addressable
from crosswire.plugin.call import Handle
from crosswire.plugin.device import Device
from crosswire.plugin.spec import Spec

INTERFACES = ("__cuda_array_interface__", "__sycl_usm_array_interface__")
"""The protocols from before DLPack. The ``data`` of each is an address and a read-only flag."""


@runtime_checkable
class Exchanging(Addressable, Protocol):
    """A `Borrowing` backend needs none of this: it shares memory as NumPy does."""

    interface: str
    """Which of `INTERFACES` its library speaks, or an empty string."""

    def from_interface(self, obj: Any) -> Any:
        """A library array with ``__dlpack__``, over the memory that such an interface describes."""

    def dlpack_device(self, device: Device) -> tuple[int, int]:
        """The device's type and number in DLPack."""

    def dlpack_stream(self, device: Device) -> Any:
        """The ``stream`` that a producer is to make wait for its work."""

    def lend(self, handle: Handle, spec: Spec) -> Any:
        """A library array with ``__dlpack__``, which keeps this memory alive. Never of bfloat16.

        It is made and exported within `Backend.bind`, and its consumer must see finished values.
        """

    def wrap(self, address: int, spec: Spec, owner: object) -> Handle:
        """A handle to contiguous memory that lives as long as ``owner``.

        The handle keeps ``owner`` until the device has finished with that memory.
        """
