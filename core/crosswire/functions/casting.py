"""Changing dtypes."""

from typing import Any

from crosswire.functions.host import asarray
from crosswire.ops.elementwise import ASTYPE
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply
from crosswire.runtime.selection import DeviceLike


def astype(
    x: Array, dtype: Any, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Array:
    """The values in another dtype. With ``copy=False``, ``x`` itself if nothing changes.

    >>> print(cw.astype(cw.asarray([1.7, -1.7]), cw.int32))
    [ 1 -1]
    """
    if device is not None:
        return asarray(x, dtype=dtype, device=device, copy=copy or None)
    dtype = dtypes.as_dtype(dtype)
    return x if not copy and dtype == x.dtype else apply(ASTYPE, x, dtype=dtype)
