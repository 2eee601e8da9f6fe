"""Reductions over any axes.

A call's ``axis`` is a sorted tuple, which may be empty, and its input is never empty. The output's
dtype may be wider than the input's. ``argmin`` and ``argmax`` count in row-major order. A
``prod``, ``mean``, ``var`` or ``std`` is right wherever it can be represented, whatever becomes of
its partial results.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from crosswire.kernels.moments import fills_range
from crosswire.ops import checks, scaling
from crosswire.plugin import Call, Device, DType, Op, Spec, dtypes

_TOTALS: dict[str, DType] = {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}


def total_dtype(device: Device, dtype: DType) -> DType:
    """What a sum or product of this dtype gives."""
    return _TOTALS.get(dtype.kind, dtype)


def widens(given: DType, wanted: DType) -> bool:
    """Whether a kernel can total one dtype in another: that is of its kind, and holds it."""
    return dtypes.kind(given) == dtypes.kind(wanted) and dtypes.promote(given, wanted) == wanted


def accumulator_dtype(call: Call) -> DType:
    """What a library is to add in. It may add one by one, where a float32 total stalls at 2^24."""
    (x,), (out,) = call.inputs, call.outputs
    if out.dtype.kind in "biu":
        return out.dtype
    return dtypes.promote(x.dtype, out.dtype, call.device.default_float)


def _spread_dtype(device: Device, dtype: DType) -> DType:
    return dtypes.real_of(checks.floating(device, dtype))


# Kinds accepted, result dtype, result over no elements.
_TABLE: dict[str, tuple[str, Callable[[Device, DType], DType], float | None]] = {
    "sum": ("biufc", total_dtype, 0),
    "prod": ("biufc", total_dtype, 1),
    "mean": ("biufc", checks.floating, math.nan),
    "var": ("biufc", _spread_dtype, math.nan),
    "std": ("biufc", _spread_dtype, math.nan),
    "min": ("biuf", lambda device, dtype: dtype, None),
    "max": ("biuf", lambda device, dtype: dtype, None),
    "argmin": ("biuf", lambda device, dtype: dtypes.int64, None),
    "argmax": ("biuf", lambda device, dtype: dtypes.int64, None),
    "any": ("biufc", lambda device, dtype: dtypes.bool_, False),
    "all": ("biufc", lambda device, dtype: dtypes.bool_, True),
}


def _rule(
    op: Op, device: Device, x: Spec, *, axis: checks.Axes, keepdims: bool, **params: Any
) -> Call:
    kinds, result, of_nothing = _TABLE[op.name]
    checks.require_arrays(op, x)
    checks.require_kind(op, x.dtype, kinds)
    axes = tuple(sorted(checks.some_axes(axis, x.ndim)))
    shape, count = list(x.shape), 1
    for reduced in reversed(axes):
        count *= shape[reduced]
        shape[reduced : reduced + 1] = [1] if keepdims else []
    if count == 0 and of_nothing is None:
        raise ValueError(f"{op} of no elements has no value: shape {x.shape}, axis {axis}")
    dtype = result(device, x.dtype) if params.get("dtype") is None else params["dtype"]
    return Call(
        op,
        device,
        (x,),
        (Spec(device, dtype, tuple(shape)),),
        {"axis": axes, "keepdims": bool(keepdims), **params},
        operations=x.size,
        constant=of_nothing if count <= max(params.get("correction", 0), 0) else None,
    )


def _resized(call: Call, inputs: tuple[Spec, ...], out: Spec | None) -> Spec | None:
    whole = len(call.params["axis"]) == inputs[0].ndim
    return (
        call.outputs[0]
        if whole and inputs[0].size > max(call.params.get("correction", 0), 0)
        else None
    )


def _library(xp: Any, call: Call) -> Callable[[Any], Any]:
    (x,), (out,), name, axes = call.inputs, call.outputs, call.op.name, call.params["axis"]
    working = accumulator_dtype(call) if name in ("sum", "prod", "mean", "var", "std") else x.dtype
    function, stored = _of_rows(xp, call, working), call.device.runtime.library_dtype(working)
    # One last axis suits every library: some reduce one axis only, and some read () as "all".
    order = (*(a for a in range(x.ndim) if a not in axes), *axes)

    def reduce(value: Any) -> Any:
        rows = xp.reshape(xp.permute_dims(value, order), (out.size, x.size // out.size))
        return xp.reshape(function(xp.astype(rows, stored, copy=False)), out.shape)

    return reduce


def _of_rows(xp: Any, call: Call, working: DType) -> Callable[[Any], Any]:
    name, extreme = call.op.name, fills_range(call.inputs[0].dtype, working)
    function = partial(getattr(xp, name), axis=1)
    if name == "prod" and working.kind in "fc":
        last = slice(-1, None)
        return lambda rows: scaling.running_product(xp, call.device, rows, working, last)
    if name == "mean" and extreme:
        return partial(scaling.mean, xp)
    if name not in ("var", "std"):
        return function

    def spread(rows: Any) -> Any:
        if extreme or dtypes.real_of(working) == dtypes.float32:
            # The library's own centring then takes out the rounding of this mean.
            rows = rows - xp.mean(rows, axis=1, keepdims=True)
        return function(rows, correction=call.params["correction"])

    return (lambda rows: scaling.spread(xp, name, rows, working, spread)) if extreme else spread


REDUCTIONS = {name: Op(name, "reduce", _rule, _library, resize=_resized) for name in _TABLE}
