"""Sums of exponentials along axes, which neither overflow nor lose their small terms."""

import math
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import Lacking, array, at_least, cast, held, merged, named
from crosswire.numpy.fusing import fused
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def _real(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise Lacking("this function for complex numbers")
    return x if dtypes.kind(x.dtype) == "f" else cast(x, held(float))


@fused
def _log_sum(a: Array, b: Array | None, axis: Any) -> tuple[Array, Array]:
    """The logarithm of the sum's size, and its sign. The greatest terms are summed apart."""
    a = a if b is None else cw.where(b == 0, -math.inf, a)
    top = cw.max(a, axis=axis, keepdims=True)
    is_top, terms = a == top, cw.exp(a - top)
    lead = cw.astype(is_top, a.dtype) if b is None else cw.where(is_top, b, 0)
    lead = cw.sum(lead, axis=axis, keepdims=True)
    rest = cw.sum(cw.where(is_top, 0, terms if b is None else b * terms), axis=axis, keepdims=True)
    total = cw.where(top == -math.inf, 0, lead + rest)
    is_small = cw.abs(rest) < cw.abs(lead)
    log = cw.log(cw.abs(cw.where(is_small, lead, total)))
    return top + (log + cw.log1p(cw.where(is_small, rest / lead, 0))), cw.sign(total)


def logsumexp(
    a: Array, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is not None:
        weights = b if isinstance(b, int | float) else array(b)
        dtype = _real(cw.empty(0, dtype=cw.result_type(a, weights))).dtype
        a, b = cw.broadcast_arrays(cast(a, dtype), cw.asarray(weights, dtype=dtype))
    a = at_least(1, _real(a))
    dtype, wide = a.dtype, dtypes.widened(a.dtype)
    if a.size:
        log, sign = _log_sum(cast(a, wide), None if b is None else cast(b, wide), axis)
    else:
        log = cw.full_like(cw.sum(a, axis=axis, keepdims=True), -math.inf)
        sign = cw.sign(log)
    if b is not None and not return_sign and a.size:
        log = cw.where(sign < 0, math.nan, log)
    if not keepdims:
        axes = tuple(range(a.ndim)) if axis is None else axis
        log, sign = cw.squeeze(log, axes), cw.squeeze(sign, axes)
    return (cast(log, dtype), cast(sign, dtype)) if return_sign else cast(log, dtype)


def _along(function: Any, x: Array, axis: Any) -> Array:
    x = _real(x)
    if not x.size:
        cw.max(x, axis=axis)  # It raises if there is nothing to normalise by.
    if axis is None or isinstance(axis, tuple):
        axes = sorted(k % x.ndim for k in (range(x.ndim) if axis is None else axis))
        moved = cw.moveaxis(x, axes, last := range(x.ndim - len(axes), x.ndim))
        result = function(merged(x, axis)[0], axis=-1)
        return cw.moveaxis(cw.reshape(result, moved.shape), last, axes)
    return function(x, axis=axis)


def softmax(x: Array, axis: Any = None) -> Array:
    return _along(cw.nn.softmax, x, axis)


def log_softmax(x: Array, axis: Any = None) -> Array:
    return _along(cw.nn.log_softmax, x, axis)


FUNCTIONS = named(logsumexp, softmax, log_softmax)
