"""A sparse matrix times a vector, for rows of any mix of lengths. It also gives a diagonal.

A work-group streams one tile's products into shared memory, and adds them up in eights, ``levels``
times over. One work-item then sums each row from the largest pieces that the row covers, so even
the longest takes few steps. For a diagonal there is no vector, and a row's sum is of its entries in
column ``row + offset``.
"""

from typing import Any

import numpy as np

from crosswire import lang
from crosswire.gpu.sparse.tiles import Matrix, Product, Tile, sum_dtype
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.plugin.csr import TILE
from crosswire.plugin.dtypes import int32, int64, uint16

LONGEST_ROWS = 15, 256
"""The longest rows that a work-item sums in few steps without levels, and with one level."""
LEVEL_STARTS = 0, TILE, TILE + TILE // 8
ALIGNMENT = 32
"""Entries. A sub-group's loads start on a multiple of this, and so on a cache line."""


def _padded(i: Any, levels: int) -> Any:
    """One spare place in 33 keeps the eights off each other's banks."""
    return i + (i >> 5) if levels else i


def _length(levels: int) -> int:
    return _padded(LEVEL_STARTS[levels] + (TILE >> 3 * levels), levels)


def csr_vector(
    matrix: Matrix,
    x: Pointer | None,
    offset: Value | None,
    y: Pointer,
    carries: Pointer | None,
    spilled: Pointer | None,
    *,
    levels: int,
) -> None:
    """``spilled`` is global memory for the sums, on a device whose shared memory is too small."""
    item, group, tile = lang.local_id(), lang.group_size(), matrix.tile(lang.group_id())
    dtype, length, ends = sum_dtype(y.dtype), _length(levels), lang.shared(uint16, TILE)
    sums = lang.shared(dtype, length) if spilled is None else spilled + lang.group_id() * length
    # The work-items whose first load would lie before the tile take its last entries.
    own = item - (tile.first_entry & ALIGNMENT - 1).astype(int32)
    entries = [own + first if first else own & TILE - 1 for first in range(0, TILE, group)]

    # Places past the last entry get a product too, which no row covers. That way there is no
    # branch, and all the loads are in flight at once.
    columns: list[Any] = [tile.columns[entry] if entry < tile.entries else 0 for entry in entries]
    values: list[Any] = [tile.data[entry] if entry < tile.entries else 0 for entry in entries]
    end = tile.indptr[min(item + 1, tile.rows)]
    terms = [
        lang.where(_is_diagonal(tile, entry, column, offset), value.astype(dtype), 0)
        if x is None
        else value.astype(dtype) * x[tile.base + column].astype(dtype)
        for entry, column, value in zip(entries, columns, values, strict=True)
    ]
    ends[item] = end - tile.first_entry
    if tile.rows > group:
        for row in [item + first for first in range(group, TILE, group)]:
            ends[row] = tile.indptr[min(row + 1, tile.rows)] - tile.first_entry
    sums[_padded(entries[0], levels)] = terms[0]
    for k in lang.unrolled(1, len(terms)):
        sums[_padded(own, levels) + _padded(k * group, levels)] = terms[k]
    lang.barrier()

    for level in lang.unrolled(levels):
        for i in lang.loop(item, TILE >> 3 * (level + 1), group, unroll=1):
            eight = sums + _padded(LEVEL_STARTS[level] + 8 * i, levels)
            total = sum([eight[j] for j in range(1, 8)], eight[0])
            sums[_padded(LEVEL_STARTS[level + 1] + i, levels)] = total
        lang.barrier()

    # The row after the last is the carry's.
    for row in lang.loop(item, tile.rows + (carries is not None), group, unroll=1):
        low = ends[row - 1].astype(int32) if row > 0 else 0
        high = ends[row].astype(int32) if row < tile.rows else tile.entries
        total = _sum_between(sums, low, high, levels)
        if carries is not None and row == tile.rows:
            carries[lang.group_id()] = total
        else:
            y[tile.first_row + row] = total


def _is_diagonal(tile: Tile, entry: Value, column: Value, offset: Any) -> Any:
    """Whether the entry lies in the one row whose diagonal element has this column."""
    row, place = (
        tile.base.astype(int64) + column - offset - tile.first_row,
        tile.first_entry + entry,
    )
    if row < 0 or row > tile.rows or place < tile.indptr[row]:
        return False
    return row == tile.rows or place < tile.indptr[row + 1]


def _sum_between(sums: Pointer, low: Any, high: Value, levels: int) -> Any:
    total, start = lang.cast(0, sums.dtype), lang.cast(0, int32)
    for level in lang.unrolled(levels):
        if high - low > 8:
            head, tail = [sums + _padded(start + (end & ~7), levels) for end in (low, high)]
            for j in lang.unrolled(8):
                if j >= low & 7:
                    total += head[j]
            for j in lang.unrolled(7):
                if j < high & 7:
                    total += tail[j]
            low, high, start = (low >> 3) + 1, high >> 3, LEVEL_STARTS[level + 1]
    for first in lang.loop(start + low, start + high, 8, unroll=1):
        for j in lang.unrolled(8):
            if j == 0 or j < start + high - first:
                total += sums[_padded(first + j, levels)]
    return total


def launch(product: Product) -> Run:
    layout, dtype = product.layout, sum_dtype(product.y.dtype)
    levels = sum(layout.longest > longest for longest in LONGEST_ROWS)
    fits = _length(levels) * dtype.itemsize + TILE * uint16.itemsize <= product.limits.shared_bytes
    spilled = None if fits else product.workspace(dtype, layout.tiles * _length(levels))
    offset = None if product.x else np.int64(product.call.params["k"])
    args = product.matrix, product.x, offset, product.y, product.carries, spilled
    return product.launch(csr_vector, layout.tiles, product.group, *args, levels=levels)
