"""Convolution as a product of the filters with patches, which are copied a block at a time.

A work item has a block of one image's output positions, and some filters of one group. For each
stretch of the inner axis, which runs over channels and taps, it copies what those positions read
into panels, with zeros for the padding. From there on it is the tiled matrix product. No copy is
larger than the second cache.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from crosswire.kernels import blocks
from crosswire.kernels.windows import Axis
from crosswire.plugin import Call, Kernel
from crosswire.plugin.dtypes import int32, uint32
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.layout import ceil_div, even_share
from crosswire_cpu.common import epilogues, written
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import MASKED_STRIDE, Pointer
from crosswire_cpu.common.values import Value, minimum
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Workspace
from crosswire_cpu.matmul.kernels import finish, first_lanes, tile_sums

ROWS = 6
"""The filters of a tile."""
MORE_ROWS = 8
"""Those of a tile where that spares a tenth of the work, as with 32 filters, if registers allow."""
AHEAD = 64
"""Outputs. The copy reads more channels at once than the processor follows by itself, so it
prefetches this far along each. That makes a layer of 32 or 64 filters 7 to 16 % faster."""
ITEMS_PER_UNIT = 4
FEWEST_FILTERS = 96
"""Of a work item, if there are more. Fewer would not repay the copy."""


class _Form(NamedTuple):
    """What a kernel is compiled for."""

    tile: blocks.Form
    last_vectors: int
    """Of an image's last tile."""
    rank: int
    lane_stride: int | None
    """The distance in memory between what neighbouring outputs read, if it is short."""
    biased: bool


class _Sizes(NamedTuple):
    """A work item has ``columns`` of the ``positions``, and ``rows`` of a group's ``filters``."""

    positions: Any
    columns: Any
    filters: Any
    rows: Any
    groups: Any
    channels: Any
    taps: Any
    depth: Any
    image_step: Any
    channel_step: Any


