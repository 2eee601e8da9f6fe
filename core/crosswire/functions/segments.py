"""Work on runs of elements whose lengths are data."""

import math
import operator
from collections.abc import Sequence

from crosswire.functions import reductions
from crosswire.functions.casting import astype
from crosswire.functions.creation import arange
from crosswire.functions.elementwise import where
from crosswire.functions.host import asarray
from crosswire.functions.indexing import index_array
from crosswire.functions.joining import repeat_evenly
from crosswire.functions.scans import cumulative_sum
from crosswire.functions.selecting import take
from crosswire.functions.sorting import argsort, searchsorted
from crosswire.functions.views import broadcast_to, expand_dims, reshape, squeeze
from crosswire.ops import checks
from crosswire.ops.index import SEGMENT_SUM
from crosswire.ops.reduce import total_dtype
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply


def segment_sum(x: Array, ids: Array, count: int) -> Array:
    """``count`` totals, where ``x[i]`` is added to total ``ids[i]``, in the dtype that `sum` gives.

    ``ids`` is an index array in any order. The result has the same bits at every call.

    >>> print(cw.segment_sum(cw.asarray([1, 2, 4]), cw.asarray([2, 0, 2]), 3))
    [2 0 5]
    """
    shape, count = spec_of(x).shape, operator.index(count)
    if count < 0:
        raise ValueError(f"segment_sum needs a count that is not negative, not {count}")
    ids = index_array(ids, count, x.device)
    if not shape or ids.shape != shape[:1]:
        raise ValueError(f"ids of shape {ids.shape} do not label the first axis of {shape}")
    if ids.size and not count:
        raise IndexError("no id is in range for a count of 0")
    if len(shape) == 1:  # The commonest case, whose views are the quickest to make.
        return squeeze(apply(SEGMENT_SUM, expand_dims(x, 1), ids, count=count), 1)
    rows = reshape(x, (shape[0], math.prod(shape[1:])))
    return reshape(apply(SEGMENT_SUM, rows, ids, count=count), (count, *shape[1:]))


def _segment_sum_by_sorting(x: Array, ids: Array, *, count: int) -> Array:
    """Sorts the rows by id, then doubles each row's reach into its own run until it spans it."""
    every = arange(count, device=x.device)
    ids = every[ids]  # Checks the range, and counts negative ids from the end.
    order = argsort(ids)
    ids = ids[order]
    totals = astype(x[order], dtypes.widened(total_dtype(x.device, x.dtype)), copy=False)
    for reach in (1 << power for power in range((ids.size - 1).bit_length())):
        totals[reach:] += where((ids[reach:] == ids[:-reach])[:, None], totals[:-reach], 0)
    last = searchsorted(ids, every, side="right") - 1
    return where((ids[last] == every)[:, None], totals[last], 0)


SEGMENT_SUM.portable = _segment_sum_by_sorting


def repeat(x: Array, repeats: int | Sequence[int] | Array, /, *, axis: int | None = None) -> Array:
    """Each element repeated along an axis, one count for all or one for each.

    With ``axis=None`` the array is flattened first.

    >>> print(cw.repeat(cw.asarray([7, 8]), cw.asarray([1, 3])))
    [7 8 8 8]
    """
    if isinstance(repeats, Sequence):
        repeats = asarray(repeats, device=spec_of(x).device)
    if not isinstance(repeats, Array):
        return repeat_evenly(x, operator.index(repeats), axis)
    checks.require_kind("repeat", repeats.dtype, "iu")
    x = reshape(x, -1) if axis is None else x
    axis = checks.one_axis(axis or 0, spec_of(x).ndim)
    counts = broadcast_to(astype(repeats, dtypes.int64, copy=False), x.shape[axis])
    if reductions.any(counts < 0):
        raise ValueError("an element cannot be repeated a negative number of times")
    ends = cumulative_sum(counts)
    positions = arange(int(ends[-1]) if ends.size else 0, device=x.device)
    return take(x, searchsorted(ends, positions, side="right"), axis=axis)
