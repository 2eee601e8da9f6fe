"""The filters that pick an element of each window by its rank. A NaN in the window gives NaN."""

import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import Lacking, cast, named
from crosswire.ops import checks
from crosswire.plugin import HostArray, dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import (
    axes_of,
    delivered,
    dtype_of,
    on_host,
    per_axis,
    spread,
    working_dtype,
)
from crosswire.scipy.ndimage.windows import folded, is_stencil, line, tapped

LARGEST_WINDOW = 1024
"""The elements of a kernel's local array."""
_NO_TABLE = np.zeros(0, np.int8)


def _extreme_of(pick: Any) -> Any:
    def fold(run: Any, taps: Any, heights: Any) -> Any:
        def element(k: Any) -> Any:
            is_flat = heights.dtype.kind == "i"
            return tapped(run, taps, k) if is_flat else tapped(run, taps, k) + heights[k]

        best = element(0)
        for k in range(1, len(taps)):
            best = pick(best, element(k))
        return best

    return fold


LEAST, GREATEST = _extreme_of(cw.minimum), _extreme_of(cw.maximum)


def _by_network(run: Any, taps: Any, pairs: Any) -> Any:
    """Orders the pairs in turn, with no branch on the values. The last row names the result."""
    values, last = cw.empty(len(taps), dtype=run.dtype), len(taps) - 1
    for k in range(len(taps)):
        values[k] = tapped(run, taps, k)
    for k in range(len(pairs) - 1):
        i, j = min(max(int(pairs[k, 0]), 0), last), min(max(int(pairs[k, 1]), 0), last)
        a, b = values[i], values[j]
        values[i], values[j] = cw.minimum(a, b), cw.maximum(a, b)
    return values[pairs[len(pairs) - 1, 0]]


def _merge_exchanges(n: int) -> Iterator[tuple[int, int]]:
    """Batcher's sorting network for any length."""
    top = 1 << max((n - 1).bit_length() - 1, 0)
    for p in (top >> k for k in range(top.bit_length())):
        q, bit, distance = top, 0, p
        while distance:
            yield from ((i, i + distance) for i in range(n - distance) if i & p == bit)
            q, bit, distance = q // 2, p, q - p


@lru_cache(maxsize=64)
def _network(n: int, rank: int) -> HostArray:
    """The exchanges on which one place depends."""
    needed, kept = {rank}, [(rank, rank)]
    for pair in reversed([*_merge_exchanges(n)]):
        if not needed.isdisjoint(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int16)


@lru_cache(maxsize=64)
def _unrolled_network(n: int, rank: int) -> Any:
    """`_by_network` for a stencil."""

    def fold(views: Any, taps: Any, table: Any) -> Any:
        for i, j in _network(n, rank)[:-1].tolist():
            views[i], views[j] = cw.minimum(views[i], views[j]), cw.maximum(views[i], views[j])
        return views[rank]

    return fold


def _ordered(x: Array) -> Array:
    checks.require_kind("a rank filter", x.dtype, "biuf")
    return cast(x, dtypes.uint8) if x.dtype == dtypes.bool_ else x


def footprint_of(size: Any, footprint: Any, count: int) -> HostArray:
    if footprint is None and size is None:
        raise ValueError("a filter needs a size or a footprint")
    if footprint is None:
        return np.ones(per_axis(size, count), bool)
    if not (footprint := on_host(footprint, bool)).any():
        raise ValueError("a footprint needs a true element")
    return footprint


