"""Batched matrix products that are bound by memory: tiny matrices, few rows or few columns.

A work-item keeps a small tile of sums in registers and reads its operands through the cache, with
any strides. A *line* is a row of the left operand or a column of the right one. The inner axis may
be shared among lanes of a work-group, and among groups. Those groups write partial results, which
a second launch without a left operand adds up. The order of each sum is fixed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.common.vectors import store_vector
from crosswire.gpu.matmul.sums import effort
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Device, DType, Kernel, Shape, Spec, dtypes, gemm
from crosswire.plugin.gemm import Gemm, accumulator
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.tuning import Threshold

# Set by random shapes on an H200.
GROUP = 256
TILE = 4
SHORT_INNER = 8
BYTES_IN_FLIGHT = 128
"""For one work-item."""
MOST_AHEAD = 4
"""The most steps whose loads are in flight."""
LINE_BYTES, ADJACENT = 128, 32
"""What neighbouring work-items should read together, and how many they are."""
ITEMS_PER_UNIT = Threshold("matmul items per unit", 512, (256, 1024))
SHORTEST_WALK = 4
"""The fewest steps of one lane."""
LONGEST_WALK = 32
"""A longer walk repays a second launch."""
PRODUCTS_PER_US = Threshold("matmul products a microsecond", 38_000, (19_000, 76_000))
"""For one multiprocessor of an H200, from 300 random shapes."""


class Access(NamedTuple):
    """A work-item reads ``lines`` of an operand, in vectors along the inner axis or across it."""

    lines: int
    width: int
    along_inner: bool

    @property
    def depth(self) -> int:
        return self.width if self.along_inner else 1


class Sharing(NamedTuple):
    """A work-group has ``adjacent`` work-items with different tiles, then the other ``lanes`` of
    each, and then more such sets. ``groups`` of them walk each ``span`` of the inner axis."""

    lanes: Any
    adjacent: Any
    span: Any
    groups: Any


def thin(
    a: Pointer | None,
    b: Pointer,
    c: Pointer,
    shapes: tuple[gemm.Operand, gemm.Operand],
    k: Value,
    loops: Nest,
    matrices: Value,
    down: Divisor,
    across: Divisor,
    sharing: Sharing | None,
    *,
    accesses: tuple[Access, Access],
    stored: int,
) -> None:
    """``down`` by ``across`` tiles cover each matrix. ``stored`` is the width of a store."""
    m, n = shapes[0].lines, shapes[1].lines
    depth, item = max(accesses[0].depth, accesses[1].depth), lang.local_id()
    if sharing is None:
        tile, begin, end, step, works = (
            lang.group_id() * lang.group_size() + item,
            0,
            k,
            depth,
            True,
        )
    else:
        lanes, adjacent, span, groups = sharing
        members = lanes * adjacent
        lane, sets, part = (
            item % members // adjacent,
            lang.group_size() // members,
            lang.group_id() // groups,
        )
        tile = (lang.group_id() % groups * sets + item // members) * adjacent + item % adjacent
        begin, end, step = part * span + lane * depth, min(k, (part + 1) * span), lanes * depth
        works, c = item < sets * members, c + part * matrices * m * n
    above = across.quotient(tile)
    matrix = down.quotient(above)
    works &= matrix < matrices
    rows = _lines(accesses[0], above - matrix * down.length, down.length, 1)
    columns = _lines(accesses[1], tile - above * across.length, across.length, stored)

    zero = lang.cast(0, accumulator(b.dtype))
    sums = [zero] * (len(rows) * len(columns))
    if works:
        a = None if a is None else a + loops.offset(0, matrix)
        b += loops.offset(1, matrix)

        def advanced(sums: Any, at: Any, aligned: bool) -> Any:
            right = _fetch(b, shapes[1], accesses[1], columns, at, depth, aligned)
            if a is None:
                return [total + line[0] for total, line in zip(sums, right, strict=True)]
            left = _fetch(a, shapes[0], accesses[0], rows, at, depth, aligned)
            pairs = [(x, y) for x in left for y in right]
            for d in lang.unrolled(depth):
                sums = [
                    lang.fma(x[d], y[d], total) for (x, y), total in zip(pairs, sums, strict=True)
                ]
            return sums

        step_bytes = (len(rows) + len(columns)) * depth * b.dtype.itemsize
        ahead = min(MOST_AHEAD, ceil_div(BYTES_IN_FLIGHT, step_bytes))
        if (a is None or a.is_aligned(accesses[0].width)) and b.is_aligned(accesses[1].width):
            for at in lang.loop(begin, end, step, unroll=ahead):
                sums = advanced(sums, at, True)
        else:
            for at in lang.loop(begin, end, step, unroll=1):
                sums = advanced(sums, at, False)

    if sharing is not None:
        sums = _joined(sums, sharing, lane, works)
        works &= lane == 0
    for i in lang.unrolled(len(rows)):
        for j in lang.unrolled(0, len(columns), stored):
            if works & (rows[i] < m) & (columns[j] < n):
                place = c + ((matrix * m + rows[i]) * n + columns[j])
                store_vector(place, sums[i * len(columns) + j :][:stored])


def _lines(access: Access, tile: Value, tiles: Value, stored: int) -> list[Any]:
    """Unless vectors join them, they are spread out, so that neighbours touch neighbours."""
    if (access.along_inner or access.width == 1) and stored == 1:
        return [tile + i * tiles for i in range(access.lines)]
    return [tile * access.lines + i for i in range(access.lines)]


def _fetch(
    x: Pointer, sizes: gemm.Operand, access: Access, lines: Any, at: Any, depth: int, aligned: bool
) -> Any:
    """``depth`` elements of each line, in vectors if the operand is ``aligned``.

    Past the last line it reads that line again, so nothing is out of bounds and nothing branches.
    """
    count, line_stride, inner_stride = sizes
    width = access.width if aligned else 1

    def load(offset: Any) -> Any:
        return [value.astype(accumulator(x.dtype)) for value in (x + offset).load(width)]

    if access.along_inner:
        starts = [min(line, count - 1) * line_stride + at for line in lines]
        return [[y for d in range(0, depth, width) for y in load(i + d)] for i in starts]
    stride = line_stride if access.width == 1 else 1
    starts = [min(line, count - width) * stride + at * inner_stride for line in lines[::width]]
    steps = [[y for i in starts for y in load(i + d * inner_stride)] for d in range(depth)]
    return list(zip(*steps, strict=True))


def _joined(sums: Any, sharing: Sharing, lane: Value, works: Any) -> Any:
    """For lane 0, the sums of all lanes."""
    # Only the upper half of the lanes that are still at work writes, so half of the room suffices.
    room, members = lang.group_size() // 2, sharing.lanes * sharing.adjacent
    shared = lang.shared(sums[0].dtype, len(sums) * room)
    own = shared + (lang.local_id() // members * (members // 2) + lang.local_id() % members)
    upper = sharing.lanes // 2
    while upper > 0:
        if works & (lane >= upper) & (lane < 2 * upper):
            for i in lang.unrolled(len(sums)):
                own[i * room - upper * sharing.adjacent] = sums[i]
        lang.barrier()
        if works & (lane < upper):
            sums = [total + own[i * room] for i, total in enumerate(sums)]
        lang.barrier()
        upper //= 2
    return sums


def duration(device: Device, sizes: Gemm, total: DType) -> float:
    """The microseconds that this kernel's arithmetic is likely to take."""
    m, n = (x.lines + -x.lines % TILE for x in (sizes.a, sizes.b))
    products = sizes.batch.size * m * n * sizes.k * effort(total)
    return products / (PRODUCTS_PER_US.on(device) * device.info.compute_units)


