"""Running sums and products."""

from typing import Any

from crosswire.functions.creation import full
from crosswire.functions.joining import concat
from crosswire.functions.reductions import readable_as
from crosswire.ops import checks
from crosswire.ops.scan import CUMULATIVE_PROD, CUMULATIVE_SUM
from crosswire.plugin import Op, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply


def _scan(op: Op, x: Array, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    if dtype is not None:
        dtype = dtypes.as_dtype(dtype)
        x = readable_as(x, dtype)
    out: Array = apply(op, x, axis=axis, dtype=dtype)
    if not include_initial:
        return out
    axis = checks.one_axis(axis or 0, out.ndim)
    shape = (*out.shape[:axis], 1, *out.shape[axis + 1 :])
    initial = full(shape, op is CUMULATIVE_PROD, dtype=out.dtype, device=out.device)
    return concat([initial, out], axis=axis)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sum along an axis, in the dtype that `sum` gives.

    >>> print(cw.cumulative_sum(cw.asarray([1, 2, 3]), include_initial=True))
    [0 1 3 6]
    """
    return _scan(CUMULATIVE_SUM, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running product along an axis, in the dtype that `prod` gives.

    >>> print(cw.cumulative_prod(cw.asarray([2, 3, 4])))
    [ 2  6 24]
    """
    return _scan(CUMULATIVE_PROD, x, axis, dtype, include_initial)
