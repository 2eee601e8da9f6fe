"""Convolution as a matrix product of the filters with patches that are never written out.

For each group, a row is a filter and a column is a position in an image. The main loops are those
of `crosswire.gpu.matmul`, which read `Patches` here. A first launch copies both operands into the
layout that this needs, unless the window is one element and they can be read where they are.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.tensor_cores import VECTOR, Staged
from crosswire.gpu.matmul import in_fragments, thin, tiled, tiles
from crosswire.gpu.matmul.in_fragments import RESIDENT, Block
from crosswire.gpu.matmul.tiles import Tile
from crosswire.gpu.windows.patches import Patches, Source, Strided, copying, strided
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.windows import Axis, index_dtype
from crosswire.lang import Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Device, DType, Kernel, Shape, Spec, dtypes
from crosswire.plugin.layout import ceil_div, restrided

LONGEST_RUN = 32
"""The channels of 16-bit floats that the copy keeps together. On an H200, 8 takes 16 % longer."""
LONG, LARGE_FROM = 1024, 0.3
"""An inner axis this long can be cut into parts, so it takes large blocks as soon as there are so
many for each compute unit. On an H200 that saves a quarter of ResNet's 3×3 layers at 14²."""


class _Output(NamedTuple):
    data: Any
    bias: Any
    positions: Divisor
    """Of one image."""
    image_step: Any
    part_step: Any
    one: Any
    """A factor that the compiler cannot know, for the reason that `tiled.kernel` gives."""


def convolution(
    filters: Strided,
    images: Strided,
    out: _Output,
    k: Value,
    span: Value,
    *,
    tile: Tile | Block,
    width: int,
) -> None:
    """``width`` channels lie together. The grid's second axis cuts ``k`` into parts of ``span``."""
    lang.keep_resident(tile.resident if isinstance(tile, Tile) else RESIDENT[tile.side])
    lang.start_late()
    (m, n), part, sides = (filters.rows, images.rows), lang.group_id(1), _sides(tile)
    group, top, left = tiled.corner(*sides, m, n)
    a = Patches(filters.data + group * filters.group_step, filters, width, top, part * span)
    b = Patches(images.data + group * images.group_step, images, width, left, part * span)
    length, along_inner = min(span, k - part * span), (True, width > 1)

    def fetch(i: int, start: Any, staged: Staged) -> None:
        source, order = (a, b)[i].at(0, start), slice(None, None, 1 if along_inner[i] else -1)
        extents = ((m - top, n - left)[i], length - start)[order]

        def find(row: Any, skip: int, column: Any) -> Any:
            return source.data + source.at(*(row + skip, column)[order]).offset

        if source.in_vectors(VECTOR, along_inner[i]):
            staged.fill(find, *extents)
        else:
            staged.fill(find, extents[0], extents[1], 1)

    if isinstance(tile, Tile):
        y, x, vectors = tiled.tile_sums(a, b, sides, length, tile, along_inner)
    else:
        y, x, vectors = in_fragments.block_sums(fetch, a.data.dtype, length, tile, along_inner)
    _store(out, group * m + top + y, left + x, (m - top - y, n), vectors)


def _sides(tile: Tile | Block) -> tuple[int, int]:
    return (tile.height, tile.width) if isinstance(tile, Tile) else (tile.side, tile.side)


def _store(out: _Output, first: Value, left: Value, ends: Any, vectors: dict[Any, Any]) -> None:
    """Stores vectors of sums, which lie at these distances from filter ``first`` and ``left``.

    ``ends`` has the filters from there on that exist, and the number of all columns.
    """
    part, positions, some = lang.group_id(1), out.positions, next(iter(vectors.values()))
    data = out.data + (part * out.part_step + first * positions.length)
    starts = {row: lang.cast(0, some[0].dtype) for row, _ in vectors}
    for row in list(starts) if out.bias is not None else ():
        if (part == 0) & (row < ends[0]):
            starts[row] = out.bias[first + row].astype(some[0].dtype)

    def write(column: int, chosen: slice) -> None:
        at = left + (column + chosen.start)
        if at < ends[1]:
            image = positions.quotient(at)
            place = data + (image * (out.image_step - positions.length) + at)
            for row, start in starts.items():
                if row < ends[0]:
                    values = [lang.fma(out.one, x, start) for x in vectors[row, column][chosen]]
                    (place + row * positions.length).store(values)

    columns = list(dict.fromkeys([column for _, column in vectors]))
    if out.data.is_aligned(len(some)) & (positions.length & len(some) - 1 == 0):
        for column in columns:
            write(column, slice(0, len(some)))
    else:
        for column in columns:
            for i in lang.unrolled(len(some)):
                write(column, slice(i, i + 1))


