"""NumPy's reductions and running totals."""

import math
import operator
from typing import Any

from crosswire.functions import casting, elementwise, reductions, scans, searching, views
from crosswire.numpy.arguments import (
    NOT_GIVEN,
    Function,
    Lacking,
    array,
    at_least,
    cast,
    chosen,
    common_dtype,
    flattened,
    folded_axes,
    mask_of,
    one_or_tuple,
    operands,
    require,
    stored,
)
from crosswire.numpy.fusing import fused
from crosswire.ops import checks
from crosswire.ops.elementwise import same_kind
from crosswire.plugin import Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import filled
from crosswire.schedule.static.data import trust


def _working(a: Array, dtype: Any, out: Any) -> Any:
    """Without a ``dtype``, NumPy accumulates in one that holds both the input and ``out``."""
    if dtype is not None or not isinstance(out, Array):
        return chosen(dtype)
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
            a, axis=folded_axes(a, axis), dtype=_working(a, dtype, out), keepdims=keepdims
        )
        if initial is not NOT_GIVEN:
            found = combine(found, _initial(initial, found))
        return stored(found, out, "unsafe")

    return reduce


total = _folding(reductions.sum, elementwise.add, False)
_product = _folding(reductions.prod, elementwise.multiply, True)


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
            return stored(function(a, axis=folded_axes(a, axis), keepdims=keepdims), out, "unsafe")
        a = cast(a, _working(a, None, out))
        start = _initial(initial, a)
        if where is not True:
            a = elementwise.where(mask_of(where, a), a, start)
        if a.size:
            found = combine(function(a, axis=folded_axes(a, axis), keepdims=keepdims), start)
        else:
            shape = reductions.any(a, axis=folded_axes(a, axis), keepdims=keepdims).shape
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
        return stored(function(a, axis=folded_axes(a, axis), keepdims=keepdims), out, "unsafe")

    return reduce


