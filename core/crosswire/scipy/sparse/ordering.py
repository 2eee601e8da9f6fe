"""Puts entries in order: triplets into rows, rows into columns, and duplicates together."""

from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import cast, has_kernels
from crosswire.numpy.fusing import fused, is_on_a_gpu, kernel
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.rows import (
    Rows,
    as_stored,
    empty,
    index_dtype,
    packed,
    permuted,
    row_numbers,
)
from crosswire.sparse import csr_array

MOST_COUNTERS = 1 << 26
"""Those of all the threads that transpose a matrix by counting."""


@fused
def _keys(row: Array, col: Array, bits: int) -> Array:
    return cast(row, dtypes.int64) << bits | cast(col, dtypes.int64)


def from_triplets(data: Array, row: Array, col: Array, shape: tuple[int, int]) -> Rows:
    """With ascending columns. Duplicates are added in their order. The indices are in range."""
    bits = shape[1].bit_length()
    if shape[0] << bits >= 2**63:
        raise cw.UnsupportedError(f"the entries of a matrix of shape {shape} cannot be sorted")
    keys = _keys(row, col, bits)
    keys, data = permuted(cw.argsort(keys), keys, data)
    is_first = cw.pad(keys[1:] != keys[:-1], (min(keys.size, 1), 0), constant_values=True)
    if not cw.all(is_first):
        keys = keys[is_first]
        data = cast(cw.segment_sum(data, cw.cumulative_sum(is_first) - 1, len(keys)), data.dtype)
    indptr = cw.searchsorted(keys, cw.arange(shape[0] + 1, device=data.device) << bits)
    return Rows(data, cast(keys & (1 << bits) - 1, index_dtype(shape[1])), indptr, shape)


@kernel
def _add_to_columns(data: Any, indices: Any, indptr: Any, firsts: Any, totals: Any) -> None:
    for part in cw.parallel(len(totals)):
        own = totals[part]
        for entry in range(indptr[firsts[part]], indptr[firsts[part + 1]]):
            # The clamp changes no column, and takes less time than a check.
            own[min(max(indices[entry], 0), len(own) - 1)] += 1 if data is None else data[entry]


def _threads(rows: Rows) -> int:
    """Those that may each have a counter for every column. A GPU has too many, and so gets 0."""
    info = rows.data.device.info
    affordable = min(MOST_COUNTERS, 2 * rows.data.size) // (rows.shape[1] + 1)
    return max(1, min(info.compute_units, affordable)) if not is_on_a_gpu(rows.data) else 0


def _partial_totals(rows: Rows, data: Array | None, dtype: Any, parts: int) -> tuple[Array, Array]:
    """The first row of each part, and its totals of ``data`` or counts in each column."""
    cuts = cw.arange(parts + 1, device=rows.data.device) * rows.data.size // parts
    totals = cw.zeros((parts, rows.shape[1]), dtype=dtype, device=cuts.device)
    _add_to_columns(
        data, rows.indices, rows.indptr, firsts := cw.searchsorted(rows.indptr, cuts), totals
    )
    return firsts, totals


def column_totals(rows: Rows) -> Array:
    if not (parts := _threads(rows)) or dtypes.kind(rows.data.dtype) != "f":
        return cw.segment_sum(rows.data, rows.indices, rows.shape[1])
    wide = checks.held(rows.data.device, dtypes.float64)
    return cast(cw.sum(_partial_totals(rows, rows.data, wide, parts)[1], axis=0), rows.data.dtype)


@kernel
def _deal(
    data: Any, indices: Any, indptr: Any, firsts: Any, places: Any, values: Any, numbers: Any
) -> None:
    for part in cw.parallel(len(places)):
        own = places[part]
        for i in range(firsts[part], firsts[part + 1]):
            for entry in range(indptr[i], indptr[i + 1]):
                column = indices[entry]
                place = own[column]
                values[place], numbers[place], own[column] = data[entry], i, place + 1


def _by_counting(rows: Rows, parts: int) -> Rows:
    """Each thread counts the columns of its rows, and so learns where its entries belong."""
    (count, cols), nnz = rows.shape, rows.data.size
    firsts, counts = _partial_totals(rows, None, index_dtype(nnz), parts)
    before = cw.cumulative_sum(counts, axis=0, dtype=counts.dtype, include_initial=True)
    indptr = cw.cumulative_sum(before[-1], dtype=counts.dtype, include_initial=True)
    data, numbers = cw.empty_like(rows.data), empty(nnz, index_dtype(count), rows.data)
    _deal(*rows.arrays, firsts, before[:-1] + indptr[:-1], data, numbers)
    return Rows(data, numbers, indptr, (cols, count))


def _by_sorting(rows: Rows) -> Rows:
    data, numbers = permuted(cw.argsort(rows.indices), rows.data, row_numbers(rows))
    lengths = cw.segment_sum(cw.ones_like(rows.indices), rows.indices, rows.shape[1])
    return Rows(data, numbers, cw.cumulative_sum(lengths, include_initial=True), rows.shape[::-1])


def transposed(rows: Rows) -> Rows:
    """With ascending columns, and with its duplicates."""
    return _by_counting(rows, parts) if (parts := _threads(rows)) else _by_sorting(rows)


def unpacked(matrix: csr_array) -> Rows:
    return transposed(as_stored(matrix)) if matrix._flipped else as_stored(matrix)


def flip(matrix: csr_array) -> csr_array | None:
    """The transpose, if the matrix's device can build it."""
    return packed(transposed(unpacked(matrix))) if has_kernels(matrix.device) else None


def upright(matrix: csr_array) -> csr_array:
    """The same matrix, with its values stored in the order of its rows."""
    return packed(unpacked(matrix)) if matrix._flipped else matrix


@kernel
def _least_step(indices: Any, indptr: Any) -> Any:
    least = 1
    for i in cw.parallel(len(indptr) - 1):
        for entry in range(indptr[i] + 1, indptr[i + 1]):
            least = min(least, int(indices[entry]) - int(indices[entry - 1]))
    return least


def least_step(matrix: csr_array) -> int:
    """From one column to the next in a row, or 1 if that is less."""
    if matrix._canonical:
        return 1
    step = int(_least_step(*unpacked(matrix).arrays[1:]))
    matrix._canonical = step > 0
    return step


def canonical(matrix: csr_array) -> csr_array:
    """With ascending columns, and no duplicates."""
    if least_step(matrix) > 0:
        return matrix
    rows = unpacked(matrix)
    return packed(from_triplets(rows.data, row_numbers(rows), rows.indices, rows.shape), True)
