"""Plans the kernel of ``matmul.h``: the tile of an item, and how the inner axis is shared."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from crosswire.kernels.products.sums import accumulator, code, file, pack_length
from crosswire.kernels.recipe import PACK_BYTES, Recipe, Stage, group_size
from crosswire.plugin.call import Call
from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType
from crosswire.plugin.gemm import Gemm, Operand, adding
from crosswire.plugin.layout import ceil_div, fits_int32, next_power_of_two
from crosswire.plugin.spec import Shape, Spec
from crosswire.plugin.tuning import Threshold

# Set by random shapes on an H200.
_TILE = 4
_SHORT_INNER = 8
_BYTES_IN_FLIGHT = 128  # For one item.
_MOST_AHEAD = 4  # Steps whose loads are in flight.
_LINE_BYTES = 128  # What neighbouring items should read together,
_ADJACENT = 32  # and how many they are.
_ITEMS_PER_UNIT = Threshold("matmul items per unit", 512, (256, 1024))
_SHORTEST_WALK = 4  # Steps of one lane.
_LONGEST_WALK = 32  # A longer walk repays a second launch.
# For one multiprocessor of an H200, from 300 random shapes timed both ways. A BLAS takes the host
# longer to call, and pays for a whole tile however small a matrix is.
_OWN_PRODUCTS = Threshold("matmul products a microsecond", 38_000, (19_000, 76_000))
_LIBRARY_BYTES_PER_US = 20_000
_LIBRARY_CALL_US = 11
_LIBRARY_MATRIX_US = 0.5


class _Access(NamedTuple):
    """How an item reads an operand: its lines, and packs along the inner axis or across it."""

    lines: int
    pack: int
    inner: bool


class _Form(NamedTuple):
    """What a kernel is compiled for, besides its types."""

    a: _Access
    b: _Access
    depth: int
    pack: int
    """The elements in one store."""
    loops: int
    shared: bool
    sums_only: bool


def loses_to_blas(call: Call, gemm: Gemm) -> bool:
    """Whether a GPU's own library is likely to be quicker, for floats."""
    dtype = call.inputs[0].dtype
    m, n, batch = gemm.a.lines, gemm.b.lines, gemm.batch.size
    if min(m, n) <= _TILE:
        return False
    units = call.device.info.compute_units
    cost = max(1, dtype.itemsize // 4) * (1 + (dtype.kind == "c"))
    products = batch * (m + -m % _TILE) * (n + -n % _TILE) * gemm.k * cost
    library = batch * _LIBRARY_MATRIX_US + call.nbytes / _LIBRARY_BYTES_PER_US
    return products / _OWN_PRODUCTS.on(call.device) > max(_LIBRARY_CALL_US * units, library)


def recipe(call: Call, gemm: Gemm) -> Recipe:
    """One launch, or two where few outputs have a long inner axis."""
    device, dtype, (out,) = call.device, call.inputs[0].dtype, call.outputs
    first, parts = _stage(device, gemm, dtype, out.dtype, fits_int32(call))
    if parts == 1:
        return Recipe("matmul in registers", (first,))
    partials = Spec(device, accumulator(out.dtype), (parts, out.size))
    second, _ = _stage(
        device, adding(parts, out.size), partials.dtype, out.dtype, True, sums_only=True
    )
    stages = first._replace(operands=(0, 1, 3)), second._replace(operands=(3, 3, 2))
    return Recipe("matmul in parts", stages, (partials,))


def _stage(
    device: Device, gemm: Gemm, dtype: DType, out: DType, narrow: bool, sums_only: bool = False
) -> tuple[Stage, int]:
    """The launch, and how many partial results it gives for each output."""
    (m, *a_strides), (n, *b_strides), k, batch = gemm
    group, total = group_size(device), accumulator(out)
    a = _access(gemm.a, k, batch.strides[0], dtype, n)
    b = _access(gemm.b, k, batch.strides[1], dtype, m)
    if k <= _SHORT_INNER:
        # The stores are most of the work, and they coalesce only if each item makes one for a row.
        b = b._replace(lines=math.gcd(n, next_power_of_two(b.lines)))
    depth = max(side.pack if side.inner else 1 for side in (a, b))
    tiles = ceil_div(m, a.lines) * ceil_div(n, b.lines)
    lanes, adjacent, parts = _sharing(device, gemm, tiles, depth, dtype.itemsize)
    span = ceil_div(k, (1 if sums_only else parts) * lanes * depth) * lanes * depth
    parts = ceil_div(k, span)
    shared = lanes > 1 or parts > 1
    groups = ceil_div(
        batch.size * tiles, group // (adjacent * lanes) * adjacent if shared else group
    )
    out = total if parts > 1 else out
    form = _Form(a, b, depth, pack_length(out, n, b.lines), len(batch.shape), shared, sums_only)
    loops = itertools.chain(*zip(batch.shape, *batch.strides, strict=True))
    sizes = batch.size, m, k, n, *a_strides, *b_strides, lanes, adjacent, span, groups, *loops
    text, constants = _source(form, dtype, out, group, narrow), (np.array(sizes, np.int64),)
    return Stage("matmul", text, groups * parts, group, (0, 1, 2), constants, True), parts


@cache
def _source(form: _Form, dtype: DType, out: DType, group: int, narrow: bool) -> str:
    step_bytes = (form.a.lines + form.b.lines) * form.depth * dtype.itemsize
    return code(
        file("matmul.h"),
        dtype,
        dtype,
        out,
        GROUP=group,
        I="i32" if narrow else "i64",
        U="u32" if narrow else "u64",
        TILE_M=form.a.lines,
        TILE_N=form.b.lines,
        TILE_K=form.depth,
        AHEAD=min(_MOST_AHEAD, ceil_div(_BYTES_IN_FLIGHT, step_bytes)),
        PACK_A=form.a.pack,
        PACK_B=form.b.pack,
        PACK_OUT=form.pack,
        INNER_A=form.a.inner,
        INNER_B=form.b.inner,
        LOOPS=form.loops,
        SHARED=form.shared,
        SUMS_ONLY=form.sums_only,
    )


def _access(x: Operand, k: int, batch: Shape, dtype: DType, others: int) -> _Access:
    lines = min(x.lines, _TILE if dtype.itemsize < PACK_BYTES else _TILE // 2)
    if x.inner_stride == 1:
        return _Access(lines, min(pack_length(dtype, k, x.line_stride, *batch), 2 * _TILE), True)
    pack = pack_length(dtype, x.lines, x.inner_stride, *batch) if x.line_stride == 1 else 1
    pack = min(pack, 2 * _TILE if others <= _TILE // 2 else _TILE)
    return _Access(max(lines, pack), pack, False)


def _sharing(device: Device, gemm: Gemm, tiles: int, depth: int, size: int) -> tuple[int, int, int]:
    """The lanes that share a tile, the tiles whose items are adjacent, and the groups per tile."""
    group, steps = group_size(device), gemm.k // depth
    wanted = ceil_div(
        _ITEMS_PER_UNIT.on(device) * device.info.compute_units, gemm.batch.size * tiles
    )
    # The operand with more lines has most of the bytes, so neighbours should read its neighbours.
    fewer, more = sorted([gemm.a, gemm.b])
    if more.inner_stride == 1:
        adjacent = 1
        # Lanes coalesce its reads, but adding them up costs more the wider a tile is.
        affordable = steps // (_SHORTEST_WALK * fewer.lines**2)
        wanted = max(wanted, min(_LINE_BYTES // (depth * size), _ADJACENT, affordable))
    else:
        adjacent = min(tiles, _ADJACENT if wanted * _ADJACENT <= group else _ADJACENT // 4, group)
    room = next_power_of_two(group // adjacent + 1) // 2
    lanes = min(next_power_of_two(min(wanted, steps // _SHORTEST_WALK)), room)
    if steps <= lanes * _LONGEST_WALK:
        return lanes, adjacent, 1
    return lanes, adjacent, max(1, min(wanted // lanes, steps // (lanes * 2 * _SHORTEST_WALK)))
