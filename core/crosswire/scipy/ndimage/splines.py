"""B-splines of orders 0 to 5: their coefficients for an array, and their values at any points."""

import math
from functools import cache, reduce
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import Function
from crosswire.plugin import DType, HostArray, dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import padded, padding_of, working_dtype
from crosswire.scipy.ndimage.linear import along_axis

MARGIN = 12
"""SciPy extends an array by this much before it filters it, in the modes that do not repeat."""
_FILTERED_AS = {"reflect": "reflect", "grid-mirror": "reflect", "nearest": "reflect"}
_FILTERED_AS |= {"grid-wrap": "grid-wrap"}
"""The other modes are filtered, and their outermost taps read, as "mirror" is."""


def _raise_order(weights: Any, t: Any, order: Any) -> None:
    """De Boor's recurrence, in place. The point is ``t`` past a knot."""
    for m in range(1, order + 1):
        weights[m] = t * weights[m - 1] / m
        for k in range(m - 1, 0, -1):
            weights[k] = ((t + (m - k)) * weights[k - 1] + ((k + 1) - t) * weights[k]) / m
        weights[0] = (1 - t) * weights[0] / m


@cache
def _inverse_filter(order: int, eps: float) -> HostArray:
    """What undoes the spline's own smoothing. It falls off so fast that a short sum is exact."""
    samples = np.eye(order + 1)[0]
    _raise_order(samples, 0.0 if order % 2 else 0.5, order)
    poles = [z for z in np.roots(np.trim_zeros(samples)).real if abs(z) < 1]
    radius = math.ceil(math.log(eps / 4) / math.log(max(map(abs, poles))))
    distances = abs(np.arange(-radius, radius + 1))
    whole = reduce(
        lambda a, b: np.convolve(a, b, "same"), [(1 - z) / (1 + z) * z**distances for z in poles]
    )
    return (whole + whole[::-1]) / 2


def coefficients(x: Array, order: int, axes: Any, mode: str, dtype: DType) -> Array:
    padding_of(mode)
    weights = _inverse_filter(order, float(np.finfo(working_dtype(x.dtype, dtype)).eps))
    for axis in axes:
        x = along_axis(x, weights, axis, dtype, _FILTERED_AS.get(mode, "mirror"), 0)
    return x


def _cycled(c: Any, period: Any) -> Any:
    return c - period * cw.floor(c / period) if period > 0 else 0


def _inside(c: Any, n: Any, mode: str, reach: Any) -> Any:
    """The coordinate within reach of an axis of length ``n`` that has the same value, or NaN."""
    if 0 <= c <= n - 1:
        return c
    if mode in ("nearest", "grid-constant"):
        return cw.clip(c, -reach, n - 1 + reach)
    if mode == "mirror":
        turned = _cycled(c, 2 * n - 2)
        return min(turned, 2 * n - 2 - turned)
    if mode in ("reflect", "grid-mirror"):
        turned = _cycled(c + 0.5, 2 * n)
        return min(turned, 2 * n - turned) - 0.5
    if mode == "wrap":
        return _cycled(c, n - 1) if c > 0 else n - 1 - _cycled(-c, n - 1)
    return _cycled(c, n) if mode == "grid-wrap" else math.nan


def _reach(order: Any) -> Any:
    """From this far outside an array, no tap falls inside."""
    return order // 2 + 1


