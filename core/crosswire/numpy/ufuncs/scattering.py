"""Folds over groups of rows that index arrays name, for ufuncs that associate and commute."""

import math
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions.indexing import select
from crosswire.numpy.arguments import Function, cast
from crosswire.numpy.fusing import formula, kernel
from crosswire.plugin import dtypes
from crosswire.plugin.spec import row_major
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import require_writable

SPARSE_BELOW = 64
"""With fewer updates than one in so many rows, `add.at` sorts them and spares the other rows."""
SAMPLE_STEPS = 4093, 251, 17
"""Primes, so that indices which repeat with some period are all in each sample."""
RADIX = 64


def combined_in_ranges(combine: Function, rows: Array, starts: Array, stops: Array) -> Array:
    """The fold of each ``rows[start:stop]``, or ``rows[start]`` where that range is empty.

    Each level of a tree holds the folds of neighbouring pairs of the level below. A range takes at
    most one node at each of its ends from each level, so ranges may overlap at no cost.
    """
    totals, low, high = rows[starts], starts + 1, stops
    column = (-1,) + (1,) * (rows.ndim - 1)
    while len(rows) and len(starts):
        *ends, low, high = _next_level(low, high)
        for taken, place in ends:
            totals = cw.where(cw.reshape(taken, column), combine(totals, rows[place]), totals)
        rows = combine(rows[: len(rows) - 1 : 2], rows[1::2])
    return totals


@formula
def _next_level(low: Array, high: Array) -> Any:
    """For each end, whether it has a node without its sibling and which, and the range above."""
    first, last = (low < high) & (low & 1 == 1), (low < high) & (high & 1 == 1)
    ends = (first, cw.where(first, low, 0)), (last, cw.where(last, high - 1, 0))
    return *ends, (low + 1) >> 1, high >> 1


def folded_in_ranges(ufunc: np.ufunc, fold: Function, rows: Array, *ends: Array) -> Array:
    """`combined_in_ranges` in few passes, for a ufunc with a kernel, whose reduction is ``fold``.

    Each node of this tree has `RADIX` children.
    """
    shape, span = (len(ends[0]), *rows.shape[1:]), 1
    rows = cw.reshape(rows, (len(rows), -1))
    totals = rows[ends[0]]
    _fold_ends(ufunc, rows, *ends, span, totals)
    while count := len(rows) // RADIX:
        nodes = cw.reshape(rows[: count * RADIX], (count, RADIX, rows.shape[1]))
        rows, span = cast(fold(nodes, axis=1), rows.dtype), span * RADIX
        _fold_ends(ufunc, rows, *ends, span, totals)
    return cw.reshape(totals, shape)


@kernel
def _fold_ends(ufunc: Any, nodes: Any, starts: Any, stops: Any, span: Any, totals: Any) -> None:
    """Takes in the nodes of ``span`` rows that lie after a start, and whose parent does not."""
    for i, j in cw.parallel(*totals.shape):
        low, high = starts[i] // span + 1, stops[i] // span
        first = min(low + -low % RADIX, high)
        total = totals[i, j]
        for k in range(low, first):
            total = ufunc(total, nodes[k, j])
        for k in range(max(high - high % RADIX, first), high):
            total = ufunc(total, nodes[k, j])
        totals[i, j] = total


@kernel
def _extremes_at(greatest: Any, target: Any, known: Any, places: Any, values: Any) -> None:
    """``known`` is a copy of ``target``. A value that does not beat it needs no atomic update."""
    for i, j in cw.parallel(*values.shape):
        value, bound = values[i, j], known[places[i], j]
        if greatest and not value <= bound:
            cw.atomic_max(target, (places[i], j), value)
        elif not (greatest or value >= bound):
            cw.atomic_min(target, (places[i], j), value)


def _is_a_histogram(a: Array, key: Any, values: Array) -> bool:
    """The usual call, which needs no view: a value for each index, and not many more rows."""
    return (
        isinstance(key, Array)
        and key.dtype == dtypes.int64
        and a.ndim == 1 == key.ndim
        and values.shape == key.shape
        and len(a) * 2 < len(key) * SPARSE_BELOW
    )


def update_at(
    ufunc: np.ufunc, combine: Function, a: Array, key: Any, values: Array, atomic: bool
) -> None:
    """``a[key] = combine(a[key], values)``, with every value of a repeated index counted."""
    if ufunc is np.add and _is_a_histogram(a, key, values):
        a[...] = a + cast(cw.segment_sum(values, key, len(a)), values.dtype)
        return
    view, indices, axis = select(a, key if type(key) is tuple else (key,))
    require_writable(view)
    if not indices:
        view[...] = combine(view, cw.broadcast_to(values, view.shape))
        return
    picked, end = cw.broadcast_shapes(*[index.shape for index in indices]), axis + len(indices)
    values = cw.broadcast_to(values, (*view.shape[:axis], *picked, *view.shape[end:]))
    lengths, others = view.shape[axis:end], view.shape[:axis] + view.shape[end:]
    if not values.size:
        return
    view = cw.moveaxis(view, range(axis, end), range(len(indices)))
    values = cw.moveaxis(values, range(axis, axis + len(picked)), range(len(picked)))
    values = cw.reshape(values, (-1, math.prod(others)))
    indices = [cw.reshape(cw.broadcast_to(index, picked), -1) for index in indices]
    count = math.prod(lengths)
    if len(indices) == 1 and count * 2 < len(values) * SPARSE_BELOW:
        places = indices[0]
    else:
        view[*indices, *[slice(1)] * len(others)]  # It checks the indices.
        axes = zip(indices, lengths, row_major(lengths), strict=True)
        places = sum([cast(index, dtypes.int64) % n * step for index, n, step in axes])  # type: ignore[assignment]
    if count * 2 < len(values) * SPARSE_BELOW and (atomic or ufunc is np.add):
        if atomic:
            rows = cw.reshape(view, (count, -1), copy=True)
            # Few of the values beat the extremes of a sample of them.
            for step in [step for step in SAMPLE_STEPS if step * count < len(values)] + [1]:
                _extremes_at(ufunc is np.maximum, rows, rows.copy(), places[::step], values[::step])
            view[...] = cw.reshape(rows, view.shape)
        else:
            totals = cast(cw.segment_sum(values, places, count), values.dtype)
            view[...] = view + cw.reshape(totals, view.shape)
        return
    if len(indices) == 1:
        places = cw.arange(count)[places] if places is indices[0] else places
    order = cw.argsort(places)
    runs = [cw.searchsorted(places[order], places, side=side) for side in ("left", "right")]
    totals = combined_in_ranges(combine, values[order], *runs)
    # The writes to a repeated index are all of one value.
    view[*indices] = combine(view[*indices], cw.reshape(totals, (-1, *others)))