def _position(function: Function) -> Function:
    def reduce(a: Array, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        if out is not None and getattr(out, "dtype", None) != dtypes.int64:
            raise Lacking("positions in another dtype than int64")
        axis = None if axis is None else folded_axes(a, operator.index(axis))
        return stored(function(a, axis=axis, keepdims=keepdims), out)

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


@fused
def _mean_where(a: Array, mask: Any, axis: Any, keepdims: bool, skips_nan: bool = False) -> Array:
    mask = (a == a) & mask if skips_nan else mask
    kept = elementwise.where(mask, casting.widened(a), False)
    sums, count = (reductions.sum(x, axis=axis, keepdims=keepdims) for x in (kept, mask))
    return cast(sums / cast(count, sums.dtype), checks.floating(a.device, a.dtype))


@fused
def _variance_where(
    a: Array, mask: Any, mean: Any, axis: Any, ddof: Any, keepdims: bool, skips_nan: bool
) -> Array:
    mask = views.broadcast_to((a == a) & mask if skips_nan else mask, a.shape)
    wide = casting.widened(a)
    gaps = wide - (_mean_where(wide, mask, axis, True) if mean is None else mean)
    squares = gaps.real**2 + gaps.imag**2 if gaps.dtype.kind == "c" else gaps * gaps
    kept = elementwise.where(mask, squares, False)
    sums, count = (reductions.sum(x, axis=axis, keepdims=keepdims) for x in (kept, mask))
    freedom = cast(count, sums.dtype) - ddof
    found = sums / elementwise.where(freedom > 0, freedom, math.nan if skips_nan else 0)
    dtype = a.dtype if mean is None or skips_nan or a.dtype.kind in "biu" else common_dtype(a, mean)
    return cast(found, dtypes.real_of(checks.floating(a.device, dtype)))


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


def _spread(function: Function, skips_nan: bool = False) -> Function:
    def reduce(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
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
        skips = skips_nan and a.dtype.kind not in "biu"
        a = _averaged(a, dtype, out)
        if skips or where is not True or mean is not None:
            mask = True if skips and where is True else mask_of(where, a)
            centre = None if mean is None else operands(mean)[0]
            found = _variance_where(a, mask, centre, axis, ddof, bool(keepdims), skips)
            return stored(elementwise.sqrt(found) if function is reductions.std else found, out)
        if ddof and ddof >= math.prod([a.shape[i] for i in checks.some_axes(axis, a.ndim)]):
            # NumPy divides by zero, where the standard always gives NaN.
            return stored(function(a, axis=axis, keepdims=keepdims) / 0, out)
        return stored(function(a, axis=axis, correction=ddof, keepdims=keepdims), out)

    return reduce


@fused
def _without_nan(function: Function, a: Array, filler: Any, args: Any, options: Any) -> Any:
    return function(elementwise.where(a != a, filler, a), *args, **options)


def _replacing_nan(function: Function, filler: bool) -> Function:
    trust([function])

    def reduce(a: Array, *args: Any, **options: Any) -> Any:
        if a.dtype.kind in "biu":
            return function(a, *args, **options)
        return _without_nan(function, a, filler, args, options)

    return reduce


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
    mask = True if where is True else mask_of(where, a)
    return stored(_mean_where(a, mask, folded_axes(a, axis), bool(keepdims), True), out)


@fused
def _extreme_of_numbers(a: Array, greatest: bool, axis: Any, keepdims: bool) -> Array:
    function, loser = (reductions.max, -math.inf) if greatest else (reductions.min, math.inf)
    found = function(elementwise.where(a != a, loser, a), axis=axis, keepdims=keepdims)
    return elementwise.where(reductions.any(a == a, axis=axis, keepdims=keepdims), found, math.nan)


def _nan_extreme(function: Function, greatest: bool) -> Function:
    def reduce(
        a: Array,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = NOT_GIVEN,
        where: Any = True,
    ) -> Any:
        if a.dtype.kind in "biu" or (initial is NOT_GIVEN and where is not True):
            return function(a, axis, out, keepdims, initial, where)
        if initial is NOT_GIVEN:
            found = _extreme_of_numbers(a, greatest, folded_axes(a, axis), bool(keepdims))
            return stored(found, out, "unsafe")
        if initial != initial:
            raise Lacking("NaN as the initial value")
        return function(a, axis, out, keepdims, initial, (a == a) & mask_of(where, a))

    return reduce


@fused
def _position_of_numbers(
    a: Array, greatest: bool, axis: Any, keepdims: bool
) -> tuple[Array, Array]:
    function, loser = (reductions.argmax, -math.inf) if greatest else (reductions.argmin, math.inf)
    found = function(elementwise.where(a != a, loser, a), axis=axis, keepdims=keepdims)
    return found, reductions.any(a == a, axis=axis)


def _nan_position(function: Function, greatest: bool) -> Function:
    def reduce(a: Array, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        if a.dtype.kind in "biu" or not a.size or getattr(out, "dtype", "i8") != "i8":
            return function(a, axis, out, keepdims=keepdims)
        axis = None if axis is None else folded_axes(a, operator.index(axis))
        found, answered = _position_of_numbers(a, greatest, axis, bool(keepdims))
        require(answered, "a line is all NaN, and so has no extreme")
        return stored(found, out)

    return reduce


@fused
def _span(a: Array, axis: Any, keepdims: bool) -> Array:
    high, low = (f(a, axis=axis, keepdims=keepdims) for f in (reductions.max, reductions.min))
    return high - low


def _ptp(a: Array, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return stored(_span(a, folded_axes(a, axis), bool(keepdims)), out)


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


def _count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return searching.count_nonzero(a, axis=folded_axes(a, axis), keepdims=keepdims)


_cumulative_sum, _cumulative_prod = map(_cumulative, (scans.cumulative_sum, scans.cumulative_prod))
_argmin, _argmax = _position(reductions.argmin), _position(reductions.argmax)
_cumsum, _cumprod = _running(_cumulative_sum), _running(_cumulative_prod)

FUNCTIONS: dict[str, Function] = {
    "sum": total,
    "prod": _product,
    "min": _min,
    "amin": _min,
    "max": _max,
    "amax": _max,
    "ptp": _ptp,
    "any": _truth(reductions.any, False),
    "all": _truth(reductions.all, True),
    "argmin": _argmin,
    "argmax": _argmax,
    "mean": _mean,
    "var": _spread(reductions.var),
    "std": _spread(reductions.std),
    "count_nonzero": _count_nonzero,
    "cumulative_sum": _cumulative_sum,
    "cumulative_prod": _cumulative_prod,
    "cumsum": _cumsum,
    "cumprod": _cumprod,
    "nansum": _replacing_nan(total, False),
    "nanprod": _replacing_nan(_product, True),
    "nancumsum": _replacing_nan(_cumsum, False),
    "nancumprod": _replacing_nan(_cumprod, True),
    "nanmean": _nanmean,
    "nanvar": _spread(reductions.var, skips_nan=True),
    "nanstd": _spread(reductions.std, skips_nan=True),
    "nanmin": _nan_extreme(_min, False),
    "nanmax": _nan_extreme(_max, True),
    "nanargmin": _nan_position(_argmin, False),
    "nanargmax": _nan_position(_argmax, True),
}
