"""Totals and extremes of sparse matrices. The results are dense."""

from typing import Any

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import cast, held, named, stored
from crosswire.numpy.fusing import kernel
from crosswire.ops import checks
from crosswire.ops.reduce import total_dtype
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.formats import canonical, with_values
from crosswire.scipy.sparse.ordering import column_totals, unpacked, upright
from crosswire.scipy.sparse.rows import empty


def _axis(axis: Any) -> int | None:
    axes = checks.some_axes(axis, 2)
    return axes[0] if len(axes) == 1 else None


def _totals(a: Any, axis: int | None, dtype: Any) -> Array:
    if a.format == "csc":
        return _totals(a.T, axis if axis is None else 1 - axis, dtype)
    a = upright(a) if a.format == "csr" else a
    values = cast(a._values, dtype)
    if axis is None:
        return cw.sum(values)
    if a.format == "coo":
        return cw.segment_sum(values, a.coords[1 - axis], a.shape[1 - axis])
    if axis == 0:
        return column_totals(unpacked(a)._replace(data=values))
    ones = cw.ones(a.shape[1], dtype=total_dtype(a.device, values.dtype), device=a.device)
    return with_values(a, values) @ ones


def sum_(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    return stored(cast(_totals(a, _axis(axis), dtype), dtype), out, "unsafe")


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    axis, own = _axis(axis), a.dtype if dtypes.kind(a.dtype) in "fc" else held(float)
    count = a.shape[0] * a.shape[1] if axis is None else a.shape[axis]
    return stored(cast(_totals(a, axis, own) * (1 / count), dtype), out, "unsafe")


def count_nonzero(a: Any, axis: Any = None) -> Array:
    a = canonical(a)
    return _totals(with_values(a, a._values != 0), _axis(axis), None)


@kernel
def _row_extremes(extreme: Any, data: Any, indptr: Any, cols: Any, explicit: Any, out: Any) -> None:
    for i in cw.parallel(len(out)):
        start, end = indptr[i], indptr[i + 1]
        best = data[start] if end > start and (explicit or end - start == cols) else 0
        for entry in range(start, end):
            best = extreme(best, data[entry])
        out[i] = best


def _extreme(name: str, a: Any, axis: int | None, explicit: bool) -> Array:
    if 0 in (a.shape if axis is None else [a.shape[axis]]):
        raise ValueError(f"a sparse matrix of shape {a.shape} has no {name} along axis {axis}")
    if axis is None:
        values = canonical(a)._values
        is_full = values.size and (explicit or values.size == a.shape[0] * a.shape[1])
        return getattr(cnp, name)(values, **{} if is_full else {"initial": 0})
    rows = unpacked(canonical((a if axis else a.T).tocsr()))
    data = cast(rows.data, dtypes.uint8 if a.dtype == dtypes.bool_ else None)
    checks.require_kind(name, data.dtype, "iuf")
    out = empty(rows.shape[0], data.dtype, data)
    extreme = cw.maximum if name == "max" else cw.minimum
    _row_extremes(extreme, data, rows.indptr, rows.shape[1], explicit, out)
    return cast(out, a.dtype)


def max_(a: Any, axis: Any = None, *, explicit: bool = False) -> Array:
    return _extreme("max", a, _axis(axis), explicit)


def min_(a: Any, axis: Any = None, *, explicit: bool = False) -> Array:
    return _extreme("min", a, _axis(axis), explicit)


def trace(a: Any, offset: int = 0) -> Array:
    return cw.sum(a.diagonal(offset))


MEMBERS = named(sum_, mean, count_nonzero, max_, min_, trace)
