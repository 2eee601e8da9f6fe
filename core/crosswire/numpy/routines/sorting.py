"""NumPy's sorts and partitions, and its searches in what is sorted."""

from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import (
    Lacking,
    array,
    arrays,
    cast,
    computed,
    flattened,
    held,
    named,
    parameter,
    placed,
    require,
)
from crosswire.ops import checks
from crosswire.ops.sort import ARGPARTITION_AT, PARTITION_AT
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active, apply

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")

FEW_BINS = 1 << 14
_NOT_MONOTONIC = "the bins must only rise, or only fall"


def _real_keys(key: Array) -> list[Array]:
    """Complex numbers go by their real parts, then their imaginary ones, with any NaN last."""
    if key.dtype.kind != "c":
        return [key]
    return [key.imag, key.real, cw.isnan(key)]


def order_by(keys: list[Array], axis: int = -1) -> Array:
    """The stable order along an axis in which the last key counts most."""
    first, *others = (part for key in keys for part in _real_keys(key))
    order = cw.argsort(first, axis=axis)
    for key in others:
        step = cw.argsort(cw.take_along_axis(key, order, axis=axis), axis=axis)
        order = cw.take_along_axis(order, step, axis=axis)
    return order


def _require_options(kind: Any, order: Any, stable: Any, descending: Any = None) -> None:
    if (
        kind not in _KINDS
        or order is not None
        or not (kind is None or stable is descending is None)
    ):
        raise Lacking(f"kind={kind!r}, order={order!r} and stable={stable!r}")


def _reversed(a: Array) -> Array:
    """Values in the opposite order. NaN stays last, as in NumPy's descending sorts."""
    return -a if dtypes.kind(a.dtype) in "fc" else ~a


def sort(
    a: Array,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Array:
    _require_options(kind, order, stable, descending)
    if descending:
        return _reversed(sort(_reversed(a), axis))
    a, axis = flattened(a, axis)
    if a.dtype.kind == "c":
        return cw.take_along_axis(a, order_by([a], axis), axis=axis)
    return cw.sort(a, axis=axis)


def argsort(
    a: Array,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Array:
    _require_options(kind, order, stable, descending)
    a, axis = flattened(a if a.ndim else a[None], axis)
    return order_by([_reversed(a) if descending else a], axis)


def lexsort(keys: Any, axis: int = -1) -> Array:
    columns = arrays(*keys)
    if not columns:
        raise TypeError("lexsort needs at least one key")
    if len({key.shape for key in columns}) > 1:
        raise ValueError("the keys of lexsort need one shape")
    if not columns[0].ndim and axis in (0, -1):
        return computed(cw.zeros((), dtype=cw.int64))
    return order_by(columns, axis)


def sort_complex(a: Array) -> Array:
    narrow = a.dtype == dtypes.complex64 or (a.dtype.kind in "iu" and a.itemsize <= 2)
    return cast(sort(a), dtypes.complex64 if narrow else held(dtypes.complex128))


def _one_rank(a: Array, kth: Any, axis: Any, kind: Any) -> int | None:
    """Checks a partition's arguments. Gives None where only a whole sort will do."""
    kth, length = parameter(kth), a.size if axis is None else a.shape[checks.one_axis(axis, a.ndim)]
    if kind != "introselect" or kth.dtype.kind not in "iu" or kth.ndim > 1:
        raise ValueError("a partition takes integers as kth, and the kind 'introselect'")
    if a.size:
        require((kth >= -length) & (kth < length), f"kth is out of range for a length of {length}")
    if isinstance(kth, Array) or kth.size != 1 or a.dtype.kind == "c" or not a.size:
        return None
    return int(kth.item()) % length


def partition(
    a: Array, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    if (rank := _one_rank(a, kth, axis, kind)) is None or order is not None:
        return sort(a, axis, order=order)
    a, axis = flattened(a, axis)
    return apply(PARTITION_AT, a, kth=rank, axis=axis)


def argpartition(
    a: Array, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    a = a if a.ndim else a[None]
    if (rank := _one_rank(a, kth, axis, kind)) is None or order is not None:
        return argsort(a, axis, order=order)
    a, axis = flattened(a, axis)
    return apply(ARGPARTITION_AT, a, kth=rank, axis=axis)


def searchsorted(a: Array, v: Array, side: Any = "left", sorter: Any = None) -> Array:
    sorter = None if sorter is None else array(sorter)
    if sorter is not None:
        checks.require_kind("a sorter", sorter.dtype, "iu")
    return computed(cw.searchsorted(a, v, side=side, sorter=sorter))


def digitize(x: Array, bins: Any, right: bool = False) -> Array:
    edges = parameter(bins)
    if edges.ndim != 1:
        raise ValueError(f"the bins of digitize are a vector, not of shape {edges.shape}")
    side: Any = "left" if right else "right"
    # A few bins are quicker to read than to test on the device.
    if isinstance(edges, Array) and (not active().is_immediate or len(edges) > FEW_BINS):
        rising = (edges[1:] >= edges[:-1]).all()
        require(rising | (edges[1:] <= edges[:-1]).all(), _NOT_MONOTONIC)
        places = cw.searchsorted(cw.where(rising, edges, edges[::-1]), x, side=side)
        return computed(cw.where(rising, places, len(edges) - places))
    host = cw.to_numpy(edges) if isinstance(edges, Array) else edges
    if (host[1:] >= host[:-1]).all():
        return computed(cw.searchsorted(placed(edges), x, side=side))
    require(host[1:] <= host[:-1], _NOT_MONOTONIC)
    return computed(len(edges) - cw.searchsorted(placed(edges[::-1]), x, side=side))


FUNCTIONS = {
    **named(sort, argsort, lexsort, sort_complex, partition, argpartition),
    **named(searchsorted, digitize),
}
