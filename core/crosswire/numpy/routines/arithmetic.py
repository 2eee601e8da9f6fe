"""NumPy's elementwise functions that are not ufuncs."""

import cmath
import math
import operator
from functools import cache
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions import casting, creation, elementwise, reductions
from crosswire.functions.host import created
from crosswire.numpy.arguments import (
    NOT_GIVEN,
    Lacking,
    array,
    arrays,
    cast,
    common_dtype,
    computed,
    held,
    is_number,
    named,
    operands,
    require_fit,
    stored,
    writable,
)
from crosswire.numpy.fusing import formula, fused
from crosswire.ops import checks
from crosswire.plugin import DType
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
    if not any(isinstance(value, Array) for value in (a, b, rtol, atol)):
        return np.isclose(a, b, rtol, atol, equal_nan)
    return _close(array(a) if is_number(b) else a, b, rtol, atol, bool(equal_nan))


@fused
def _close(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> Any:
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


def _allclose(*args: Any, **options: Any) -> bool:
    return bool(_isclose(*args, **options).all())


def array_equiv(a1: Array, a2: Array) -> bool:
    lengths = zip(a1.shape[::-1], a2.shape[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in lengths) and bool(reductions.all(a1 == a2))


def fix(x: Array, out: Any = None) -> Any:
    return stored(cw.trunc(x), out)


def angle(z: Array, deg: bool = False) -> Array:
    if z.dtype.kind != "c":
        z = cast(z, held(np.arctan2.resolve_dtypes((int, z.dtype, None))[2]))
    radians = cw.atan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


def iscomplex(x: Array) -> Array:
    return x.imag != 0 if x.dtype.kind == "c" else computed(cw.zeros(x.shape, dtype=cw.bool))


def isreal(x: Array) -> Array:
    return x.imag == 0 if x.dtype.kind == "c" else computed(cw.ones(x.shape, dtype=cw.bool))


def _equals(infinity: float, x: Array, out: Any) -> Any:
    checks.require_kind("the sign of an infinity", x.dtype, "biuf")
    return stored(x == infinity, out)


def isposinf(x: Array, out: Any = None) -> Any:
    return _equals(math.inf, x, out)


def isneginf(x: Array, out: Any = None) -> Any:
    return _equals(-math.inf, x, out)


def real_if_close(a: Array, tol: float = 100) -> Array:
    if a.dtype.kind != "c":
        return a
    limit = tol * cw.finfo(a).eps if tol > 1 else tol
    return created(a).real if cw.all(abs(a.imag) < limit) else a


@formula
def _finite(x: Array, nan: Any, high: Any, low: Any) -> Array:
    return cw.where(x != x, nan, cw.where(x == math.inf, high, cw.where(x == -math.inf, low, x)))


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    x = writable(x) if not copy and isinstance(x, np.ndarray) else array(x)
    if x.dtype.kind in "biu":
        return computed(x.copy("K") if copy else x)
    limits = cw.finfo(x)
    given = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    values = [v if is_number(v) else cast(array(v), limits.dtype) for v in given]
    if copy and x.dtype.kind != "c":
        return _finite(x, *values)
    out = created(x.copy("K") if copy else x)
    for part in (out.real, out.imag) if x.dtype.kind == "c" else (out,):
        part[...] = _finite(part, *values)
    return computed(out)


@formula
def _sinc(x: Array) -> Array:
    radians = casting.widened(x) * math.pi
    return cast(
        cw.where(radians == 0, 1, cw.sin(radians) / radians), checks.floating(x.device, x.dtype)
    )


def sinc(x: Array) -> Array:
    return _sinc(x)


@cache
def _bessel_series(dtype: DType) -> tuple[float, list[float], list[float]]:
    """Where the asymptotic series takes over from the power series, and the terms of both there.

    The least term of the asymptotic series is about ``exp(-2 * x)``, which decides the place.
    """
    eps = cw.finfo(dtype).eps
    border, power, asymptotic = math.ceil(2 - math.log(eps) / 2), [1.0], [1.0]
    while power[-1] > eps * sum(power) / 4:
        power.append(power[-1] * (border / 2 / len(power)) ** 2)
    while asymptotic[-1] > eps / 4:
        k = len(asymptotic)
        asymptotic.append(asymptotic[-1] * (2 * k - 1) ** 2 / (8 * k * border))
    return border, power, asymptotic


def _polynomial(x: Array, terms: list[float]) -> Array:
    total = x * terms[-1] + terms[-2]
    for term in terms[-3::-1]:
        total = total * x + term
    return total


@formula
def _i0(x: Array) -> Array:
    size = abs(casting.widened(x))
    border, power, asymptotic = _bessel_series(size.dtype)
    near = _polynomial(cw.square(size / border), power)
    far = _polynomial(border / size, asymptotic) * cw.exp(size) / cw.sqrt(math.tau * size)
    return cast(cw.where(size <= border, near, far), checks.floating(x.device, x.dtype))


def i0(x: Array) -> Array:
    checks.require_kind("i0", x.dtype, "biuf")
    return created(_i0(x))


FUNCTIONS = {
    **named(_clip, _round, fix, _isclose, _allclose, _array_equal, array_equiv),
    **named(angle, iscomplex, isreal, isposinf, isneginf, real_if_close, nan_to_num, sinc, i0),
    "around": _round,
}