def kernel(call: Call, axes: list[Axis]) -> Kernel:
    (x, weight, *biased), (out,), device = call.inputs, call.outputs, call.device
    groups, total = call.params["groups"], dtypes.widened(x.dtype)
    m, channels, taps = weight.shape[0] // groups, weight.shape[1], math.prod(weight.shape[2:])
    n = x.shape[0] * (positions := math.prod(out.shape[2:]))
    tile, span, width, k = _tiling(device, x.dtype, (m, n, groups), channels, taps)
    (height, across), size = (
        _sides(tile),
        tile.group if isinstance(tile, Tile) else in_fragments.GROUP,
    )
    parts, count = ceil_div(k, span), len(call.inputs)
    scratch, adding = thin.adding(out, parts, partial(gpu.operands, call))
    images = Source(x.shape[0], groups, channels, x.strides[0], x.strides[1], axes)
    filter_step, channel_step, tap_step = filter_strides(weight) or ()
    filters = Source(
        groups * m, 1, channels, filter_step, channel_step, [Axis(taps, tap_step, taps, 1, 1, 1, 0)]
    )
    in_place = weight.contiguous and _is_plain_product(images, min(width, VECTOR))
    copies = [] if in_place else [Spec(device, x.dtype, s.copied(width)) for s in (images, filters)]
    given, index = gpu.operands(call, *scratch, *copies), index_dtype(call, *scratch, *copies)
    if in_place:
        lines = [(x.shape[0], images.image_step), (positions, 1)]
        a = strided(given[1], m * k, [(m, k)], [(k, 1)], index)
        b = strided(given[0], k * images.channel_step, lines, [(k, images.channel_step)], index)
        first = []
    else:
        a = strided(given[-1], m * k, [(m, k)], [(k // width, width)], index)
        b, jobs = images.patches(given[-2], width, index), [(images, given[0], given[-2])]
        first = [copying(device, [*jobs, (filters, given[1], given[-1])], width, index)]
    result, bias = given[count + len(scratch)], given[2] if biased else None
    steps = out.shape[1] * positions, out.size
    run = gpu.launch(
        device,
        convolution,
        (groups * ceil_div(m, height) * ceil_div(n, across), parts),
        size,
        *(a, b, _Output(result, bias, divisor(positions, index), *steps, total.type(1)), k, span),
        index=index,
        tile=tile,
        width=1 if in_place else width,
    )
    name = f"conv in {'tiles' if isinstance(tile, Tile) else 'fragments'} of {height} by {across}"
    name += " in place" * in_place + " and in parts" * (parts > 1)
    return gpu.kernel(name, *first, run, *adding, scratch=(*scratch, *copies))


def filter_strides(weight: Spec) -> Shape | None:
    """Those of filters, channels and taps, if the taps are evenly spaced, as with channels last."""
    return (
        restrided(weight, (*weight.shape[:2], math.prod(weight.shape[2:]))) if weight.size else None
    )


def _tiling(
    device: Device, dtype: DType, sizes: Shape, channels: int, taps: int
) -> tuple[Tile | Block, int, int, int]:
    """The tile, the span of a part, the channels of a run, and the length of the inner axis."""
    (m, n, groups), total = sizes, dtypes.widened(dtype)
    padded = ceil_div(channels, VECTOR) * VECTOR
    k = padded * taps
    if found := in_fragments.blocking(
        device, dtype, m, n, k, groups, LARGE_FROM if k >= LONG else 1
    ):
        return *found, math.gcd(padded, LONGEST_RUN), k
    width = VECTOR_BYTES // total.itemsize
    k = ceil_div(channels, width) * width * taps
    _, tile, span = tiles.quickest(device, total, m, n, k, groups, may_split=True)
    return tile, span, width, k


def _is_plain_product(x: Source, width: int) -> bool:
    """Whether the window is one element, and rows of both operands consist of whole vectors."""
    axis, *others = x.axes
    sizes = axis.outputs, x.channels, x.image_step, x.channel_step
    return not others and axis.is_pointwise and axis.step == 1 and not any(n % width for n in sizes)
