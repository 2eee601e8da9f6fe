"""NumPy's reductions and running totals."""

import math
import operator
from typing import Any

from crosswire.functions import casting, elementwise, reductions, scans, searching
from crosswire.interop.numpy_functions.arguments import (
    NOT_GIVEN,
    Function,
    Lacking,
    array,
    at_least,
    cast,
    flattened,
    mask_of,
    one_or_tuple,
    stored,
)
from crosswire.ops import checks
from crosswire.ops.elementwise import same_kind
from crosswire.plugin import Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import filled


def _working(a: Array, dtype: Any, out: Any) -> Any:
    """Without a ``dtype``, NumPy accumulates in one that holds both the input and ``out``."""
    if dtype is not None or not isinstance(out, Array):
        return dtype
    if not same_kind(a.dtype, out.dtype):
        raise Lacking(f"a reduction of {a.dtype} into {out.dtype}")
    return checks.held(a.device, dtypes.promote(a.dtype, out.dtype))


def _initial(value: Any, like: Array) -> Array:
    if value is None or getattr(value, "shape", ()) != ():
        raise Lacking(f"initial={value!r}")
    return filled(value, Spec(like.device, like.dtype, ()))


def _folding(function: Function, combine: Function, identity: bool) -> Function:
    def reduce(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = NOT_GIVEN,
        where: Any = True,
    ) -> Any:
        a = array(a)
        if where is not True:
            a = elementwise.where(mask_of(where, a), a, identity)
        found = function(
            a, axis=one_or_tuple(axis), dtype=_working(a, dtype, out), keepdims=keepdims
        )
        if initial is not NOT_GIVEN:
            found = combine(found, _initial(initial, found))
        return stored(found, out, "unsafe")

    return reduce


total = _folding(reductions.sum, elementwise.add, False)


def _extreme(function: Function, combine: Function) -> Function:
    def reduce(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = NOT_GIVEN,
        where: Any = True,
    ) -> Any:
        a = array(a)
        if initial is NOT_GIVEN:
            if where is not True:
                raise ValueError("an extreme under a mask needs an initial value")
            return stored(function(a, axis=one_or_tuple(axis), keepdims=keepdims), out, "unsafe")
        a = cast(a, _working(a, None, out))
        start = _initial(initial, a)
        if where is not True:
            a = elementwise.where(mask_of(where, a), a, start)
        if a.size:
            found = combine(function(a, axis=one_or_tuple(axis), keepdims=keepdims), start)
        else:
            shape = reductions.any(a, axis=one_or_tuple(axis), keepdims=keepdims).shape
            found = filled(start, Spec(a.device, a.dtype, shape))
        return stored(found, out, "unsafe")

    return reduce


_min = _extreme(reductions.min, elementwise.minimum)
_max = _extreme(reductions.max, elementwise.maximum)


