"""Fills a scratch array with zeros, ahead of the atomics that update it."""

from crosswire import gpu, lang
from crosswire.gpu.common.vectors import store_vector
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Spec, dtypes
from crosswire.plugin.layout import ceil_div

GROUP = 512


def clear(array: Pointer, size: Value, *, width: int) -> None:
    first = (lang.group_id() * lang.group_size() + lang.local_id()) * width
    if first < size:
        store_vector(array + first, [0] * width, size - first)


def clearer(array: gpu.Operand, spec: Spec) -> Run:
    """The launch that clears an array of this spec."""
    group, width = min(GROUP, gpu.limits(spec.device).group), VECTOR_BYTES // spec.itemsize
    groups, index = ceil_div(spec.size, group * width), dtypes.int64
    return gpu.launch(spec.device, clear, groups, group, array, spec.size, index=index, width=width)
