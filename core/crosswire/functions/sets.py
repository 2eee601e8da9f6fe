"""Distinct elements, in ascending order. Each NaN is distinct; -0.0 and 0.0 are not.

The ``unique`` functions wait for the device, as their results' shapes depend on the values.
"""

from typing import NamedTuple

from crosswire.functions.casting import promoted
from crosswire.functions.composite import composite
from crosswire.functions.creation import empty_like, full_like, ones
from crosswire.functions.elementwise import imag, real
from crosswire.functions.joining import diff
from crosswire.functions.scans import cumulative_sum
from crosswire.functions.searching import flatnonzero
from crosswire.functions.sorting import argsort, beside, searchsorted, sort
from crosswire.functions.views import reshape
from crosswire.ops import checks
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.plugin import Shape, dtypes
from crosswire.runtime.array import Array, Operand
from crosswire.runtime.dispatch import apply_into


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


class _Runs:
    """An array in ascending order, cut into runs of equal elements."""

    def __init__(self, x: Array, *, with_order: bool = False) -> None:
        flat = reshape(x, -1)
        if flat.dtype.kind == "c":
            by_imag = argsort(imag(flat))
            self.order = by_imag[argsort(real(flat)[by_imag])]
        elif with_order:
            self.order = argsort(flat)
        ordered = flat[self.order] if with_order or flat.dtype.kind == "c" else sort(flat)
        self.opens = ones(flat.size, dtype=dtypes.bool_, device=x.device)
        apply_into(self.opens[1:], ELEMENTWISE["not_equal"], ordered[1:], ordered[:-1])
        self.starts = flatnonzero(self.opens)
        self.values = ordered[self.starts]

    def counts(self) -> Array:
        return diff(self.starts, append=self.opens.size)

    def inverse(self, shape: Shape) -> Array:
        runs = cumulative_sum(self.opens)
        runs -= 1
        inverse = empty_like(runs)
        inverse[self.order] = runs
        return reshape(inverse, shape)


def unique_values(x: Array, /) -> Array:
    """The distinct elements.

    >>> print(cw.unique_values(cw.asarray([3, 1, 3])))
    [1 3]
    """
    return _Runs(x).values


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs.

    >>> print(*cw.unique_counts(cw.asarray([3, 1, 3])))
    [1 3] [1 2]
    """
    runs = _Runs(x)
    return UniqueCountsResult(runs.values, runs.counts())


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """The distinct elements, and which of them each element is.

    >>> print(*cw.unique_inverse(cw.asarray([3, 1, 3])))
    [1 3] [1 0 1]
    """
    runs = _Runs(x, with_order=True)
    return UniqueInverseResult(runs.values, runs.inverse(x.shape))


def unique_all(x: Array, /) -> UniqueAllResult:
    """The distinct elements, where each first occurs, which each element is, and their counts.

    >>> print(*cw.unique_all(cw.asarray([3, 1, 3])))
    [1 3] [1 0] [1 0 1] [1 2]
    """
    runs = _Runs(x, with_order=True)
    firsts = runs.order[runs.starts]
    return UniqueAllResult(runs.values, firsts, runs.inverse(x.shape), runs.counts())


@composite
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Array:
    """Whether each element of ``x1`` equals some element of ``x2``; with ``invert``, none.

    >>> print(cw.isin(cw.asarray([1, 2, 3]), cw.asarray([3, 1])))
    [ True False  True]
    """
    x = x1 if isinstance(x1, Array) else x2
    if not isinstance(x, Array):
        raise TypeError("isin needs at least one array: make one with asarray()")
    elements, table = promoted(beside(x1, x), beside(x2, x))
    checks.require_kind("isin", table.dtype, "biuf")
    if not table.size:
        return full_like(elements, invert, dtype=dtypes.bool_)
    table = sort(reshape(table, -1))
    # Without its last element, the table never gives a position past its end.
    nearest = table[searchsorted(table[:-1], elements)]
    return nearest != elements if invert else nearest == elements
