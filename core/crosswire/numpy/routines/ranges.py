"""NumPy's arrays that are made from positions: spaced values, grids, indices and windows."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions import shortcuts
from crosswire.functions.casting import floating
from crosswire.numpy.arguments import (
    Lacking,
    array,
    cast,
    chosen,
    common_dtype,
    held,
    in_double,
    in_dtype,
    is_number,
    named,
    parameter,
    placed,
    require,
)
from crosswire.numpy.fusing import FUSED_FROM, formula, fused
from crosswire.numpy.routines.arithmetic import i0
from crosswire.plugin import DType, Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.schedule.static.data import trust

LARGEST_SUMMED_BETA = 24
"""Up to here, 16 more terms than beta give Kaiser's window to the precision of float64."""
FEW_POWERS = 16
"""Up to here the columns of `vander` are one formula, and not a scan."""


def _ends(start: Any, stop: Any) -> list[Array]:
    """Both ends of a range as arrays of floats of one dtype."""
    ends = [v if is_number(v) else placed(parameter(v)) for v in (start, stop)]
    dtype = common_dtype(*ends, 1.0)
    return [in_dtype(v, dtype) for v in ends]


@fused
def _spaced(positions: Array, start: Array, stop: Array, gaps: int, endpoint: bool) -> Array:
    """``positions`` counts from 0 along its first axis."""
    span = stop - start
    counted, step = cast(positions, span.dtype), span / max(gaps, 1)
    # A step may be too small for a float, where the span is not.
    values = cw.where(step == 0, counted / max(gaps, 1) * span, counted * step) + start
    return cw.where(positions == gaps, stop, values) if endpoint and gaps else values


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"linspace cannot give {num} values")
    gaps = max(num - bool(endpoint), 0)
    plain = all(v.__class__ in (int, float, np.float64) for v in (start, stop))
    if plain and axis in (0, -1) and (start == stop or 1e-30 < abs(stop - start) < 1e30):
        values = cw.linspace(start, stop, num, dtype=chosen(dtype), endpoint=endpoint)
        return (
            (values, np.float64(stop - start) / gaps if gaps else math.nan) if retstep else values
        )
    start, stop = _ends(start, stop)
    positions = cw.reshape(cw.arange(num), (num,) + (1,) * max(start.ndim, stop.ndim))
    values = _spaced(positions, start, stop, gaps, bool(endpoint))
    if dtype is not None and np.dtype(dtype).kind in "iu":
        values = cw.floor(values)
    values = cast(cw.moveaxis(values, 0, axis), dtype)
    return (values, (stop - start) / gaps if gaps else math.nan) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if not is_number(base):
        base = placed(parameter(base))
    if isinstance(base, Array) and base.ndim:
        given = [placed(parameter(v)) for v in (start, stop, base)]
        ndim = max(x.ndim for x in given)
        start, stop, base = (cw.reshape(x, (1,) * (ndim - x.ndim) + x.shape) for x in given)
        base = cw.expand_dims(base, axis)
    return cast(base ** linspace(start, stop, num, endpoint, axis=axis), dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    ends = parameter(start), parameter(stop)
    for end in ends:
        require(end != 0, "a geometric sequence cannot include zero")
    working = held(np.result_type(*[end.dtype for end in ends], 1.0, np.dtype(dtype)))
    start, stop = (cast(placed(end), working) for end in ends)
    turn = cw.sign(start)
    values = 10.0 ** linspace(cw.log10(start / turn), cw.log10(stop / turn), num, endpoint) * turn
    # The ends are exact, whatever the logarithm did to them.
    values[-1 if endpoint else len(values) :] = stop
    values[:1] = start
    return cast(cw.moveaxis(values, 0, axis), dtype)


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = tuple(map(operator.index, dimensions))
    dtype = float if dtype is None and not sparse else dtype
    if np.dtype(dtype) == bool:
        raise Lacking("booleans as positions")
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative length")
    lines = ix_(*[cast(cw.arange(n), dtype) for n in shape], masks=False)
    if sparse:
        return lines
    if not lines:
        return cw.empty(0, dtype=chosen(dtype))
    return cw.stack([cw.broadcast_to(line, shape) for line in lines])


@lru_cache(maxsize=256)
def _as_line(vector: Spec, axis: int, ndim: int) -> Spec:
    shape = (1,) * axis + vector.shape + (1,) * (ndim - axis - 1)
    return Spec(vector.device, vector.dtype, shape, vector.strides * ndim)


def ix_(*args: Any, masks: bool = True) -> tuple[Array, ...]:
    lines = []
    for axis, given in enumerate(args):
        line = given if type(given) is Array else array(given)
        if line._spec.ndim != 1:
            raise ValueError(f"each index of an open mesh is a vector, not of shape {line.shape}")
        if line is not given and not line.size and isinstance(given, list | tuple | range):
            line = cast(line, dtypes.int64)
        if masks and line._spec.dtype is dtypes.bool_:
            (line,) = cw.nonzero(line)
        lines.append(line._seen_as(_as_line(line._spec, axis, len(args))))
    return tuple(lines)


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kw: Any) -> Any:
    return function(*indices(shape, dtype), **kw)


def identity(n: int, dtype: Any = None) -> Array:
    return cw.eye(n, dtype=chosen(dtype))


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Array:
    one = cw.ones((), dtype=chosen(dtype))
    return cw.tril(cw.broadcast_to(one, (max(N, 0), max(N if M is None else M, 0))), k=k)


