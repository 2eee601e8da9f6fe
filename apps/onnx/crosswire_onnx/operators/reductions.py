"""Reductions and running totals. Each keeps its input's type."""

from collections.abc import Callable
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx.operators.indexing import along
from crosswire_onnx.operators.table import Ints, axis_of, operator, single
from crosswire_onnx.values import Tensor, cast, is_float, namespace, widened


def _extreme(x: Tensor, name: str, **how: Any) -> Tensor:
    """Over no elements, it gives the other end of the type's range."""
    xp = namespace(x)
    if x.dtype.kind == "b":
        return (xp.any if name == "max" else xp.all)(x, **how)
    if x.size:
        return getattr(xp, name)(x, **how)
    ends = (
        (-np.inf, np.inf) if is_float(x.dtype) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )
    return xp.full(xp.sum(x, **how).shape, ends[name == "min"], dtype=x.dtype)


def _log_sum_exp(x: cw.Array, axis: tuple[int, ...], keepdims: bool) -> cw.Array:
    x = x if is_float(x.dtype) else x * 1.0
    peak = _extreme(x, "max", axis=axis, keepdims=True)
    peak = cw.where(cw.isfinite(peak), peak, 0)
    total = cw.log(cw.sum(cw.exp(x - peak), axis=axis, keepdims=True)) + peak
    return total if keepdims else cw.squeeze(total, axis)


_ANYWHERE: dict[str, Callable[..., Tensor]] = {
    "ReduceMax": lambda x, **how: _extreme(x, "max", **how),
    "ReduceMin": lambda x, **how: _extreme(x, "min", **how),
    "ReduceProd": lambda x, **how: namespace(x).prod(x, **how),
    "ReduceSum": lambda x, **how: namespace(x).sum(x, **how),
}
_ON_A_DEVICE: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": lambda x, **how: cw.sum(cw.abs(x), **how),
    "ReduceL2": lambda x, **how: cw.sqrt(cw.sum(x * x, **how)),
    "ReduceLogSum": lambda x, **how: cw.log(cw.sum(x, **how)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMean": cw.mean,
    "ReduceSumSquare": lambda x, **how: cw.sum(x * x, **how),
}


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(
        x: Tensor, axes: Ints | int | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        axes = [axes] if isinstance(axes, int) else axes
        chosen = tuple(axes or (() if noop_with_empty_axes else range(x.ndim)))
        return cast(function(widened(x), axis=chosen, keepdims=bool(keepdims)), x.dtype)

    return reduced


for _op_type, _function in (_ANYWHERE | _ON_A_DEVICE).items():
    _runs = "anywhere" if _op_type in _ANYWHERE else "on a device"
    operator(_op_type, runs=_runs, reads="axes")(_reduction(_function))


def _search(function: Callable[..., cw.Array]) -> Callable[..., cw.Array]:
    def position(x: cw.Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> cw.Array:
        if not select_last_index:
            return function(x, axis=axis, keepdims=bool(keepdims))
        from_end = function(cw.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - from_end

    return position


operator("ArgMax")(_search(cw.argmax))
operator("ArgMin")(_search(cw.argmin))


def hardmax(x: cw.Array, axis: int) -> cw.Array:
    axis = axis_of(axis, x.ndim)
    return cast(
        cw.argmax(x, axis=axis, keepdims=True) == along(axis, x.ndim, x.shape[axis]), x.dtype
    )


def _running(name: str) -> Callable[..., Tensor]:
    def totals(x: Tensor, axis: Any, *, exclusive: int, reverse: int) -> Tensor:
        xp, axis = namespace(x), axis_of(single(axis), x.ndim)
        given = xp.flip(x, axis=axis) if reverse else x
        found = getattr(xp, name)(widened(given), axis=axis, include_initial=bool(exclusive))
        found = found[(slice(None),) * axis + (slice(x.shape[axis]),)]
        return cast(xp.flip(found, axis=axis) if reverse else found, x.dtype)

    return totals


operator("CumSum", runs="anywhere", reads="axis")(_running("cumulative_sum"))
operator("CumProd", runs="anywhere", reads="axis")(_running("cumulative_prod"))
