"""A sparse matrix times a dense one, whose rows are contiguous.

A work-group takes one tile and one band of the dense columns. Its work-items form teams that lie
across the band, each member with a vector of ``width`` columns, and each team walks an equal share
of the tile's rows and entries. What a team has summed of an unfinished row goes to the team that
finishes the row, or else to the tile's carry.
"""

import math
from typing import Any

import numpy as np

from crosswire import lang
from crosswire.gpu.common.vectors import load_vector, store_vector
from crosswire.gpu.sparse.tiles import WIDEST_TEAM, Matrix, Product, Tile, sum_dtype
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin.csr import TILE
from crosswire.plugin.dtypes import int32, uint16
from crosswire.plugin.layout import ceil_div

AHEAD = 4
"""The entries whose loads are in flight at once."""


def csr_matrix(
    matrix: Matrix,
    x: Pointer,
    y: Pointer,
    carries: Pointer | None,
    stride: Value,
    bands: Value,
    lanes: Value,
    *,
    width: int,
    staged: bool,
) -> None:
    """``lanes`` is the size of a team. If ``staged``, the columns go through shared memory."""
    item, group, number = lang.local_id(), lang.group_size(), lang.group_id() // bands
    tile, teams, team = matrix.tile(number), group // lanes, item // lanes
    across = ((lang.group_id() - number * bands) * lanes + (item - team * lanes)) * width
    ends, columns = lang.shared(uint16, TILE), tile.columns
    if staged:
        columns = lang.shared(columns.dtype, TILE)
        for i in range(item, tile.entries, group):
            columns[i] = tile.columns[i]
    for i in range(item, tile.rows, group):
        ends[i] = tile.indptr[i + 1] - tile.first_entry
    lang.barrier()

    works = (team < teams) & (across < stride)
    share = (tile.rows + tile.entries + teams - 1) // teams
    first_row, first_entry = _after_steps(tile, ends, team * share)
    last_row, last_entry = _after_steps(tile, ends, (team + 1) * share)
    x, y = x + (tile.base * stride + across), y + (tile.first_row * stride + across)
    dtype = sum_dtype(y.dtype)
    zeros = (lang.cast(0, dtype),) * width
    sums, row = zeros, first_row
    if works:
        aligned = x.is_aligned(width)
        for entry in lang.loop(first_entry, last_entry, AHEAD, unroll=1):
            ahead = [min(entry + i, last_entry - 1) for i in range(AHEAD)]
            values = [tile.data[each].astype(dtype) for each in ahead]
            sources = [x + columns[each] * stride for each in ahead]
            if aligned:
                factors = [source.load(width) for source in sources]
            else:
                factors = [[source[j] for j in range(width)] for source in sources]
            for i in lang.unrolled(AHEAD):
                if i == 0 or entry + i < last_entry:
                    while row < last_row and ends[row] <= entry + i:
                        store_vector(y + row * stride, sums)
                        sums, row = zeros, row + 1
                    sums = _plus(sums, [values[i] * each.astype(dtype) for each in factors[i]])
        for rest in lang.loop(row, last_row, unroll=1):
            store_vector(y + rest * stride, sums)
            sums = zeros
    open_rows, open_sums = lang.shared(uint16, group), lang.shared(dtype, width * group)
    open_rows[item] = last_row
    for j in lang.unrolled(width):
        open_sums[j * group + item] = sums[j]
    lang.barrier()

    def with_open(totals: Any, other: Value, wanted: Value) -> Any:
        """Add what this lane has left open of a row, in the team of ``other`` and those before."""
        while other >= 0 and open_rows[other] == wanted:
            totals = _plus(totals, [open_sums[j * group + other] for j in range(width)])
            other -= lanes
        return totals

    if works and first_row < last_row and team > 0:
        target = y + first_row * stride
        stored = tuple([each.astype(dtype) for each in load_vector(target, width)])
        store_vector(target, with_open(stored, item - lanes, first_row))
    if carries is not None and works and team == teams - 1:
        store_vector(carries + (number * stride + across), with_open(zeros, item, tile.rows))


def _plus(sums: Any, terms: list[Any]) -> tuple[Any, ...]:
    return tuple([a + b for a, b in zip(sums, terms, strict=True)])


def _after_steps(tile: Tile, ends: Pointer, steps: Value) -> tuple[Any, Any]:
    """The row and the entry that a walk reaches, if each entry and each row's end takes a step."""
    steps, low, high = min(steps, tile.rows + tile.entries), lang.cast(0, int32), tile.rows
    while low < high:
        middle = (low + high) >> 1
        if ends[middle] + middle < steps:
            low = middle + 1
        else:
            high = middle
    return low, steps - low


def launch(product: Product) -> Run:
    tiles, limits, group = product.layout.tiles, product.limits, product.group
    width = math.gcd(VECTOR_BYTES // sum_dtype(product.y.dtype).itemsize, product.width)
    vectors = product.width // width
    # Narrow bands make more groups, with shorter walks, for a matrix too small to fill the device.
    bands = max(ceil_div(vectors, WIDEST_TEAM), ceil_div(2 * limits.units, tiles))
    lanes = ceil_div(vectors, bands)
    bands = ceil_div(vectors, lanes)
    needed = (TILE + group) * uint16.itemsize + group * VECTOR_BYTES
    staged = needed + TILE * product.matrix.columns.dtype.itemsize <= limits.shared_bytes
    arrays = product.matrix, product.x, product.y, product.carries
    sizes = product.width, bands, np.int32(lanes)
    return product.launch(
        csr_matrix, tiles * bands, group, *arrays, *sizes, width=width, staged=staged
    )
