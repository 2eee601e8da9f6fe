"""Sorting, selecting and searching, in one order: NaN is greatest, and -0.0 equals 0.0.

Inputs are real, with any strides. ``axis`` counts from the front, and positions are int64.

- ``sort`` and ``argsort`` are stable: equal elements keep their order, also when ``descending``.
- ``partition_at(x, kth=)`` puts the element of rank ``kth`` where a sort would, with no greater one
  before it and no lesser one after it. ``argpartition_at`` gives the positions that do so. Any such
  order is right, but it must be the same at each call. A whole sort is their definition.
- ``top_k`` gives the first ``k`` values and positions of a descending sort.
- ``searchsorted(table, values, side=)`` has inputs of one dtype; ``table`` has one axis, not empty.
- ``flatnonzero(mask, count=)`` gives the row-major positions of a boolean array's true elements,
  of which there are ``count``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from crosswire.ops import checks
from crosswire.plugin import Call, Device, Op, Spec, dtypes
from crosswire.plugin.ordering import directed


def _ordered_axis(op: Op, x: Spec, axis: int) -> int:
    checks.require_arrays(op, x)
    checks.require_kind(op, x.dtype, "biuf")
    return checks.one_axis(axis, x.ndim)


def _sort(op: Op, device: Device, x: Spec, *, axis: int, descending: bool) -> Call:
    axis = _ordered_axis(op, x, axis)
    out = x.dense(x.dtype if op is SORT else dtypes.int64)
    params = {"axis": axis, "descending": bool(descending)}
    return Call(op, device, (x,), (out,), params, operations=x.size * x.shape[axis].bit_length())


def _partition(op: Op, device: Device, x: Spec, *, kth: int, axis: int) -> Call:
    axis = _ordered_axis(op, x, axis)
    if x.size and not 0 <= kth < x.shape[axis]:
        raise ValueError(f"{op} has no rank {kth} among the {x.shape[axis]} of axis {axis}")
    out = x.dense(x.dtype if op is PARTITION_AT else dtypes.int64)
    return Call(op, device, (x,), (out,), {"kth": kth, "axis": axis}, operations=x.size)


def _top_k(op: Op, device: Device, x: Spec, *, k: int, axis: int) -> Call:
    axis = _ordered_axis(op, x, axis)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"top_k cannot take {k} of the {x.shape[axis]} elements of axis {axis}")
    values = Spec(device, x.dtype, (*x.shape[:axis], k, *x.shape[axis + 1 :]))
    outputs = values, values.dense(dtypes.int64)
    return Call(op, device, (x,), outputs, {"k": k, "axis": axis}, operations=x.size)


def _searchsorted(op: Op, device: Device, table: Spec, values: Spec, *, side: str) -> Call:
    _ordered_axis(op, table, 0)
    if table.ndim != 1:
        raise ValueError(f"searchsorted searches one axis, not shape {table.shape}")
    if side not in ("left", "right"):
        raise ValueError(f"side is 'left' or 'right', not {side!r}")
    return Call(
        op,
        device,
        (table, values),
        (values.dense(dtypes.int64),),
        {"side": side},
        operations=values.size * table.size.bit_length(),
        constant=None if table.size else 0,
    )


def _flatnonzero(op: Op, device: Device, mask: Spec, *, count: int) -> Call:
    out = Spec(device, dtypes.int64, (count,))
    return Call(op, device, (mask,), (out,), {"count": count}, operations=mask.size)


def _sort_library(xp: Any, call: Call) -> Callable[[Any], Any]:
    ascending = partial(getattr(xp, call.op.name), axis=call.params["axis"], stable=True)
    return directed(xp, call, ascending)


def _flatnonzero_library(xp: Any, call: Call) -> Callable[[Any], Any]:
    return lambda mask: xp.nonzero(xp.reshape(mask, (-1,)))[0]


SORT = Op("sort", "sort", _sort, _sort_library)
ARGSORT = Op("argsort", "sort", _sort, _sort_library)
PARTITION_AT = Op("partition_at", "sort", _partition)
ARGPARTITION_AT = Op("argpartition_at", "sort", _partition)
TOP_K = Op("top_k", "sort", _top_k)
SEARCHSORTED = Op("searchsorted", "sort", _searchsorted, "searchsorted")
FLATNONZERO = Op("flatnonzero", "sort", _flatnonzero, _flatnonzero_library)
