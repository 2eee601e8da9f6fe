"""Pooling, and convolutions with few filters in a group, straight from the input.

Lanes lie along the last axis. A tile is a vector from each of several rows of one output channel,
so that rows which its windows share are loaded once. With one axis, it is neighbouring vectors.
Masks keep the loads inside the input.
"""

import itertools
import math
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from crosswire.kernels.windows import POINT, Axis
from crosswire.plugin import Call, Kernel, dtypes, lengths
from crosswire.plugin.dtypes import int32, uint32
from crosswire.plugin.layout import ceil_div, even_share
from crosswire_cpu.common import written
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, maximum, minimum, where
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import native_kernel, operands
from crosswire_cpu.nn.convolution import lane_stride, read_axes

TILE = 8
"""Vectors. So many independent sums hide the latency of each."""
MOST_UNROLLED = 11
"""The taps of a window's column that are written out. More are a loop."""
COLUMNS = 1024
"""Of one work item."""
AHEAD_BYTES = 1024, 4096
"""How far a tile of one row, and of several, prefetches. Inputs that are not in a cache
then take half the time on AVX-512."""


class _Form(NamedTuple):
    """What a kernel is compiled for."""

    op: str
    rank: int
    rows: int
    vectors: int
    taps: int
    stride: int
    dilation: int
    """These three are of the rows. ``taps`` is 1 if they are not written out."""
    lane_stride: int | None
    has_extra: bool
    """Whether there is a bias, or there are divisors."""


class _Sizes(NamedTuple):
    groups: Any
    filters: Any
    channels: Any
    """The last two are of a group."""
    taps: Any
    image_step: Any
    channel_step: Any


def kernel(call: Call, axes: list[Axis]) -> Kernel:
    x, (out,), name = call.inputs[0], call.outputs, call.op.name
    *outer, down, across = axes = [POINT, *axes] if len(axes) == 1 else axes
    lanes, rows = target.lanes(x.dtype), even_share(down.outputs, TILE)
    vectors = min(TILE // rows, TILE if lengths.vary() else ceil_div(across.outputs, lanes))
    unrolled = down.taps if down.taps <= MOST_UNROLLED else 1
    has_extra = len(call.inputs) > 1 + (name == "conv")
    shape = rows, vectors, unrolled, down.stride, down.dilation
    form = _Form(name, len(axes), *shape, lane_stride(across), has_extra)
    groups, taps = call.params.get("groups", x.shape[1]), math.prod([a.taps for a in axes])
    sizes = _Sizes(groups, out.shape[1] // groups, x.shape[1] // groups, taps, *x.strides[:2])
    *inputs, result = operands(call)
    # Any pointer fills the place of an operand that the call lacks.
    args = inputs[0], inputs[name == "conv"], inputs[-1], result
    table = np.array([*sizes, *itertools.chain(*axes)], np.int64)
    planes = math.prod([*out.shape[:2], *[axis.outputs for axis in outer]])
    items = planes * ceil_div(down.outputs, rows) * ceil_div(across.outputs, COLUMNS)
    loads = rows * ceil_div(min(across.outputs, COLUMNS), lanes) * (sizes.channels * taps + 8)
    stage = written.stage(_tiles, form, (*args, table), items, 2 * loads * target.VECTOR_NS)
    return native_kernel(f"{name} directly", call, stage)


def _tiles(
    code: Code,
    item: Value,
    form: _Form,
    x: Pointer,
    weight: Pointer,
    extra: Pointer,
    out: Pointer,
    table: Pointer,
) -> None:
    size = _Sizes._make(table[i] for i in range(len(_Sizes._fields)))
    *outer, down, across = read_axes(table + len(size), form.rank)
    corner, lanes = [], target.lanes(x.dtype)
    for axis, step in (across, COLUMNS), (down, form.rows), *[(axis, 1) for axis in outer]:
        count = (axis.outputs + (step - 1)) // step
        corner.append(item % count * step)
        item //= count
    left, top, *plane = corner
    channels, area = size.groups * size.filters, down.outputs * across.outputs
    channel = item % channels
    x += item // channels * size.image_step
    x += channel // size.filters * size.channels * size.channel_step
    weight += channel * size.channels * size.taps
    out += item * area * (outer[0].outputs if outer else 1)
    start = code.number(-math.inf if form.op == "max_pool" else 0, dtypes.widened(x.dtype))
    start = extra[channel] if form.op == "conv" and form.has_extra else start
    end, counting = minimum(left + COLUMNS, across.outputs), code.counting(lanes, int32)
    with code.loop(left, end, form.vectors * lanes) as column:
        places = list(itertools.product(range(form.rows), range(0, form.vectors * lanes, lanes)))
        totals = {place: Variable(start.splat(lanes)) for place in places}
        with ExitStack() as loops:
            index = loops.enter_context(code.loop(0, size.channels))
            source, inside = x + index * size.channel_step, index >= 0
            for axis, at in zip(outer, plane, strict=True):
                tap = loops.enter_context(code.loop(0, axis.taps))
                at = at * axis.stride + tap * axis.dilation - axis.before
                source, inside = source + at * axis.step, (at >= 0) & (at < axis.length)
                index = index * axis.taps + tap
            loops.enter_context(code.when(inside))
            tap = loops.enter_context(code.loop(0, down.taps if form.taps == 1 else 1))
            factors = weight + (index * down.taps + tap) * across.taps
            row = top * form.stride + tap * form.dilation - down.before
            _take(code, form, source, factors, down, across, row, column, totals)
        for (i, j), total in totals.items():
            with code.when(top + i < down.outputs):
                at = (top + i) * across.outputs + column + j + (plane[0] * area if outer else 0)
                mask, result = counting < end - column - j, total.value
                if form.op == "avg_pool":
                    result /= (extra + at).load(lanes, mask) if form.has_extra else size.taps
                (out + at).store(result, mask)


def _take(
    code: Code,
    form: _Form,
    x: Pointer,
    factors: Pointer,
    down: Any,
    across: Any,
    row: Value,
    column: Value,
    totals: dict[tuple[int, int], Variable],
) -> None:
    """Takes ``form.taps`` rows of each window into the totals. The first reads from ``row`` on."""
    lanes, stride = target.lanes(x.dtype), form.lane_stride or across.stride * across.step
    readers: dict[tuple[int, int], list[tuple[int, Variable]]] = {}
    for ((i, j), total), k in itertools.product(totals.items(), range(form.taps)):
        readers.setdefault((i * form.stride + k * form.dilation, j), []).append((k, total))
    spread = code.counting(lanes, int32) * across.stride
    corner = x + (row * down.step + column * across.stride * across.step)
    ahead = AHEAD_BYTES[form.rows > 1] // x.dtype.itemsize
    for (i, j), skip in itertools.product(readers, range(form.lane_stride or 0)):
        (corner + down.step * i + (j * stride + skip * lanes + ahead)).prefetch()
    with code.loop(0, across.taps) as tap:
        first = column * across.stride + tap * across.dilation - across.before
        for (i, j), takers in sorted(readers.items(), key=lambda reader: reader[0]):
            with code.when((row + i).view(dtypes.uint64) < down.length):
                at = first + across.stride * j
                mask = (spread + at).view(uint32) < across.length
                values = (x + ((row + i) * down.step + at * across.step)).load(lanes, mask, stride)
                for k, total in takers:
                    if form.op == "conv":
                        total.value = fma(values, factors[across.taps * k + tap], total.value)
                    elif form.op == "max_pool":
                        total.value = where(mask, maximum(values, total.value), total.value)
                    else:
                        total.value += values
