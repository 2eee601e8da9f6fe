"""Running sums and products along one axis.

The input has at least one axis, any strides, and is never empty. ``axis`` counts from the front.
The output has the input's shape, and its dtype or a wider one. It is contiguous or, for
``include_initial``, all of a contiguous array but the first position along ``axis``. Rounding
errors must not pile up: a running float32 sum of 2^25 ones ends at 2^25. A running product is
right wherever it can be represented, even after one that could not.
"""

from collections.abc import Callable
from typing import Any

from crosswire.ops import checks, scaling
from crosswire.ops.reduce import accumulator_dtype, total_dtype
from crosswire.plugin import Call, Device, DType, Op, Spec


def _rule(
    op: Op,
    device: Device,
    x: Spec,
    *,
    axis: int | None,
    dtype: DType | None,
    out: Spec | None = None,
) -> Call:
    checks.require_arrays(op, x)
    if axis is None and x.ndim != 1:
        raise ValueError(f"{op} needs an axis for an array of shape {x.shape}")
    out = out or x.dense(total_dtype(device, x.dtype) if dtype is None else dtype)
    checks.require_kind(op, out.dtype, "iufc")
    params = {"axis": checks.one_axis(axis or 0, x.ndim), "dtype": out.dtype}
    return Call(op, device, (x,), (out,), params, operations=x.size)


def _library(xp: Any, call: Call) -> Callable[[Any], Any]:
    function, axis = getattr(xp, call.op.name), call.params["axis"]
    working = accumulator_dtype(call)
    dtype = call.device.runtime.library_dtype(working)
    if call.op.name == "cumulative_sum" or working.kind not in "fc":
        return lambda x: function(x, axis=axis, dtype=dtype)

    def multiply(x: Any) -> Any:
        rows = xp.astype(xp.moveaxis(x, axis, -1), dtype, copy=False)
        products = scaling.running_product(xp, call.device, rows, working, slice(None))
        return xp.moveaxis(products, -1, axis)

    return multiply


CUMULATIVE_SUM = Op("cumulative_sum", "scan", _rule, _library)
CUMULATIVE_PROD = Op("cumulative_prod", "scan", _rule, _library)
