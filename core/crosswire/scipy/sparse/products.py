"""The product of two sparse matrices, row by row.

A worker takes a run of rows, and finds each row's columns in a hash table of its own. One pass
counts them, and a second adds up the values in the order of the entries. The tables are never
cleared, as what a row stores is greater than all that the rows before it have stored.

On a GPU those probes are scattered. Where rows are short, it lists all terms instead, and each
looks through its row for others in the same column.
"""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import cast, common_dtype
from crosswire.numpy.fusing import is_on_a_gpu, kernel
from crosswire.plugin import dtypes
from crosswire.plugin.layout import next_power_of_two
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.arithmetic import times
from crosswire.scipy.sparse.formats import csc_array
from crosswire.scipy.sparse.ordering import unpacked
from crosswire.scipy.sparse.rows import (
    LANES,
    Rows,
    allocated,
    empty,
    filtered,
    index_dtype,
    packed,
    plus,
    running,
    without_zeros,
)
from crosswire.sparse import sparray

MOST_SLOTS = 1 << 24
"""In the tables of all workers together, unless one row needs more."""
WORKERS_PER_UNIT = {"cpu": 8, "gpu": 1024}
LONGEST_LISTED, MOST_LISTED = 512, 1 << 28
"""Terms, in a row and in all. A row's time grows with their square. Reasoned, not timed."""
TERM_LANES = 4
SLOTS_PER_TERM = 8
"""A table this sparse seldom has a collision, which a CPU's branch predictor would miss."""


@kernel
def _count_terms(a_at: Any, a_starts: Any, b_starts: Any, terms: Any) -> None:
    for i in cw.parallel(len(terms)):
        count = 0
        for p in range(a_starts[i], a_starts[i + 1]):
            count += int(b_starts[a_at[p] + 1] - b_starts[a_at[p]])
        terms[i] = count


def _first_slot(column: Any, slots: Any, cols: Any) -> Any:
    """A table with a slot for every column has no collisions."""
    return column if slots >= cols else (column * 0x9E3779B1 >> 16) & (slots - 1)


@kernel
def _count_columns(
    a_at: Any,
    a_starts: Any,
    b_at: Any,
    b_starts: Any,
    cols: Any,
    firsts: Any,
    tables: Any,
    lengths: Any,
) -> None:
    """A slot holds the position of an element in the dense result."""
    for worker in cw.parallel(len(tables)):
        table = tables[worker]
        for i in range(firsts[worker], firsts[worker + 1]):
            count, least = 0, int(i) * cols
            for p in range(a_starts[i], a_starts[i + 1]):
                for q in range(b_starts[a_at[p]], b_starts[a_at[p] + 1]):
                    key, slot = least + int(b_at[q]), _first_slot(int(b_at[q]), len(table), cols)
                    while (table[slot] >= least) & (table[slot] != key):
                        slot = (slot + 1) & (len(table) - 1)
                    count += int(table[slot] != key)
                    table[slot] = key
            lengths[i] = count


@kernel
def _add_terms(a: Any, b: Any, cols: Any, firsts: Any, tables: Any, out: Any) -> None:
    """A slot holds the place of an entry in the sparse result."""
    (a_data, a_at, a_starts), (b_data, b_at, b_starts), (values, columns, starts) = a, b, out
    for worker in cw.parallel(len(tables)):
        table = tables[worker]
        for i in range(firsts[worker], firsts[worker + 1]):
            least = end = int(starts[i])
            for p in range(a_starts[i], a_starts[i + 1]):
                factor = a_data[p]
                for q in range(b_starts[a_at[p]], b_starts[a_at[p] + 1]):
                    column, term = b_at[q], times(factor, b_data[q])
                    slot = _first_slot(int(column), len(table), cols)
                    while table[slot] >= least and columns[table[slot]] != column:
                        slot = (slot + 1) & (len(table) - 1)
                    if table[slot] < least:
                        table[slot], columns[end], values[end] = end, column, term
                        end += 1
                    else:
                        own = values[table[slot] :]
                        own[0] = plus(own[0], term)


