"""Matrix products that are bound by arithmetic. `product` is also the step of blocked algorithms.

A work-group computes one tile of the output, and each work-item keeps a block of that tile in
registers. The group walks the inner axis in steps. While it multiplies one step's panels out of
shared memory, the next step's are on their way into registers, from where they go to a second
buffer. So a step takes one barrier.

The one step that may be short, the last of the inner axis, is taken first and padded with zeros,
so that the loop has whole steps only. A work-item whose vectors are unaligned, or pass an edge,
loads single elements instead. The order of each sum depends on the shapes and the device alone.
"""

from functools import partial
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.epilogues import ready
from crosswire.gpu.matmul import thin
from crosswire.gpu.matmul.panels import Matrix as Matrix
from crosswire.gpu.matmul.panels import Panel, has_vectors, read
from crosswire.gpu.matmul.tiles import PADDING, Tile, Tiling, quickest
from crosswire.kernels.launches import Run
from crosswire.lang import Value
from crosswire.plugin import Call, Device, DType, Kernel, dtypes
from crosswire.plugin.gemm import Gemm, accumulator
from crosswire.plugin.layout import ceil_div

BAND = 8
"""Groups go down this many tiles before they go across, so that those in flight share panels."""


def product(
    device: Device,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    m: int,
    n: int,
    k: int,
    *,
    batch: int = 1,
    alpha: complex = 1,
    beta: int = 0,
    lower: bool = False,
    index: DType = dtypes.int32,
) -> Run:
    """The launch of ``c = alpha * a @ b + beta * c``, for ``a`` of m by k and ``b`` of k by n.

    All sizes are at least 1. ``beta`` is 0, and then ``c`` is not read, or 1. The three may lie in
    one operand, if no element of ``c`` is one of ``a`` or ``b``. With ``lower``, tiles above the
    diagonal are skipped: each element of ``c`` above it is either updated or left as it is.

    Offsets, strides, sizes, ``alpha``, ``lower`` and conjugation are run-time arguments. A kernel
    is compiled for the operands, for ``beta``, for the axis along which ``a`` and ``b`` each have
    their shorter stride, and for one of up to three sizes of tile. The trailing update of a
    Cholesky factorisation is::

        whole = Matrix(gpu.operands(call)[1], 0, size, 1, size * size)
        panel, rest = whole.at(end, start), size - end
        product(device, panel, panel.H, whole.at(end, end), rest, rest, end - start,
                batch=count, alpha=-1, beta=1, lower=True, index=index_dtype(call))
    """
    side = int(lower)
    if abs(c.row_stride) < abs(c.column_stride):
        a, b, c, m, n, side = b.T, a.T, c.T, n, m, -side
    total = accumulator(c.data.dtype)
    tile = quickest(device, total, m, n, k, batch).tile
    loops = Nest((), ((a.batch_stride,), (b.batch_stride,)))
    return gpu.launch(
        device,
        tiled,
        batch * tile.covering(m, n),
        tile.group,
        *(a, b.T, c, loops, m, n, k, k, 0, total.type(alpha), side),
        index=index,
        tile=tile,
        along_inner=(is_along_inner(a, m), is_along_inner(b.T, n)),
        adds=bool(beta),
    )


def kernel(call: Call, gemm: Gemm, tiling: Tiling) -> Kernel:
    """One launch, or two where the inner axis is cut into parts."""
    (m, *a_strides), (n, *b_strides), k, batch = gemm
    (out,), (_, tile, span), index = call.outputs, tiling, index_dtype(call)
    parts = ceil_div(k, span)
    scratch, adding = thin.adding(out, parts, partial(gpu.operands, call))
    left, right, *results = gpu.operands(call, *scratch)
    a, b = Matrix(left, 0, *a_strides), Matrix(right, 0, *b_strides)
    c = Matrix(results[-1], 0, n, 1, m * n)
    # Sums that are stored as they are must lie in the registers of a vector. NVIDIA's compiler then
    # spills, and a tenth of the products meet a register bank twice. A run-time factor frees them.
    one = dtypes.real_of(accumulator(out.dtype)).type(1)
    run = gpu.launch(
        call.device,
        tiled,
        (batch.size * tile.covering(m, n), parts),
        tile.group,
        *(a, b, c, nest(batch, index), m, n, k, span, out.size, one, None),
        index=index,
        tile=tile,
        along_inner=(is_along_inner(a, m), is_along_inner(b, n)),
        adds=False,
    )
    name = f"matmul in tiles of {tile.height} by {tile.width}" + " and in parts" * (parts > 1)
    return gpu.kernel(name, run, *adding, scratch=scratch)


def is_along_inner(x: Matrix, rows: int) -> bool:
    return bool(rows == 1 or abs(x.column_stride) <= abs(x.row_stride))


def tiled(
    a: Matrix,
    b: Matrix,
    c: Matrix,
    loops: Nest,
    m: Value,
    n: Value,
    k: Value,
    span: Value,
    part_stride: Value,
    alpha: Value,
    side: Value | None,
    *,
    tile: Tile,
    along_inner: tuple[bool, bool],
    adds: bool,
) -> None:
    """``b`` is transposed, and ``loops`` has the batch strides of ``a`` and ``b``.

    The grid's second axis cuts the inner axis into parts of ``span``. A ``side`` of 1 or -1 skips
    the tiles above or below the diagonal.
    """
    lang.keep_resident(tile.resident)
    if side is None:  # The steps of a blocked algorithm are short, and gain by an early start.
        lang.start_late()
    matrix, top, left = corner(tile.height, tile.width, m, n)
    if side is not None and (
        (side > 0 and left >= top + tile.height) or (side < 0 and top >= left + tile.width)
    ):
        return
    part = lang.group_id(1)
    a = a.moved(loops.offset(0, matrix)).at(top, part * span)
    b = b.moved(loops.offset(1, matrix)).at(left, part * span)
    y, x, vectors = tile_sums(
        a, b, (m - top, n - left), min(span, k - part * span), tile, along_inner
    )
    c = c.moved(matrix * c.batch_stride + part * part_stride).at(top + y, left + x)
    places, ends, vector = list(vectors), (m - top - y, n - left - x), len(vectors[0, 0])
    if has_vectors(c, vector) and places[-1][0] < ends[0] and places[-1][1] + vector <= ends[1]:
        _finish(c, places, list(vectors.values()), alpha, adds, None)
    else:
        places = [(row, column + j) for row, column in places for j in range(vector)]
        _finish(c, places, [[x] for line in vectors.values() for x in line], alpha, adds, ends)


