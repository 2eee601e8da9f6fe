"""NumPy's medians and quantiles. Each sorts its lines, in which NaN comes last."""

from collections.abc import Callable
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions.casting import floating
from crosswire.numpy.arguments import (
    Function,
    Lacking,
    cast,
    held,
    in_double,
    merged,
    one_or_tuple,
    parameter,
    placed,
    require,
    stored,
)
from crosswire.numpy.fusing import formula
from crosswire.numpy.routines.sorting import sort
from crosswire.numpy.routines.statistics import weights_for
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def _plotting(alpha: float, beta: float) -> Callable[..., Any]:
    return lambda xp, n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest(xp: Any, n: Any, q: Any) -> Any:
    """At a tie, the observation whose rank from 1 is even."""
    return xp.round(n * q) - 1


def _averaged(xp: Any, n: Any, q: Any) -> Any:
    return (xp.ceil(n * q - 1) + xp.floor(n * q - 1) + 1) / 2


_PICKING: dict[str, Callable[..., Any]] = {
    "inverted_cdf": lambda xp, n, q: xp.ceil(n * q - 1),
    "closest_observation": _closest,
    "lower": lambda xp, n, q: xp.floor((n - 1) * q),
    "higher": lambda xp, n, q: xp.ceil((n - 1) * q),
    "nearest": lambda xp, n, q: xp.round((n - 1) * q),
}
_METHODS: dict[str, Callable[..., Any]] = {
    **_PICKING,
    "linear": lambda xp, n, q: (n - 1) * q,
    "midpoint": lambda xp, n, q: (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": _averaged,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}
"""Where quantile ``q`` lies among ``n`` sorted values, after Hyndman and Fan. Each runs on the host
or on the device, as ``xp`` says."""


def _counted(ordered: Array) -> Array:
    """How many of each line are not NaN."""
    return cw.count_nonzero(ordered == ordered, axis=-1, keepdims=True)


def _at(ordered: Array, places: Any) -> Array:
    """Each line at the same positions, or at its own."""
    if places.ndim == 1:
        return cw.take(ordered, placed(places), axis=-1)
    return cw.take_along_axis(ordered, places)


def _spoiled(values: Array, ordered: Array) -> Array:
    """With NaN for each line that has one."""
    last = ordered[..., -1:]
    return values if ordered.dtype.kind in "biu" else cw.where(last != last, last, values)


def median(
    a: Array,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    skips_nan: bool = False,
) -> Any:
    if isinstance(out, Array) and out.dtype.kind not in "fc":
        raise Lacking(f"a median in {out.dtype}")
    lines, kept = merged(a, axis if a.size or not skips_nan else one_or_tuple(axis))
    ordered, n = sort(lines), lines.shape[-1]
    if skips_nan and n and a.dtype.kind not in "biu":
        count = _counted(ordered)
        middle = cw.take_along_axis(ordered, cw.concat([(count - 1) // 2, count // 2], axis=-1))
        values = cw.mean(middle, axis=-1, keepdims=True)
    else:
        values = cw.mean(ordered[..., (n - 1) // 2 : n // 2 + 1], axis=-1, keepdims=True)
        values = _spoiled(values, ordered) if n else values
    return stored(cw.reshape(values, kept if keepdims else lines.shape[:-1]), out)


@formula
def _between(low: Array, high: Array, fraction: Array) -> Array:
    """From the nearer end, so that the result is exact at both."""
    low, high = cast(low, fraction.dtype), cast(high, fraction.dtype)
    span = high - low
    return cw.where(fraction < 0.5, low + span * fraction, high - span * (1 - fraction))


def _interpolated(lines: Array, q: Any, method: str, weak: bool, skips_nan: bool) -> Array:
    ordered = cw.sort(lines)
    n: Any = _counted(ordered) if skips_nan else lines.shape[-1]
    xp: Any = cw if skips_nan or isinstance(q, Array) else np
    whole = method in _PICKING or (method == "linear" and q.dtype.kind in "biu")
    dtype = floating(lines[..., :0]).dtype if weak else held(dtypes.promote(lines.dtype, q.dtype))
    q = placed(q) if xp is cw else q
    q = q.astype(held(float) if xp is cw else float) if q.dtype.kind in "biu" else q
    last = xp.maximum(n - 1, 0) if skips_nan else n - 1
    n = cast(n, q.dtype) if skips_nan else n
    place = xp.minimum(xp.maximum(_METHODS[method](xp, n, q), 0), last)
    below = xp.minimum(place.astype(np.int64), last)
    values = _at(ordered, below)
    if not whole:
        if lines.dtype == dtypes.bool_:
            raise TypeError("booleans cannot be interpolated: use the method 'nearest'")
        fraction = cast(placed(place - below), dtype if dtype.kind not in "biu" else held(float))
        values = _between(values, _at(ordered, xp.minimum(below + 1, last)), fraction)
    return values if skips_nan else _spoiled(values, ordered)


def _weighted(lines: Array, weights: Array, q: Any, skips_nan: bool) -> Array:
    order = cw.argsort(lines)
    ordered, weights = cw.take_along_axis(lines, order), cw.take_along_axis(weights, order)
    weights = cw.where(ordered == ordered, weights, False) if skips_nan else weights
    running = cw.cumulative_sum(in_double(weights), axis=-1)
    shares, q = running / running[..., -1:], placed(q)
    usable = (shares[..., -1] == 1) | (skips_nan & (ordered[..., 0] != ordered[..., 0]))
    require(usable, "the weights are all zero, or are not finite")
    shares = cast(shares, q.dtype) if q.dtype.kind == "f" else shares
    before = (shares[..., None, :] < q[:, None]) | (shares == 0)[..., None, :]
    places = cw.minimum(cw.count_nonzero(before, axis=-1), lines.shape[-1] - 1)
    values = cw.take_along_axis(ordered, places)
    return values if skips_nan else _spoiled(values, ordered)


def _quantiles(scale: int, skips_nan: bool) -> Function:
    def quantile(
        a: Array,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: Any = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Any:
        weak, q = q.__class__ in (int, float), parameter(q)
        if q.dtype.kind == "O":
            raise Lacking("objects as q")
        q = q / scale if scale != 1 else q
        if a.dtype.kind == "c":
            raise TypeError("complex numbers have no quantiles")
        if skips_nan and not a.size:
            raise Lacking("quantiles of nothing")
        if method not in _METHODS or (weights is not None and method != "inverted_cdf"):
            raise ValueError(f"the method is inverted_cdf, or without weights one of {[*_METHODS]}")
        if q.ndim > 2 or q.dtype.kind == "c":
            raise ValueError(f"q is a real number or a vector of them, not {q.dtype} {q.shape}")
        require((q >= 0) & (q <= 1), f"q must be between 0 and {scale}")
        (lines, kept), flat = merged(a, axis), q.reshape(-1)
        if not a.size and (not lines.shape[-1] or axis == ()):
            raise Lacking("quantiles of nothing")
        skips = skips_nan and a.dtype.kind not in "biu"
        if weights is None:
            values = _interpolated(lines, flat, method, weak, skips)
        else:
            require((weights := parameter(weights)) >= 0, "a weight cannot be negative")
            spread = cw.broadcast_to(weights_for(a, placed(weights), axis), a.shape)
            values = _weighted(lines, merged(spread, axis)[0], flat, skips)
        if (
            isinstance(out, Array)
            and out.dtype != values.dtype
            and (method in _PICKING or q.dtype.kind != "f")
        ):
            raise Lacking(f"these quantiles in {out.dtype}")
        shape = (*q.shape, *(kept if keepdims else lines.shape[:-1]))
        return stored(cw.reshape(cw.moveaxis(values, -1, 0), shape), out)

    return quantile


def _nanmedian(a: Array, *args: Any, **options: Any) -> Any:
    return median(a, *args, **options, skips_nan=True)


FUNCTIONS: dict[str, Function] = {
    "median": median,
    "nanmedian": _nanmedian,
    "quantile": _quantiles(1, False),
    "percentile": _quantiles(100, False),
    "nanquantile": _quantiles(1, True),
    "nanpercentile": _quantiles(100, True),
}
