"""NumPy's distinct elements, and its arrays as sets. All but ``isin`` wait for the device."""

from typing import Any

import crosswire as cw
from crosswire.functions import sets
from crosswire.functions.host import created
from crosswire.numpy.arguments import Lacking, named, vector
from crosswire.numpy.routines.joining import concatenate
from crosswire.numpy.routines.sorting import order_by, sort
from crosswire.ops import checks
from crosswire.runtime.array import Array


def _with_one_nan(found: list[Array], index: bool, inverse: bool, counts: bool) -> list[Array]:
    """NumPy keeps one NaN, where the standard keeps them all, at the end."""
    known = int(cw.count_nonzero(found[0] == found[0]))
    if known >= len(found[0]) - 1:
        return found
    if found[0].dtype.kind == "c":
        raise Lacking("several NaNs among complex numbers")
    kept = [x[: known + 1] for x in found[: 1 + index]]
    if inverse:
        kept.append(cw.minimum(found[1 + index], known))
    if counts:
        kept.append(cw.concat([found[-1][:known], cw.sum(found[-1][known:], keepdims=True)]))
    return kept


def _distinct_slices(ar: Array, axis: int) -> list[Array]:
    """With all three other results."""
    slices = cw.moveaxis(ar, axis, 0)
    rows = cw.reshape(slices, (len(slices), slices.size // max(len(slices), 1)))
    order = order_by([*cw.unstack(rows, axis=1)][::-1]) if rows.size else cw.arange(len(rows))
    ordered, opens = rows[order], cw.ones(len(rows), dtype=cw.bool)
    opens[1:] = cw.any(ordered[1:] != ordered[:-1], axis=1)
    (starts,), inverse = cw.nonzero(opens), cw.empty_like(order)
    inverse[order] = cw.cumulative_sum(opens) - 1
    first = order[starts]
    return [cw.take(ar, first, axis=axis), first, inverse, cw.diff(starts, append=len(rows))]


def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    wanted = bool(return_index), bool(return_inverse), bool(return_counts)
    axis = None if axis is None else checks.one_axis(axis, ar.ndim)
    if axis is None or ar.ndim == 1:
        found = sets.distinct(ar, *wanted)
        found = _with_one_nan(found, *wanted) if equal_nan and ar.dtype.kind not in "biu" else found
    else:
        everything = _distinct_slices(ar, axis)
        found = [x for x, asked in zip(everything, (True, *wanted), strict=True) if asked]
    return tuple(map(created, found)) if any(wanted) else found[0]


def unique_all(x: Array) -> Any:
    return cw.unique_all(x)


def unique_counts(x: Array) -> Any:
    return cw.unique_counts(x)


def unique_inverse(x: Array) -> Any:
    return cw.unique_inverse(x)


def unique_values(x: Array) -> Array:
    return cw.unique_values(x)


def isin(
    element: Array,
    test_elements: Array,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    whole = element.dtype.kind in "biu" and test_elements.dtype.kind in "biu"
    if kind not in (None, "sort", "table") or (kind == "table" and not whole):
        raise ValueError(f"kind is None, 'sort', or 'table' for integers, not {kind!r}")
    if "c" not in (element.dtype.kind, test_elements.dtype.kind):
        return created(cw.isin(element, test_elements, invert=bool(invert)))
    # Complex numbers have no order to search in, but their ranks do.
    ranks = cw.unique_inverse(concatenate([element, test_elements], None)).inverse_indices
    found = cw.isin(ranks[: element.size], ranks[element.size :], invert=bool(invert))
    return cw.reshape(found, element.shape)


def intersect1d(
    ar1: Array, ar2: Array, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    given = [vector(x) if assume_unique else unique(x, return_indices) for x in (ar1, ar2)]
    if not return_indices:
        both = sort(concatenate(given))
        return both[:-1][both[1:] == both[:-1]]
    (a, in_a), (b, in_b) = [(x, cw.arange(x.size)) for x in given] if assume_unique else given
    order = order_by([both := concatenate([a, b])])
    (twice,) = cw.nonzero(both[order[1:]] == both[order[:-1]])
    return both[order[twice]], in_a[order[twice]], in_b[order[twice + 1] - len(a)]


def union1d(ar1: Any, ar2: Any) -> Array:
    return unique(concatenate([ar1, ar2], None))


def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    values = vector(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


def setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    both = sort(concatenate([x if assume_unique else unique(x) for x in (ar1, ar2)], None))
    borders = cw.ones(len(both) + 1, dtype=cw.bool)
    borders[1:-1] = both[1:] != both[:-1]
    return both[borders[1:] & borders[:-1]]


FUNCTIONS = {
    **named(unique, unique_all, unique_counts, unique_inverse, unique_values),
    **named(isin, intersect1d, union1d, setdiff1d, setxor1d),
}