def tile_sums(
    a: Any, b: Any, rows_left: Any, length: Value, tile: Tile, along_inner: tuple[bool, bool]
) -> Any:
    """This work-item's corner in a tile, and its vectors of sums by their distance from that.

    The operands are read as `Panel` reads a `Matrix`, and start at the tile's corner.
    """
    depth = tile.depth
    shared = lang.shared(accumulator(a.data.dtype), 2 * tile.buffer)
    second = shared + depth * (tile.height + PADDING)
    panels = (
        Panel(a, rows_left[0], shared, tile.height, depth, along_inner[0]),
        Panel(b, rows_left[1], second, tile.width, depth, along_inner[1]),
    )
    # 32 neighbours form a block of 4 by 8. They pair up down a column, as NVIDIA's shared memory
    # serves vector loads in half the passes where neighbours read the same address.
    item, vector = lang.local_id(), panels[0].width
    down, across = tile.height // tile.rows, tile.width // tile.columns
    y = (item // (4 * across) * 4 + item // 16 % 2 * 2 + item % 2) * vector
    x = (item // 32 % (across // 8) * 8 + item // 2 % 8) * vector
    rows, columns = range(0, tile.height, down * vector), range(0, tile.width, across * vector)

    def factors(buffer: Any, d: int) -> Any:
        return panels[0].get(buffer, d, y, rows), panels[1].get(buffer, d, x, columns)

    sums = _walk(panels, factors, length, tile)
    places = [(row + i, column) for row in rows for i in range(vector) for column in columns]
    vectors = [line[j : j + vector] for line in sums for j in range(0, tile.columns, vector)]
    return y, x, dict(zip(places, vectors, strict=True))


def corner(height: int, width: int, m: Value, n: Value) -> tuple[Any, Any, Any]:
    """The number of this group's matrix, and the first row and column of its tile."""
    down, across = (m - 1) // height + 1, (n - 1) // width + 1
    matrix = lang.group_id() // (down * across)
    place = lang.group_id() - matrix * down * across
    first = place // (BAND * across) * BAND
    place, band = place - first * across, min(BAND, down - first)
    return matrix, (first + place % band) * height, place // band * width


def _walk(panels: tuple[Panel, Panel], factors: Any, length: Value, tile: Tile) -> Any:
    """This work-item's sums over ``length`` elements of the inner axis."""
    depth, total = tile.depth, panels[0].shared.dtype
    last, zero = (length - 1) // depth * depth, lang.cast(0, total)
    staged = [panel.load(last, length) for panel in panels]
    sums, buffer = [[zero] * tile.columns for _ in range(tile.rows)], 0
    now = [zero] * tile.rows, [zero] * tile.columns
    for start in lang.loop(0, length, depth, unroll=1):
        # The last read of this buffer was ahead of the previous step's barrier.
        for panel, vectors in zip(panels, staged, strict=True):
            panel.put(buffer, vectors)
        lang.barrier()
        # Were these loads for this pass, NVIDIA's compiler would move them down to their use.
        if start < last:
            if panels[0].in_vectors & panels[1].in_vectors:
                staged = [panel.load_vectors(start) for panel in panels]
            else:
                staged = [panel.load(start) for panel in panels]
        # Each outer product hides the reads for the next. The very first is of zeros.
        for d in lang.unrolled(depth):
            following = factors(buffer, d)
            sums, now = _with_outer_product(sums, *now), following
        buffer ^= tile.buffer
    return _with_outer_product(sums, *now)


@lang.compile_time
def _with_outer_product(sums: Any, left: Any, right: Any) -> Any:
    return [
        [lang.fma(x, y, total) for y, total in zip(right, line, strict=True)]
        for x, line in zip(left, sums, strict=True)
    ]


def _finish(c: Matrix, places: Any, vectors: Any, alpha: Any, adds: bool, ends: Any) -> None:
    """Store vectors of sums at their places. With ``ends``, some of those lie outside."""

    def is_inside(row: int, column: int) -> Any:
        return not ends or (row < ends[0]) & (column < ends[1])

    def result(place: Any, sums: Any) -> Any:
        before = [lang.cast(0, sums[0].dtype)] * len(sums)
        if adds and is_inside(*place):
            before = [x.astype(sums[0].dtype) for x in read(c.at(*place), len(sums))]
        return [lang.fma(alpha, x, y) for x, y in zip(sums, before, strict=True)]

    # No load may pass a store to the same array, so the loads go first, a quarter at a time.
    pending, share = list(zip(places, vectors, strict=True)), len(places) // 4
    for first in lang.unrolled(0, len(pending), share):
        results = [(place, result(place, sums)) for place, sums in pending[first : first + share]]
        outs = [c.data + c.at(*place).offset for place, _ in results]
        outs = outs if ends else [ready(out, len(vectors[0])) for out in outs]
        for out, (place, values) in zip(outs, results, strict=True):
            if is_inside(*place):
                out.store(values)
