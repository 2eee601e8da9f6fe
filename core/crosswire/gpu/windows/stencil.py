"""Pooling, and convolutions with one channel or few filters in a group, straight from the input.

A work-item computes a small tile of neighbouring outputs for a few filters. The window along the
last two axes is written out, so that each input which the tile's windows share is loaded once.
"""

import itertools
import math
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.windows import POINT, Axis, index_dtype
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel, dtypes
from crosswire.plugin.layout import ceil_div, even_share

GROUP = 128
ROWS, COLUMNS = 4, 2
"""Of a tile. On an H200, one column of 4 or 8 rows is slower for depthwise layers."""
LONE_ROW = 4
"""The columns of a tile, where there is one axis."""
FILTERS = 8
SUMS = 32
"""The most that a work-item keeps."""
MOST_UNROLLED = 7
"""The taps along an axis that are written out. More are a loop."""
BUSY = 4
"""Tiles shrink while their work-items fill less than one part in so many of the device."""


class _Side(NamedTuple):
    """What a kernel is compiled for, along one axis. ``taps`` is 1 if they are a loop."""

    outputs: int
    taps: int
    stride: int
    dilation: int


class _Sizes(NamedTuple):
    """``filters``, ``channels`` and ``taps`` are those of one group."""

    items: Any
    filters: Divisor
    channels: Any
    taps: Any
    image_step: Any
    channel_step: Any


def stencil(
    x: Pointer,
    weight: Pointer | None,
    extra: Pointer | None,
    out: Pointer,
    size: _Sizes,
    axes: tuple[Axis, ...],
    tiles: tuple[Divisor, ...],
    *,
    op: str,
    filters: int,
    sides: tuple[_Side, _Side],
) -> None:
    """``tiles`` counts them along each axis and the filters, from the last axis on.

    ``extra`` is the bias or the divisors.
    """
    if weight is not None:
        lang.start_late()
    image = lang.group_id().astype(size.items.dtype) * lang.group_size() + lang.local_id()
    if image >= size.items:
        return
    corner: list[Any] = []
    for count in tiles:
        corner, image = (
            [image - count.quotient(image) * count.length, *corner],
            count.quotient(image),
        )
    (*outer, down, across), first = axes, corner[0] * filters
    top, left = corner[-2] * sides[0].outputs, corner[-1] * sides[1].outputs
    x += image * size.image_step + size.filters.quotient(first) * size.channels * size.channel_step
    places = list(itertools.product(range(filters), *[range(side.outputs) for side in sides]))
    start = [lang.cast(-math.inf if op == "max_pool" else 0, dtypes.widened(x.dtype))] * filters
    if weight is not None and extra is not None:
        start = [extra[first + f].astype(start[0].dtype) for f in lang.unrolled(filters)]
    totals = {place: start[place[0]] for place in places}
    fill = lang.cast(-math.inf if op == "max_pool" else 0, x.dtype)
    planes, per_filter = outer[0].taps if outer else 1, size.channels * size.taps
    for channel in lang.loop(0, size.channels if weight is not None else 1, unroll=1):
        for plane in lang.loop(0, planes, unroll=1) if outer else [0]:
            source, inside = x + channel * size.channel_step, True
            for axis in outer:
                at = corner[1] * axis.stride + plane * axis.dilation - axis.before
                source, inside = source + at * axis.step, (at >= 0) & (at < axis.length)
            for i in _rounds(down, sides[0]):
                for j in _rounds(across, sides[1]):
                    rows = _reads(down, sides[0], top, i, inside)
                    columns = _reads(across, sides[1], left, j, True)
                    values = {
                        (dy, dx): _read(source + row + column, in_row & in_column, fill)
                        for dy, (row, in_row) in rows.items()
                        for dx, (column, in_column) in columns.items()
                    }
                    tap = ((channel * planes + plane) * down.taps + i) * across.taps + j
                    own = None if weight is None else weight + (first * per_filter + tap)
                    totals = _taken(op, totals, values, own, per_filter, across.taps, sides)
    area = down.outputs * across.outputs
    volume, at = area * (outer[0].outputs if outer else 1), top * across.outputs + left
    at += corner[1] * area if outer else 0
    out += (image * tiles[-1].length * filters + first) * volume + at
    for (f, i, j), total in totals.items():
        if (top + i < down.outputs) & (left + j < across.outputs):
            if op == "avg_pool":
                total /= (
                    size.taps.astype(total.dtype)
                    if extra is None
                    else extra[at + i * across.outputs + j]
                )
            (out + (f * volume + i * across.outputs))[j] = total


