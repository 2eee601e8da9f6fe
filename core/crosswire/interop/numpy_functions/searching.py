"""NumPy's functions that sort, search, and select by position."""

import math
from typing import Any

from crosswire.functions import elementwise, reductions, searching, selecting, sets, sorting, views
from crosswire.functions.host import created
from crosswire.interop.numpy_functions.arguments import (
    Function,
    Lacking,
    array,
    arrays,
    cast,
    computed,
    flattened,
    is_number,
    operands,
    stored,
)
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.plugin.spec import row_major
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active

_SORTS = (None, "quicksort", "mergesort", "heapsort", "stable")


def _ordering(function: Function) -> Function:
    def ordered(
        a: Array, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
    ) -> Any:
        if kind not in _SORTS or order is not None or not (kind is None or stable is None):
            raise Lacking(f"kind={kind!r}, order={order!r} and stable={stable!r}")
        a, axis = flattened(a, axis)
        return function(a, axis=axis)

    return ordered


def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    a, v = arrays(a, v)
    sorter = None if sorter is None else array(sorter, a.device)
    if sorter is not None:
        checks.require_kind("a sorter", sorter.dtype, "iu")
    return computed(sorting.searchsorted(a, v, side=side, sorter=sorter))


def _unique(ar: Array) -> Array:
    """NumPy keeps one NaN, where the standard keeps them all, at the end."""
    values = sets.unique_values(ar)
    known = int(searching.count_nonzero(values == values))
    if known < values.size and ar.dtype.kind == "c":
        raise Lacking("NaN among complex numbers")
    return values[: known + 1]


def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Array:
    return created(sets.isin(*arrays(element, test_elements), invert=invert))


def _where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return searching.nonzero(condition)
    if is_number(condition):
        condition = arrays(condition, *choices)[0]
    return created(elementwise.where(*operands(condition, *choices)))


def _take(a: Array, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = flattened(a, axis)
    positions = array(indices, a.device)
    checks.require_kind("take", positions.dtype, "biu")
    length = a.shape[checks.one_axis(axis, a.ndim)]
    if mode not in ("raise", "wrap", "clip") or not length or not a.size:
        raise Lacking(f"mode={mode!r} for shape {a.shape}")
    if mode != "raise" or positions.dtype == dtypes.bool_:
        indices = cast(positions, dtypes.int64)
    if mode != "raise":
        indices = indices % length if mode == "wrap" else elementwise.clip(indices, 0, length - 1)
    return stored(selecting.take(a, indices, axis=axis), out, "no")


def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    if isinstance(indices, list | tuple) or isinstance(arr, list | tuple):
        raise TypeError("take_along_axis takes arrays")
    arr, indices = arrays(arr, indices)
    arr, axis = flattened(arr, axis)
    return selecting.take_along_axis(arr, indices, axis=axis)


def _positions(a: Array, length: int) -> Array:
    """Integers as int64, once they are seen to lie in an axis. It waits for the device."""
    checks.require_kind("an index", a.dtype, "iu")
    active().raise_if(
        reductions.any((a < 0) | (a >= length)),
        lambda: ValueError(f"an index is out of range for a length of {length}"),
    )
    return cast(a, dtypes.int64)


def _unravel_index(indices: Array, shape: Any) -> tuple[Array, ...]:
    lengths = checks.as_shape(shape)
    if not lengths or min(lengths) < 1:
        raise Lacking(f"shape {lengths}")
    flat = _positions(indices, math.prod(lengths))
    return tuple([flat // step % n for n, step in zip(lengths, row_major(lengths), strict=True)])


def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    lengths = checks.as_shape(dims)
    if len(multi_index) != len(lengths):
        raise ValueError(f"shape {lengths} takes {len(lengths)} indices, not {len(multi_index)}")
    axes = zip(arrays(*multi_index), lengths, row_major(lengths), strict=True)
    return sum([_positions(index, n) * step for index, n, step in axes])


FUNCTIONS: dict[str, Function] = {
    "sort": _ordering(sorting.sort),
    "argsort": _ordering(sorting.argsort),
    "searchsorted": _searchsorted,
    "unique": _unique,
    "unique_all": sets.unique_all,
    "unique_counts": sets.unique_counts,
    "unique_inverse": sets.unique_inverse,
    "unique_values": sets.unique_values,
    "isin": _isin,
    "where": _where,
    "nonzero": lambda a: searching.nonzero(a),
    "flatnonzero": lambda a: searching.nonzero(views.reshape(a, -1))[0],
    "take": _take,
    "take_along_axis": _take_along_axis,
    "unravel_index": _unravel_index,
    "ravel_multi_index": _ravel_multi_index,
}
