"""A matrix as the three plain arrays of CSR, which is the form that the kernels work on."""

from itertools import accumulate
from typing import Any, NamedTuple

import crosswire as cw
from crosswire.functions.packing import structure_dtype
from crosswire.numpy.arguments import cast
from crosswire.numpy.fusing import kernel
from crosswire.plugin import DType, csr, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active
from crosswire.sparse import csr_array

LANES = 16
"""The iterations that share a row, so that they load neighbouring entries together."""


class Rows(NamedTuple):
    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.data, self.indices, self.indptr

    @property
    def lengths(self) -> Array:
        return self.indptr[1:] - self.indptr[:-1]


def index_dtype(*sizes: int) -> DType:
    return dtypes.int32 if max(sizes) < 2**31 - 1 else dtypes.int64


def empty(count: int, dtype: Any, like: Array) -> Array:
    return cw.empty(count, dtype=dtype, device=like.device)


def running(lengths: Array) -> tuple[Array, int]:
    """The ``indptr`` of rows with these lengths, and their total. It waits."""
    ends = cw.cumulative_sum(lengths, dtype=dtypes.int64, include_initial=True)
    return ends, int(ends[-1])


@kernel
def _add_bases(columns: Any, records: Any, indices: Any) -> None:
    for tile, k in cw.parallel(len(records) - 1, csr.TILE):
        entry = int(records[tile, csr.ENTRY]) + k
        if entry < records[tile + 1, csr.ENTRY]:
            indices[entry] = records[tile, csr.BASE] + columns[entry]


def as_stored(matrix: csr_array) -> Rows:
    """Its own rows, or those of its transpose if it is flipped."""
    if (plain := matrix._plain) is None:
        (data, columns, structure), (layout, _) = matrix.__crosswire_flatten__()
        indices = empty(data.size, structure.dtype, data)
        _add_bases(columns, cw.reshape(structure[: layout.indptr_start], (-1, csr.RECORD)), indices)
        plain = indices, structure[layout.indptr_start :]
        if active() is EAGER:  # They are kept, so that picking a few rows need not read them all.
            matrix._plain = plain
    return Rows(matrix._values, *plain, matrix._lengths)


def packed(rows: Rows, canonical: bool | None = None) -> csr_array:
    """A matrix that takes over the arrays."""
    dtype = structure_dtype(*rows.shape, rows.data.size)
    indices, indptr = cast(rows.indices, dtype), cast(rows.indptr, dtype)
    return csr_array._of(rows.data, indices, indptr, rows.shape, canonical)


@kernel
def _number_rows(indptr: Any, numbers: Any, *starts: Any) -> None:
    """Each entry gets its row, or else its place in a run from that row's start."""
    for i, lane in cw.parallel(len(indptr) - 1, LANES):
        for first in range(indptr[i], indptr[i + 1], LANES):
            if int(first) + lane < indptr[i + 1]:
                numbers[int(first) + lane] = (
                    starts[0][i] + (first - indptr[i]) + lane if starts else i
                )


def row_numbers(rows: Rows) -> Array:
    """The row of each entry."""
    numbers = empty(rows.data.size, index_dtype(*rows.shape), rows.data)
    _number_rows(rows.indptr, numbers)
    return numbers


@kernel
def _copy_rows(
    data: Any,
    indices: Any,
    starts: Any,
    lengths: Any,
    shift: Any,
    places: Any,
    values: Any,
    columns: Any,
) -> None:
    for i, lane in cw.parallel(len(lengths), LANES):
        start, place = int(starts[i]) + lane, int(places[i]) + lane
        for k in range(0, lengths[i], LANES):
            if k + lane < lengths[i]:
                values[place + k], columns[place + k] = data[start + k], indices[start + k] + shift


def allocated(lengths: Array, cols: int, dtype: Any) -> Rows:
    """Unset rows of these lengths."""
    indptr, count = running(lengths)
    data, indices = (empty(count, each, lengths) for each in (dtype, index_dtype(cols)))
    return Rows(data, indices, indptr, (len(lengths), cols))


def gathered(rows: Rows, starts: Array, lengths: Array) -> Rows:
    """The matrix whose rows are these runs of entries."""
    out = allocated(lengths, rows.shape[1], rows.data.dtype)
    _copy_rows(rows.data, rows.indices, starts, lengths, 0, out.indptr, out.data, out.indices)
    return out


