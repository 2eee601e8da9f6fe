"""dpnp's arrays over the plugin's memory. Importing dpnp takes a second, so this loads late."""

from typing import Any

import dpnp
from dpnp.tensor import usm_ndarray

from crosswire.plugin import Handle, Spec, dtypes
from crosswire_sycl.device.memory import Region, stored

_wrap = dpnp.ndarray._create_from_usm_ndarray


def raw(handle: Handle, spec: Spec) -> Any:
    """The ``usm_ndarray`` of a handle, bfloat16 as uint16. It does not keep the pool's loan."""
    block, strides = handle.block, None if spec.contiguous else spec.strides
    offset = block.offset // spec.dtype.itemsize
    return usm_ndarray(spec.shape, stored(spec.dtype), strides, block.memory, offset)


def read(handle: Handle, spec: Spec) -> Any:
    """A view of the values; of bfloat16, a float32 copy."""
    array = _wrap(raw(handle, spec))
    if spec.dtype is dtypes.bfloat16:
        return (array.astype(dtypes.uint32, order="C") << 16).view(dtypes.float32)
    return array


def write(handle: Handle, spec: Spec, value: Any) -> None:
    """Store an array, cast and broadcast."""
    if spec.dtype is dtypes.bfloat16:
        wide = value.astype(dtypes.float32, order="C")
        bits = wide.view(dtypes.uint32)
        value = dpnp.where(dpnp.isnan(wide), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    raw(handle, spec)[...] = value.get_array()


def region(value: Any) -> Region:
    """Where an array starts."""
    array = value.get_array()
    return Region(array.usm_data, array._element_offset * array.itemsize)
