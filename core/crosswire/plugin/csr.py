"""How a sparse matrix is stored on every device: CSR, cut into tiles of equal work.

A matrix is three arrays. ``data`` holds the values, and ``columns`` their columns, counted from the
base of the entry's tile. ``structure`` holds a record for each tile, one more that closes the last,
and then ``indptr``. A record is `RECORD` integers:

- `ROW` and `ENTRY`: where the tile starts. It ends where the next one starts, and holds at most
  `TILE` rows and entries together. It writes the sums of its own entries for the rows that end in
  it. The sum of the entries after those rows is its *carry*.
- `BASE`: what to add to its ``columns``. It lets banded matrices of any size have 16-bit columns.
- `CARRIES`: how many of the tiles just before it have a carry that belongs to its first row.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from crosswire.plugin import dtypes
from crosswire.plugin.backend import HostArray
from crosswire.plugin.call import Call, Convert

TILE = 2048
ROW, ENTRY, BASE, CARRIES = range(4)
RECORD = 4

# A cut moves back to the start of its row if that is near, so that most matrices have no carries.
# Tiles leave room for the move. Small matrices leave more, as a second launch costs them most.
_SMALL_MATRIX = 1 << 21
_ROOM_IF_SMALL = TILE * 3 // 4
_ROOM = TILE // 16
# Indices are copied so many tiles at a time: NumPy keeps the GIL for 500 or fewer.
_PIECE, _PIECES_FOR_ONE_THREAD, _MOST_THREADS = 512, 2, 8
_INT32_LIMIT = 2**31 - 2**24  # The records come on top.


class Layout(NamedTuple):
    """What a kernel must know of a matrix besides the specs of its arrays."""

    rows: int
    cols: int
    tiles: int
    longest: int
    """The most entries in one row."""
    split: bool
    """Some row is cut, so carries must be added up."""

    @property
    def indptr_start(self) -> int:
        """Where ``indptr`` begins in ``structure``."""
        return RECORD * (self.tiles + 1)


def pack(indices: HostArray, indptr: HostArray, cols: int) -> tuple[HostArray, HostArray, Layout]:
    """New ``columns`` and ``structure`` for a valid ``indptr``. The indices are checked here."""
    rows, nnz = len(indptr) - 1, len(indices)
    wide = dtypes.int32 if max(rows + nnz, cols) < _INT32_LIMIT else dtypes.int64
    indptr = indptr.astype(wide, copy=False)
    longest = int((indptr[1:] - indptr[:-1]).max(initial=0))
    records = _cut(indptr, longest)
    columns = _columns(indices, records, cols)
    layout = Layout(rows, cols, len(records) - 1, longest, bool(records[:, CARRIES].any()))
    return columns, np.concatenate([records.ravel(), indptr]), layout


def _columns(indices: HostArray, records: HostArray, cols: int) -> HostArray:
    """The checked indices, in 16 bits if every tile allows it. It sets the records' bases."""
    filled = np.flatnonzero(records[1:, ENTRY] > records[:-1, ENTRY])
    starts, ends = records[filled, ENTRY], records[filled + 1, ENTRY]
    low, high = np.empty((2, len(filled)), indices.dtype.type)

    def measure(tiles: slice) -> None:
        own = indices[: ends[tiles][-1]]
        low[tiles] = np.minimum.reduceat(own, starts[tiles])
        high[tiles] = np.maximum.reduceat(own, starts[tiles])

    _in_pieces(measure, len(filled))
    for extreme in (int(low.min()), int(high.max())) if len(filled) else ():
        if not 0 <= extreme < cols:
            raise ValueError(f"column index {extreme} is out of range for {cols} columns")
    narrow = int((high - low).max(initial=0)) < 2**16
    based = narrow and cols > 2**16
    if based:
        records[filled, BASE] = low
    columns = np.empty(len(indices), dtypes.uint16 if narrow else records.dtype)

    def copy(tiles: slice) -> None:
        own = slice(starts[tiles][0], ends[tiles][-1])
        columns[own] = indices[own]
        if based:
            columns[own] -= np.repeat(low[tiles].astype(np.uint16), ends[tiles] - starts[tiles])

    _in_pieces(copy, len(filled))
    return columns


def _in_pieces(work: Callable[[slice], None], tiles: int) -> None:
    pieces = [slice(start, start + _PIECE) for start in range(0, tiles, _PIECE)]
    if len(pieces) <= _PIECES_FOR_ONE_THREAD:
        list(map(work, pieces))
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(work, pieces))


def _cut(indptr: HostArray, longest: int) -> HostArray:
    """The records of tiles that are evenly spaced along the path through rows and entries."""
    rows, nnz = len(indptr) - 1, int(indptr[-1])
    whole = longest <= _ROOM_IF_SMALL and nnz <= _SMALL_MATRIX
    room = longest if whole else min(longest, _ROOM)
    cuts = np.arange(0, max(rows + nnz, 1), TILE - room, dtype=indptr.dtype)
    path = np.arange(rows + 1, dtype=indptr.dtype)
    row = np.add(path, indptr, path).searchsorted(cuts, "right") - 1
    inside = cuts - row - indptr[row] > room
    records = np.zeros((len(cuts) + 1, RECORD), indptr.dtype)
    records[-1, ROW], records[-1, ENTRY] = rows, nnz
    records[:-1, ROW], records[:-1, ENTRY] = row, np.where(inside, cuts - row, indptr[row])
    ends = np.flatnonzero(inside & (records[1:, ROW] > row))
    records[ends, CARRIES] = ends - np.maximum(row.searchsorted(row[ends]) - 1, 0)
    return records


def unpack(columns: HostArray, structure: HostArray, layout: Layout) -> tuple[HostArray, HostArray]:
    """The ``indices`` and ``indptr`` that were packed."""
    records = structure[: layout.indptr_start].reshape(-1, RECORD)
    bases = np.repeat(records[:-1, BASE], np.diff(records[:, ENTRY]))
    return bases + columns, structure[layout.indptr_start :]


def conversion(call: Call) -> Convert | None:
    """The copies, if any, after which a call's ``x`` is contiguous and of the output's dtype.

    No input is then a 16-bit float, and the output is not boolean. ``data`` may still be narrower
    than the output.
    """
    (data, columns, structure, *factors), dtype = call.inputs, call.outputs[0].dtype
    values = data.dense(dtypes.int32 if dtype == dtypes.bool_ else dtypes.widened(data.dtype))
    wanted = (values, columns, structure, *[x.dense(dtypes.widened(dtype)) for x in factors])
    return None if wanted == call.inputs else Convert(*wanted)