def kernel(call: Call, axes: list[Axis]) -> Kernel:
    (x, weight, *bias), groups = call.inputs, call.params["groups"]
    filters, channels, taps = (
        weight.shape[0] // groups,
        weight.shape[1],
        math.prod(weight.shape[2:]),
    )
    positions, lanes = math.prod([axis.outputs for axis in axes]), target.lanes(x.dtype)
    needed, registers = ceil_div(positions, lanes), blocks.SUM_REGISTERS[target.VECTOR_BYTES]
    strip = _strip(filters, registers)
    vectors = min(needed, registers // strip)
    tile = blocks.Form(x.dtype, lanes, min(strip, filters), vectors, False, 0, b="across")
    depth, images = even_share(channels * taps, blocks.DEPTH), x.shape[0] * groups
    wanted = ceil_div(ITEMS_PER_UNIT * call.device.info.compute_units, images)
    most = min(blocks.PANELS_BYTES // (max(depth, 64) * x.itemsize), ceil_div(positions, wanted))
    tiles = ceil_div(positions, tile.width)
    columns = even_share(tiles, max(most // tile.width, 1)) * tile.width
    across = ceil_div(positions, columns)
    down = max(min(ceil_div(wanted, across), filters // FEWEST_FILTERS), 1)
    rows = ceil_div(filters, down * tile.rows) * tile.rows
    sizes = _Sizes(positions, columns, filters, rows, groups, channels, taps, depth, *x.strides[:2])
    distances = itertools.product(*[range(0, a.taps * a.dilation, a.dilation) for a in axes])
    table = np.array([*sizes, *itertools.chain(*axes), *itertools.chain(*distances)], np.int64)
    form = _Form(tile, (needed - 1) % vectors + 1, len(axes), lane_stride(axes[-1]), bool(bias))
    (*inputs, out), epilogue = epilogues.operands(call)
    # Without a bias, any pointer fills its place.
    args = *inputs[:2], inputs[-1], out, table, Workspace(x.dtype, columns * depth)
    items = images * across * ceil_div(filters, rows)
    cost = call.operations / 2 / lanes * target.VECTOR_NS / items
    stage = written.stage(_panels, form, args, items, cost, epilogue)
    return epilogues.kernel("conv in panels", call, stage)


def _strip(filters: int, registers: int) -> int:
    usual, other = (ceil_div(filters, rows) * rows for rows in (ROWS, MORE_ROWS))
    return MORE_ROWS if usual > 1.1 * other and registers >= 3 * MORE_ROWS else ROWS


def lane_stride(axis: Axis) -> int | None:
    """The distance between what neighbouring outputs read, if vector loads can cover it."""
    return stride if 0 < (stride := axis.stride * axis.step) <= MASKED_STRIDE else None


def read_axes(table: Pointer, rank: int) -> list[Any]:
    """Each `Axis` of a table, as values."""
    size = len(Axis._fields)
    return [Axis._make(table[size * k + i] for i in range(size)) for k in range(rank)]


def _panels(
    code: Code,
    item: Value,
    form: _Form,
    x: Pointer,
    weight: Pointer,
    bias: Pointer,
    out: Pointer,
    table: Pointer,
    packed: Pointer,
    epilogue: written.Following | None = None,
) -> None:
    tile, size = form.tile, _Sizes._make(table[i] for i in range(len(_Sizes._fields)))
    bounds = []
    for length, step in (size.positions, size.columns), (size.filters, size.rows):
        count = (length + step - 1) // step
        first, item = item % count * step, item // count
        bounds.append((first, minimum(first + step, length)))
    (first, end), filters = bounds
    group, k = item % size.groups, size.channels * size.taps
    x += item // size.groups * size.image_step + group * size.channels * size.channel_step
    weight, bias = weight + group * size.filters * k, bias + group * size.filters
    out += (origin := item * size.filters * size.positions)
    with code.loop(0, k, size.depth) as inner:
        depth = minimum(k - inner, size.depth)
        with code.loop(first, end, tile.lanes) as column:
            within = (column - first) % tile.width
            vector = packed + ((column - first - within) * depth + within)
            _pack(code, form, size, table + len(size), x, column, inner, depth, vector)
        with code.loop(*filters, tile.rows) as wanted:
            # The last strip starts early rather than end past the filters, and stores only its own.
            row = minimum(wanted, size.filters - tile.rows)
            lines = [weight + ((row + i) * k + inner) for i in range(tile.rows)]
            with code.loop(0, depth, CACHE_LINE // weight.dtype.itemsize) as d:
                for line in lines:
                    (line + tile.rows * k + d).prefetch()

            def multiply(column: Value, vectors: int, masks: list[Value | None]) -> None:
                panel, part = packed + (column - first) * depth, tile._replace(vectors=vectors)
                steps = code.number(1), panel, code.number(tile.width)
                places = [out + ((row + i) * size.positions + column) for i in range(tile.rows)]
                for place, v in itertools.product(places, range(vectors)):
                    (place + v * tile.lanes).prefetch()
                sums = tile_sums(code, part, lines, *steps, [None] * vectors, depth)
                for i, place in enumerate(places):
                    with code.when(row + i >= wanted):
                        start = bias[row + i] if form.biased else code.number(0, tile.total)
                        _add(code, place, sums[i], masks, start, inner > 0)

            with (
                code.loop(first, end, tile.width) as column,
                code.either(end - column >= tile.width) as (whole, last),
            ):
                with whole:
                    multiply(column, tile.vectors, [None] * tile.vectors)
                with last:
                    masks = first_lanes(code, end - column, tile.lanes, form.last_vectors)
                    multiply(column, form.last_vectors, masks)
            if epilogue:
                rows = wanted, minimum(wanted + tile.rows, filters[1])
                with code.when(inner + depth == k):
                    finish(code, epilogue, origin, rows, (first, end), size.positions)


def _add(
    code: Code,
    place: Pointer,
    sums: list[Value],
    masks: list[Value | None],
    start: Value,
    begun: Value,
) -> None:
    """Stores the sums, added to what is there if that has ``begun``, and else to ``start``."""
    lanes = sums[0].lanes
    parts = [(place + v * lanes, total, masks[v]) for v, total in enumerate(sums)]
    with code.either(begun) as (later, at_first):
        with later:
            for part, total, mask in parts:
                part.store(total + part.load(lanes, mask), mask)
        with at_first:
            for part, total, mask in parts:
                part.store(total + start, mask)


def _pack(
    code: Code,
    form: _Form,
    size: _Sizes,
    table: Pointer,
    x: Pointer,
    column: Value,
    inner: Value,
    depth: Value,
    vector: Pointer,
) -> None:
    """Copies what the vector of outputs from ``column`` on reads, at each step of a stretch.

    The vector may cover several rows of the output, which are copied one after another.
    """
    lanes, width, axes = form.tile.lanes, form.tile.width, read_axes(table, form.rank)
    distances, last = table + form.rank * len(Axis._fields), axes[-1]
    counting, stride = code.counting(lanes, int32), form.lane_stride or last.stride * last.step
    first_channel, first_tap = inner // size.taps, inner % size.taps
    row = column // last.outputs
    end = minimum(column + lanes, size.positions)
    with code.loop(row * last.outputs, end, last.outputs) as row_start:
        # Each index is that of lane 0, which may lie before the row.
        indices, rest = [column - row_start], row_start // last.outputs
        for axis in axes[-2::-1]:
            indices, rest = [rest % axis.outputs, *indices], rest // axis.outputs
        in_row = (counting + indices[-1]).view(uint32) < last.outputs
        starts = [i * axis.stride - axis.before for i, axis in zip(indices, axes, strict=True)]
        tap, channel = Variable(first_tap), Variable(first_channel)
        with code.loop(0, minimum(depth, size.taps)) as first:
            places = [
                start + distances[tap.value * form.rank + k] for k, start in enumerate(starts)
            ]
            mask = in_row & ((counting * last.stride + places[-1]).view(uint32) < last.length)
            source = x + channel.value * size.channel_step
            for place, axis in zip(places, axes, strict=True):
                source += place * axis.step
                if axis is not last:
                    mask &= (place >= 0) & (place < axis.length)
            skip = Variable(code.number(0))
            with code.either(row_start <= column) as (opening, following):
                for block in opening, following:
                    with block, code.loop(first, depth, size.taps) as d:
                        values = (source + skip.value).load(lanes, mask, stride)
                        (vector + d * width).store(values, None if block is opening else mask)
                        if block is opening:
                            (source + (skip.value + AHEAD * stride)).prefetch()
                        skip.value += size.channel_step
            wraps = (tap.value + 1 == size.taps).to(first.dtype)
            tap.value, channel.value = (tap.value + 1) * (1 - wraps), channel.value + wraps