def _digits(high: Any, low: int, base: int, ndim: int) -> tuple[Any, ...]:
    """A tap's step along each axis. ``low`` has the last two."""
    leading = [high // base ** (ndim - 3 - d) % base for d in range(ndim - 2)]
    return (*leading, low // base, low % base) if ndim > 1 else (low,)


def _mirrored(place: Any, last: Any) -> Any:
    """A place just outside an axis is reflected into it. The clamp spares the index its check."""
    return min(max(min(abs(place), 2 * last - place), 0), last)


def _term(source: Any, firsts: Any, weights: Any, digits: tuple[Any, ...]) -> Any:
    axes = range(source.ndim)
    term = source[tuple([_mirrored(firsts[d] + digits[d], source.shape[d] - 1) for d in axes])]
    for weight in tuple([weights[d, digits[d]] for d in axes]):
        term *= weight
    return term


def _sampled(
    source: Any, point: Any, order: Any, mode: str, cval: Any, border: Any, index: Any
) -> Any:
    """``source`` is padded by ``border``, which is twice the reach, or 0 for mirrored taps."""
    ndim, reach = source.ndim, _reach(order)
    weights = cw.ones((ndim, order + 1), dtype=source.dtype)
    firsts, is_inside = cw.zeros(ndim, dtype=index), True
    for d, (given, length) in enumerate(zip(point, source.shape, strict=True)):
        c = _inside(given, length - 2 * border, mode, reach) + (0 if order % 2 else 0.5)
        is_inside = is_inside & (abs(c) < length + reach)
        firsts[d] = cw.astype(cw.floor(c), index) + (border - order // 2)
        _raise_order(weights[d], cw.astype(c - cw.floor(c), source.dtype), order)
    # The taps of the last two axes are written out, so that their places are constants.
    total, written = source.dtype.type(0), (order + 1) ** min(ndim, 2)
    for high in range((order + 1) ** ndim // written):
        taps = [_digits(high, low, order + 1, ndim) for low in range(written)]
        for term in tuple([_term(source, firsts, weights, digits) for digits in taps]):
            total += term
    return total if is_inside else cval


def listed(place: Any, ndim: int, points: Any) -> Any:
    """A way to place the outputs: ``points`` has a row for each axis."""
    return tuple([float(points[d, place[0]]) for d in range(ndim)])


def affine(place: Any, ndim: int, table: Any) -> Any:
    """Another way: the last row is added to the place, and the rest are a matrix and a shift."""
    moved = tuple([i + table[-1][k] for k, i in enumerate(place)])
    return tuple([_along(moved, table[d]) for d in range(ndim)])


def _along(place: Any, row: Any) -> Any:
    total = row[-1]
    for term in tuple([c * row[k] for k, c in enumerate(place)]):
        total += term
    return total


@cache
def _kernel(placing: Function, mode: str, order: int, border: int, index: DType) -> Function:
    def resample(sources: Any, table: Any, margin: Any, cval: Any, out: Any) -> None:
        for place in cw.parallel(*out.shape):
            point = tuple([c + margin for c in placing(place[1:], sources.ndim - 1, table)])
            value = _sampled(sources[place[0]], point, order, mode, cval, border, index)
            # An integer is rounded away from 0 at a half, and saturates.
            is_whole = out.dtype.kind in "iu"
            out[place] = value + math.copysign(0.5, value) if is_whole else value

    return cw.kernel(resample)


def resampled(
    x: Array,
    placing: Function,
    table: Any,
    out: Array,
    order: int,
    mode: str,
    cval: Any,
    prefilter: bool,
) -> None:
    """Each real array along the first axis of ``x``, at the points that ``placing`` gives."""
    dtype, axes = working_dtype(x.dtype, out.dtype), range(1, x.ndim)
    is_flat_outside, margin = mode in ("nearest", "grid-constant"), 0
    x = cw.astype(x, dtype, copy=False)
    if prefilter and order > 1:
        margin = MARGIN * is_flat_outside
        x = padded(x, [(0, 0), *[(margin, margin) for _ in axes]], mode, cval)
        x = coefficients(x, order, axes, mode, dtype)
    outside, border = (
        mode if is_flat_outside else _FILTERED_AS.get(mode, "mirror"),
        2 * _reach(order),
    )
    border *= outside != "mirror" or min(x.shape[1:]) <= border
    x = padded(x, [(0, 0), *[(border, border) for _ in axes]], outside, cval)
    index = dtypes.int32 if max(x.shape) < 2**30 else dtypes.int64
    _kernel(placing, mode, order, border, index)(x, table, margin, float(cval), out)