def extreme(
    fold: Any,
    x: Array,
    footprint: HostArray,
    origin: Any,
    axes: Sequence[int],
    output: Any,
    mode: Any,
    cval: Any,
    heights: Any = None,
) -> Array:
    """`LEAST` or `GREATEST`, of the elements plus any heights. A box is done axis by axis."""
    dtype, source = dtype_of(output, x.dtype, x.shape), x
    footprint, origins = spread(footprint, origin, axes, x.ndim)
    if heights is not None:
        table = heights.reshape(footprint.shape)[footprint].astype(working_dtype(x.dtype))
        x = folded(fold, _ordered(x), footprint, origins, mode, cval, table, dtype)
    elif not footprint.all():
        x = folded(fold, _ordered(x), footprint, origins, mode, cval, _NO_TABLE, dtype)
    else:
        for axis, boundary in zip(axes, per_axis(mode, len(axes)), strict=True):
            if (length := footprint.shape[axis]) > 1:
                x = _along(fold, x, length, axis, dtype, boundary, cval, origins[axis])
    return delivered(cast(x, dtype), output, source)


def _along(
    fold: Any, x: Array, size: int, axis: int, output: Any, mode: Any, cval: Any, origin: int
) -> Array:
    window = line(size, origin, checks.one_axis(axis, x.ndim), x.ndim)
    dtype = dtype_of(output, x.dtype, x.shape)
    if "constant" in mode and (given := on_host(cval)).astype(x.dtype) != given:
        x = cast(x, working_dtype(x.dtype))
    return delivered(folded(fold, _ordered(x), *window, mode, cval, _NO_TABLE, dtype), output)


def _extreme_filters(fold: Any) -> tuple[Any, Any]:
    def along_one_axis(
        input: Array,
        size: int,
        axis: int = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Array:
        return _along(fold, input, size, axis, output, mode, cval, origin)

    def over_a_window(
        input: Array,
        size: Any = None,
        footprint: Any = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        axes = axes_of(axes, input.ndim)
        window = footprint_of(size, footprint, len(axes))
        window = (
            window.transpose(np.argsort(axes))
            if window.all() and window.ndim == len(axes)
            else window
        )
        return extreme(fold, input, window, origin, axes, output, mode, cval)

    return along_one_axis, over_a_window


def _ranked(
    x: Array,
    rank_of: Any,
    size: Any,
    footprint: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Array:
    axes = axes_of(axes, x.ndim)
    window, origins = spread(footprint_of(size, footprint, len(axes)), origin, axes, x.ndim)
    if not -(count := int(window.sum())) <= (rank := rank_of(count)) < count:
        raise ValueError(f"a window of {count} elements has no rank {rank}")
    if (rank := rank % count) in (0, count - 1):
        return extreme(
            GREATEST if rank else LEAST, x, window, origins, range(x.ndim), output, mode, cval
        )
    if count > LARGEST_WINDOW:
        raise Lacking(f"ranks in a window of more than {LARGEST_WINDOW} elements")
    fold, table, dtype = _by_network, _network(count, rank), dtype_of(output, x.dtype, x.shape)
    if is_stencil(x, count):
        fold, table = _unrolled_network(count, rank), _NO_TABLE
    return delivered(folded(fold, _ordered(x), window, origins, mode, cval, table, dtype), output)


def rank_filter(
    input: Array,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    return _ranked(
        input, lambda n: operator.index(rank), size, footprint, output, mode, cval, origin, axes
    )


def median_filter(
    input: Array,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    return _ranked(input, lambda n: n // 2, size, footprint, output, mode, cval, origin, axes)


def percentile_filter(
    input: Array,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    if not 0 <= (share := percentile + 100.0 * (percentile < 0)) <= 100:
        raise ValueError(f"percentile must be from -100 to 100, not {percentile}")
    return _ranked(
        input,
        lambda n: min(int(n * share / 100), n - 1),
        size,
        footprint,
        output,
        mode,
        cval,
        origin,
        axes,
    )


FUNCTIONS = named(rank_filter, median_filter, percentile_filter)
for _name, _fold in ("minimum", LEAST), ("maximum", GREATEST):
    FUNCTIONS[f"{_name}_filter1d"], FUNCTIONS[f"{_name}_filter"] = _extreme_filters(_fold)
