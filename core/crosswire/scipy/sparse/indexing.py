"""Rows, columns and single elements of a sparse matrix."""

from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import array, cast, require
from crosswire.numpy.fusing import fused, is_on_a_gpu, kernel
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.formats import csc_array
from crosswire.scipy.sparse.ordering import unpacked
from crosswire.scipy.sparse.rows import (
    Rows,
    empty,
    filtered,
    gathered,
    index_dtype,
    packed,
    plus,
    running,
    scattered,
)

_Index = range | Array


@fused
def _from_the_start(picks: Array, length: int) -> tuple[Array, Array]:
    """The positions, and whether all are in range."""
    fits = cw.all((picks >= -length) & (picks < length))
    return cw.where(picks < 0, picks + length, picks), fits


def _index(key: Any, length: int, device: Any) -> _Index:
    """A range for a slice, and else checked positions that are not negative."""
    if isinstance(key, slice):
        return range(length)[key]
    if key is None or key is ... or hasattr(key, "nnz"):
        raise IndexError(f"a sparse matrix takes integers, slices and dense arrays, not {key!r}")
    picks = array(key, device)
    if picks.dtype == dtypes.bool_:
        if picks.shape != (length,):
            raise IndexError(f"a mask of shape {picks.shape} does not fit an axis of {length}")
        return cw.nonzero(picks)[0]
    if picks.size and picks.dtype.kind not in "iu":
        raise IndexError(f"an index must hold integers or booleans, not {picks.dtype}")
    picks, fits = _from_the_start(cast(picks, dtypes.int64), length)
    require(fits, f"an index is out of range for an axis of length {length}", IndexError)
    return picks


def _pair(key: Any) -> tuple[Any, ...]:
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) == 1 and getattr(key, "ndim", 0) == 2 and getattr(key, "dtype", 0) == dtypes.bool_:
        return key.nonzero()
    place = next((k for k, each in enumerate(keys) if each is ...), len(keys))
    before, after = keys[:place], keys[place + 1 :]
    if len(before + after) > 2:
        raise IndexError(f"a sparse matrix has two axes, not {len(before + after)}")
    return (*before, *[slice(None)] * (2 - len(before + after)), *after)


def _rows(rows: Rows, picks: _Index) -> Rows:
    copy = gathered if isinstance(picks, range) or is_on_a_gpu(rows.data) else scattered
    if isinstance(picks, range):
        if picks == range(rows.shape[0]):
            return rows
        if picks and picks.step == 1:
            indptr = rows.indptr[picks.start : picks.stop + 1]
            first, end = cw.to_numpy(indptr[:: len(picks)]).tolist()
            data, indices = rows.data[first:end].copy(), rows.indices[first:end].copy()
            return Rows(data, indices, indptr - first, (len(picks), rows.shape[1]))
        picks = cw.arange(picks.start, picks.stop, picks.step, device=rows.data.device)
    starts = rows.indptr[picks]
    return copy(rows, starts, rows.indptr[1:][picks] - starts)


@fused
def _in_range(indices: Array, start: int, step: int, count: int) -> tuple[Array, Array]:
    places = indices - start if step == 1 else (indices - start) // step
    return places, (places >= 0) & (places < count) & (places * step + start == indices)


@kernel
def _repeat_entries(
    data: Any, indices: Any, firsts: Any, order: Any, before: Any, out: Any
) -> None:
    values, columns = out
    for entry in cw.parallel(len(data)):
        place, first = before[entry], firsts[indices[entry]]
        for k in range(before[entry + 1] - place):
            values[place + k], columns[place + k] = data[entry], order[first + k]


def _picked_columns(rows: Rows, picks: Array) -> Rows:
    """Each entry goes to all the places at which its column is picked."""
    narrow, shape = index_dtype(len(picks)), (rows.shape[0], len(picks))
    counts = cast(cw.segment_sum(cw.ones_like(picks), picks, rows.shape[1]), narrow)
    if len(picks) and cw.max(counts) == 1:  # The usual case, in one look-up for each entry.
        places = cw.full_like(counts, -1)
        places[picks] = cw.arange(len(picks), dtype=narrow, device=picks.device)
        moved = Rows(rows.data, places[rows.indices], rows.indptr, shape)
        return moved if len(picks) == len(places) else filtered(moved, moved.indices >= 0)
    firsts = cw.cumulative_sum(counts, dtype=narrow, include_initial=True)
    before, total = running(counts[rows.indices])
    out = empty(total, rows.data.dtype, picks), empty(total, narrow, picks)
    _repeat_entries(rows.data, rows.indices, firsts, cast(cw.argsort(picks), narrow), before, out)
    return Rows(*out, before[rows.indptr], shape)


def _columns(rows: Rows, picks: _Index) -> Rows:
    if not isinstance(picks, range):
        return _picked_columns(rows, picks)
    if picks == range(rows.shape[1]):
        return rows
    places, keep = _in_range(rows.indices, picks.start, picks.step if picks[1:] else 1, len(picks))
    return filtered(Rows(rows.data, places, rows.indptr, (rows.shape[0], len(picks))), keep)


@kernel
def _look_up(data: Any, indices: Any, starts: Any, ends: Any, col: Any, out: Any) -> None:
    for k in cw.parallel(len(out)):
        total, wanted = data.dtype.type(0), col[k]
        for entry in range(starts[k], ends[k]):
            if indices[entry] == wanted:
                total = plus(total, data[entry])
        out[k] = total


def _elements(rows: Rows, row: Array, col: Array) -> Array:
    try:
        row, col = cw.broadcast_arrays(row, col)
    except ValueError as error:
        raise IndexError(str(error)) from None
    out = cw.empty(row.shape, dtype=rows.data.dtype, device=row.device)
    # The rows' bounds are gathered first, so that no scan waits for its own.
    given = rows.indptr[row], rows.indptr[1:][row], col, out
    _look_up(rows.data, rows.indices, *[cw.reshape(x, -1) for x in given])
    return out


def getitem(a: Any, key: Any) -> Any:
    row, col = (_index(k, n, a.device) for k, n in zip(_pair(key), a.shape, strict=True))
    by_column = isinstance(a, csc_array)
    rows = unpacked(a.T if by_column else a.tocsr())
    shapes = [getattr(index, "shape", None) for index in (row, col)]
    if isinstance(row, Array) and isinstance(col, Array):
        is_outer = row.shape[1:] == (1,) and col.ndim and col.shape[:-1] in ((), (1,))
        if not is_outer:
            if max(row.ndim, col.ndim) > 1:
                raise IndexError(f"index arrays of shapes {shapes} must be vectors, or from ix_")
            return _elements(rows, *((col, row) if by_column else (row, col)))
        row, col = cw.reshape(row, -1), cw.reshape(col, -1)
    elif any(shape is not None and len(shape) != 1 for shape in shapes):
        raise IndexError(
            "a sparse matrix has two axes, so beside a slice an index must be a vector: "
            "write A[[i]] or A[:, [j]] for one row or column"
        )
    if by_column:
        return csc_array.of_transpose(packed(_columns(_rows(rows, col), row)))
    return packed(_columns(_rows(rows, row), col))