def scattered(rows: Rows, starts: Array, lengths: Array) -> Rows:
    """`gathered`, for runs in no order. A flat loop keeps more cache misses in flight."""
    indptr, count = running(lengths)
    places = empty(count, index_dtype(rows.data.size), starts)
    _number_rows(indptr, places, starts)
    return Rows(*permuted(places, rows.data, rows.indices), indptr, (len(lengths), rows.shape[1]))


@kernel
def _permute(order: Any, a: Any, b: Any, new_a: Any, new_b: Any) -> None:
    for k in cw.parallel(len(order)):
        new_a[k], new_b[k] = a[order[k]], b[order[k]]


def permuted(order: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """``a[order]`` and ``b[order]``, in one pass."""
    results = empty(len(order), a.dtype, a), empty(len(order), b.dtype, b)
    _permute(order, a, b, *results)
    return results


def side_by_side(blocks: list[Rows], dtype: Any) -> Rows:
    lengths = [cast(block.lengths, dtypes.int64) for block in blocks]
    out = allocated(sum(lengths[1:], lengths[0]), sum(block.shape[1] for block in blocks), dtype)
    places, shift = out.indptr[:-1], 0
    for block, own in zip(blocks, lengths, strict=True):
        data, indices = cast(block.data, dtype), cast(block.indices, out.indices.dtype)
        _copy_rows(data, indices, block.indptr, own, shift, places, out.data, out.indices)
        places, shift = places + own, shift + block.shape[1]
    return out


def stacked(blocks: list[Rows], dtype: Any) -> Rows:
    counts = [*accumulate([block.data.size for block in blocks], initial=0)]
    wide, pairs = index_dtype(counts[-1]), zip(blocks, counts, strict=False)
    ends = [cast(block.indptr[1:], wide) + before for block, before in pairs]
    indptr = cw.concat([cast(blocks[0].indptr[:1], wide), *ends])
    data = cw.concat([cast(block.data, dtype) for block in blocks])
    shape = len(indptr) - 1, blocks[0].shape[1]
    return Rows(data, cw.concat([block.indices for block in blocks]), indptr, shape)


@kernel
def _compact(data: Any, indices: Any, before: Any, values: Any, columns: Any) -> None:
    for entry in cw.parallel(len(data)):
        place = before[entry]
        if before[entry + 1] > place:
            values[place], columns[place] = data[entry], indices[entry]


def filtered(rows: Rows, keep: Array) -> Rows:
    """With only the entries for which ``keep`` is true."""
    before = cw.cumulative_sum(keep, dtype=index_dtype(keep.size), include_initial=True)
    if (count := int(before[-1])) == keep.size:
        return rows
    data, indices = (empty(count, x.dtype, x) for x in (rows.data, rows.indices))
    _compact(rows.data, rows.indices, before, data, indices)
    return Rows(data, indices, before[rows.indptr], rows.shape)


def without_zeros(rows: Rows) -> Rows:
    return rows if cw.all(rows.data) else filtered(rows, rows.data != 0)


@kernel
def _spread(data: Any, indices: Any, indptr: Any, dense: Any) -> None:
    for i in cw.parallel(len(dense)):
        row = dense[i]
        for entry in range(indptr[i], indptr[i + 1]):
            column = indices[entry]
            row[column] = plus(row[column], data[entry])


def plus(a: Any, b: Any) -> Any:
    """In a kernel. Booleans add as they do in NumPy."""
    return a | b if a.dtype.kind == "b" else a + b


def to_dense(rows: Rows) -> Array:
    dense = cw.zeros(rows.shape, dtype=rows.data.dtype, device=rows.data.device)
    _spread(*rows.arrays, dense)
    return dense


def from_dense(dense: Array) -> Rows:
    (count, cols), flat = dense.shape, cw.reshape(dense, -1)
    (places,) = cw.nonzero(flat)
    indptr = cw.searchsorted(places, cw.arange(count + 1, device=dense.device) * cols)
    return Rows(flat[places], cast(places % cols, index_dtype(cols)), indptr, (count, cols))