@kernel
def _list_terms(a: Any, b: Any, before: Any, values: Any, columns: Any) -> None:
    (a_data, a_at, _), (b_data, b_at, b_starts) = a, b
    for p, lane in cw.parallel(len(a_data), TERM_LANES):
        place, start, count = before[p], b_starts[a_at[p]], before[p + 1] - before[p]
        for k in range(lane, count, TERM_LANES):
            values[place + k] = times(a_data[p], b_data[start + k])
            columns[place + k] = b_at[start + k]


@kernel
def _add_repeats(terms: Any, columns: Any, starts: Any, totals: Any) -> None:
    """The first term of a row in each column gets their total, and the others get 0."""
    for i, lane in cw.parallel(len(starts) - 1, LANES):
        start = int(starts[i])
        row = columns[start : starts[i + 1]]
        for own in range(lane, len(row), LANES):
            column, total, is_first, meetings = row[own], terms[start + own], True, np.int32(0)
            for other in row:
                meetings += np.int32(other == column)
            for k in range(len(row) if meetings > 1 else 0):
                if row[k] == column and k != own:
                    total, is_first = plus(total, terms[start + k]), is_first and k > own
            totals[start + own] = total if is_first else totals.dtype.type(0)


def _by_listing(a: Rows, b: Rows, dtype: Any) -> Rows:
    before, count = running(b.lengths[a.indices])
    wide, starts = dtypes.widened(dtype), cast(before[a.indptr], index_dtype(count))
    terms, totals, columns = (empty(count, d, starts) for d in (wide, wide, b.indices.dtype))
    _list_terms(
        *[m._replace(data=cast(m.data, wide)).arrays for m in (a, b)], before, terms, columns
    )
    _add_repeats(terms, columns, starts, totals)
    totals = cast(totals, dtype)
    return filtered(Rows(totals, columns, starts, (a.shape[0], b.shape[1])), totals != 0)


def _product(a: Rows, b: Rows) -> Rows:
    (count, _), (_, cols), device = a.shape, b.shape, a.data.device
    if count * cols >= 2**63:
        raise cw.UnsupportedError(f"a sparse product of shape {(count, cols)} is too large")
    dtype, terms = common_dtype(a.data, b.data), empty(count, dtypes.int64, a.data)
    _count_terms(a.indices, a.indptr, b.indptr, terms)
    longest = int(cw.max(terms)) if count else 0
    if is_on_a_gpu(a.data) and longest <= LONGEST_LISTED and count * longest <= MOST_LISTED:
        return _by_listing(a, b, dtype)
    before = cw.cumulative_sum(terms, include_initial=True)
    slots = next_power_of_two(max(min(SLOTS_PER_TERM * longest, cols), 1))
    wanted = device.info.compute_units * WORKERS_PER_UNIT.get(
        device.info.kind, WORKERS_PER_UNIT["gpu"]
    )
    workers = max(1, min(wanted, count, min(MOST_SLOTS, SLOTS_PER_TERM * int(before[-1])) // slots))
    firsts = cw.searchsorted(before, cw.arange(workers + 1, device=device) * before[-1] // workers)
    tables, lengths = cw.full((workers, slots), -1, device=device), cw.zeros_like(terms)
    _count_columns(a.indices, a.indptr, b.indices, b.indptr, cols, firsts, tables, lengths)
    wide = dtypes.widened(dtype)
    out, tables[...] = allocated(lengths, cols, wide), -1
    factors = [m._replace(data=cast(m.data, wide)).arrays for m in (a, b)]
    _add_terms(*factors, cols, firsts, tables, out.arrays)
    return without_zeros(out._replace(data=cast(out.data, dtype)))


def matmul(a: Any, b: Any) -> Any:
    if not isinstance(b, sparray):
        return a.tocsr() @ b if isinstance(b, Array) else NotImplemented
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"sparse matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    if isinstance(a, csc_array):
        return csc_array.of_transpose(matmul(b.T.tocsr(), a.T))
    return packed(_product(unpacked(a.tocsr()), unpacked(b.tocsr())))
