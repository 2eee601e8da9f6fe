"""Running sums and products."""

from functools import lru_cache
from typing import Any

from crosswire.functions.casting import astype
from crosswire.functions.reductions import readable_as
from crosswire.functions.views import along
from crosswire.ops import checks
from crosswire.ops.scan import CUMULATIVE_PROD, CUMULATIVE_SUM
from crosswire.plugin import DType, Op, Spec, dtypes
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import SIGNATURES_KEPT, active, apply, apply_into, assign


def _scan(op: Op, x: Array, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    if dtype is not None:
        dtype = dtypes.as_dtype(dtype)
        x = readable_as(x, dtype)
        if dtype == dtypes.bool_:
            # Whether any element so far is true, or all are. A count must not wrap around to 0.
            counted = dtypes.int8 if op is CUMULATIVE_PROD else dtypes.int64
            return astype(_scan(op, x, axis, counted, include_initial), dtype)
    if not include_initial:
        return apply(op, x, axis=axis, dtype=dtype)
    spec, axis = _with_initial(op, spec_of(x), checks.hashable_axes(axis), dtype)
    out = active().empty(spec)
    assign(along(out, axis, 0, 1), op is CUMULATIVE_PROD)
    apply_into(along(out, axis, 1, None), op, x, axis=axis, dtype=spec.dtype)
    return out


@lru_cache(maxsize=SIGNATURES_KEPT)
def _with_initial(op: Op, x: Spec, axis: int | None, dtype: DType | None) -> tuple[Spec, int]:
    """The spec of a result that is one longer, and its axis."""
    call = op.rule(op, x.device, x, axis=axis, dtype=dtype)
    shape, axis = list(x.shape), call.params["axis"]
    shape[axis] += 1
    return Spec(x.device, call.outputs[0].dtype, tuple(shape)), axis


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