@fused
def _powers(x: Array, count: int, dtype: DType, increasing: bool) -> Array:
    if count <= FEW_POWERS:
        first = [cw.ones_like(x, dtype=dtype), *[cast(x, dtype)] * (count - 1)]
        return cw.stack([*accumulate(first, operator.mul)][:: 1 if increasing else -1], axis=1)
    factors = cw.broadcast_to(x[:, None], (len(x), count - 1))
    powers = cw.cumulative_prod(factors, axis=1, dtype=dtype, include_initial=True)
    return powers if increasing else powers[:, ::-1].copy()


def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError(f"vander takes a vector, not shape {x.shape}")
    dtype: DType = held(dtypes.promote(x.dtype, dtypes.int64))
    count = len(x) if N is None else operator.index(N)
    if count < 2:
        return cw.ones((len(x), count), dtype=dtype)
    return _powers(x, count, dtype, bool(increasing))


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    return (shortcuts.counted(n),) * ndim


def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"a diagonal needs two axes or more of one length, not {arr.shape}")
    return diag_indices(len(arr), arr.ndim)


def _row_by_row(n: int, m: int | None, k: int, lower: bool) -> tuple[Array, Array]:
    """The positions of a triangle. The host counts them, so that nothing waits for the device."""
    n, m, k = max(operator.index(n), 0), max(operator.index(n if m is None else m), 0), int(k)
    borders = np.clip(np.arange(n) + (k + lower), 0, m)
    rows = np.flatnonzero(borders if lower else m - borders)
    firsts, stops = (0 * rows, borders[rows]) if lower else (borders[rows], 0 * rows + m)
    counts = stops - firsts
    starts = placed(np.cumsum(counts) - counts)

    def running(step: int, jumps: Any) -> Array:
        """The sums of steps, with a jump at the start of each row."""
        steps = cw.full(int(counts.sum()), step, dtype=cw.int64)
        steps[starts] = placed(jumps)
        return cw.cumulative_sum(steps)

    return running(0, np.diff(rows, prepend=0)), running(1, firsts - np.r_[0, stops - 1][:-1])


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    return _row_by_row(n, m, k, True)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    return _row_by_row(n, m, k, False)


def tril_indices_from(arr: Array, k: int = 0) -> tuple[Array, Array]:
    n, m = arr.shape
    return tril_indices(n, k, m)


def triu_indices_from(arr: Array, k: int = 0) -> tuple[Array, Array]:
    n, m = arr.shape
    return triu_indices(n, k, m)


def mask_indices(n: int, mask_func: Callable[..., Any], k: Any = 0) -> tuple[Array, ...]:
    return cw.nonzero(array(mask_func(cw.ones((n, n), dtype=cw.int64), k)))


@fused
def _shaped(count: float, shape: Callable[..., Array], *parameters: Any) -> Array:
    return shape(floating(cw.arange(1 - count, count, 2)) / (count - 1), *parameters)


def _window(M: Any, shape: Callable[..., Array], *parameters: Any) -> Array:
    """``shape`` gets positions that run from -1 to 1."""
    if M <= 1:
        return cw.ones(int(M == 1))
    return _shaped(float(M), shape, *parameters, size=M)


@formula
def _cosines(x: Array, *weights: float) -> Array:
    waves = [weight * cw.cos(x * (k * math.pi)) for k, weight in enumerate(weights) if k]
    return sum(waves[1:], weights[0] + waves[0])


@formula
def _triangle(x: Array) -> Array:
    return 1 - abs(x)


def _bessel(x: Array, beta: Array) -> Array:
    return i0(beta * cw.sqrt(1 - x * x)) / i0(beta)


def _bessel_by_series(x: Array, square: float, scale: float, terms: int) -> Array:
    """All terms are positive, and none needs a root."""
    step, total = square * (1 - x * x), cw.ones_like(x)
    for k in range(terms, 0, -1):
        total = total * step * (1 / k**2) + 1
    return total * scale


trust([_cosines, _triangle, _bessel, _bessel_by_series])


def bartlett(M: Any) -> Array:
    return _window(M, _triangle)


def blackman(M: Any) -> Array:
    return _window(M, _cosines, 0.42, 0.5, 0.08)


def hamming(M: Any) -> Array:
    return _window(M, _cosines, 0.54, 0.46)


def hanning(M: Any) -> Array:
    return _window(M, _cosines, 0.5, 0.5)


def kaiser(M: Any, beta: Any) -> Array:
    if type(beta) in (int, float) and abs(beta) <= LARGEST_SUMMED_BETA and M >= FUSED_FROM:
        terms = 16 + 4 * math.ceil(abs(beta) / 4)
        peak = sum([(beta / 2) ** (2 * k) / math.factorial(k) ** 2 for k in range(terms + 1)])
        return _window(M, _bessel_by_series, beta * beta / 4, 1 / peak, terms)
    return _window(M, _bessel, in_double(placed(parameter(beta))))


FUNCTIONS = {
    **named(linspace, logspace, geomspace, indices, fromfunction, identity, tri, vander),
    **named(diag_indices, diag_indices_from, mask_indices),
    **named(tril_indices, triu_indices, tril_indices_from, triu_indices_from),
    **named(bartlett, blackman, hamming, hanning, kaiser),
    "ix_": lambda *args: ix_(*args),
}
