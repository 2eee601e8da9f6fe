"""NumPy's functions of sampled values: sliding sums, derivatives, integrals and interpolation."""

import math
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions.casting import floating, widened
from crosswire.numpy.arguments import (
    Lacking,
    along,
    array,
    at_least,
    cast,
    common_dtype,
    computed,
    in_double,
    is_number,
    named,
    operands,
    parameter,
    placed,
)
from crosswire.numpy.fusing import fused
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def _slid(a: Array, v: Array, mode: Any) -> Array:
    """The sums of products as ``v`` slides along ``a``, which is at least as long."""
    if a.ndim != 1 or v.ndim != 1 or not v.size:
        raise ValueError(f"shapes {a.shape} and {v.shape} are not both vectors with elements")
    m, dtype = len(v), common_dtype(a, v)
    paddings = {"valid": (0, 0), "same": (m // 2, (m - 1) // 2), "full": (m - 1, m - 1)}
    if (mode := [*paddings][mode] if mode in (0, 1, 2) else mode) not in paddings:
        raise ValueError(f"mode is 'valid', 'same' or 'full', not {mode!r}")
    a, v = (cast(x, dtypes.float32 if dtype == dtypes.bool_ else dtype) for x in (a, v))
    return cast(cw.nn.conv(a[None], v[None, None], padding=[paddings[mode]])[0], dtype)


def correlate(a: Array, v: Array, mode: Any = "valid") -> Array:
    return _slid(a, v.conj(), mode) if a.size >= v.size else _slid(v.conj(), a, mode)[::-1].copy()


def convolve(a: Array, v: Array, mode: Any = "full") -> Array:
    long, short = (at_least(1, x) for x in ((a, v) if a.size >= v.size else (v, a)))
    return _slid(long, short[::-1], mode)


@fused
def _on_segments(x: Array, after: Array, xp: Array, fp: Array, left: Array, right: Array) -> Array:
    """``after`` counts the points of ``xp`` that are not past each of ``x``."""
    first = cw.clip(after - 1, 0, max(len(xp) - 2, 0))
    second = cw.minimum(first + 1, len(xp) - 1)
    x0, x1, f0, f1 = xp[first], xp[second], fp[first], fp[second]
    slope = (f1 - f0) / (x1 - x0)
    y = slope * (x - x0) + f0
    # Beside an infinite value, the other end of the segment may still give an answer.
    y = cw.where(y == y, y, slope * (x - x1) + f1)
    y = cw.where((x == x0) | ((y != y) & (f0 == f1)), f0, y)
    y = cw.where(x == x1, f1, y)
    y = cw.where(x < xp[0], left, cw.where(x > xp[-1], right, y))
    return cw.where(x == x, y, x if len(xp) > 1 else fp[0])


def interp(
    x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    if xp.ndim != 1 or xp.shape != fp.shape or period == 0:
        raise ValueError("interp takes xp and fp as vectors of one length, and no period of 0")
    if not xp.size:
        raise Lacking("interp without points")
    for positions in x, xp:
        checks.require_kind("interp", positions.dtype, "biuf")
    x, xp, fp = map(in_double, (x, xp, fp))
    if not x.size:
        return cw.empty(x.shape, dtype=fp.dtype)
    if period is not None:
        period, left, right = abs(period), None, None
        order = cw.argsort(xp % period)
        x, xp, fp = x % period, xp[order] % period, fp[order]
        xp, fp = cw.concat([xp[-1:] - period, xp, xp[:1] + period]), cw.pad(fp, 1, "wrap")
    ends = [
        fp[end] if given is None else cw.reshape(cw.asarray(given, dtype=fp.dtype), ())
        for end, given in ((0, left), (-1, right))
    ]
    after = cw.searchsorted(xp, x, side="right")
    if fp.dtype.kind != "c":
        return computed(_on_segments(x, after, xp, fp, *ends))
    # Part by part, so that an infinity in one leaves the other alone.
    y = cw.empty(x.shape, dtype=fp.dtype)
    y.real, y.imag = (
        _on_segments(x, after, xp, *map(part, (fp, *ends))) for part in (cw.real, cw.imag)
    )
    y.imag = cw.where(x == x, y.imag, 0) if len(xp) > 1 else y.imag
    return computed(y)


def _weights_at(before: Any, after: Any, point: int) -> tuple[Any, Any, Any]:
    """Those of three samples, with these gaps between them, in the derivative at one of them."""
    span = before + after
    if point == 0:
        return -(span + before) / (before * span), span / (before * after), -before / (after * span)
    if point == 1:
        return (
            -after / (before * span),
            (after - before) / (before * after),
            before / (after * span),
        )
    return after / (before * span), -span / (before * after), (span + after) / (after * span)


@fused
def _derivative(f: Array, axis: int, gaps: Any, edge_order: int) -> Array:
    """``gaps`` is one spacing for all, or a vector of those between neighbours."""
    n, even, wide = f.shape[axis], is_number(gaps) or not gaps.ndim, widened(f)

    def values(start: int, count: int) -> Array:
        return wide[along(axis, slice(start, start + count))]

    def gap(start: int, count: int) -> Any:
        column = (count,) + (1,) * (f.ndim - axis - 1)
        return gaps if even else cw.reshape(gaps[start : start + count], column)

    def of_three(start: int, count: int, point: int) -> Any:
        weights = _weights_at(gap(start, count), gap(start + 1, count), point)
        return sum([weight * values(start + i, count) for i, weight in enumerate(weights)])

    inner = (values(2, n - 2) - values(0, n - 2)) / (2.0 * gaps) if even else of_three(0, n - 2, 1)
    if edge_order == 1:
        first, last = ((values(i + 1, 1) - values(i, 1)) / gap(i, 1) for i in (0, n - 2))
    else:
        first, last = of_three(0, 1, 0), of_three(n - 3, 1, 2)
    return cw.concat([cast(part, f.dtype) for part in (first, inner, last)], axis=axis)


def _gaps(given: Any, length: int) -> Any:
    if is_number(given) and given:
        return given
    places = parameter(given)
    if not places.ndim:
        return placed(places)
    if places.shape != (length,):
        raise ValueError(f"coordinates of shape {places.shape} do not fit a length of {length}")
    if isinstance(places, Array):
        return cw.diff(floating(places))
    gaps = np.diff(places.astype(float) if places.dtype.kind in "iu" else places)
    return placed(gaps[0] if (gaps == gaps[0]).all() else gaps)


def gradient(f: Array, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = checks.some_axes(axis, f.ndim)
    if len(varargs) < 2 and not any(parameter(spacing).ndim for spacing in varargs):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes) or (f.dtype == dtypes.bool_ and axes):
        raise TypeError("gradient takes numbers, and one spacing or one for each axis")
    if edge_order not in (1, 2) or any(f.shape[i] <= edge_order for i in axes):
        raise ValueError(f"edge_order is 1 or 2, and less than each length of shape {f.shape}")
    f = floating(f)
    found = [
        _derivative(f, i, _gaps(spacing, f.shape[i]), edge_order)
        for i, spacing in zip(axes, varargs, strict=True)
    ]
    return found[0] if len(found) == 1 else tuple(found)


@fused
def _area(y: Array, widths: Any, axis: int) -> Array:
    heights = y[along(axis, slice(1, None))] + y[along(axis, slice(-1))]
    return cw.sum(widths * heights / 2.0, axis=axis - y.ndim)


def trapezoid(y: Array, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    checks.one_axis(axis, y.ndim)
    if x is None:
        (widths,) = operands(dx)
    elif (x := array(x)).ndim == 1:
        widths = cw.reshape(cw.diff(x), (-1,) + (1,) * (y.ndim - axis % y.ndim - 1))
    else:
        widths = cw.diff(x, axis=axis)
    if axis >= 0 and getattr(widths, "ndim", 0) > y.ndim:
        raise Lacking("widths with more axes than the heights")
    return _area(y, widths, axis % y.ndim)


@fused
def _unwrapped(p: Array, axis: int, period: Any, discont: Any, whole: bool) -> Array:
    steps, half = cw.diff(p, axis=axis), period // 2 if whole else period / 2
    wrapped = (steps + half) % period - half
    # A step of exactly half a period keeps its direction.
    tie = (wrapped == -half) & (steps > 0) & (period % 2 == 0 if whole else True)
    turns = cw.where(abs(steps) < discont, False, cw.where(tie, half, wrapped) - steps)
    running = cw.cumulative_sum(turns, axis=axis, include_initial=True)
    return cast(p + running, wrapped.dtype)


def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    period, axis = operands(period)[0], checks.one_axis(axis, p.ndim)
    whole = common_dtype(p, period).kind in "iu"
    if whole and p.dtype.kind in "bu":
        raise Lacking("steps that wrap around in their dtype")
    if not p.size:
        return cw.astype(p, common_dtype(p, period))
    return _unwrapped(
        p, axis, period, period / 2 if discont is None else operands(discont)[0], whole
    )


FUNCTIONS = named(correlate, convolve, interp, gradient, trapezoid, unwrap)
