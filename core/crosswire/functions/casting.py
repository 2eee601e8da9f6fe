"""Changing dtypes."""

from typing import Any

from crosswire.functions.host import asarray, created, is_scalar
from crosswire.ops import checks
from crosswire.ops.elementwise import ASTYPE
from crosswire.plugin import DType, dtypes
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply
from crosswire.runtime.selection import DeviceLike


def astype(
    x: Array, dtype: Any, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Array:
    """The values in another dtype. With ``copy=False``, ``x`` itself if nothing changes.

    A float becomes an integer by rounding toward zero. Beyond the integer's range it gives the
    nearer end, and NaN gives 0.

    >>> print(cw.astype(cw.asarray([1.7, -1.7]), cw.int32))
    [ 1 -1]
    >>> print(cw.astype(cw.asarray([300.0, -cw.inf, cw.nan]), cw.uint8))
    [255   0   0]
    """
    if device is not None:
        return asarray(x, dtype=dtype, device=device, copy=copy or None)
    dtype = dtypes.as_dtype(dtype)
    if not copy and dtype == spec_of(x).dtype:
        return x
    result = apply(ASTYPE, x, dtype=dtype)
    return result if result._spec.shape or is_scalar(x) else created(result)


def floating(x: Array) -> Array:
    """The array itself, or its integers as the default float."""
    spec = spec_of(x)
    return astype(x, spec.device.default_float) if spec.dtype.kind in "biu" else x


def widened(x: Array) -> Array:
    """`floating`, with 16-bit floats as float32: what a result of several steps is computed in."""
    x = floating(x)
    return astype(x, dtypes.float32) if x.dtype.itemsize == 2 else x


def common_dtype(*arrays: Array) -> DType:
    """The dtype that these arrays promote to."""
    specs = [spec_of(x) for x in arrays]
    return checks.common_dtype(specs[0].device, specs)


def promoted(x1: Array, x2: Array) -> tuple[Array, Array]:
    """Both arrays in their common dtype."""
    if spec_of(x1).dtype is spec_of(x2).dtype:
        return x1, x2
    dtype = common_dtype(x1, x2)
    return astype(x1, dtype, copy=False), astype(x2, dtype, copy=False)
