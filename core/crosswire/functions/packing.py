"""Checks the indices of a new sparse matrix, and lays them out as `crosswire.plugin.csr` says."""

from typing import Any

import numpy as np

from crosswire.functions.host import asarray, to_numpy
from crosswire.ops.sparse import CSR_COLUMNS
from crosswire.plugin import Device, DType, HostArray, csr, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active, apply
from crosswire.runtime.explain import Rehearsal

_INT32_LIMIT = 2**31 - 2**24  # The records come on top.
_NARROW_SPAN = 2**16
_ON_DEVICE_FROM = 1 << 18
"""Entries. NumPy does fewer in the 100 µs that a kernel for a new shape and its wait take."""
_ROWS_IN_CACHE = 1 << 16

# A cut moves back to the start of its row if that is near, so that most matrices have no carries.
# Tiles leave room for the move. Small matrices leave more, as a second launch costs them most.
_SMALL_MATRIX = 1 << 21
_ROOM_IF_SMALL = csr.TILE * 3 // 4
_ROOM = csr.TILE // 16


def pack(
    indices: HostArray | Array, indptr: HostArray, rows: int, cols: int, device: Device
) -> tuple[Array, Array, csr.Layout]:
    """New ``columns`` and ``structure``, from two vectors of integers that may hold anything."""
    nnz = len(indices)
    longest = _longest_row(indptr, rows, nnz)
    wide = structure_dtype(rows, cols, nnz)
    indptr = indptr.astype(wide, copy=False)
    if max(rows, nnz) <= csr.TILE:
        records, split = np.zeros((2, csr.RECORD), wide), False
        records[1, csr.ROW], records[1, csr.ENTRY] = rows, nnz
    else:
        records = _cut(indptr, longest)
        split = bool(np.count_nonzero(records[:, csr.CARRIES]))
    columns = _columns(indices, records, cols, device)
    structure = asarray(np.concatenate([records.ravel(), indptr]), device=device)
    return columns, structure, csr.Layout(rows, cols, len(records) - 1, longest, split)


def structure_dtype(rows: int, cols: int, nnz: int) -> DType:
    """That of a matrix's ``structure``, and of the ``indices`` and ``indptr`` that users see."""
    return dtypes.int32 if max(rows + nnz, cols) < _INT32_LIMIT else dtypes.int64


def _longest_row(indptr: HostArray, rows: int, nnz: int) -> int:
    """The most entries in one row. It checks ``indptr``."""
    if len(indptr) != rows + 1:
        raise ValueError(f"indptr must have {rows + 1} elements for {rows} rows, not {len(indptr)}")
    if indptr[0] != 0 or indptr[-1] != nnz:
        raise ValueError(
            f"indptr must run from 0 to the number of entries, {nnz}, "
            f"not from {indptr[0]} to {indptr[-1]}"
        )
    longest = 0
    for first in range(0, rows, _ROWS_IN_CACHE):
        piece = indptr[first : first + _ROWS_IN_CACHE + 1]
        starts, ends = piece[:-1], piece[1:]
        if np.count_nonzero(falls := ends < starts):
            raise ValueError(f"indptr must not fall, but it does at row {first + falls.argmax()}")
        lengths = ends - starts
        longest = max(longest, lengths.item(lengths.argmax()))
    return longest


def _cut(indptr: HostArray, longest: int) -> HostArray:
    """The records of tiles that have about as many entries each, but for their bases."""
    rows, nnz = len(indptr) - 1, indptr.item(-1)
    whole = longest <= _ROOM_IF_SMALL and nnz <= _SMALL_MATRIX
    room = longest if whole else min(longest, _ROOM)
    step = csr.TILE - room
    cuts = np.arange(0, max(nnz, 1) + step, step, dtype=indptr.dtype)
    cuts[-1] = nnz
    row = indptr.searchsorted(cuts, "right") - 1
    row[0] = 0
    entry = indptr[row]
    if longest > room:
        entry = np.where(cuts - entry > room, cuts, entry)
    if rows > csr.TILE:
        row, entry = _with_few_rows(row, entry, indptr)
    records = np.zeros((len(row), csr.RECORD), indptr.dtype)
    records[:, csr.ROW], records[:, csr.ENTRY] = row, entry
    if longest > room:
        # These tiles start inside a row, and end it.
        ends = np.flatnonzero((entry > indptr[row])[:-1] & (row[1:] > row[:-1]))
        records[ends, csr.CARRIES] = ends - np.maximum(row.searchsorted(row[ends]) - 1, 0)
    return records


def _with_few_rows(
    row: HostArray, entry: HostArray, indptr: HostArray
) -> tuple[HostArray, HostArray]:
    """The starts of tiles, after more cuts in those that empty rows make too long."""
    crowded = row[1:] - row[:-1] > csr.TILE
    if not np.count_nonzero(crowded):
        return row, entry
    more = np.arange(csr.TILE, row[-1], csr.TILE)
    after = row.searchsorted(more)
    wanted = crowded[after - 1] & (more < row[after])
    more, after = more[wanted], after[wanted]
    return np.insert(row, after, more), np.insert(entry, after, indptr[more])


def _columns(indices: Any, records: HostArray, cols: int, device: Device) -> Array:
    """The checked indices, in 16 bits if every tile allows it. It sets the records' bases."""
    on_device = (
        len(indices) >= _ON_DEVICE_FROM
        and indices.dtype in (dtypes.int32, dtypes.int64)
        and not isinstance(active(), Rehearsal)
    )
    if not on_device and isinstance(indices, Array):
        indices = to_numpy(indices)
    if not on_device and cols <= _NARROW_SPAN:
        _check_range(indices, cols)
        return asarray(indices.astype(np.uint16), device=device)

    starts = records[:, csr.ENTRY].astype(np.int64)
    placed = [asarray(x, device=device) for x in (indices, starts) if on_device]

    def counted(dtype: DType) -> tuple[Any, HostArray]:
        if not on_device:
            return csr.counted_columns(indices, starts, dtype)
        columns, bounds = apply(CSR_COLUMNS, *placed, dtype=dtype)
        return columns, to_numpy(bounds)

    # A look at the middle tile saves most scattered matrices a second pass.
    middle = len(starts) // 2
    sample = indices[starts[middle - 1] : starts[middle]]
    narrow = not sample.size or int(sample.max()) - int(sample.min()) < _NARROW_SPAN
    columns, bounds = counted(dtypes.uint16 if narrow else records.dtype)
    _check_range(bounds.ravel(), cols)
    low, high = bounds.T
    if narrow and int((high - low).max()) >= _NARROW_SPAN:
        columns, _ = counted(records.dtype)
    records[:-1, csr.BASE] = low
    return asarray(columns, device=device)


def _check_range(indices: HostArray, cols: int) -> None:
    for place in (indices.argmin(), indices.argmax()) if indices.size else ():
        if not 0 <= indices.item(place) < cols:
            raise ValueError(f"column index {indices[place]} is out of range for {cols} columns")
