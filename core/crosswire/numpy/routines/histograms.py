"""NumPy's counts by bin. Weights add up to the same bits at every call."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import (
    Lacking,
    array,
    at_least,
    cast,
    common_dtype,
    held,
    in_double,
    is_number,
    named,
    parameter,
    placed,
    require,
    require_cast,
    vector,
)
from crosswire.numpy.fusing import formula
from crosswire.numpy.routines.quantiles import FUNCTIONS as _QUANTILES
from crosswire.numpy.routines.ranges import linspace
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def _totals(bins: Array, count: int, weights: Array | None) -> Array:
    ones = cw.broadcast_to(cw.ones((), dtype=cw.int64), bins.shape)
    return cw.segment_sum(ones if weights is None else weights, bins, count)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    bins = array(x)
    bins = cast(bins, dtypes.int64) if isinstance(x, list | tuple) and not bins.size else bins
    if bins.dtype.kind not in "biu":
        raise TypeError(f"bincount counts integers, not {bins.dtype}")
    if bins.ndim != 1 or operator.index(minlength) < 0:
        raise ValueError("bincount takes a vector, and a minlength that is not negative")
    if weights is not None:
        require_cast((weights := array(weights)).dtype, dtypes.float64, "safe")
        weights = in_double(weights)
    least, most = map(int, cw.stack([bins.min(), bins.max()]).tolist()) if bins.size else (0, -1)
    if least < 0:
        raise ValueError("bincount cannot count a negative number")
    bins = cast(bins, dtypes.int32) if bins.dtype == dtypes.bool_ else bins
    totals = _totals(bins, max(most + 1, minlength), weights)
    return totals if bins.size else cast(totals, dtypes.int64)


def _skewed(x: Array, span: float) -> float:
    n, deviation = x.size, float(cw.std(x))
    if n < 3 or not deviation > 0:
        return 0.0
    skew = float(cw.mean(((x - cw.mean(x)) / deviation) ** 3))
    error = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    return span / (1 + math.log2(n) + math.log2(1 + abs(skew) / error))


def _by_quartiles(x: Array, span: float) -> float:
    high, low = _QUANTILES["percentile"](x, [75, 25]).tolist()
    return 2 * (high - low) * x.size ** (-1 / 3)


def _automatic(x: Array, span: float) -> float:
    width = max(_by_quartiles(x, span), _WIDTHS["sqrt"](x, span) / 2)
    return min(width, _WIDTHS["sturges"](x, span))


_WIDTHS: dict[str, Callable[[Array, float], float]] = {
    "sqrt": lambda x, span: span / math.sqrt(x.size),
    "sturges": lambda x, span: span / (math.log2(x.size) + 1),
    "rice": lambda x, span: span / (2 * x.size ** (1 / 3)),
    "scott": lambda x, span: (24 * math.pi**0.5 / x.size) ** (1 / 3) * float(cw.std(x)),
    "doane": _skewed,
    "fd": _by_quartiles,
    "auto": _automatic,
}
"""The rules for the width of a bin, given the values and the distance between their extremes."""


def _estimated(a: Array, rule: str, low: Any, high: Any) -> int:
    if rule not in _WIDTHS:
        raise Lacking(f"the rule {rule!r} for bins")
    a = a[(a >= low) & (a <= high)]
    if not a.size:
        return 1
    # NumPy rounds a span to the dtype of its floats.
    most, least = (a.dtype.type(x.item()) for x in (a.max(), a.min()))
    width = _WIDTHS[rule](a, int(most) - int(least) if a.dtype.kind in "iu" else most - least)
    width = max(width, 1) if width and a.dtype.kind in "iu" else width
    ends = [x.item() if isinstance(x, Array) else x for x in (low, high)]
    return math.ceil((ends[1] - ends[0]) / width) if width else 1


def _outer_edges(a: Array, range: Any) -> tuple[Any, Any]:
    low, high = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
    xp: Any = cw if isinstance(low, Array) or isinstance(high, Array) else np
    if xp is cw:
        low, high = (placed(parameter(end)) for end in (low, high))
    message = "the range of a histogram must be finite, and must not fall"
    require(xp.isfinite(low) & xp.isfinite(high) & (low <= high), message)
    if xp is cw:
        return xp.where(low == high, low - 0.5, low), xp.where(low == high, high + 0.5, high)
    return (low - 0.5, high + 0.5) if low == high else (low, high)


def _given_edges(bins: Any) -> Array:
    edges = parameter(bins)
    if edges.ndim != 1:
        raise ValueError(f"the edges of bins are a vector, not of shape {edges.shape}")
    require(~(edges[:-1] > edges[1:]), "the edges of bins must not fall")
    return placed(edges)


def _count(bins: Any) -> int:
    if (count := operator.index(bins)) < 1:
        raise ValueError(f"a histogram cannot have {count} bins")
    return count


def _samples(a: Array, weights: Any) -> tuple[Array, Array | None]:
    if weights is not None and (weights := array(weights)).shape != a.shape:
        raise ValueError(f"weights of shape {weights.shape} do not fit values of {a.shape}")
    a = cast(a, dtypes.uint8) if a.dtype == dtypes.bool_ else a
    return vector(a), None if weights is None else vector(weights)


def histogram_bin_edges(a: Array, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    a, weights = _samples(a, weights)
    if not isinstance(bins, str) and parameter(bins).ndim:
        return _given_edges(bins)
    if isinstance(bins, str) and weights is not None:
        raise TypeError("no rule for the number of bins takes weights")
    low, high = _outer_edges(a, range)
    count = _estimated(a, bins, low, high) if isinstance(bins, str) else _count(bins)
    dtype = common_dtype(a, *[v if is_number(v) else array(v) for v in (low, high)], 1.0)
    edges: Array = linspace(low, high, count + 1, dtype=dtype)
    require(edges[:-1] < edges[1:], f"the range is too narrow for {count} bins of {dtype}")
    return edges


@formula
def _bin_or_spare(places: Array, x: Array, last: Array, count: int) -> Array:
    """The last bin includes its end. Values outside all bins go to one more, after it."""
    return cw.where((places > 0) & (x <= last), places - 1, count)


def _binned(x: Array, edges: Array) -> Array:
    places = cw.searchsorted(edges[:-1], x, side="right")
    return _bin_or_spare(places, x, edges[-1], len(edges) - 1)


def histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    edges = histogram_bin_edges(a, bins, range, weights)
    a, weights = _samples(a, weights)
    if not len(edges) or (weights is not None and weights.dtype == dtypes.bool_):
        raise Lacking("a histogram without edges, or with booleans as weights")
    counts = _totals(_binned(a, edges), len(edges), weights)[:-1]
    counts = counts if weights is None else cast(counts, weights.dtype)
    return counts / in_double(cw.diff(edges)) / cw.sum(counts) if density else counts, edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    points = array(sample)
    points = points if points.ndim == 2 and hasattr(sample, "shape") else at_least(2, points).T
    columns = cw.unstack(points, axis=1)
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    edges = []
    for x, own, ends in zip(
        columns, bins, [None] * len(columns) if range is None else range, strict=True
    ):
        given = parameter(own).ndim
        edges.append(
            _given_edges(own) if given else linspace(*_outer_edges(x, ends), _count(own) + 1)
        )
    shape, flat = tuple(map(len, edges)), cw.zeros((), dtype=cw.int64)
    for x, own in zip(columns, edges, strict=True):
        flat = flat * len(own) + _binned(x, own)
    if weights is not None:
        require_cast((weights := array(weights)).dtype, dtypes.float64, "safe")
        weights = in_double(weights)
    counts = cw.reshape(_totals(flat, math.prod(shape), weights), shape)
    counts = cw.astype(counts[*[slice(-1)] * len(shape)], held(float))
    if density:
        counts = counts / cw.sum(counts)
        for axis, own in enumerate(edges):
            counts /= cw.reshape(cw.diff(own), (-1,) + (1,) * (len(shape) - axis - 1))
    return counts, edges


def histogram2d(
    x: Array, y: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, ...]:
    if len(x) != len(y):
        raise ValueError(f"x and y have {len(x)} and {len(y)} values")
    shared = hasattr(bins, "__len__") and getattr(bins, "shape", None) != () and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins, bins] if shared else bins, range, density, weights)
    return counts, *edges


FUNCTIONS = named(bincount, histogram_bin_edges, histogram, histogramdd, histogram2d)