def _rounds(axis: Axis, side: _Side) -> Any:
    """The taps that are not written out."""
    return lang.loop(0, axis.taps, unroll=1) if side.taps == 1 else [0]


@lang.compile_time
def _reads(axis: Axis, side: _Side, first: Value, tap: Any, inside: Any) -> dict[int, Any]:
    """The offset of each position that a tile reads, and whether it exists, by its distance."""
    start = first * side.stride + tap * side.dilation - axis.before
    pairs = itertools.product(range(side.outputs), range(side.taps))
    places = {(d := i * side.stride + k * side.dilation): start + d for i, k in pairs}
    return {
        d: (at * axis.step, inside & (at >= 0) & (at < axis.length)) for d, at in places.items()
    }


def _read(place: Pointer, exists: Any, fill: Value) -> Any:
    value = fill
    if exists:
        value = place[0]
    return value.astype(dtypes.widened(place.dtype))


@lang.compile_time
def _taken(
    op: str,
    totals: dict[Any, Any],
    values: dict[Any, Any],
    weight: Pointer | None,
    per_filter: Value,
    per_row: Any,
    sides: tuple[_Side, _Side],
) -> dict[Any, Any]:
    """The totals, with the taps that are written out."""
    (down, across), totals, factors = sides, dict(totals), dict[Any, Any]()
    for k, m, (f, i, j) in itertools.product(range(down.taps), range(across.taps), totals):
        total = totals[f, i, j]
        value = values[i * down.stride + k * down.dilation, j * across.stride + m * across.dilation]
        if weight is None:
            totals[f, i, j] = (
                lang.apply("maximum", total, value) if op == "max_pool" else total + value
            )
            continue
        if (f, k, m) not in factors:
            row = k * (across.taps if across.taps > 1 else per_row)
            factors[f, k, m] = (weight + f * per_filter)[row + m].astype(total.dtype)
        totals[f, i, j] = lang.fma(value, factors[f, k, m], total)
    return totals


def kernel(call: Call, axes: list[Axis]) -> Kernel:
    x, (out,), name, limits = call.inputs[0], call.outputs, call.op.name, gpu.limits(call.device)
    groups, index = call.params.get("groups", x.shape[1]), index_dtype(call)
    *outer, down, across = axes = [POINT, *axes] if len(axes) == 1 else axes
    each = out.shape[1] // groups
    filters = max(n for n in range(1, FILTERS + 1) if each % n == 0)
    rows, columns = (ROWS, COLUMNS) if down.outputs > 1 else (1, LONE_ROW)
    most = max(min(SUMS // filters, out.size // filters * BUSY // limits.threads), 1)
    rows = even_share(down.outputs, min(rows, most))
    columns = even_share(across.outputs, min(columns, most // rows))
    sides = [
        _Side(n, axis.taps if axis.taps <= MOST_UNROLLED else 1, axis.stride, axis.dilation)
        for n, axis in ((rows, down), (columns, across))
    ]
    counts = [ceil_div(across.outputs, columns), ceil_div(down.outputs, rows)]
    counts += [*[axis.outputs for axis in outer], out.shape[1] // filters]
    items, taps = math.prod(counts) * out.shape[0], math.prod([axis.taps for axis in axes])
    size = _Sizes(items, divisor(each, index), x.shape[1] // groups, taps, *x.strides[:2])
    source, *others, result = gpu.operands(call)
    weight, extra = [*[None] * (name != "conv"), *others, None][:2]
    group = min(GROUP, limits.group)
    run = gpu.launch(
        call.device,
        stencil,
        ceil_div(items, group),
        group,
        *(source, weight, extra, result, size, tuple(axes)),
        tuple([divisor(count, index) for count in counts]),
        index=index,
        op=name,
        filters=filters,
        sides=tuple(sides),
    )
    return gpu.kernel(f"{name} directly", run)
