"""NumPy's elementwise functions that are not ufuncs, and its products."""

import cmath
import operator
from typing import Any

import numpy as np

from crosswire.functions import casting, contractions, creation, einsum, elementwise, reductions
from crosswire.functions.host import created
from crosswire.functions.products import matmul
from crosswire.functions.views import reshape
from crosswire.interop.numpy_functions.arguments import (
    NOT_GIVEN,
    Function,
    Lacking,
    array,
    arrays,
    cast,
    common_dtype,
    computed,
    is_number,
    operands,
    require_cast,
    require_fit,
    stored,
)
from crosswire.interop.numpy_functions.reductions import total
from crosswire.interop.numpy_functions.shapes import diagonal
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def clipped(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    """The method, whose bounds are both optional."""
    a = array(a)
    low, high = (None if bound is None else operands(a, bound)[1] for bound in (min, max))
    given = [bound for bound in (low, high) if bound is not None]
    if any(isinstance(bound, Array) and bound.dtype != a.dtype for bound in given):
        a = cast(a, common_dtype(a, *given))
    result = elementwise.clip(a, low, high)
    require_fit(result, low, high)
    return stored(result, out)


def _clip(
    a: Any,
    a_min: Any = NOT_GIVEN,
    a_max: Any = NOT_GIVEN,
    out: Any = None,
    *,
    min: Any = NOT_GIVEN,
    max: Any = NOT_GIVEN,
) -> Any:
    if a_min is NOT_GIVEN and a_max is NOT_GIVEN:
        a_min, a_max = (None if bound is NOT_GIVEN else bound for bound in (min, max))
    elif a_min is NOT_GIVEN or a_max is NOT_GIVEN or not (min is max is NOT_GIVEN):
        raise TypeError("clip takes both a_min and a_max, or else min and max")
    return clipped(a, a_min, a_max, out)


def _round(a: Array, decimals: int = 0, out: Any = None) -> Any:
    decimals = operator.index(decimals)
    if out is not None and (getattr(out, "dtype", None) != a.dtype or a.dtype.kind in "biu"):
        raise Lacking("out for integers, or in another dtype")
    if decimals == 0 or (decimals > 0 and a.dtype.kind in "iu"):
        return stored(elementwise.round(a), out)
    if a.dtype.kind == "c":
        both = creation.empty_like(a)
        both.real, both.imag = _round(a.real, decimals), _round(a.imag, decimals)
        return stored(both, out)
    if a.dtype.kind == "b":
        raise TypeError("booleans have no decimals")
    wide, scale = casting.widened(a), 10.0 ** abs(decimals)
    if decimals > 0:
        return stored(cast(elementwise.round(wide * scale) / scale, a.dtype), out)
    return stored(cast(elementwise.round(wide / scale) * scale, a.dtype), out)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = operands(a, b, rtol, atol)
    if is_number(a) and is_number(b):
        raise Lacking("two numbers")
    finite: Any
    if is_number(b):
        b, finite = b + 0.0, cmath.isfinite(b)
    else:
        b, finite = casting.floating(b), elementwise.isfinite(b)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & finite) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = arrays(a1, a2)
    if a.shape != b.shape:
        return False
    return bool(reductions.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b))


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    if any(isinstance(v, list | tuple) and not np.size(v) for v in (a, b)):
        raise Lacking("the dtype of an empty list")
    a, b = arrays(a, b)
    if isinstance(out, Array) and not out._spec.contiguous:
        raise ValueError("dot needs a contiguous out")
    if not (a.ndim and b.ndim):
        return stored(a * b, out, "no")
    if b.ndim <= 2:
        return stored(matmul(a, b), out, "no")
    return stored(contractions.tensordot(a, b, axes=([-1], [-2])), out, "no")


def _outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = arrays(a, b)
    return stored(reshape(a, (a.size, 1)) * reshape(b, -1), out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    return created(contractions.tensordot(*arrays(a, b), axes=axes))


def _trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def _einsum(
    subscripts: Any,
    /,
    *given: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    if not isinstance(subscripts, str):
        raise Lacking("subscripts as lists")
    terms = arrays(*given)
    if len(terms) == 1 and out is None and (view := einsum.view(subscripts, *terms)) is not None:
        if dtype is not None and dtypes.as_dtype(dtype) != view.dtype:
            raise Lacking("a dtype for a view, which NumPy's versions treat differently")
        return computed(view)
    everything = [*terms, out] if isinstance(out, Array) else terms
    dtype = common_dtype(*everything) if dtype is None else dtypes.as_dtype(dtype)
    for x in everything:
        require_cast(x.dtype, dtype, casting)
    return stored(einsum.einsum(subscripts, *[cast(term, dtype) for term in terms]), out, casting)


FUNCTIONS: dict[str, Function] = {
    "clip": _clip,
    "round": _round,
    "around": _round,
    "isclose": _isclose,
    "allclose": lambda *args, **options: bool(reductions.all(_isclose(*args, **options))),
    "array_equal": _array_equal,
    "dot": _dot,
    "outer": _outer,
    "tensordot": tensordot,
    "trace": _trace,
    "einsum": _einsum,
}
