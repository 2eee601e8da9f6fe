"""NumPy's weighted averages, covariances and correlations."""

from typing import Any

import crosswire as cw
from crosswire.functions.casting import widened
from crosswire.functions.host import created
from crosswire.numpy.arguments import (
    array,
    at_least,
    cast,
    common_dtype,
    computed,
    held,
    in_double,
    named,
    parameter,
    placed,
    require,
)
from crosswire.numpy.fusing import fused
from crosswire.ops import checks
from crosswire.plugin import DType, dtypes
from crosswire.runtime.array import Array


def weights_for(a: Array, weights: Array, axis: Any) -> Array:
    """Weights of the array's shape, or of that of some axes, so that they broadcast with it."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError(f"weights of shape {weights.shape} need an axis, for shape {a.shape}")
    axes = checks.some_axes(axis, a.ndim)
    if weights.shape != tuple([a.shape[i] for i in axes]):
        raise ValueError(f"weights of shape {weights.shape} do not fit axes {axes} of {a.shape}")
    return cw.moveaxis(weights[..., *[None] * (a.ndim - len(axes))], range(len(axes)), axes)


@fused
def _weighted(a: Array, w: Array, dtype: DType, axes: Any, keepdims: bool) -> tuple[Array, Array]:
    a, w = (widened(cast(x, dtype)) for x in (a, w))
    total = cw.sum(w, axis=axes, keepdims=keepdims)
    return cast(cw.sum(a * w, axis=axes, keepdims=keepdims) / total, dtype), cast(total, dtype)


def average(
    a: Array,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    axes, keepdims = checks.some_axes(axis, a.ndim), bool(keepdims)
    if weights is None:
        mean = cw.mean(a, axis=axes, keepdims=keepdims)
        if not returned:
            return mean
        return mean, computed(cw.full_like(mean, a.size / mean.size))
    w = weights_for(a, array(weights), axis)
    dtype = common_dtype(a, w)
    dtype = held(dtypes.promote(dtype, dtypes.float64)) if a.dtype.kind in "biu" else dtype
    mean, total = _weighted(a, w, dtype, axes, keepdims)
    require(total != 0, "the weights add up to zero", ZeroDivisionError)
    return (mean, computed(cw.broadcast_to(total, mean.shape).copy())) if returned else mean


def _observed_weights(given: Any, count: int, whole: bool) -> Array:
    weights = parameter(given)
    if whole:
        require(weights == weights.round(), "fweights are whole numbers", TypeError)
    if weights.ndim > 1 or weights.shape[0] != count:
        raise RuntimeError(f"weights of shape {weights.shape} do not fit {count} observations")
    require(~(weights < 0), "a weight cannot be negative")
    return in_double(placed(weights))


def cov(
    m: Array,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    given = [m] if y is None else [m, array(y)]
    if (ddof is not None and ddof != int(ddof)) or any(x.ndim > 2 for x in given):
        raise ValueError("cov takes arrays of at most two axes, and a whole number as ddof")
    if dtype is None:
        dtype = held(dtypes.promote(common_dtype(*given), dtypes.float64))
    turned = [not rowvar and m.ndim != 1, not rowvar and len(at_least(2, given[-1])) != 1]
    parts = [at_least(2, cast(x, dtype)) for x in given]
    parts = [x.T if turn else x for x, turn in zip(parts, turned, strict=False)]
    if not len(parts[0]):
        return cw.empty((0, 0))
    x = parts[0] if y is None else cw.concat(parts)
    checks.require_kind("cov", x.dtype, "fc")
    ddof, count = int(not bias) if ddof is None else ddof, x.shape[1]
    if fweights is aweights is None:
        centred = x - cw.mean(x, axis=1, keepdims=True)
        weighted, freedom = centred, max(count - ddof, 0)
    else:
        counts, trusts = (
            1.0 if given is None else _observed_weights(given, count, whole)
            for given, whole in ((fweights, True), (aweights, False))
        )
        w: Any = counts * trusts
        centred = cast(x - average(x, 1, w, keepdims=True), x.dtype)
        weighted, total = centred * w, cw.sum(w)
        freedom = cw.maximum(total - ddof * cw.sum(w * trusts) / total, 0)
    return created(cw.squeeze(centred @ weighted.T.conj() / freedom))


def corrcoef(x: Array, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = cw.sqrt(cw.linalg.diagonal(c).real)
    c = c / deviations[:, None] / deviations
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        part[...] = cw.clip(part, -1, 1)
    return c


FUNCTIONS = named(average, cov, corrcoef)
