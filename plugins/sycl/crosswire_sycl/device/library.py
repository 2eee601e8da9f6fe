"""dpnp's arrays over the plugin's memory, and its functions in the device's order.

Importing dpnp takes a second, so this module loads late.
"""

import threading
from collections.abc import Callable
from typing import Any

import dpnp
from dpctl.memory import USMAllocationError
from dpnp.tensor import usm_ndarray

from crosswire.errors import OutOfMemoryError
from crosswire.plugin import Call, Device, Handle, Spec, dtypes
from crosswire_sycl.device.card import card
from crosswire_sycl.device.memory import Adopted, Region, stored

_LOCK = threading.RLock()
"""dpnp deadlocks when several threads are the first to use one of its functions."""
_BFLOAT16_NAN = 0x7FC0
_wrap = dpnp.ndarray._create_from_usm_ndarray


def bind(function: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """``function``, in its turn on the device. Short of memory, it trims the pool and retries."""
    on = card(device)

    def bound(*args: Any) -> Any:
        with on.lock:
            for _ in range(2):
                on.hand_to_library()
                try:
                    with _LOCK:
                        return function(*args)
                except USMAllocationError:
                    on.pool.trim()
        raise OutOfMemoryError(f"{device} has no room for dpnp's workspace")

    return bound


def declines(call: Call) -> str | None:
    """Why dpnp's function must not run a call, if it must not."""
    name = call.op.name
    if name in ("eig", "eigvals"):
        return "it computes that on the host"
    if name == "nextafter" and call.outputs[0].dtype == dtypes.bfloat16:
        return "it has no bfloat16"
    if name == "floor_divide" and dtypes.kind(call.outputs[0].dtype) == "f":
        return "it floors the rounded quotient: 1.0 // 0.1 is 10"
    if name in ("argmin", "argmax") and dtypes.kind(call.inputs[0].dtype) == "f":
        return "it does not give the first of several NaNs"
    return None


def raw(handle: Handle, spec: Spec) -> Any:
    """The ``usm_ndarray`` of a handle, bfloat16 as uint16. It does not keep the pool's loan."""
    block, strides = handle.block, None if spec.contiguous else spec.strides
    offset = block.offset // spec.dtype.itemsize
    return usm_ndarray(spec.shape, stored(spec.dtype), strides, block.memory, offset)


def read(handle: Handle, spec: Spec) -> Any:
    """A view of the values; a copy of a reversed view, and of bfloat16 in float32."""
    card(spec.device).hand_to_library()
    array = _wrap(raw(handle, spec))
    if spec.dtype is dtypes.bfloat16:
        return (array.astype(dtypes.uint32, order="C") << 16).view(dtypes.float32)
    # `dpnp.where` writes out of bounds for reversed views, and many ops' definitions call it.
    return array.copy(order="C") if min(spec.strides, default=0) < 0 else array


def write(handle: Handle, spec: Spec, value: Any) -> None:
    """Store an array, cast and broadcast."""
    card(spec.device).hand_to_library()
    if spec.dtype is dtypes.bfloat16:
        wide = value.astype(dtypes.float32, order="C")
        bits = wide.view(dtypes.uint32)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        value = dpnp.where(dpnp.isnan(wide), _BFLOAT16_NAN, nearest_even)
    raw(handle, spec)[...] = value.get_array()


def adopt(value: Any, spec: Spec) -> Handle:
    """The handle of a new array, which is copied only into another layout or dtype."""
    on = card(spec.device)
    # Under a limit every array comes from the pool, which does the counting.
    if value.dtype == spec.dtype and value.flags.c_contiguous and on.pool.limit is None:
        array = value.get_array()
        return Adopted(Region(array.usm_data, array._element_offset * array.itemsize), on.retired)
    handle = spec.device.runtime.allocator(spec)()
    write(handle, spec, value)
    return handle