def _truth(function: Function, identity: bool) -> Function:
    def reduce(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Any:
        a = array(a)
        if where is not True:
            a = elementwise.where(mask_of(where, a), a, identity)
        return stored(function(a, axis=one_or_tuple(axis), keepdims=keepdims), out, "unsafe")

    return reduce


def _position(function: Function) -> Function:
    def reduce(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        if out is not None and getattr(out, "dtype", None) != dtypes.int64:
            raise Lacking("positions in another dtype than int64")
        axis = None if axis is None else operator.index(axis)
        return stored(function(array(a), axis=axis, keepdims=keepdims), out)

    return reduce


def _averaged(a: Any, dtype: Any, out: Any) -> Array:
    """The input of a mean or a variance, in the dtype that is asked for."""
    a = array(a)
    if dtype is None and out is None:
        return a
    for given in (dtype, getattr(out, "dtype", None)):
        if given is not None and dtypes.kind(dtypes.as_dtype(given)) not in "fc":
            raise Lacking(f"an average in {dtypes.as_dtype(given)}")
    a = casting.floating(a)
    return cast(a, _working(a, dtype, out))


def _mean_where(a: Array, mask: Array, axis: Any, keepdims: bool) -> Array:
    sums = reductions.sum(
        elementwise.where(mask, casting.widened(a), False), axis=axis, keepdims=keepdims
    )
    count = searching.count_nonzero(mask, axis=axis, keepdims=keepdims)
    return cast(sums / cast(count, sums.dtype), checks.floating(a.device, a.dtype))


def _mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = _averaged(a, dtype, out)
    if where is True:
        return stored(reductions.mean(a, axis=one_or_tuple(axis), keepdims=keepdims), out)
    return stored(_mean_where(a, mask_of(where, a), one_or_tuple(axis), keepdims), out)


def _spread(function: Function) -> Function:
    def reduce(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: Any = NOT_GIVEN,
    ) -> Any:
        if correction is not NOT_GIVEN:
            if ddof:
                raise ValueError("ddof and correction cannot both be given")
            ddof = correction
        a, axis = array(a), one_or_tuple(axis)
        wanted = getattr(out, "dtype", None) if dtype is None else dtypes.as_dtype(dtype)
        if wanted is not None and "c" in (a.dtype.kind, wanted.kind):
            raise Lacking("a dtype for a variance that has complex numbers")
        a = _averaged(a, dtype, out)
        if ddof and ddof >= math.prod([a.shape[i] for i in checks.some_axes(axis, a.ndim)]):
            # NumPy divides by zero, where the standard always gives NaN.
            return stored(function(a, axis=axis, keepdims=keepdims) / 0, out)
        return stored(function(a, axis=axis, correction=ddof, keepdims=keepdims), out)

    return reduce


def _nansum(a: Any, *args: Any, **options: Any) -> Any:
    a = array(a)
    return total(elementwise.where(elementwise.isnan(a), False, a), *args, **options)


def _nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = _averaged(a, dtype, out)
    known = a == a if where is True else (a == a) & mask_of(where, a)
    return stored(_mean_where(a, known, one_or_tuple(axis), keepdims), out)


def _nan_extreme(function: Function, loser: float) -> Function:
    def reduce(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        a = array(a)
        if a.dtype.kind in "biu":
            return function(a, axis, out, keepdims)
        missing = elementwise.isnan(a)
        found = function(elementwise.where(missing, loser, a), axis, None, keepdims)
        nothing = reductions.all(missing, axis=axis, keepdims=keepdims)
        return stored(elementwise.where(nothing, math.nan, found), out)

    return reduce


def _cumulative(function: Function) -> Function:
    def scan(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        x = at_least(1, array(x))
        axis, dtype = None if axis is None else operator.index(axis), _working(x, dtype, out)
        totals = function(x, axis=axis, dtype=dtype, include_initial=include_initial)
        return stored(totals, out, "unsafe")

    return scan


def _running(function: Function) -> Function:
    def scan(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a, axis = flattened(array(a), axis)
        return function(a, axis=axis, dtype=dtype, out=out)

    return scan


def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return searching.count_nonzero(array(a), axis=one_or_tuple(axis), keepdims=keepdims)


_cumulative_sum, _cumulative_prod = map(_cumulative, (scans.cumulative_sum, scans.cumulative_prod))

FUNCTIONS: dict[str, Function] = {
    "sum": total,
    "prod": _folding(reductions.prod, elementwise.multiply, True),
    "min": _min,
    "amin": _min,
    "max": _max,
    "amax": _max,
    "any": _truth(reductions.any, False),
    "all": _truth(reductions.all, True),
    "argmin": _position(reductions.argmin),
    "argmax": _position(reductions.argmax),
    "mean": _mean,
    "var": _spread(reductions.var),
    "std": _spread(reductions.std),
    "nansum": _nansum,
    "nanmean": _nanmean,
    "nanmin": _nan_extreme(_min, math.inf),
    "nanmax": _nan_extreme(_max, -math.inf),
    "count_nonzero": _count_nonzero,
    "cumulative_sum": _cumulative_sum,
    "cumulative_prod": _cumulative_prod,
    "cumsum": _running(_cumulative_sum),
    "cumprod": _running(_cumulative_prod),
}
