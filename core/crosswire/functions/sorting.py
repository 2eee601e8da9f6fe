"""Sorting and searching, in one order on every device: NaN is greatest, and -0.0 equals 0.0."""

import math
import operator
from typing import Literal, NamedTuple

from crosswire.functions import reductions
from crosswire.functions.casting import astype, promoted
from crosswire.functions.creation import arange, full
from crosswire.functions.datatypes import iinfo, result_type
from crosswire.functions.elementwise import clip, where
from crosswire.functions.joining import concat
from crosswire.functions.selecting import take, take_along_axis
from crosswire.functions.views import broadcast_to, moveaxis, reshape
from crosswire.ops.sort import ARGPARTITION_AT, ARGSORT, PARTITION_AT, SEARCHSORTED, SORT, TOP_K
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array, Operand, spec_of
from crosswire.runtime.dispatch import apply

BLOCKS_FROM = 2048
NARROWEST_BLOCK = 4
"""Below either, one sort of everything is quicker than the dozen calls that `top_k` would make."""


class TopKResult(NamedTuple):
    values: Array
    indices: Array


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The elements in order along an axis. Equal ones keep their order, whatever ``stable`` is.

    >>> print(cw.sort(cw.asarray([2.0, cw.nan, 1.0])))
    [ 1.  2. nan]
    """
    return apply(SORT, x, axis=axis, descending=descending)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The positions that `sort` takes its elements from.

    >>> print(cw.argsort(cw.asarray([1, 3, 1]), descending=True))
    [1 0 2]
    """
    return apply(ARGSORT, x, axis=axis, descending=descending)


PARTITION_AT.portable = lambda x, *, kth, axis: sort(x, axis=axis)
ARGPARTITION_AT.portable = lambda x, *, kth, axis: argsort(x, axis=axis)


def top_k(x: Array, /, k: int, axis: int = -1) -> TopKResult:
    """The ``k`` greatest elements along an axis, greatest first, and their positions.

    Of equal elements, the earlier come first.

    >>> values, indices = cw.top_k(cw.asarray([5, 9, 1, 9]), 3)
    >>> print(values, indices)
    [9 9 5] [1 3 0]
    """
    return TopKResult(*apply(TOP_K, x, k=operator.index(k), axis=axis))


def _top_k(x: Array, *, k: int, axis: int) -> tuple[Array, Array]:
    """The ``k`` greatest lie in the ``k`` blocks with the greatest maxima, so few are sorted."""
    rows = moveaxis(x, axis, -1)
    *batch, length = rows.shape
    width = math.isqrt(length // k)
    if x.size < BLOCKS_FROM or width < NARROWEST_BLOCK:
        chosen = argsort(rows, descending=True)[..., :k]
    else:
        whole = length - length % width
        maxima = reductions.max(reshape(rows[..., :whole], (*batch, -1, width)), axis=-1)
        blocks = sort(argsort(maxima, descending=True)[..., :k])
        within = reshape(blocks[..., None] * width + arange(width, device=x.device), (*batch, -1))
        tail = broadcast_to(arange(whole, length, device=x.device), (*batch, length - whole))
        places = concat([within, tail], axis=-1)
        order = argsort(take_along_axis(rows, places), descending=True)
        chosen = take_along_axis(places, order[..., :k])
    indices = astype(moveaxis(chosen, -1, axis), chosen.dtype)
    return take_along_axis(x, indices, axis=axis), indices


TOP_K.portable = _top_k


def searchsorted(
    x1: Array,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Where each of ``x2`` would go in the ascending ``x1``, or in ``x1[sorter]``.

    >>> print(cw.searchsorted(cw.asarray([10, 20, 30]), cw.asarray([20, 35])))
    [1 3]
    """
    if sorter is not None:
        if spec_of(sorter).shape != spec_of(x1).shape:
            raise ValueError(f"a sorter of shape {sorter.shape} does not fit {x1.shape}")
        x1 = take(x1, sorter)
    values = beside(x2, x1)
    if not promotion_rounds(x1, values):
        return apply(SEARCHSORTED, *promoted(x1, values), side=side)
    low, high = 0, min(iinfo(x1).max, iinfo(values).max)
    inside = astype(clip(values, low, high), x1.dtype)
    places = apply(SEARCHSORTED, x1, inside, side=side)
    return where(values < low, 0, where(values > high, x1.size, places))


def promotion_rounds(x1: Array, x2: Array) -> bool:
    """Whether one is signed and the other uint64, so that only a float holds both ranges."""
    kinds = spec_of(x1).dtype.kind + spec_of(x2).dtype.kind
    return kinds in ("iu", "ui") and dtypes.uint64 in (x1.dtype, x2.dtype)


def beside(value: Operand, x: Array) -> Array:
    """An array itself, or a number as the array that arithmetic with ``x`` would make of it."""
    if isinstance(value, Array):
        return value
    return full((), value, device=spec_of(x).device, dtype=result_type(x, value))