def kernel(call: Call, sizes: Gemm) -> Kernel:
    """One launch, or two where few outputs have a long inner axis."""
    (out,), room = call.outputs, call.outputs[0].dense(accumulator(call.outputs[0].dtype))
    a, b, c, partials = gpu.operands(call, room)
    run, parts = _launch(call.device, a, b, c, sizes, index_dtype(call), partials)
    scratch, second = adding(out, parts, partial(gpu.operands, call))
    name = "matmul in parts" if second else "matmul in registers"
    return gpu.kernel(name, run, *second, scratch=scratch)


def adding(
    out: Spec, parts: int, operands: Callable[[Spec], Sequence[Any]]
) -> tuple[tuple[Spec, ...], list[Run]]:
    """A product's scratch array of partial results and the launch that adds them, if it has any.

    That array is the first of the scratch. ``operands`` gives those of the call with it.
    """
    if parts == 1:
        return (), []
    partials = Spec(out.device, accumulator(out.dtype), (parts, out.size))
    (*_, c, given), sizes = operands(partials), gemm.adding(parts, out.size)
    return (partials,), [_launch(out.device, None, given, c, sizes, dtypes.int32)[0]]


def _launch(
    device: Device,
    a: gpu.Operand | None,
    b: gpu.Operand,
    c: Any,
    sizes: Gemm,
    index: DType,
    partials: gpu.Operand | None = None,
) -> tuple[Run, int]:
    """The launch, and how many partial results it gives for each output."""
    m, n, k, batch = sizes.a.lines, sizes.b.lines, sizes.k, sizes.batch
    group, matrices = min(GROUP, gpu.limits(device).group), batch.size
    left = _access(sizes.a, k, batch.strides[0], b.dtype, n)
    right = _access(sizes.b, k, batch.strides[1], b.dtype, m)
    if k <= SHORT_INNER:
        # The stores are most of the work, and they coalesce only if each work-item makes one a row.
        right = right._replace(lines=math.gcd(n, next_power_of_two(right.lines)))
    depth, down, across = (
        max(left.depth, right.depth),
        ceil_div(m, left.lines),
        ceil_div(n, right.lines),
    )
    lanes, adjacent, parts = _share(device, sizes, group, down * across, depth, b.dtype.itemsize)
    span = ceil_div(k, (parts if a else 1) * lanes * depth) * lanes * depth
    parts, sharing = ceil_div(k, span), None
    groups = ceil_div(matrices * down * across, group)
    if lanes > 1 or parts > 1:
        groups = ceil_div(matrices * down * across, group // (adjacent * lanes) * adjacent)
        sharing = Sharing(lanes, adjacent, span, groups)
    c = partials if parts > 1 else c
    run = gpu.launch(
        device,
        thin,
        groups * parts,
        group,
        *(a, b, c, sizes[:2], k, nest(batch, index), matrices),
        *(divisor(down, index), divisor(across, index), sharing),
        index=index,
        accesses=(left, right),
        stored=_widest(c.dtype, n, right.lines),
    )
    return run, parts


def _widest(dtype: DType, *multiples: int) -> int:
    """The most elements in one access, where its place and the lengths are ``multiples`` of it."""
    return math.gcd(VECTOR_BYTES // dtype.itemsize, *multiples)


def _access(x: gemm.Operand, k: int, batch: Shape, dtype: DType, others: int) -> Access:
    lines = min(x.lines, TILE if dtype.itemsize < VECTOR_BYTES else TILE // 2)
    if x.inner_stride == 1:
        return Access(lines, _widest(dtype, 2 * TILE, k, x.line_stride, *batch), True)
    width = _widest(dtype, x.lines, x.inner_stride, *batch) if x.line_stride == 1 else 1
    width = min(width, 2 * TILE if others <= TILE // 2 else TILE)
    return Access(max(lines, width), width, False)


def _share(
    device: Device, sizes: Gemm, group: int, tiles: int, depth: int, itemsize: int
) -> tuple[int, int, int]:
    """The lanes that share a tile, the tiles whose work-items are adjacent, and groups a tile."""
    steps = sizes.k // depth
    wanted = ceil_div(
        ITEMS_PER_UNIT.on(device) * device.info.compute_units, sizes.batch.size * tiles
    )
    # The operand with more lines has most of the bytes, so neighbours should read its neighbours.
    fewer, more = sorted([sizes.a, sizes.b])
    if more.inner_stride == 1:
        adjacent = 1
        # Lanes coalesce its reads, but adding them up costs more the wider a tile is.
        affordable = steps // (SHORTEST_WALK * fewer.lines**2)
        wanted = max(wanted, min(LINE_BYTES // (depth * itemsize), ADJACENT, affordable))
    else:
        adjacent = min(tiles, ADJACENT if wanted * ADJACENT <= group else ADJACENT // 4, group)
    room = next_power_of_two(group // adjacent + 1) // 2
    lanes = min(next_power_of_two(min(wanted, steps // SHORTEST_WALK)), room)
    if steps <= lanes * LONGEST_WALK:
        return lanes, adjacent, 1
    return lanes, adjacent, max(1, min(wanted // lanes, steps // (lanes * 2 * SHORTEST_WALK)))
