"""Distinct elements, in ascending order. Each NaN is distinct; -0.0 and 0.0 are not.

The ``unique`` functions wait for the device, as their results' shapes depend on the values.
"""

from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from crosswire.functions.casting import astype, promoted
from crosswire.functions.composite import composite
from crosswire.functions.creation import empty_like, full_like, generate, ones
from crosswire.functions.joining import diff
from crosswire.functions.scans import cumulative_sum
from crosswire.functions.searching import flatnonzero
from crosswire.functions.shortcuts import adopted, small_host_view
from crosswire.functions.sorting import argsort, beside, promotion_rounds, searchsorted, sort
from crosswire.functions.views import imag, real, reshape, unstack
from crosswire.ops import checks
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.plugin import DType, HostArray, Program, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array, Operand, spec_of
from crosswire.runtime.dispatch import apply_into

COMPARED_UP_TO = 16
"""Elements. `isin` compares with each of so few, in one kernel, and searches among more."""


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def distinct(
    x: Array, index: bool = False, inverse: bool = False, counts: bool = False
) -> list[Array]:
    """The distinct values, then each of the other results that is asked for."""
    if spec_of(x).dtype.kind != "c" and (host := small_host_view(x)) is not None:
        return adopted(x.device, _unique_on_host(host, index, inverse, counts))
    flat = reshape(x, -1)
    order = _order(flat) if index or inverse or x.dtype.kind == "c" else None
    ordered = sort(flat) if order is None else flat[order]
    opens = ones(flat.size, dtype=dtypes.bool_, device=x.device)
    apply_into(opens[1:], ELEMENTWISE["not_equal"], ordered[1:], ordered[:-1])
    starts = flatnonzero(opens)
    results = [ordered[starts]]
    del ordered  # The inverse needs as much room again.
    if order is not None and index:
        results.append(order[starts])
    if order is not None and inverse:
        opens[:1] = False
        runs = empty_like(order)
        runs[order] = cumulative_sum(opens)
        results.append(reshape(runs, x.shape))
    if counts:
        results.append(diff(starts, append=flat.size))
    return results


def _unique_on_host(host: HostArray, index: bool, inverse: bool, counts: bool) -> list[HostArray]:
    # Given the inverse, `bincount` takes a fifth of the time that `unique` spends on the counts.
    found = np.unique(host, index, inverse, counts and not inverse, equal_nan=False)  # type: ignore[call-overload]
    results = list(found) if index or inverse or counts else [found]
    return [*results, np.bincount(results[-1].ravel())] if counts and inverse else results


def _order(flat: Array) -> Array:
    if flat.dtype.kind != "c":
        return argsort(flat)
    by_imag = argsort(imag(flat))
    return by_imag[argsort(real(flat)[by_imag])]


def unique_values(x: Array, /) -> Array:
    """The distinct elements.

    >>> print(cw.unique_values(cw.asarray([3, 1, 3])))
    [1 3]
    """
    return distinct(x)[0]


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs.

    >>> print(*cw.unique_counts(cw.asarray([3, 1, 3])))
    [1 3] [1 2]
    """
    return UniqueCountsResult(*distinct(x, counts=True))


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """The distinct elements, and which of them each element is.

    >>> print(*cw.unique_inverse(cw.asarray([3, 1, 3])))
    [1 3] [1 0 1]
    """
    return UniqueInverseResult(*distinct(x, inverse=True))


def unique_all(x: Array, /) -> UniqueAllResult:
    """The distinct elements, where each first occurs, which each element is, and their counts.

    >>> print(*cw.unique_all(cw.asarray([3, 1, 3])))
    [1 3] [1 0] [1 0 1] [1 2]
    """
    return UniqueAllResult(*distinct(x, index=True, inverse=True, counts=True))


@composite
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Array:
    """Whether each element of ``x1`` equals some element of ``x2``; with ``invert``, none.

    >>> print(cw.isin(cw.asarray([1, 2, 3]), cw.asarray([3, 1])))
    [ True False  True]
    """
    x = x1 if isinstance(x1, Array) else x2
    if not isinstance(x, Array):
        raise TypeError("isin needs at least one array: make one with asarray()")
    elements, table = beside(x1, x), beside(x2, x)
    if promotion_rounds(elements, table):
        # Equal bits are equal numbers only where the sign bit is clear.
        elements, table = (astype(a, dtypes.int64, copy=False) for a in (elements, table))
        found = isin(elements, table) & (elements >= 0)
        return ~found if invert else found
    elements, table = promoted(elements, table)
    checks.require_kind("isin", table.dtype, "biuf")
    if not (table.size and elements.size):
        return full_like(elements, invert, dtype=dtypes.bool_)
    table = reshape(table, -1)
    if table.size <= COMPARED_UP_TO:
        program = _any_equal(table.dtype, table.size, bool(invert))
        return generate(program, spec_of(elements), elements, *unstack(table))
    table = sort(table)
    # Without its last element, the table never gives a position past its end.
    nearest = table[searchsorted(table[:-1], elements)]
    return nearest != elements if invert else nearest == elements


@cache
def _any_equal(dtype: DType, count: int, invert: bool) -> Program:
    """Whether input 0 equals one of the ``count`` that follow it."""
    f = Builder([dtype] * (1 + count))
    matches = [f("equal", 0, 1 + k, dtype=dtypes.bool_) for k in range(count)]
    found = reduce(partial(f, "logical_or"), matches)
    return f.finish(f("logical_not", found) if invert else found)
