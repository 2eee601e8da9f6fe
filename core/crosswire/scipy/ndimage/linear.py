"""The linear filters. They add in SciPy's order, as a sum that is cut to an integer shows it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import cast, held, named
from crosswire.ops import checks
from crosswire.plugin import DType, HostArray, dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import (
    TABLES_KEPT,
    axes_of,
    delivered,
    dtype_of,
    mirrored,
    on_host,
    padding_of,
    per_axis,
    spread,
    working_dtype,
)
from crosswire.scipy.ndimage.windows import folded, line, tapped

_NEGLIGIBLE = float(np.finfo(float).eps)
"""SciPy takes two weights this near for equal."""


def _element(run: Any, taps: Any, k: Any, weights: Any) -> Any:
    return cw.astype(tapped(run, taps, k), weights.dtype)


def _in_order(run: Any, taps: Any, weights: Any) -> Any:
    total = weights.dtype.type(0)
    for k in range(len(taps)):
        total += _element(run, taps, k, weights) * weights[k]
    return total


def _last_first(run: Any, taps: Any, weights: Any) -> Any:
    total = _element(run, taps, len(taps) - 1, weights) * weights[len(taps) - 1]
    for k in range(len(taps) - 1):
        total += _element(run, taps, k, weights) * weights[k]
    return total


def _in_pairs(sign: Callable[[Any], Any]) -> Any:
    def fold(run: Any, taps: Any, weights: Any) -> Any:
        half = len(taps) // 2
        total = _element(run, taps, half, weights) * weights[half]
        for k in range(half):
            right = sign(_element(run, taps, len(taps) - 1 - k, weights))
            total += (_element(run, taps, k, weights) + right) * weights[k]
        return total

    return fold


_symmetric, _antisymmetric = _in_pairs(lambda x: x), _in_pairs(lambda x: -x)


def _mean(run: Any, taps: Any, count: Any) -> Any:
    total = count.dtype.type(0)
    for k in range(len(taps)):
        total += _element(run, taps, k, count)
    return total / count[0]


def _result_dtype(x: Array, output: Any, is_complex: bool = False) -> DType:
    dtype = dtype_of(output, x.dtype, x.shape)
    if dtype.kind != "c" and (is_complex or x.dtype.kind == "c"):
        if output is not None:
            raise ValueError(f"a complex result does not fit an output of {dtype}")
        return held(dtypes.promote(dtype, dtypes.complex64))
    return dtype


def _filtered(
    fold: Any, x: Array, window: Any, mode: Any, cval: Any, table: HostArray, dtype: DType
) -> Array:
    working = working_dtype(x.dtype, dtype)
    if padding_of(mode) == "constant" and cval != 0:
        if isinstance(cval, complex) and x.dtype.kind != "c":
            raise ValueError(f"a complex cval, {cval}, needs a complex input")
        x = cast(x, working)
    footprint, origins = window
    return folded(fold, x, footprint, origins, mode, cval, table.astype(working), dtype)


@lru_cache(maxsize=TABLES_KEPT)
def _fold_for(dtype: DType, values: bytes) -> Any:
    weights = np.frombuffer(values, dtype)
    if not len(weights) % 2:
        return _last_first
    if abs(weights - weights[::-1]).max() <= _NEGLIGIBLE * abs(weights).max():
        return _symmetric
    return _last_first if (weights + weights[::-1])[: len(weights) // 2].any() else _antisymmetric


def along_axis(
    x: Array, weights: HostArray, axis: int, dtype: DType, mode: Any, cval: Any, origin: int = 0
) -> Array:
    """The correlation with some weights, which are not conjugated."""
    fold = _fold_for(weights.dtype, weights.tobytes())
    return _filtered(fold, x, line(len(weights), origin, axis, x.ndim), mode, cval, weights, dtype)


def _weights(given: Any) -> HostArray:
    weights = on_host(given)
    return weights.astype(complex if weights.dtype.kind == "c" else float)


def correlate1d(
    input: Array,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    if (weights := _weights(weights)).ndim != 1 or not weights.size:
        raise ValueError(f"weights must be a vector with elements, not of shape {weights.shape}")
    axis, dtype = (
        checks.one_axis(axis, input.ndim),
        _result_dtype(input, output, weights.dtype.kind == "c"),
    )
    return delivered(along_axis(input, weights.conj(), axis, dtype, mode, cval, origin), output)


def convolve1d(
    input: Array,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    weights, (origin,) = mirrored(_weights(weights).conj(), origin)
    return correlate1d(input, weights, axis, output, mode, cval, origin)


def _correlated(
    x: Array, weights: HostArray, origins: Sequence[int], output: Any, mode: Any, cval: Any
) -> Array:
    dtype, footprint = _result_dtype(x, output, weights.dtype.kind == "c"), weights != 0
    result = _filtered(_in_order, x, (footprint, origins), mode, cval, weights[footprint], dtype)
    return delivered(result, output)


def correlate(
    input: Array,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    window = spread(_weights(weights).conj(), origin, axes_of(axes, input.ndim), input.ndim)
    return _correlated(input, *window, output, mode, cval)


def convolve(
    input: Array,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    window = mirrored(*spread(_weights(weights), origin, axes_of(axes, input.ndim), input.ndim))
    return _correlated(input, *window, output, mode, cval)


def _gaussian(sigma: float, order: int, truncate: float, radius: Any) -> HostArray:
    """The weights for a correlation. A derivative is a polynomial times the bell."""
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if order < 0 or not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError(f"order and radius must be counts, not {order} and {radius}")
    x, curvature = np.arange(radius, -radius - 1, -1), -1 / (sigma * sigma)
    bell, factor = np.exp(curvature / 2 * x**2), np.ones(1)
    for _ in range(order):
        factor = np.polyadd(np.polyder(factor), np.append(factor * curvature, 0))
    return np.polyval(factor, x) * (bell / bell.sum())


def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
) -> Array:
    return correlate1d(input, _gaussian(sigma, order, truncate, radius), axis, output, mode, cval)


def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    axes, dtype, x = axes_of(axes, input.ndim), _result_dtype(input, output), input
    settings = [per_axis(each, len(axes)) for each in (sigma, order, mode, radius)]
    for axis, width, count, boundary, reach in zip(axes, *settings, strict=True):
        if width > 1e-15:
            x = along_axis(x, _gaussian(width, count, truncate, reach), axis, dtype, boundary, cval)
    return delivered(x, output, input)


def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    window = line(size, origin, checks.one_axis(axis, input.ndim), input.ndim)
    dtype = _result_dtype(input, output)
    return delivered(_filtered(_mean, input, window, mode, cval, on_host([size]), dtype), output)


def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    axes, dtype, x = axes_of(axes, input.ndim), _result_dtype(input, output), input
    settings = [per_axis(each, len(axes)) for each in (size, mode, origin)]
    for axis, length, boundary, shift in zip(axes, *settings, strict=True):
        if length > 1:
            x = uniform_filter1d(x, int(length), axis, dtype, boundary, cval, shift)
    return delivered(x, output, input)


def _edges(smoothing: list[int], x: Array, axis: int, output: Any, mode: Any, cval: Any) -> Array:
    axis, modes, dtype = (
        checks.one_axis(axis, x.ndim),
        per_axis(mode, x.ndim),
        _result_dtype(x, output),
    )
    for k in [axis, *[k for k in range(x.ndim) if k != axis]]:
        x = correlate1d(x, [-1, 0, 1] if k == axis else smoothing, k, dtype, modes[k], cval)
    return delivered(x, output)


def prewitt(
    input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    return _edges([1, 1, 1], input, axis, output, mode, cval)


def sobel(
    input: Array, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    return _edges([1, 2, 1], input, axis, output, mode, cval)


def _derivatives(
    x: Array, derivative: Any, output: Any, mode: Any, cval: Any, extra: Any, named: Any, axes: Any
) -> list[Array]:
    axes, dtype = axes_of(axes, x.ndim), _result_dtype(x, output)
    pairs = zip(axes, per_axis(mode, len(axes)), strict=True)
    return [
        derivative(x, axis, dtype, boundary, cval, *extra, **named or {})
        for axis, boundary in pairs
    ]


def generic_laplace(
    input: Array,
    derivative2: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    extra_arguments: Any = (),
    extra_keywords: Any = None,
    *,
    axes: Any = None,
) -> Array:
    terms = _derivatives(
        input, derivative2, output, mode, cval, extra_arguments, extra_keywords, axes
    )
    return delivered(sum(terms[1:], terms[0]) if terms else input, output, input)


def generic_gradient_magnitude(
    input: Array,
    derivative: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    extra_arguments: Any = (),
    extra_keywords: Any = None,
    *,
    axes: Any = None,
) -> Array:
    terms = _derivatives(
        input, derivative, output, mode, cval, extra_arguments, extra_keywords, axes
    )
    if not terms:
        return delivered(input, output, input)
    total = sum([term * term for term in terms[1:]], terms[0] * terms[0])
    return delivered(cast(cw.sqrt(cast(total, working_dtype(total.dtype))), total.dtype), output)


def laplace(
    input: Array, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Array:
    def second(x: Array, axis: int, *rest: Any) -> Array:
        return correlate1d(x, [1, -2, 1], axis, *rest)

    return generic_laplace(input, second, output, mode, cval, axes=axes)


def _smooth_derivative(order: int, sigma: Any, axes: Any, options: dict[str, Any]) -> Any:
    def derivative(x: Array, axis: int, *rest: Any) -> Array:
        chosen = axes_of(axes, x.ndim)
        orders = [order * (k == axis) for k in chosen]
        return gaussian_filter(x, sigma, orders, *rest, axes=chosen, **options)

    return derivative


def gaussian_laplace(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    derivative = _smooth_derivative(2, sigma, axes, kwargs)
    return generic_laplace(input, derivative, output, mode, cval, axes=axes)


def gaussian_gradient_magnitude(
    input: Array,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    derivative = _smooth_derivative(1, sigma, None, kwargs)  # SciPy smooths along every axis.
    return generic_gradient_magnitude(input, derivative, output, mode, cval, axes=axes)


FUNCTIONS = named(
    *(correlate1d, convolve1d, correlate, convolve, gaussian_filter1d, gaussian_filter),
    *(uniform_filter1d, uniform_filter, prewitt, sobel, generic_laplace, laplace),
    *(generic_gradient_magnitude, gaussian_laplace, gaussian_gradient_magnitude),
)
